//! The way of one call through a session.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::Session;
use super::active_grant::{ActiveGrant, GrantError, TriggeringCall, fingerprint};
use super::sender::CallSender;
use crate::authority::{Call, Right};
use crate::client::call::CallError;
use crate::client::layer::{Effect, Refusal, RefusalCode};
use crate::client::session::{CallIdentity, CallOutput, SessionError, SessionResult, is_own};
use crate::clock;

enum CallOutcome {
    Done(CallOutput),
    Needs(Vec<Right>),
}

impl Session {
    /// Makes a call, and asks the owner if it needs more. It waits up to `wait` for the owner. Once this future is
    /// dropped, no later approval runs the call.
    pub async fn call(self: &Arc<Self>, call: Call, key: Option<String>, wait: Duration) -> SessionResult {
        let (deadline, request) = (Instant::now() + wait, Arc::new((call, key)));
        let write =
            self.is_write(&request.0.operation).await.then(|| CallIdentity::new(&request.0, request.1.as_deref()));
        loop {
            let (session, request) = (self.clone(), request.clone());
            let attempt = move |unknown| async move {
                let mut sender = CallSender { key: request.1.as_deref(), unknown };
                (session.call_once(&request.0, &mut sender).await, sender.unknown)
            };
            // Either way in a task of its own: cut off halfway, it could lose a rotated token or a new grant.
            let answer = match write.clone().filter(|_| !self.has_ended()) {
                Some(write) => self.repeats.answer(write, attempt).await,
                None => tokio::spawn(attempt(None)).await.map_err(SessionError::unknown_outcome)?.0,
            };
            let Some(link) = answer.as_ref().err().and_then(SessionError::approval_link) else { return answer };
            if Instant::now() >= deadline || timeout_at(deadline, self.decided(link)).await.is_err() {
                return answer;
            }
        }
    }

    /// Whether an operation is a write. One that the gateway does not list is taken for one.
    async fn is_write(self: &Arc<Self>, operation: &str) -> bool {
        if is_own(operation) {
            return false;
        }
        if !self.read_only.lock().contains_key(operation) {
            let session = self.clone();
            drop(tokio::spawn(async move { session.gateway_operations().await }).await);
        }
        self.read_only.lock().get(operation) != Some(&true)
    }

    async fn call_once(self: &Arc<Self>, call: &Call, sender: &mut CallSender<'_>) -> SessionResult {
        if is_own(&call.operation) {
            return Ok(CallOutput { result: self.run_own(call).await?, grant: None, repeated: false });
        }
        // The second round is for access that was issued at once.
        for _ in 0..2 {
            let required = match self.root().await? {
                None => vec![self.first_item(call).await?],
                Some(root) => match self.attempt(&root, call, sender).await? {
                    CallOutcome::Done(done) => return Ok(done),
                    CallOutcome::Needs(required) => required,
                },
            };
            let trigger = TriggeringCall::new(call, &required);
            self.request_more(required, Some(trigger)).await?;
        }
        Err(Refusal::new(RefusalCode::InsufficientAccess, "what was just granted does not cover this call").into())
    }

    /// The right to one call, as a root's only item. It has no end of its own, since all later asks end with the root.
    async fn first_item(&self, call: &Call) -> SessionResult<Right> {
        // The owner is not troubled with a call that the gateway would refuse.
        if let Some(operations) = self.runtime.catalog().await?.operations {
            let operation = operations.iter().find(|operation| operation.name == call.operation);
            let schema = &operation.ok_or_else(|| SessionError::unknown_operation(&call.operation))?.schema;
            if let Ok(validator) = jsonschema::validator_for(schema)
                && let Err(error) = validator.validate(&json!(call.arguments))
            {
                return Err(SessionError::invalid(format!("the arguments do not fit the schema: {}", error.masked())));
            }
        }
        Right::for_one_call(call, clock::now()).and_then(|item| item.without_validity()).map_err(SessionError::invalid)
    }

    async fn attempt(
        &self,
        root: &Arc<ActiveGrant>,
        call: &Call,
        sender: &mut CallSender<'_>,
    ) -> SessionResult<CallOutcome> {
        let (client, mut needs) = (self.client().await?, None);
        for active in self.candidates(root, call) {
            let is_spent = match active.call(client, call, sender).await {
                Ok(result) => {
                    if active.only.is_some() {
                        self.forget(&active);
                    }
                    self.withdraw_ask(call);
                    return Ok(CallOutcome::Done(CallOutput { result, grant: active.reference(), repeated: false }));
                }
                Err(GrantError::Ended) if Arc::ptr_eq(&active, root) => return Err(self.end()),
                Err(GrantError::Ended) => true,
                Err(GrantError::Server(error)) => return Err(error.into()),
                Err(GrantError::Gateway(error @ CallError::Client(_))) if error.effect() == Effect::Unknown => {
                    return Err(SessionError::unknown_outcome(error));
                }
                Err(GrantError::Gateway(error)) => {
                    let Some(required) = error.required_access() else { return Err(error.into()) };
                    if active.only.is_none() {
                        needs.get_or_insert_with(|| required.to_vec());
                    }
                    active.only.is_some()
                }
            };
            if is_spent {
                self.forget(&active);
            }
        }
        match needs {
            Some(required) => Ok(CallOutcome::Needs(required)),
            // All that were tried are forgotten, so now the root answers.
            None => Box::pin(self.attempt(root, call, sender)).await,
        }
    }

    /// The grants to try, likeliest first. Only the gateway can tell for sure, since it resolves paths and keeps count.
    fn candidates(&self, root: &Arc<ActiveGrant>, call: &Call) -> Vec<Arc<ActiveGrant>> {
        let approved_asks = self.state.lock().approved_asks.clone();
        if approved_asks.is_empty() {
            return vec![root.clone()];
        }
        let (mut single, mut general): (Vec<_>, Vec<_>) =
            [root.clone()].into_iter().chain(approved_asks).partition(|active| active.only.is_some());
        if !single.is_empty() {
            let fingerprint = fingerprint(call);
            single.retain(|active| active.only.as_ref().is_some_and(|only| only.fingerprint == fingerprint));
        }
        let now = clock::now();
        general.retain(|active| active.access().iter().any(|right| right.names_operation(&call.operation)));
        general.sort_by_cached_key(|active| {
            (!active.access().iter().any(|right| right.covers(call, now).is_ok()), !Arc::ptr_eq(active, root))
        });
        if general.is_empty() {
            general.push(root.clone());
        }
        [single, general].concat()
    }

    pub(super) fn forget(&self, ask: &Arc<ActiveGrant>) {
        self.state.lock().approved_asks.retain(|other| !Arc::ptr_eq(other, ask));
    }

    pub(super) fn end(&self) -> SessionError {
        self.state.lock().ended = true;
        SessionError::Ended
    }
}
