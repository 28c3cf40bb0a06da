//! The way of one call through a session.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::time::{Instant, timeout_at};

use super::holding::{Failure, Holding};
use super::petition::{Subject, fingerprint};
use super::repeats::{Answer, Identity};
use super::sending::Sending;
use super::{Session, own_operations};
use crate::agent::stop::Stop;
use crate::authority::{Call, Right};
use crate::client::layer::{Effect, Refusal};

/// A call's result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Done {
    pub result: Value,
    /// The grant that it was charged to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// It is the answer to an earlier call, which this one repeated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
}

enum Attempt {
    Done(Done),
    Needs(Vec<Right>),
}

impl Session {
    /// Makes a call, and asks the owner if it needs more. It waits up to `patience` for the owner. Once this future is
    /// dropped, no later approval runs the call.
    pub async fn call(self: &Arc<Self>, call: Call, key: Option<String>, patience: Duration) -> Result<Done, Stop> {
        let (deadline, request) = (Instant::now() + patience, Arc::new((call, key)));
        let write = self.is_write(&request.0.operation).await.then(|| Identity::new(&request.0, request.1.as_deref()));
        loop {
            let (session, request) = (self.clone(), request.clone());
            let attempt = move |unknown| async move {
                let mut sending = Sending { key: request.1.as_deref(), unknown };
                (session.call_once(&request.0, &mut sending).await, sending.unknown)
            };
            // Either way in a task of its own: cut off halfway, it could lose a rotated token or a new grant.
            let answer = match write.clone().filter(|_| !self.has_ended()) {
                Some(write) => self.repeats.answer(write, attempt).await,
                None => {
                    tokio::spawn(attempt(None))
                        .await
                        .map_err(|error| Refusal::operation_failed(Effect::Unknown, error))?
                        .0
                }
            };
            let Some(link) = answer.as_ref().err().and_then(Stop::approval_link) else { return answer };
            if Instant::now() >= deadline || timeout_at(deadline, self.decided(link)).await.is_err() {
                return answer;
            }
        }
    }

    /// An operation that the gateway does not list is taken for one.
    async fn is_write(self: &Arc<Self>, operation: &str) -> bool {
        if own_operations::is_own(operation) {
            return false;
        }
        if !self.read_only.lock().contains_key(operation) {
            let session = self.clone();
            drop(tokio::spawn(async move { session.gateway_operations().await }).await);
        }
        self.read_only.lock().get(operation) != Some(&true)
    }

    async fn call_once(self: &Arc<Self>, call: &Call, sending: &mut Sending<'_>) -> Answer {
        if own_operations::is_own(&call.operation) {
            return Ok(Done { result: self.run_own(call).await?, grant: None, repeated: false });
        }
        // The second round is for access that was issued at once.
        for _ in 0..2 {
            let required = match self.root().await? {
                None => vec![self.first_item(call).await?],
                Some(root) => match self.attempt(&root, call, sending).await? {
                    Attempt::Done(done) => return Ok(done),
                    Attempt::Needs(required) => required,
                },
            };
            let subject = Subject::new(call, &required);
            self.petition(required, Some(subject)).await?;
        }
        Err(Stop::forbidden("insufficient_access", "what was just granted does not cover this call"))
    }

    /// One call, as a root's only item. It has no end of its own, since all later asks end with the root.
    async fn first_item(&self, call: &Call) -> Result<Right, Stop> {
        // The owner is not troubled with a call that the gateway would refuse.
        if let Some(operations) = self.runtime.catalog().await?.operations {
            let operation = operations.iter().find(|operation| operation.name == call.operation);
            let schema = &operation.ok_or_else(|| Stop::unknown_operation(&call.operation))?.schema;
            if let Ok(validator) = jsonschema::validator_for(schema)
                && let Err(error) = validator.validate(&json!(call.arguments))
            {
                return Err(Stop::invalid(format!("the arguments do not fit the schema: {}", error.masked())));
            }
        }
        Right::for_one_call(call, OffsetDateTime::now_utc())
            .and_then(|item| item.without_validity())
            .map_err(Stop::invalid)
    }

    async fn attempt(&self, root: &Arc<Holding>, call: &Call, sending: &mut Sending<'_>) -> Result<Attempt, Stop> {
        let (client, mut needs) = (self.client().await?, None);
        for holding in self.candidates(root, call) {
            let is_spent = match holding.call(client, call, sending).await {
                Ok(result) => {
                    if holding.only.is_some() {
                        self.forget(&holding);
                    }
                    self.withdraw_ask(call);
                    return Ok(Attempt::Done(Done { result, grant: holding.reference(), repeated: false }));
                }
                Err(Failure::Dead) if Arc::ptr_eq(&holding, root) => return Err(self.end()),
                Err(Failure::Dead) => true,
                Err(Failure::Server(error)) => return Err(error.into()),
                Err(Failure::Gateway(error)) => {
                    let Some(required) = error.required_access() else { return Err(Stop::of_call(error)) };
                    if holding.only.is_none() {
                        needs.get_or_insert_with(|| required.to_vec());
                    }
                    holding.only.is_some()
                }
            };
            if is_spent {
                self.forget(&holding);
            }
        }
        match needs {
            Some(required) => Ok(Attempt::Needs(required)),
            // All that were tried are forgotten, so now the root answers.
            None => Box::pin(self.attempt(root, call, sending)).await,
        }
    }

    /// The grants to try, likeliest first. Only the gateway can tell for sure, since it resolves paths and keeps count.
    fn candidates(&self, root: &Arc<Holding>, call: &Call) -> Vec<Arc<Holding>> {
        let additions = self.state.lock().additions.clone();
        if additions.is_empty() {
            return vec![root.clone()];
        }
        let (mut single, mut general): (Vec<_>, Vec<_>) =
            [root.clone()].into_iter().chain(additions).partition(|holding| holding.only.is_some());
        if !single.is_empty() {
            let fingerprint = fingerprint(call);
            single.retain(|holding| holding.only.as_ref().is_some_and(|only| only.fingerprint == fingerprint));
        }
        let now = OffsetDateTime::now_utc();
        general.retain(|holding| holding.access().iter().any(|right| right.names_operation(&call.operation)));
        general.sort_by_cached_key(|holding| {
            (!holding.access().iter().any(|right| right.covers(call, now).is_ok()), !Arc::ptr_eq(holding, root))
        });
        if general.is_empty() {
            general.push(root.clone());
        }
        [single, general].concat()
    }

    pub(super) fn forget(&self, addition: &Arc<Holding>) {
        self.state.lock().additions.retain(|other| !Arc::ptr_eq(other, addition));
    }

    pub(super) fn end(&self) -> Stop {
        self.state.lock().ended = true;
        Stop::ended()
    }
}
