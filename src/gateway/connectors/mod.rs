//! What the gateway needs of a kind of service.
//!
//! A call goes through [`Tool::prepare`], the policy, the reservation and [`Prepared::send`], in that order.

pub mod http;
pub mod mcp;
pub mod openapi;

use std::pin::Pin;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::pipeline::schema::Schema;
use crate::authority::Call;
use crate::client::layer::{Arguments, Ending, Refusal, ReservedCall, VerifiedCaller};
use crate::protocol::Effect;

pub(super) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A result is kept as text, which takes far less memory while a slow agent reads it.
pub(super) type Sent = Result<Box<RawValue>, Failure>;

/// One thing that agents can call.
pub(super) struct Operation {
    pub title: Option<String>,
    pub description: Option<String>,
    pub effect: Effect,
    pub counted_statuses: CountedStatuses,
    pub schema: Schema,
    pub tool: Box<dyn Tool>,
}

impl Operation {
    pub fn is_read_only(&self) -> bool {
        self.effect == Effect::Read
    }
}

/// The statuses of a service that count as a call, beside 402.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub(super) struct CountedStatuses(Vec<u16>);

impl TryFrom<Vec<u16>> for CountedStatuses {
    type Error = &'static str;

    /// Any other status would turn a write that may have run into one that can be repeated.
    fn try_from(statuses: Vec<u16>) -> Result<Self, Self::Error> {
        let are_refusals = statuses.iter().all(|status| (400..500).contains(status));
        are_refusals.then_some(Self(statuses)).ok_or("a counted status is from 400 to 499")
    }
}

pub(super) trait Tool: Send + Sync {
    /// Builds the request for a call that fits the schema, with no effect on the service and no credential.
    ///
    /// A tool may rewrite arguments into the form that it will act on. What it leaves in `call` is what gets checked.
    fn prepare<'a>(&'a self, call: &mut Call, caller: &VerifiedCaller) -> Result<Box<dyn Prepared + 'a>, Refusal>;

    /// Whether its results are MCP's `CallToolResult`.
    fn is_mcp(&self) -> bool {
        false
    }
}

/// A request that lacks only its credential.
pub(super) trait Prepared: Send {
    /// Sends it, once. Neither the result nor the failure may hold the credential. Other large calls wait until
    /// `arguments` is dropped.
    fn send<'a>(self: Box<Self>, reserved: &'a ReservedCall, arguments: Arguments) -> BoxFuture<'a, Sent>
    where
        Self: 'a;
}

pub(super) struct Failure {
    /// Whether the request may have changed something, were it a kind that does.
    pub may_have_run: bool,
    /// For the agent.
    pub description: String,
    pub service_status: Option<u16>,
    /// The tool itself said that it failed.
    pub is_reported: bool,
    /// In the tool's own form.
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

    pub fn reported(description: impl Into<String>, result: Option<Value>) -> Self {
        Self { is_reported: true, result: result.map(Box::new), ..Self::uncertain(description) }
    }

    pub fn ending(&self, operation: &Operation, amount_reserved: bool) -> Ending {
        let by_status = self.service_status.map(|status| Ending::of(status, &operation.counted_statuses.0));
        // A tool's error does not tell whether money moved.
        match (self.may_have_run, operation.is_read_only() || self.is_reported && !amount_reserved) {
            _ if by_status == Some(Ending::Declined) => Ending::Declined,
            (false, _) => Ending::Refused,
            (true, true) => Ending::Failed,
            (true, false) => Ending::Unknown,
        }
    }
}

pub(super) fn written(result: &Value) -> Sent {
    serde_json::value::to_raw_value(result).map_err(|error| Failure::uncertain(error.to_string()))
}
