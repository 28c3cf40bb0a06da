//! A session as its users see it, whether this process holds it or a broker does.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::utf8_percent_encode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use url::Url;

use super::SESSION_VARIABLE;
use super::session::Session;
use crate::authority::{Call, Right};
use crate::client::call::{OperationListing, URL_ENCODED};
use crate::client::session::{START, SessionError, SessionResult};
use crate::mcp::Backend;
use crate::net::outbound::{Route, client_builder};
use crate::public_url::is_loopback;

#[derive(Clone)]
pub enum SessionHandle {
    Local(Arc<Session>),
    Remote(RemoteSession),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub operations: Vec<OperationListing>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NewChild {
    pub name: String,
    pub access: Vec<Right>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ChildEndpoint {
    pub endpoint: String,
}

impl Backend for SessionHandle {
    async fn operations(&self) -> SessionResult<Vec<OperationListing>> {
        match self {
            Self::Local(session) => Ok(session.operations().await),
            Self::Remote(remote) => {
                Ok(read::<Listing>(remote.client.get(format!("{}/operations", remote.url))).await?.operations)
            }
        }
    }

    async fn call(&self, call: Call, key: Option<String>, wait: Duration) -> SessionResult {
        match self {
            Self::Local(session) => session.call(call, key, wait).await,
            Self::Remote(remote) => {
                let url = format!("{}/operations/{}", remote.url, utf8_percent_encode(&call.operation, URL_ENCODED));
                let mut request = remote.client.post(url).header("prefer", format!("wait={}", wait.as_secs()));
                if let Some(key) = key {
                    request = request.header("idempotency-key", key);
                }
                read(request.json(&json!({"arguments": call.arguments}))).await
            }
        }
    }

    async fn start(&self, wait: Duration) -> SessionResult<()> {
        self.call(Call { operation: START.to_owned(), arguments: Map::new() }, None, wait).await.map(drop)
    }
}

impl SessionHandle {
    /// Ends the session, and its grant.
    pub async fn close(&self) {
        match self {
            Self::Local(session) => session.close().await,
            Self::Remote(remote) => {
                if let Err(error) = read::<Value>(remote.client.delete(&remote.url)).await {
                    tracing::debug!(%error, "the session had already ended");
                }
            }
        }
    }
}

/// A client of a session's endpoint.
#[derive(Clone)]
pub struct RemoteSession {
    pub url: String,
    client: reqwest::Client,
}

impl RemoteSession {
    /// The session that this process was started in, if any.
    pub fn enclosing() -> SessionResult<Option<Self>> {
        let url = std::env::var(SESSION_VARIABLE).ok();
        // Many MCP clients pass on only a few variables.
        let url = url.or_else(|| super::processes::inherited_variable(SESSION_VARIABLE));
        let Some(url) = url.filter(|url| !url.is_empty()) else { return Ok(None) };
        if !Url::parse(&url).is_ok_and(|url| url.scheme() == "http" && is_loopback(&url)) {
            return Err(SessionError::invalid(format!("{SESSION_VARIABLE} is not the URL of a session's endpoint")));
        }
        let client = client_builder(Route::Plain).build().map_err(SessionError::unavailable)?;
        Ok(Some(Self { url, client }))
    }

    /// Makes this process, with all that it starts, a session of its own with a child grant.
    pub async fn child(&self, name: String, access: Vec<Right>) -> SessionResult<Self> {
        let request = self.client.post(format!("{}/sessions", self.url)).header("connection", "close");
        let ChildEndpoint { endpoint } = read(request.json(&NewChild { name, access })).await?;
        Ok(Self { url: endpoint, client: self.client.clone() })
    }
}

async fn read<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> SessionResult<T> {
    let lost = |error: reqwest::Error| match error.is_connect() {
        true => SessionError::Ended,
        false => SessionError::unknown_outcome(error.without_url()),
    };
    let response = request.send().await.map_err(lost)?;
    let status = response.status();
    if status.is_success() {
        return response.json().await.map_err(lost);
    }
    Err(SessionError::from_json(status, &response.json::<Value>().await.map_err(lost)?["error"]))
}
