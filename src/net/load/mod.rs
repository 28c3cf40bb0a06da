//! Counting what a listener holds, so that overload is refused before it exhausts memory.
//!
//! Anyone can hold a connection, a request or a body by saying nothing more, and strangers may share an address with known
//! clients. So at a limit, the peer that has kept us waiting longest gives way, whatever its address.

pub mod parse_budget;
pub mod shares;
pub mod waiting;

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use tokio::sync::Notify;

use shares::{Share, Shares};
use waiting::{Place, Waiting};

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
    /// Those that have no answer yet, held polls included.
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

/// How late a request is shed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Ordinary,
    /// It may end authority or settle a call.
    Urgent,
    /// Urgent, and with no body to wait for. Slow senders cannot fill this lane.
    UrgentAndWhole,
}

impl Lane {
    fn share_of(self, limit: usize) -> usize {
        limit.saturating_add(limit.div_ceil(4).saturating_mul(self as usize))
    }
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
    /// With their keys under `[limits]`.
    pub const ALL: [(Self, &str); 3] =
        [(Self::Connections, "connections"), (Self::Requests, "requests"), (Self::Bodies, "body_mib")];
}

#[derive(Default)]
pub struct Load {
    limits: Limits,
    pub connections: AtomicUsize,
    pub requests: AtomicUsize,
    pub body_bytes: AtomicUsize,
    shed: [AtomicU64; 3],
    idle_connections: Waiting,
    stalled_requests: Waiting,
    stalled_bodies: Waiting,
    task_requests: Shares,
    task_bodies: Shares,
}

/// How much of a limit may wait in peace. Every peer is briefly silent, and honest overload must not turn on those.
fn spared(limit: usize) -> usize {
    limit / 4
}

impl Load {
    pub fn new(mut limits: Limits) -> Self {
        if let Some(affordable) = AFFORDABLE_CONNECTIONS.get().filter(|affordable| **affordable < limits.connections) {
            tracing::info!("the limit on open files leaves room for {affordable} connections; `ulimit -n` raises it");
            limits.connections = *affordable;
        }
        Self { limits, ..Self::default() }
    }

    /// `None` if there is no room even to refuse it.
    pub fn connect(self: &Arc<Self>) -> Option<Seat> {
        let (others, limit) = (self.connections.fetch_add(1, Relaxed), self.limits.connections.get());
        let is_spare = others >= limit && !self.make_room(Overload::Connections, 1);
        let seat = Seat { load: self.clone(), is_spare };
        // Also if room was made: a dismissed connection takes a moment to close, and may be saved by a request.
        if others < limit.saturating_add(SPARE_CONNECTIONS.min(limit.div_ceil(2))) {
            return Some(seat);
        }
        self.shed_counter(Overload::Connections).fetch_add(1, Relaxed);
        None
    }

    /// Whether slow peers gave up that much.
    fn make_room(&self, overload: Overload, mut wanted: usize) -> bool {
        let (waiting, limit) = match overload {
            Overload::Connections => (&self.idle_connections, self.limits.connections.get()),
            Overload::Requests => (&self.stalled_requests, self.limits.requests.get()),
            Overload::Bodies => (&self.stalled_bodies, self.body_limit()),
        };
        while wanted > 0 {
            let Some(freed) = waiting.dismiss_first(spared(limit)) else { return false };
            self.shed_counter(overload).fetch_add(1, Relaxed);
            wanted = wanted.saturating_sub(freed);
        }
        true
    }

    fn body_limit(&self) -> usize {
        self.limits.body_mib.get().saturating_mul(1 << 20)
    }

    pub fn shed_counter(&self, overload: Overload) -> &AtomicU64 {
        let [connections, requests, bodies] = &self.shed;
        match overload {
            Overload::Connections => connections,
            Overload::Requests => requests,
            Overload::Bodies => bodies,
        }
    }
}

/// One open connection.
pub struct Seat {
    load: Arc<Load>,
    is_spare: bool,
}

impl Seat {
    /// Whether it came past the limit, and there is still no room for it.
    pub fn is_surplus(&self) -> bool {
        self.is_spare && self.load.connections.load(Relaxed) > self.load.limits.connections.get()
    }

    /// Notes that the connection waits for its peer. While few are open, that costs a request no shared lock.
    pub fn wait(&self, dismissal: &Arc<Notify>) -> Option<Place> {
        let is_crowded = self.load.connections.load(Relaxed) > spared(self.load.limits.connections.get());
        is_crowded.then(|| self.load.idle_connections.join(1, dismissal))
    }

    pub fn begin(&self, lane: Lane) -> Slot {
        let others = self.load.requests.fetch_add(1, Relaxed);
        let (received, shed, shares) = Default::default();
        let slot = Slot { load: self.load.clone(), lane, received, shed, shares };
        if lane == Lane::Ordinary && self.is_surplus() {
            slot.shed(Overload::Connections);
        } else if others >= lane.share_of(self.load.limits.requests.get())
            && !self.load.make_room(Overload::Requests, 1)
        {
            slot.shed(Overload::Requests);
        }
        slot
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.load.connections.fetch_sub(1, Relaxed);
    }
}

/// One request in flight.
pub struct Slot {
    load: Arc<Load>,
    pub lane: Lane,
    received: AtomicUsize,
    shed: OnceLock<Overload>,
    shares: OnceLock<[Share; 2]>,
}

impl Slot {
    /// Why the request must be refused, if it must.
    pub fn overload(&self) -> Option<Overload> {
        self.shed.get().copied()
    }

    /// Bytes count as they arrive, so that a stated length alone takes nobody's room.
    pub fn receive(&self, bytes: usize) -> Result<(), Overload> {
        let before = self.received.fetch_add(bytes, Relaxed);
        let more = counted(before + bytes) - counted(before);
        if more == 0 {
            return Ok(());
        }
        let all = self.load.body_bytes.fetch_add(more, Relaxed) + more;
        if all > self.lane.share_of(self.load.body_limit()) && !self.load.make_room(Overload::Bodies, more) {
            self.shed(Overload::Bodies);
            return Err(Overload::Bodies);
        }
        Ok(())
    }

    /// Counts the request, with its body, against the share of the task that is now known to have sent it.
    pub fn claim_for(&self, task: &str) -> Result<(), Overload> {
        let (Load { limits, task_requests, task_bodies, .. }, task) = (&*self.load, task.into());
        // In HTTP/1 each request also holds a connection.
        let request = task_requests.take(&task, 1, limits.requests.min(limits.connections).get());
        let body = task_bodies.take(&task, counted(self.received.load(Relaxed)), self.load.body_limit());
        let overload = match (request, body) {
            (Some(request), Some(body)) => {
                _ = self.shares.set([request, body]);
                return Ok(());
            }
            (None, _) => Overload::Requests,
            (_, None) => Overload::Bodies,
        };
        self.load.shed_counter(overload).fetch_add(1, Relaxed);
        Err(overload)
    }

    /// Notes, each time that it is so, that the request waits for more of its body.
    pub fn wait(&self, places: &mut BodyPlaces, dismissal: &Arc<Notify>) {
        places.request.get_or_insert_with(|| self.load.stalled_requests.join(1, dismissal));
        if let bytes @ 1.. = counted(self.received.load(Relaxed)) {
            places.bytes.get_or_insert_with(|| self.load.stalled_bodies.join(bytes, dismissal)).now_holds(bytes);
        }
    }

    /// For a request that was dismissed, and has done nothing.
    pub fn give_way(&self, places: &BodyPlaces) -> Overload {
        let for_its_bytes = places.bytes.as_ref().is_some_and(Place::is_dismissed);
        *self.shed.get_or_init(|| if for_its_bytes { Overload::Bodies } else { Overload::Requests })
    }

    fn shed(&self, overload: Overload) {
        if self.shed.set(overload).is_ok() {
            self.load.shed_counter(overload).fetch_add(1, Relaxed);
        }
    }
}

/// Where a request stands among those that wait for their bodies.
#[derive(Default)]
pub struct BodyPlaces {
    request: Option<Place>,
    bytes: Option<Place>,
}

fn counted(bytes: usize) -> usize {
    bytes.saturating_sub(FREE_BODY_BYTES)
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.load.requests.fetch_sub(1, Relaxed);
        if let bytes @ 1.. = counted(*self.received.get_mut()) {
            self.load.body_bytes.fetch_sub(bytes, Relaxed);
        }
    }
}
