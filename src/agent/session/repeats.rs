//! The writes whose answers the agent has not received. A repeat of one gets that answer, and runs nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::client::session::{CallIdentity, SessionError, SessionResult, as_repeated, has_run};

/// The most writes that are kept. Past it, the oldest that is no longer running is forgotten.
const MAX_WRITES: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Repeats(Arc<Mutex<VecDeque<Write>>>);

struct Write {
    identity: CallIdentity,
    /// Set while the call is running, and until its answer is received.
    answer: Option<Awaited>,
    /// The nonce of an attempt whose outcome is unknown.
    unknown: Option<String>,
}

type Awaited = watch::Receiver<Option<SessionResult>>;

impl Repeats {
    /// The answer to the same write if that is unanswered, or else to a new `attempt`, which goes on if this future is dropped.
    /// `attempt` is given [`Write::unknown`], and gives it back with its answer.
    pub async fn answer<F>(&self, identity: CallIdentity, attempt: impl FnOnce(Option<String>) -> F) -> SessionResult
    where
        F: Future<Output = (SessionResult, Option<String>)> + Send + 'static,
    {
        let (mut awaited, is_repeat) = self.join_or_start(identity, attempt);
        let answer = awaited.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone());
        self.update(&awaited, |write| write.answer = None);
        let answer = answer.unwrap_or_else(|| Err(SessionError::unknown_outcome("the session failed")));
        if is_repeat { as_repeated(answer) } else { answer }
    }

    fn join_or_start<F>(&self, identity: CallIdentity, attempt: impl FnOnce(Option<String>) -> F) -> (Awaited, bool)
    where
        F: Future<Output = (SessionResult, Option<String>)> + Send + 'static,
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
