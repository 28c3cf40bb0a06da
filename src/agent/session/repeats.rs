//! The writes whose answers the agent has not received. A repeat of one gets that answer, and runs nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use super::CallOutput;
use crate::agent::error::SessionError;
use crate::authority::{Call, json};
use crate::client::layer::{Effect, Refusal};
use crate::proof::sha256;

/// Past this many, the oldest that is no longer running is forgotten.
const MAX_WRITES: usize = 256;

pub(crate) type CallAnswer = Result<CallOutput, SessionError>;

/// What makes two calls the same, as the server judges it.
#[derive(Clone, PartialEq)]
pub(crate) struct CallIdentity {
    digest: [u8; 32],
    key: Option<String>,
}

impl CallIdentity {
    pub fn new(call: &Call, key: Option<&str>) -> Self {
        let spelled = json::canonical_by_value(&json!([call.operation, call.arguments]));
        Self { digest: sha256(spelled.as_bytes()), key: key.map(str::to_owned) }
    }

    pub fn repeats(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest && (self.key.is_none() || self.key == earlier.key)
    }
}

/// Whether the call ran, so that making it again would be a second call.
pub(crate) fn has_run(answer: &CallAnswer) -> bool {
    answer
        .as_ref()
        .err()
        .is_none_or(|error| error.text("effect") == Some("failed") || error.text("state") == Some("used"))
}

/// Marks an answer as that of an earlier call.
pub(crate) fn as_repeated(answer: CallAnswer) -> CallAnswer {
    match answer {
        Ok(done) => Ok(CallOutput { repeated: true, ..done }),
        Err(_) if has_run(&answer) => answer.map_err(|error| error.with("repeated", true)),
        Err(_) => answer,
    }
}

#[derive(Clone, Default)]
pub(crate) struct Repeats(Arc<Mutex<VecDeque<Write>>>);

struct Write {
    identity: CallIdentity,
    /// Set while the call is running, and until its answer is received.
    answer: Option<Awaited>,
    /// The nonce of an attempt whose outcome is unknown.
    unknown: Option<String>,
}

type Awaited = watch::Receiver<Option<CallAnswer>>;

impl Repeats {
    /// The answer to an unanswered twin, or else to a new `attempt`, which goes on if this future is dropped.
    /// `attempt` is given [`Write::unknown`], and gives it back with its answer.
    pub async fn answer<F>(&self, identity: CallIdentity, attempt: impl FnOnce(Option<String>) -> F) -> CallAnswer
    where
        F: Future<Output = (CallAnswer, Option<String>)> + Send + 'static,
    {
        let (mut awaited, is_repeat) = self.join_or_start(identity, attempt);
        let answer = awaited.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        self.update(&awaited, |write| write.answer = None);
        let answer =
            answer.unwrap_or_else(|| Err(Refusal::operation_failed(Effect::Unknown, "the session failed").into()));
        if is_repeat { as_repeated(answer) } else { answer }
    }

    fn join_or_start<F>(&self, identity: CallIdentity, attempt: impl FnOnce(Option<String>) -> F) -> (Awaited, bool)
    where
        F: Future<Output = (CallAnswer, Option<String>)> + Send + 'static,
    {
        let mut writes = self.0.lock();
        let earlier_writes = || writes.iter().enumerate().filter(|(_, write)| identity.repeats(&write.identity));
        if let Some(awaited) = earlier_writes().find_map(|(_, write)| write.answer.clone()) {
            return (awaited, true);
        }
        let earlier =
            earlier_writes().next().map(|(position, _)| position).and_then(|position| writes.remove(position));
        let (identity, unknown) = earlier.map_or((identity, None), |write| (write.identity, write.unknown));
        if writes.len() >= MAX_WRITES {
            let is_over = |write: &Write| write.answer.as_ref().is_none_or(|answer| answer.borrow().is_some());
            writes.iter().position(is_over).and_then(|oldest| writes.remove(oldest));
        }
        let (sender, awaited) = watch::channel(None);
        writes.push_back(Write { identity, answer: Some(awaited.clone()), unknown: unknown.clone() });
        let (repeats, running) = (self.clone(), attempt(unknown));
        tokio::spawn(async move {
            let (answer, unknown) = running.await;
            repeats.update(&sender.subscribe(), |write| {
                write.unknown = unknown;
                write.answer.take_if(|_| !has_run(&answer));
            });
            sender.send_replace(Some(answer));
        });
        (awaited, false)
    }

    fn update(&self, awaited: &Awaited, change: impl FnOnce(&mut Write)) {
        let mut writes = self.0.lock();
        let is_it = |write: &&mut Write| write.answer.as_ref().is_some_and(|answer| answer.same_channel(awaited));
        if let Some(write) = writes.iter_mut().find(is_it) {
            change(write);
        }
        writes.retain(|write| write.answer.is_some() || write.unknown.is_some());
    }
}
