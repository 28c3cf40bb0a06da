//! `[[http]]` in `gateway.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::mapping::{BodyFormat, BodyMapping, Mapping, QueryMember};
use super::openapi::OpenApiConfig;
use super::path::PathTemplate;
use super::{Endpoint, HttpConnector, Service};
use crate::client::layer::effect_of;
use crate::gateway::config::{ConfigError, Within, ensure, folder_of};
use crate::gateway::credentials::{CredentialConfig, Credentials, Scrubber, static_header_secrets};
use crate::gateway::pipeline::{Catalog, CountedStatuses, Fragment, Operation, Schema};
use crate::gateway::transport;
use crate::protocol::Effect;

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const DEFAULT_MAX_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    base_url: Url,
    #[serde(default)]
    allow_plain_http: bool,
    credential: Option<CredentialConfig>,
    /// A credential for each owner.
    #[serde(default)]
    credentials: BTreeMap<String, CredentialConfig>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    timeout_seconds: Option<u64>,
    max_response_bytes: Option<usize>,
    /// The header for a call's idempotency key, or empty for none.
    idempotency_header: Option<String>,
    /// Whether the service runs a request once for each value of that header.
    #[serde(default)]
    honors_idempotency_key: bool,
    #[serde(default)]
    counted_statuses: CountedStatuses,
    openapi: Option<OpenApiConfig>,
    #[serde(default)]
    operations: BTreeMap<String, OperationConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperationConfig {
    method: String,
    path: String,
    #[serde(default)]
    encoded_slashes: bool,
    #[serde(default)]
    query: Vec<String>,
    #[serde(default)]
    body: BodyMapping,
    #[serde(default)]
    body_format: BodyFormat,
    #[serde(default)]
    schema: Map<String, Value>,
    title: Option<String>,
    description: Option<String>,
    read_only: Option<bool>,
    idempotent: Option<bool>,
}

pub(crate) fn load(configs: Vec<Config>, file: &Path, catalog: &mut Catalog) -> Result<(), ConfigError> {
    configs.into_iter().zip(1..).try_for_each(|(config, number)| {
        config.load(folder_of(file), catalog).within(format_args!("[[http]] number {number}"))
    })
}

impl Config {
    fn load(self, folder: &Path, catalog: &mut Catalog) -> Result<(), ConfigError> {
        let secrets: Vec<_> =
            self.headers.iter().flat_map(|(name, value)| static_header_secrets(name, value)).collect();
        let headers = static_headers(self.headers)?;
        let base_url = base_url(&self.base_url).within("base_url")?;
        let has_credential = self.credential.is_some() || !self.credentials.is_empty() || !secrets.is_empty();
        transport::check_encryption(&self.base_url, has_credential, self.allow_plain_http).within("base_url")?;
        let mut endpoints = Vec::new();
        for (name, operation) in self.operations {
            let endpoint = operation.load().within(format_args!("operations.{name:?}"))?;
            endpoints.push((name, endpoint));
        }
        if let Some(openapi) = self.openapi {
            endpoints.extend(openapi.load(folder, &headers).within("openapi")?);
        }
        ensure!(!endpoints.is_empty(), "it has no `operations` and no `openapi`");
        let timeout = transport::call_timeout(self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS), &base_url)?;
        let idempotency_header = match self.idempotency_header.as_deref().unwrap_or("idempotency-key") {
            "" if self.honors_idempotency_key => {
                return Err(ConfigError::new("`honors_idempotency_key` needs an `idempotency_header`"));
            }
            "" => None,
            name => Some(name.parse().within("idempotency_header")?),
        };
        let service = Arc::new(Service {
            base_url,
            client: transport::client(&self.base_url, timeout)?,
            headers,
            scrubber: Scrubber::new(secrets.iter().map(String::as_str)).within("headers")?,
            idempotency_header,
            max_response_bytes: self.max_response_bytes.unwrap_or(DEFAULT_MAX_RESPONSE_BYTES),
        });
        let credentials = Arc::new(Credentials::load(self.credential, self.credentials, folder)?);
        for (name, Endpoint { mapping, schema, title, description, read_only, idempotent }) in endpoints {
            let implied = effect_of(&mapping.method);
            let effect = if read_only.unwrap_or(implied == Effect::Read) {
                Effect::Read
            } else if idempotent.unwrap_or(self.honors_idempotency_key || implied == Effect::IdempotentWrite) {
                Effect::IdempotentWrite
            } else {
                Effect::Write
            };
            let (counted_statuses, credentials) = (self.counted_statuses.clone(), Arc::clone(&credentials));
            let (arrays, policy) = (mapping.declared_arrays(&schema), catalog.policies.of(&name, &schema)?);
            let connector = Arc::new(HttpConnector { service: Arc::clone(&service), mapping, arrays });
            let operation =
                Operation { title, description, effect, counted_statuses, schema, policy, credentials, connector };
            catalog.add(name, operation)?;
        }
        catalog.services.push(self.base_url);
        Ok(())
    }
}

/// Checks a service's address, and returns it without a trailing slash.
fn base_url(url: &Url) -> Result<String, ConfigError> {
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with https:// or http://");
    let has_user = !url.username().is_empty() || url.password().is_some();
    let has_suffix = url.query().is_some() || url.fragment().is_some();
    ensure!(!has_user && !has_suffix, "it may have a path, but no user, query or fragment");
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn static_headers(configured: BTreeMap<String, String>) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in configured {
        let place = format!("headers.{name}");
        let name: HeaderName = name.parse().within(&place)?;
        match name.as_str() {
            "authorization" | "cookie" => Err("put it in `credential`, so that it is removed from answers"),
            "accept-encoding" | "content-length" | "transfer-encoding" => Err("the gateway decides this header"),
            _ => Ok(()),
        }
        .within(&place)?;
        headers.insert(name, HeaderValue::try_from(value).within(&place)?);
    }
    Ok(headers)
}

impl OperationConfig {
    fn load(self) -> Result<Endpoint, ConfigError> {
        let mut path = PathTemplate::parse(&self.path)?;
        path.takes_encoded_slashes = self.encoded_slashes;
        let mapping = Mapping {
            method: super::method(&self.method)
                .ok_or_else(|| ConfigError::new("method must be GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS"))?,
            path,
            query: self.query.into_iter().map(|name| QueryMember { name, delimiter: None }).collect(),
            body: self.body,
            body_format: self.body_format,
        };
        let root = Fragment { schema: complete_schema(self.schema, &mapping).within("schema")?, uses: Vec::new() };
        let schema = Schema::new(root, Arc::default()).within("schema")?;
        let Self { title, description, read_only, idempotent, .. } = self;
        Ok(Endpoint { mapping, schema, title, description, read_only, idempotent })
    }
}

/// Adds what the mapping implies, so that the schema that agents see is the whole truth.
fn complete_schema(mut schema: Map<String, Value>, mapping: &Mapping) -> Result<Value, String> {
    let Value::Object(mut properties) = schema.remove("properties").unwrap_or(json!({})) else {
        return Err("`properties` must be a table".to_owned());
    };
    let Value::Array(mut required) = schema.remove("required").unwrap_or(json!([])) else {
        return Err("`required` must be a list".to_owned());
    };
    let mut named = properties.keys().map(String::as_str).chain(required.iter().filter_map(Value::as_str));
    if let Some(unmapped) = named.find(|name| !mapping.arguments().any(|mapped| mapped == *name)) {
        return Err(format!("`{unmapped}` is in none of `path`, `query` and `body`"));
    }
    for name in mapping.arguments() {
        properties.entry(name).or_insert(json!({}));
    }
    for name in mapping.path.arguments().map(Value::from) {
        if !required.contains(&name) {
            required.push(name);
        }
    }
    schema.entry("type").or_insert(json!("object"));
    schema.insert("properties".to_owned(), properties.into());
    schema.insert("required".to_owned(), required.into());
    schema.insert("additionalProperties".to_owned(), false.into());
    Ok(schema.into())
}
