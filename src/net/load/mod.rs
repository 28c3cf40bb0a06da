//! Counting what a listener holds, so that overload is shed before it exhausts memory.
//!
//! Anyone can hold a connection, a request or a body by saying nothing more, and unknown clients may share an address
//! with known ones. So at a limit, the peer that has kept us waiting longest is evicted, whatever its address.

mod eviction;
mod parse_budget;
mod shares;

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tokio::sync::Notify;

pub use eviction::{EvictionQueue, Waiter};
pub use parse_budget::{ParseBudget, ParsePermit, Weight};
use shares::{Share, Shares};

/// So much of each body is not counted, so that large requests cannot crowd out ordinary ones.
const FREE_BODY_BYTES: usize = 16 << 10;
/// Connections past the limit that are still told why, and may carry urgent requests.
const SPARE_CONNECTIONS: usize = 1024;

/// What the process's limit on open files leaves to one listener, if the program has worked that out.
pub static AFFORDABLE_CONNECTIONS: OnceLock<NonZeroUsize> = OnceLock::new();

/// The `[limits]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: NonZeroUsize,
    /// Requests that have no answer yet, held polls included.
    pub requests: NonZeroUsize,
    /// The bodies of those requests, together.
    pub body_mib: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        let positive = |number| NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN);
        Self { connections: positive(16_384), requests: positive(8192), body_mib: positive(256) }
    }
}

/// How late a request is shed. Each step up may go a quarter of a limit further.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Ordinary,
    /// It may end authority or settle a call.
    Urgent,
    /// Slow senders cannot fill the room that only these get.
    UrgentWithoutBody,
}

/// The limit that a request met.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Overload {
    #[error("too many connections are open")]
    Connections,
    #[error("too many requests are in flight")]
    Requests,
    #[error("too much content is being received")]
    Bodies,
}

impl Overload {
    /// Each limit, with its key under `[limits]`.
    pub const ALL: [(Self, &str); 3] =
        [(Self::Connections, "connections"), (Self::Requests, "requests"), (Self::Bodies, "body_mib")];
}

/// One of a listener's limits, and what is held of it.
#[derive(Default)]
pub struct Limit {
    max: usize,
    used: AtomicUsize,
    /// How often it turned something away or evicted it.
    pub shed: AtomicU64,
    waiting: EvictionQueue,
    by_task: Shares,
}

impl Limit {
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// How much slow peers may hold before one is evicted. Every peer is briefly silent, and honest overload must not
    /// evict those.
    fn eviction_threshold(&self) -> usize {
        self.max / 4
    }

    /// Counts `amount` as used, and says whether it fits, if need be by evicting slow peers. The caller gives it back.
    fn take(&self, amount: usize, priority: Priority) -> bool {
        let max = self.max.saturating_add(self.max.div_ceil(4).saturating_mul(priority as usize));
        self.used.fetch_add(amount, Relaxed) + amount <= max || self.evict(amount)
    }

    fn evict(&self, mut wanted: usize) -> bool {
        while wanted > 0 {
            let Some(freed) = self.waiting.evict_first(self.eviction_threshold()) else { return false };
            self.shed.fetch_add(1, Relaxed);
            wanted = wanted.saturating_sub(freed);
        }
        true
    }
}

/// What one listener holds.
pub struct Load {
    pub connections: Limit,
    pub requests: Limit,
    pub body_bytes: Limit,
}

impl Load {
    pub fn new(mut limits: Limits) -> Self {
        if let Some(affordable) = AFFORDABLE_CONNECTIONS.get().filter(|affordable| **affordable < limits.connections) {
            tracing::info!("the limit on open files leaves room for {affordable} connections; `ulimit -n` raises it");
            limits.connections = *affordable;
        }
        let [connections, requests, body_bytes] =
            [limits.connections.get(), limits.requests.get(), limits.body_mib.get().saturating_mul(1 << 20)]
                .map(|max| Limit { max, ..Limit::default() });
        Self { connections, requests, body_bytes }
    }

    /// Admits a connection. `None` if there is no room even to tell it why not.
    pub fn connect(self: &Arc<Self>) -> Option<ConnectionPermit> {
        let Limit { max, used, shed, .. } = &self.connections;
        let others = used.fetch_add(1, Relaxed);
        let permit = ConnectionPermit { load: self.clone(), is_spare: others >= *max && !self.connections.evict(1) };
        // Also after an eviction: that connection takes a moment to close, and may be saved by a request.
        if others < max.saturating_add(SPARE_CONNECTIONS.min(max.div_ceil(2))) {
            return Some(permit);
        }
        shed.fetch_add(1, Relaxed);
        None
    }

    pub fn limit(&self, overload: Overload) -> &Limit {
        match overload {
            Overload::Connections => &self.connections,
            Overload::Requests => &self.requests,
            Overload::Bodies => &self.body_bytes,
        }
    }
}

/// Counts one open connection, until it is dropped.
pub struct ConnectionPermit {
    load: Arc<Load>,
    is_spare: bool,
}

impl ConnectionPermit {
    /// Whether it came past the limit, and there is still no room for it.
    pub fn is_over_limit(&self) -> bool {
        self.is_spare && self.load.connections.used() > self.load.connections.max
    }

    /// Notes that the connection waits for its peer. While few are open, that costs a request no shared lock.
    pub fn wait(&self, eviction: &Arc<Notify>) -> Option<Waiter> {
        let connections = &self.load.connections;
        (connections.used() > connections.eviction_threshold()).then(|| connections.waiting.join(1, eviction))
    }

    /// Counts a request on this connection. [`RequestPermit::overload`] says whether it may be served.
    pub fn begin(&self, priority: Priority) -> RequestPermit {
        let (received, shed, shares) = Default::default();
        let permit = RequestPermit { load: self.load.clone(), priority, received, shed, shares };
        if priority == Priority::Ordinary && self.is_over_limit() {
            self.load.requests.used.fetch_add(1, Relaxed);
            permit.shed(Overload::Connections);
        } else if !self.load.requests.take(1, priority) {
            permit.shed(Overload::Requests);
        }
        permit
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.load.connections.used.fetch_sub(1, Relaxed);
    }
}

/// Counts one request in flight, with its body, until it is dropped.
pub struct RequestPermit {
    load: Arc<Load>,
    pub priority: Priority,
    received: AtomicUsize,
    shed: OnceLock<Overload>,
    shares: OnceLock<[Share; 2]>,
}

impl RequestPermit {
    /// Why the request must be shed, if it must.
    pub fn overload(&self) -> Option<Overload> {
        self.shed.get().copied()
    }

    /// Counts bytes of the body as they arrive, so that a stated length alone takes nobody's room.
    pub fn receive(&self, bytes: usize) -> Result<(), Overload> {
        let before = self.received.fetch_add(bytes, Relaxed);
        let more = counted(before + bytes) - counted(before);
        if more > 0 && !self.load.body_bytes.take(more, self.priority) {
            self.shed(Overload::Bodies);
            return Err(Overload::Bodies);
        }
        Ok(())
    }

    /// Counts the request, with its body, against the share of the task that is now known to have sent it.
    pub fn claim_for(&self, task: &str) -> Result<(), Overload> {
        let (Load { connections, requests, body_bytes }, task) = (&*self.load, task.into());
        let shed = |overload| {
            self.load.limit(overload).shed.fetch_add(1, Relaxed);
            overload
        };
        // In HTTP/1 each request also holds a connection.
        let request = requests.by_task.take(&task, 1, requests.max.min(connections.max));
        let body = body_bytes.by_task.take(&task, counted(self.received.load(Relaxed)), body_bytes.max);
        let request = request.ok_or_else(|| shed(Overload::Requests))?;
        _ = self.shares.set([request, body.ok_or_else(|| shed(Overload::Bodies))?]);
        Ok(())
    }

    /// Notes, each time that it is so, that the request waits for more of its body.
    pub fn wait(&self, waiters: &mut BodyWaiters, eviction: &Arc<Notify>) {
        waiters.request.get_or_insert_with(|| self.load.requests.waiting.join(1, eviction));
        if let bytes @ 1.. = counted(self.received.load(Relaxed)) {
            waiters.bytes.get_or_insert_with(|| self.load.body_bytes.waiting.join(bytes, eviction)).set_held(bytes);
        }
    }

    /// Sheds a request that was evicted, and returns the limit that it was evicted for.
    pub fn shed_evicted(&self, waiters: &BodyWaiters) -> Overload {
        let for_its_bytes = waiters.bytes.as_ref().is_some_and(Waiter::is_evicted);
        *self.shed.get_or_init(|| if for_its_bytes { Overload::Bodies } else { Overload::Requests })
    }

    fn shed(&self, overload: Overload) {
        if self.shed.set(overload).is_ok() {
            self.load.limit(overload).shed.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.load.requests.used.fetch_sub(1, Relaxed);
        if let bytes @ 1.. = counted(*self.received.get_mut()) {
            self.load.body_bytes.used.fetch_sub(bytes, Relaxed);
        }
    }
}

/// A stalled request's entries in the eviction queues of requests and of bodies.
#[derive(Default)]
pub struct BodyWaiters {
    request: Option<Waiter>,
    bytes: Option<Waiter>,
}

fn counted(bytes: usize) -> usize {
    bytes.saturating_sub(FREE_BODY_BYTES)
}
