//! The connector for HTTP APIs.

mod config;
pub(crate) mod mapping;
pub(crate) mod path;
pub(crate) mod transport;

use std::sync::{Arc, LazyLock};

use base64::Engine;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde_json::{Value, json};

use super::{BoxFuture, Failure, Prepared, Sent, Tool, written};
use crate::authority::{self, Call};
use crate::client::layer::{Arguments, Refusal, ReservedCall, VerifiedCaller, outcome_of};
use crate::gateway::credentials::{CredentialError, Credentials, Scrubber};
use crate::gateway::pipeline::schema::Schema;
use crate::net::load::parse_budget::{ParseBudget, Weight};
use crate::protocol::Outcome;
pub use config::HttpConfig;
use mapping::{DeclaredArrays, Mapping};

/// For services' answers, which are parsed to be scrubbed.
static RESULTS: LazyLock<ParseBudget> = LazyLock::new(ParseBudget::default);

/// An operation as a configuration or an OpenAPI document describes it.
pub(crate) struct Endpoint {
    pub mapping: Mapping,
    pub schema: Schema,
    pub title: Option<String>,
    pub description: Option<String>,
    /// By default, what the method implies.
    pub read_only: Option<bool>,
    /// By default, what the method or the service implies.
    pub idempotent: Option<bool>,
}

/// TRACE is left out, since it exists to echo the request.
pub(crate) fn method(name: &str) -> Option<Method> {
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS]
        .into_iter()
        .find(|method| method.as_str().eq_ignore_ascii_case(name))
}

struct Service {
    /// With no trailing slash.
    base_url: String,
    client: reqwest::Client,
    credentials: Credentials,
    headers: HeaderMap,
    /// For the secrets among `headers`.
    scrubber: Scrubber,
    idempotency_header: Option<HeaderName>,
    max_response_bytes: usize,
}

struct HttpTool {
    service: Arc<Service>,
    mapping: Mapping,
    arrays: DeclaredArrays,
}

struct PreparedRequest<'a> {
    service: &'a Service,
    request: reqwest::Request,
}

impl Tool for HttpTool {
    fn prepare<'a>(&'a self, call: &mut Call, _: &VerifiedCaller) -> Result<Box<dyn Prepared + 'a>, Refusal> {
        let Self { service, mapping, arrays } = self;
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
        Ok(Box::new(PreparedRequest { service, request }))
    }
}

impl Prepared for PreparedRequest<'_> {
    fn send<'a>(self: Box<Self>, reserved: &'a ReservedCall, _: Arguments) -> BoxFuture<'a, Sent>
    where
        Self: 'a,
    {
        Box::pin(self.service.send(self.request, reserved))
    }
}

impl Service {
    async fn send(&self, mut request: reqwest::Request, reserved: &ReservedCall) -> Sent {
        let no_credential = |error: CredentialError| {
            tracing::error!(%error, service = self.base_url, "no credential");
            Failure::not_sent("the gateway has no credential for this call; its log tells the operator why")
        };
        let credential = match self.credentials.select(reserved).map_err(no_credential)? {
            Some(credential) => Some((credential, credential.header().await.map_err(no_credential)?)),
            None => None,
        };
        if let Some((name, key)) = self.idempotency_header.clone().zip(reserved.idempotency_key()) {
            request.headers_mut().extend(HeaderValue::try_from(key).map(|key| (name, key)));
        }
        let Some((credential, presented)) = credential else {
            return self.exchange(request, &self.scrubber, reserved.root_grant()).await;
        };
        request.headers_mut().insert(&presented.header, presented.value.clone());
        let result = self.exchange(request, &presented.scrubber.and(&self.scrubber), reserved.root_grant()).await;
        if result.as_ref().is_err_and(|failure| failure.service_status == Some(StatusCode::UNAUTHORIZED.as_u16())) {
            credential.rejected(&presented).await;
        }
        result
    }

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
            return written(&see_other(&response, scrubber));
        }
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = media_type.and_then(|value| value.split(';').next()).map(|name| name.trim().to_lowercase());
        let mut description = match transport::read(response, self.max_response_bytes).await {
            Ok(body) if status.is_success() => {
                let weight = Weight::of(&body);
                let _room = RESULTS.take(task, weight).await;
                return weight.run(|| written(&result(body, media_type, scrubber)));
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
        let may_have_run = outcome_of(status) != Outcome::Released;
        Err(Failure { may_have_run, service_status: Some(status.as_u16()), ..Failure::uncertain(description) })
    }
}

/// Only the path: the service's address is not the agent's to know, and a query may be a signed link.
fn see_other(response: &reqwest::Response, scrubber: &Scrubber) -> Value {
    let location = response.headers().get(LOCATION).and_then(|location| {
        // Before it is resolved, which encodes and cuts it.
        let mut location = location.to_str().ok()?.to_owned();
        scrubber.text(&mut location);
        response.url().join(&location).ok()
    });
    json!({"location": location.as_ref().map(url::Url::path)})
}

/// JSON as it is, text as a string, anything else in base64, and no content as null.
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
