//! What the pipeline needs of a connector.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde::Deserialize;
use serde_json::Value;

use super::policy::Policy;
use super::schema::Schema;
use crate::authority::Call;
use crate::client::layer::{Arguments, Refusal, ReservedCall, VerifiedCaller, outcome_of};
use crate::gateway::credentials::{CredentialHeader, Credentials};
use crate::protocol::{Effect, Outcome};

/// One thing that agents can call.
pub(crate) struct Operation {
    pub title: Option<String>,
    pub description: Option<String>,
    pub effect: Effect,
    pub counted_statuses: CountedStatuses,
    pub schema: Schema,
    pub policy: Policy,
    pub credentials: Arc<Credentials>,
    pub connector: Arc<dyn Connector>,
}

/// The statuses of a service that count as a call, beside 402.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub(crate) struct CountedStatuses(pub Vec<u16>);

impl TryFrom<Vec<u16>> for CountedStatuses {
    type Error = &'static str;

    /// Any other status would turn a write that may have run into one that can be repeated.
    fn try_from(statuses: Vec<u16>) -> Result<Self, Self::Error> {
        let are_refusals = statuses.iter().all(|status| (400..500).contains(status));
        are_refusals.then_some(Self(statuses)).ok_or("a counted status is from 400 to 499")
    }
}

/// Turns the calls of one operation into requests.
pub(crate) trait Connector: Send + Sync {
    /// Builds the request for a call that fits the schema, with no effect on the service and no credential.
    ///
    /// It may rewrite arguments into the form that the service will act on. What it leaves in `call` gets checked.
    fn prepare(self: Arc<Self>, call: &mut Call, caller: &VerifiedCaller) -> Result<Box<dyn Prepared>, Refusal>;

    /// Whether its results are MCP's `CallToolResult`.
    fn is_mcp(&self) -> bool {
        false
    }
}

/// A request that lacks only its reservation and its credential.
pub(crate) trait Prepared: Send {
    /// Takes the reserved arguments, if it needs them. Other large calls wait until they are dropped.
    fn set_arguments(&mut self, _: Arguments) {}

    /// Sends the request, once. Neither the result nor the failure may hold the credential.
    fn send(self: Box<Self>, reserved: &ReservedCall, credential: Option<Arc<CredentialHeader>>)
    -> BoxFuture<'_, Sent>;
}

/// The content of a result. If its length is unknown it is a stream, and the call stays reserved until that ends.
pub(crate) type Body = UnsyncBoxBody<Bytes, std::io::Error>;
pub(crate) type Sent = Result<Response<Body>, Failure>;

/// A whole result. It is kept as text, which takes far less memory while a slow agent reads it.
pub(crate) fn json_result(result: &Value) -> Sent {
    let text = serde_json::to_vec(result).map_err(|error| Failure::uncertain(error.to_string()))?;
    Ok(Response::new(Full::new(Bytes::from(text.into_boxed_slice())).map_err(|never| match never {}).boxed_unsync()))
}

/// Why a request gave no result.
pub(crate) struct Failure {
    /// Whether the request may have changed something, were it a kind that does.
    pub may_have_run: bool,
    /// What happened, in words for the agent.
    pub description: String,
    pub service_status: Option<u16>,
    /// Whether the tool itself said that it failed.
    pub is_reported: bool,
    /// The error in the tool's own form.
    pub result: Option<Box<Value>>,
}

impl Failure {
    pub fn not_sent(description: impl Into<String>) -> Self {
        Self { may_have_run: false, ..Self::uncertain(description) }
    }

    pub fn uncertain(description: impl Into<String>) -> Self {
        Self {
            may_have_run: true,
            description: description.into(),
            service_status: None,
            is_reported: false,
            result: None,
        }
    }

    /// The failure that a service's HTTP status stands for.
    pub fn answered(status: StatusCode, description: impl Into<String>) -> Self {
        let may_have_run = outcome_of(status) != Outcome::Released;
        Self { may_have_run, service_status: Some(status.as_u16()), ..Self::uncertain(description) }
    }

    pub fn reported(description: impl Into<String>, result: Option<Value>) -> Self {
        Self { is_reported: true, result: result.map(Box::new), ..Self::uncertain(description) }
    }
}
