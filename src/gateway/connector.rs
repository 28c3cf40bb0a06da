//! What the gateway needs of a kind of service.
//!
//! A call goes through [`Tool::prepare`], the policy, the reservation and [`Prepared::send`], in that order.

use std::pin::Pin;

use serde_json::Value;

use super::schema::Schema;
use crate::authority::Call;
use crate::client::layer::{Caller, Effect, Refusal, ReservedCall};

pub(super) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// One thing that agents can call.
pub(super) struct Operation {
    pub title: Option<String>,
    pub description: Option<String>,
    pub read_only: bool,
    pub schema: Schema,
    pub tool: Box<dyn Tool>,
}

pub(super) trait Tool: Send + Sync {
    /// Builds the request for a call that fits the schema, with no effect on the service and no credential.
    ///
    /// A tool may rewrite arguments into the form that it will act on. What it leaves in `call` is what gets checked.
    fn prepare<'a>(&'a self, call: &mut Call, caller: &Caller) -> Result<Box<dyn Prepared + 'a>, Refusal>;

    /// Whether its results are MCP's `CallToolResult`.
    fn is_mcp(&self) -> bool {
        false
    }
}

/// A request that lacks only its credential.
pub(super) trait Prepared: Send {
    /// Sends it, once. Neither the result nor the failure may hold the credential.
    fn send<'a>(self: Box<Self>, reserved: &'a ReservedCall) -> BoxFuture<'a, Result<Value, Failure>>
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

    pub fn effect(&self, read_only: bool, amount_reserved: bool) -> Effect {
        // A tool's error does not tell whether money moved.
        match (self.may_have_run, read_only || self.is_reported && !amount_reserved) {
            (false, _) => Effect::None,
            (true, true) => Effect::Failed,
            (true, false) => Effect::Unknown,
        }
    }
}
