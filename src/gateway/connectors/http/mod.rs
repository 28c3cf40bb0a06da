//! The connector for HTTP APIs.

mod config;
mod mapping;
mod openapi;
pub(crate) mod path;

use std::sync::{Arc, LazyLock};

use base64::Engine;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde_json::{Value, json};

use crate::authority::{self, Call};
use crate::client::layer::{Refusal, ReservedCall, VerifiedCaller};
use crate::gateway::credentials::{CredentialHeader, Scrubber};
use crate::gateway::pipeline::{Connector, Failure, Prepared, Schema, Sent, json_result};
use crate::gateway::transport;
use crate::net::load::{ParseBudget, Weight};
pub(crate) use config::{Config, load};
use mapping::{DeclaredArrays, Mapping};

/// The memory for services' answers, which are parsed to be scrubbed.
static RESULTS: LazyLock<ParseBudget> = LazyLock::new(ParseBudget::default);

/// An operation as a configuration or an OpenAPI document describes it.
struct Endpoint {
    mapping: Mapping,
    schema: Schema,
    title: Option<String>,
    description: Option<String>,
    /// By default, what the method implies.
    read_only: Option<bool>,
    /// By default, what the method or the service implies.
    idempotent: Option<bool>,
}

/// The method of this name. TRACE is left out, since it exists to echo the request.
fn method(name: &str) -> Option<Method> {
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS]
        .into_iter()
        .find(|method| method.as_str().eq_ignore_ascii_case(name))
}

struct Service {
    /// The address, with no trailing slash.
    base_url: String,
    client: reqwest::Client,
    headers: HeaderMap,
    /// Removes the secrets among `headers`.
    scrubber: Scrubber,
    idempotency_header: Option<HeaderName>,
    max_response_bytes: usize,
}

struct HttpConnector {
    service: Arc<Service>,
    mapping: Mapping,
    arrays: DeclaredArrays,
}

struct PreparedRequest {
    service: Arc<Service>,
    request: reqwest::Request,
}

impl Connector for HttpConnector {
    fn prepare(self: Arc<Self>, call: &mut Call, _: &VerifiedCaller) -> Result<Box<dyn Prepared>, Refusal> {
        let Self { service, mapping, arrays } = &*self;
        mapping.check_all_mapped(&call.arguments).map_err(Refusal::invalid_request)?;
        mapping.check_arrays(&call.arguments, arrays).map_err(Refusal::invalid_request)?;
        let url = mapping.url(&service.base_url, &call.arguments).map_err(Refusal::invalid_request)?;
        let mut request = reqwest::Request::new(mapping.method.clone(), url);
        *request.headers_mut() = service.headers.clone();
        if let Some(body) = mapping.body(&call.arguments).map_err(Refusal::invalid_request)? {
            let media_type = HeaderValue::from_static(mapping.body_format.media_type());
            request.headers_mut().entry(CONTENT_TYPE).or_insert(media_type);
            *request.body_mut() = Some(body.into());
        } else if matches!(mapping.method, Method::POST | Method::PUT | Method::PATCH) {
            // RFC 9110 §8.6; some services answer 411 without it.
            request.headers_mut().insert(http::header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        Ok(Box::new(PreparedRequest { service: Arc::clone(service), request }))
    }
}

impl Prepared for PreparedRequest {
    fn send(
        self: Box<Self>,
        reserved: &ReservedCall,
        credential: Option<Arc<CredentialHeader>>,
    ) -> BoxFuture<'_, Sent> {
        let Self { service, mut request } = *self;
        // Each takes the place of a configured header of the same name.
        let key = reserved.idempotency_key().and_then(|key| HeaderValue::try_from(key).ok());
        let credential_header = credential.as_ref().map(|it| (it.name.clone(), it.value.clone()));
        for (name, value) in service.idempotency_header.clone().zip(key).into_iter().chain(credential_header) {
            request.headers_mut().insert(name, value);
        }
        Box::pin(async move {
            let both = credential.map(|credential| credential.scrubber.and(&service.scrubber));
            service.exchange(request, both.as_ref().unwrap_or(&service.scrubber), reserved.root_grant()).await
        })
    }
}

impl Service {
    async fn exchange(&self, request: reqwest::Request, scrubber: &Scrubber, task: &str) -> Sent {
        let response = self.client.execute(request).await.map_err(|error| {
            let never_left = error.is_connect() || error.is_builder();
            let mut cause = transport::cause(error);
            scrubber.text(&mut cause);
            if never_left {
                Failure::not_sent(format!("the service could not be reached: {cause}"))
            } else {
                Failure::uncertain(format!("the service did not answer: {cause}"))
            }
        })?;
        let status = response.status();
        if status == StatusCode::SEE_OTHER {
            return json_result(&see_other(&response, scrubber));
        }
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = media_type.and_then(|value| value.split(';').next()).map(|name| name.trim().to_lowercase());
        let mut description = match transport::read(response, self.max_response_bytes).await {
            Ok(body) if status.is_success() => {
                let weight = Weight::of(&body);
                let _room = RESULTS.take(task, weight).await;
                return weight.run(|| json_result(&result(body, media_type, scrubber)));
            }
            Ok(_) if status.is_redirection() => {
                format!("the service answered {status}, and redirects are not followed")
            }
            Ok(body) if body.is_empty() => format!("the service answered {status}"),
            Ok(body) => format!("the service answered {status}: {}", String::from_utf8_lossy(&body).trim()),
            Err(cause) => format!("the service answered {status}, but {cause}"),
        };
        // Before the description is cut to length, which could leave half a credential that nothing matches.
        scrubber.text(&mut description);
        Err(Failure::answered(status, description))
    }
}

/// The result of a 303. It has only the path: the agent is not to know the address, and a query may be a signed link.
fn see_other(response: &reqwest::Response, scrubber: &Scrubber) -> Value {
    let location = response.headers().get(LOCATION).and_then(|location| {
        // Before it is resolved, which encodes and cuts it.
        let mut location = location.to_str().ok()?.to_owned();
        scrubber.text(&mut location);
        response.url().join(&location).ok()
    });
    json!({"location": location.as_ref().map(url::Url::path)})
}

/// A body as a result: JSON as it is, text as a string, anything else in base64, and no content as null.
fn result(body: Vec<u8>, media_type: Option<String>, scrubber: &Scrubber) -> Value {
    if body.is_empty() {
        return Value::Null;
    }
    let may_be_json = media_type.as_ref().is_none_or(|name| name.ends_with("/json") || name.ends_with("+json"));
    let parsed = may_be_json.then(|| authority::json::parse(&body).ok()).flatten();
    let mut result = parsed.unwrap_or_else(|| match String::from_utf8(body) {
        Ok(text) => Value::String(text),
        Err(binary) => {
            let base64 = base64::engine::general_purpose::STANDARD.encode(scrubber.bytes(binary.as_bytes()));
            json!({"content_type": media_type, "base64": base64})
        }
    });
    scrubber.json(&mut result);
    result
}
