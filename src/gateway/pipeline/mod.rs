//! The way of every call through the gateway: check, reserve, add the credential, send, settle.
//!
//! Faces call it and connectors plug into it. It knows neither.

mod catalog;
mod connector;
mod policy;
mod schema;

use std::sync::Arc;

use http::Response;

use crate::authority::Call;
use crate::client::layer::{Effect, Ending, Execution, Guard, Refusal, ReservedCall, SettlingBody, VerifiedCaller};
use crate::protocol::Effect::{IdempotentWrite, Read};
pub(super) use catalog::{Catalog, OperationMap, OperationSource, check_name};
pub(super) use connector::{Body, Connector, CountedStatuses, Failure, Operation, Prepared, Sent, json_result};
pub(super) use policy::Policies;
pub(super) use schema::{Fragment, Schema};

pub(super) struct Pipeline {
    pub guard: Guard,
    pub catalog: Arc<Catalog>,
}

impl Pipeline {
    /// Makes the call that `read` returns, and returns its result. `read` parses the face's request, which it does
    /// within the caller's share of memory and without holding up other requests.
    pub async fn call(
        &self,
        caller: VerifiedCaller,
        read: impl FnOnce() -> Result<Call, Refusal> + Send + 'static,
    ) -> Result<Response<SettlingBody<Body>>, Refusal> {
        let catalog = Arc::clone(&self.catalog);
        // Everything that the gateway can decide alone.
        let check = move |caller: &VerifiedCaller| {
            let mut call = read()?;
            let operation = catalog.get(&call.operation)?;
            if operation.policy.is_off() {
                operation.policy.check(&mut call)?;
            }
            call.arguments = operation.schema.validate(call.arguments)?;
            let request = Arc::clone(&operation.connector).prepare(&mut call, caller)?;
            operation.policy.check(&mut call)?;
            Ok((call, operation.effect, CheckedCall { operation, request }))
        };
        self.guard.run(caller, check).await?
    }
}

struct CheckedCall {
    operation: Arc<Operation>,
    request: Box<dyn Prepared>,
}

impl Execution for CheckedCall {
    type Body = Body;
    type Error = Refusal;

    async fn execute(mut self, reserved: &mut ReservedCall) -> (Ending, Result<Response<Body>, Refusal>) {
        self.request.set_arguments(reserved.take_arguments().expect("a new reservation has no clone"));
        let failure = match send(&self.operation, self.request, reserved).await {
            Ok(result) => return (Ending::Succeeded, Ok(result)),
            Err(failure) => failure,
        };
        let ending = ending_of(&failure, &self.operation, reserved.amount_reserved());
        let effect = match reserved.standing_after(ending) {
            Ending::Refused => Effect::None,
            Ending::Unknown => Effect::Unknown,
            Ending::Succeeded | Ending::Declined | Ending::Failed => Effect::Failed,
        };
        let mut refusal = Refusal::operation_failed(effect, failure.description);
        refusal.idempotent = effect == Effect::Unknown && self.operation.effect == IdempotentWrite;
        (refusal.result, refusal.service_status) = (failure.result, failure.service_status);
        (ending, Err(refusal))
    }
}

/// Sends the request with the credential of the call's owner.
async fn send(operation: &Operation, request: Box<dyn Prepared>, reserved: &ReservedCall) -> Sent {
    let credential = operation.credentials.for_call(reserved).await.map_err(|error| {
        tracing::error!(%error, operation = reserved.call().operation, "no credential");
        Failure::not_sent("the gateway has no credential for this call; its log tells the operator why")
    })?;
    let sent = request.send(reserved, credential.clone()).await;
    let status = sent.as_ref().err().and_then(|failure| failure.service_status);
    if let Some(credential) = credential {
        credential.note_status(status).await;
    }
    sent
}

fn ending_of(failure: &Failure, operation: &Operation, amount_reserved: bool) -> Ending {
    let by_status = failure.service_status.map(|status| Ending::of(status, &operation.counted_statuses.0));
    // A tool's error does not tell whether money moved.
    match (failure.may_have_run, operation.effect == Read || failure.is_reported && !amount_reserved) {
        _ if by_status == Some(Ending::Declined) => Ending::Declined,
        (false, _) => Ending::Refused,
        (true, true) => Ending::Failed,
        (true, false) => Ending::Unknown,
    }
}
