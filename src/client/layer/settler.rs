//! Sends settlements in batches, and again until the authorization server has them.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::SERVER_TIMEOUT;
use crate::backoff::Backoff;
use crate::client::ResourceServer;
use crate::protocol::{ErrorCode, MAX_SETTLEMENTS, Outcome, ReservationState, Settlement, SettlementState};

/// How long an answer is held for its settlement: enough for the server to restart.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long settlements that no caller waits for gather.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };
/// A release can overtake the reservation whose answer was lost, so it is repeated this long after the request left.
const RELEASE_RETRY_WINDOW: Duration = Duration::from_secs(SERVER_TIMEOUT.as_secs() + 5);
/// The most queued releases of reservations that probably do not exist. While the server is down, each call adds one.
const MAX_SPECULATIVE_RELEASES: usize = 10_000;

#[derive(Clone)]
pub(super) struct Settler(Arc<Shared>);

struct Shared {
    server: ResourceServer,
    queue: Mutex<Queue>,
    /// The settlements that callers wait for, and that became ready at this moment.
    ready: Mutex<Vec<PendingSettlement>>,
    /// The settlements whose callers were answered though the server did not have them, each with word of its delivery.
    late: Mutex<Vec<(Settlement, oneshot::Receiver<()>)>>,
    /// Each [`PendingSettlement`] holds a receiver, so the channel is closed exactly when none is left.
    pending: watch::Sender<()>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<PendingSettlement>,
    draining: bool,
}

/// A reservation whose settlement the server does not have yet.
pub(super) struct PendingSettlement {
    pub(super) settlement: Settlement,
    /// Set while it is not known whether the reservation was made.
    pub(super) unanswered_since: Option<Instant>,
    counted: Option<watch::Receiver<()>>,
    /// Dropped with this, which tells a caller that waits.
    awaited: Option<oneshot::Sender<()>>,
}

enum SettleError {
    /// The server will never take this request.
    Refused,
    Unreachable,
}

impl Settler {
    pub(super) fn new(server: ResourceServer) -> Self {
        let (queue, ready, late) = Default::default();
        Self(Arc::new(Shared { server, queue, ready, late, pending: watch::Sender::new(()) }))
    }

    pub(super) fn pending(&self, settlement: Settlement) -> PendingSettlement {
        PendingSettlement {
            settlement,
            unanswered_since: Some(Instant::now()),
            counted: Some(self.0.pending.subscribe()),
            awaited: None,
        }
    }

    /// Waits until the server has the settlement. Those that are ready together share a request, and none waits for a
    /// timer or for another's answer.
    pub(super) async fn settle_now(&self, mut pending: PendingSettlement) {
        let (settlement, (awaited, mut delivered)) = (pending.settlement.clone(), oneshot::channel());
        pending.awaited = Some(awaited);
        let is_first = {
            let mut ready = self.0.ready.lock();
            ready.push(pending);
            ready.len() == 1
        };
        if is_first {
            let settler = self.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                let ready = std::mem::take(&mut *settler.0.ready.lock());
                settler.deliver(ready).await.into_iter().for_each(|pending| settler.enqueue(pending));
            });
        }
        if timeout(SETTLE_TIMEOUT, &mut delivered).await.is_err() {
            self.still_late();
            self.0.late.lock().push((settlement, delivered));
        }
    }

    /// Sends the late settlements ahead of their next retry, so that a call which has ended is not taken for running.
    pub(super) async fn send_late(&self) {
        for batch in self.still_late().chunks(MAX_SETTLEMENTS) {
            _ = self.send(batch).await;
        }
    }

    /// Returns the late settlements, and forgets those that were delivered.
    fn still_late(&self) -> Vec<Settlement> {
        let mut late = self.0.late.lock();
        late.retain_mut(|(_, delivered)| delivered.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        late.iter().map(|(settlement, _)| settlement.clone()).collect()
    }

    pub(super) fn enqueue(&self, pending: PendingSettlement) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut queue = self.0.queue.lock();
        if pending.unanswered_since.is_some() && queue.waiting.len() >= MAX_SPECULATIVE_RELEASES {
            return;
        }
        queue.waiting.push_back(pending);
        let idle = !std::mem::replace(&mut queue.draining, true);
        drop(queue);
        if idle {
            runtime.spawn(self.clone().drain());
        }
    }

    pub(super) async fn flush(&self, limit: Duration) {
        if timeout(limit, self.0.pending.closed()).await.is_err() {
            let calls = self.0.pending.receiver_count();
            tracing::warn!(calls, "some calls are not settled; the authorization server will count them as unknown");
        }
    }

    async fn send(&self, settlements: &[Settlement]) -> Result<Vec<SettlementState>, SettleError> {
        match timeout(SERVER_TIMEOUT, self.0.server.settle(settlements)).await {
            Ok(Ok(states)) => {
                settlements.iter().zip(&states).for_each(|(sent, settled)| log_if_overruled(sent, settled.state));
                Ok(states)
            }
            Ok(Err(error)) => {
                tracing::warn!(%error, calls = settlements.len(), "could not settle");
                let is_invalid = error.code() == Some(ErrorCode::InvalidRequest);
                Err(if is_invalid { SettleError::Refused } else { SettleError::Unreachable })
            }
            Err(_) => {
                tracing::warn!(calls = settlements.len(), "could not settle: the server did not answer in time");
                Err(SettleError::Unreachable)
            }
        }
    }

    async fn drain(self) {
        let mut failures = 0_u32;
        loop {
            sleep(RETRY.delay(failures).max(BATCH_DELAY)).await;
            let waiting = {
                let mut queue = self.0.queue.lock();
                queue.draining = !queue.waiting.is_empty();
                if !queue.draining {
                    return;
                }
                std::mem::take(&mut queue.waiting)
            };
            let again = self.deliver(waiting.into()).await;
            failures = if again.is_empty() { 0 } else { failures.saturating_add(1) };
            self.0.queue.lock().waiting.extend(again);
        }
    }

    /// Returns what must be sent again.
    async fn deliver(&self, waiting: Vec<PendingSettlement>) -> Vec<PendingSettlement> {
        let (mut batches, mut again) = (vec![waiting], Vec::new());
        while let Some(mut batch) = batches.pop() {
            if batch.len() > MAX_SETTLEMENTS {
                let last = batch.split_off(batch.len() - MAX_SETTLEMENTS);
                batches.extend([batch, last]);
                continue;
            }
            let settlements: Vec<_> = batch.iter().map(|pending| pending.settlement.clone()).collect();
            match self.send(&settlements).await {
                Ok(states) => again.extend(releases_to_repeat(batch, &states)),
                Err(SettleError::Unreachable) => again.extend(batch.into_iter().chain(batches.drain(..).flatten())),
                // Halving finds the settlement at fault, and lets its neighbours through.
                Err(SettleError::Refused) if batch.len() > 1 => {
                    let half = batch.split_off(batch.len() / 2);
                    batches.extend([batch, half]);
                }
                Err(SettleError::Refused) => {}
            }
        }
        again
    }
}

/// Logs if the ledger differs from what happened, as when an owner reconciled a call that outlasted its reservation.
fn log_if_overruled(sent: &Settlement, state: ReservationState) {
    use ReservationState::{Denied, NotFound, Released, Unknown, Used};
    match (sent.outcome, state) {
        // A release is also sent for a reservation that may never have been made.
        (Outcome::Used, Used) | (Outcome::Unknown, Unknown) | (Outcome::Released, Released | Denied | NotFound) => {}
        (outcome, _) => tracing::error!(
            reservation = sent.reservation,
            ?outcome,
            %state,
            "the authorization server keeps this call in another state than it was settled with"
        ),
    }
}

fn releases_to_repeat(
    batch: Vec<PendingSettlement>,
    states: &[SettlementState],
) -> impl Iterator<Item = PendingSettlement> {
    let missing: HashSet<&str> = states
        .iter()
        .filter(|settled| settled.state == ReservationState::NotFound)
        .map(|settled| settled.reservation.as_str())
        .collect();
    batch.into_iter().filter_map(move |mut pending| {
        let may_yet_arrive = pending.unanswered_since.is_some_and(|since| since.elapsed() < RELEASE_RETRY_WINDOW);
        // A speculative release does not hold up a shutdown.
        pending.counted = None;
        (may_yet_arrive && missing.contains(pending.settlement.reservation.as_str())).then_some(pending)
    })
}
