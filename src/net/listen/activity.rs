//! Ending a connection whose peer is slow: when its time is up, or sooner if another needs its room.
//!
//! A request that arrives promptly sets no timer: each connection has one, which looks at a deadline that requests move.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::timeouts::{Timeouts, seconds};
use crate::net::load::{ConnectionPermit, Waiter};

/// Whether a connection waits for us or for its peer.
#[derive(Clone)]
pub(super) struct Activity(Arc<Shared>);

struct Shared {
    permit: ConnectionPermit,
    eviction: Arc<Notify>,
    state: Mutex<State>,
}

struct State {
    /// How many of its requests wait for us.
    busy: usize,
    /// When the connection ends if none of its requests is busy.
    deadline: Instant,
    idle_timeout: Duration,
    /// How many of the busy ones wait for their bodies, which have deadlines of their own.
    stalled: usize,
    waiter: Option<Waiter>,
}

impl State {
    fn is_working(&self) -> bool {
        self.busy > self.stalled
    }
}

impl Activity {
    pub fn new(permit: ConnectionPermit, timeouts: &Timeouts) -> Self {
        let eviction = Arc::default();
        let (idle_timeout, waiter) = (seconds(timeouts.idle_seconds), permit.wait(&eviction));
        let state = Mutex::new(State { busy: 0, deadline: Instant::now(), idle_timeout, stalled: 0, waiter });
        Self(Arc::new(Shared { permit, eviction, state }))
    }

    pub fn permit(&self) -> &ConnectionPermit {
        &self.0.permit
    }

    /// Starts the time-out for the first headers, once the handshake is over.
    pub fn await_headers(&self, timeouts: &Timeouts) {
        self.0.state.lock().deadline = Instant::now() + seconds(timeouts.header_seconds);
    }

    pub fn begin(&self) -> RequestActivity {
        let mut activity = RequestActivity { connection: self.clone(), is_busy: false };
        activity.set_busy(true);
        activity
    }

    pub fn stall(&self) -> Stalled {
        self.change(|state| state.stalled += 1);
        Stalled(self.clone())
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        if state.is_working() {
            state.waiter = None;
        } else if state.waiter.is_none() {
            state.waiter = self.0.permit.wait(&self.0.eviction);
        }
    }

    /// Shortens the time-out of a connection that takes no more requests.
    pub fn wind_down(&self, timeouts: &Timeouts) {
        let mut state = self.0.state.lock();
        state.idle_timeout = seconds(timeouts.header_seconds).min(state.idle_timeout);
        state.deadline = Instant::now() + state.idle_timeout;
    }

    /// Completes once the peer has kept us waiting for too long.
    pub async fn timed_out(&self) {
        loop {
            let now = Instant::now();
            let next_check = match &*self.0.state.lock() {
                State { busy: 0, deadline, .. } if *deadline <= now => return,
                State { busy: 0, deadline, idle_timeout, .. } => (now + *idle_timeout).min(*deadline),
                State { idle_timeout, .. } => now + *idle_timeout,
            };
            sleep_until(next_check).await;
        }
    }

    /// Completes once the connection must make room for another. A request that came in just then saves it.
    pub async fn evicted(&self) {
        loop {
            self.0.eviction.notified().await;
            if !self.0.state.lock().is_working() {
                return;
            }
        }
    }
}

/// Whether one request waits for us, and so is busy, or for its peer.
pub(super) struct RequestActivity {
    connection: Activity,
    is_busy: bool,
}

impl RequestActivity {
    pub fn set_busy(&mut self, is_busy: bool) {
        if std::mem::replace(&mut self.is_busy, is_busy) == is_busy {
            return;
        }
        self.connection.change(|state| {
            if is_busy {
                state.busy += 1;
            } else {
                state.busy -= 1;
                state.deadline = Instant::now() + state.idle_timeout;
            }
        });
    }
}

impl Drop for RequestActivity {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

/// Marks a request as waiting for its body, until it is dropped.
pub(super) struct Stalled(Activity);

impl Drop for Stalled {
    fn drop(&mut self) {
        self.0.change(|state| state.stalled -= 1);
    }
}
