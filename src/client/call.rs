//! An agent's calls to a gateway, or to any service that takes calls as the gateway does.

use std::time::Duration;

use http::{HeaderName, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::layer::{CALL_NONCE, Effect, Refusal};
use super::{Agent, ClientError, Grant, Request, Signer, Token, parse_url};
use crate::authority::{Call, Right};
use crate::proof::ProofMethod;
use crate::protocol::Usage;
use crate::public_url::PublicUrl;
use crate::random;

/// Everything but RFC 3986's unreserved characters.
pub(crate) const URL_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// How long a call may take. It outlasts any gateway, since an agent that gives up first never learns the outcome.
const CALL_TIMEOUT: Duration = Duration::from_secs(720);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// The answer to a call that succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallResult {
    pub result: Value,
}

/// The answer to `GET /operations`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operations {
    pub operations: Vec<OperationListing>,
    /// The token's rights at this gateway, with their constraints.
    pub access: Vec<Right>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remaining: Vec<Usage>,
}

/// The answer to `GET /catalog`, which takes no token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicCatalog {
    pub grant_endpoint: url::Url,
    /// Every operation, unless the gateway shows them only to tokens that name them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operations: Option<Vec<OperationListing>>,
}

impl PublicCatalog {
    /// Fetches a gateway's catalog. Nothing is signed: `signer` only lends its connections.
    pub async fn fetch(gateway: &PublicUrl, signer: &Signer) -> Result<Self, CallError> {
        answer(signer.unsigned(Method::GET, parse_url(&gateway.join("/catalog"))?)).await
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OperationListing {
    pub name: String,
    pub title: Option<String>,
    pub description: Option<String>,
    pub read_only: bool,
    /// Whether the result is MCP's `CallToolResult`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mcp: bool,
    /// The JSON Schema of the arguments.
    pub schema: Value,
}

impl OperationListing {
    /// The arguments that the schema names at its top, each with its own schema.
    pub fn arguments(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema.get("properties").and_then(Value::as_object).into_iter().flatten()
    }

    pub fn requires(&self, argument: &str) -> bool {
        let required = self.schema.get("required").and_then(Value::as_array);
        required.is_some_and(|names| names.iter().any(|name| name == argument))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The gateway's answer. Its description may quote the service.
    #[error(transparent)]
    Refused(Refusal),
    /// The gateway gave no answer of its own. After [`ClientError::Transport`] the call may have run, and only with
    /// the same idempotency key is a repeat refused once it has ended.
    #[error(transparent)]
    Client(#[from] ClientError),
}

impl CallError {
    /// What the owner could approve to let this call through.
    pub fn required_access(&self) -> Option<&[Right]> {
        self.refusal()?.required_access.as_deref()
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            Self::Client(_) => None,
        }
    }

    /// What the call did at the service, as far as this tells.
    pub fn effect(&self) -> Effect {
        match self {
            Self::Refused(refusal) => refusal.effect.unwrap_or(Effect::None),
            Self::Client(ClientError::Transport { error, .. }) if error.is_connect() => Effect::None,
            Self::Client(ClientError::InvalidRequest(_) | ClientError::InvalidUrl { .. }) => Effect::None,
            Self::Client(_) => Effect::Unknown,
        }
    }
}

/// One agent at one gateway.
#[derive(Clone, Debug)]
pub struct GatewayClient {
    public_url: PublicUrl,
    agent: Agent,
}

impl GatewayClient {
    pub fn new(public_url: PublicUrl, agent: Agent) -> Self {
        Self { public_url, agent }
    }

    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// What the token may call.
    pub async fn operations(&self, token: &Token) -> Result<Operations, CallError> {
        answer(self.request(Method::GET, "/operations", token)?).await
    }

    /// Makes one call. Of all calls under a root grant with the same `idempotency_key`, at most one takes effect.
    /// A key also marks a write as separate from others with the same arguments, so give a retry the same one.
    pub async fn call(&self, token: &Token, call: &Call, idempotency_key: Option<&str>) -> Result<Value, CallError> {
        self.call_with_nonce(token, call, idempotency_key, &random::id()).await
    }

    /// Makes a call with this `nonce`. Of all calls by this key with it, one is reserved and the others learn its state.
    pub(crate) async fn call_with_nonce(
        &self,
        token: &Token,
        call: &Call,
        idempotency_key: Option<&str>,
        nonce: &str,
    ) -> Result<Value, CallError> {
        #[derive(Serialize)]
        struct Body<'a> {
            arguments: &'a Map<String, Value>,
        }

        let route = format!("/operations/{}", utf8_percent_encode(&call.operation, URL_ENCODED));
        let mut request = self.request(Method::POST, &route, token)?.json(&Body { arguments: &call.arguments });
        request = match self.agent.signer().proof_method() {
            ProofMethod::Mtls => request.header(HeaderName::from_static(CALL_NONCE), nonce),
            _ => request.nonce(nonce),
        };
        if let Some(key) = idempotency_key {
            request = request.header(HeaderName::from_static("idempotency-key"), key);
        }
        Ok(answer::<CallResult>(request.timeout(CALL_TIMEOUT)).await?.result)
    }

    /// Makes a call. If the grant does not reach that far, asks the owner for this one call, waits, and tries once
    /// more. `asked` gets the pending ask, to show its [`Grant::link`].
    pub async fn call_or_ask(
        &self,
        grant: &mut Grant,
        call: &Call,
        idempotency_key: Option<&str>,
        asked: impl FnOnce(&Grant),
    ) -> Result<Value, CallError> {
        let first = self.call(self.agent.live_token(grant).await?, call, idempotency_key).await;
        let Some(required) = first.as_ref().err().and_then(CallError::required_access) else { return first };
        let mut addition = self.agent.ask(grant, required.to_vec()).await?;
        asked(&addition);
        self.agent.wait(&mut addition).await?;
        self.call(self.agent.live_token(&mut addition).await?, call, idempotency_key).await
    }

    fn request(&self, method: Method, route: &str, token: &Token) -> Result<Request<'_>, ClientError> {
        let request = self.agent.signer().request(method, parse_url(&self.public_url.join(route))?);
        Ok(request.token(token.value.expose()).response_limit(MAX_ANSWER_BYTES))
    }
}

async fn answer<T: DeserializeOwned>(request: Request<'_>) -> Result<T, CallError> {
    #[derive(Deserialize)]
    struct Refused {
        error: Refusal,
    }

    let response = request.send().await?;
    if response.status.is_success() {
        return Ok(response.parse()?);
    }
    Err(match serde_json::from_slice(&response.body) {
        Ok(Refused { error }) => CallError::Refused(error.with_status(response.status)),
        Err(_) => ClientError::Status { url: response.url.into(), status: response.status }.into(),
    })
}
