//! Ending a connection whose peer is slow: when its time is up, or sooner if another needs its room.
//!
//! A request that arrives promptly sets no timer: each connection has one, which looks at a deadline that requests move.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::timeouts::{Timeouts, seconds};
use crate::net::load::Seat;
use crate::net::load::waiting::Place;

/// Whether a connection waits for us or for its peer.
#[derive(Clone)]
pub(super) struct Activity(Arc<Shared>);

struct Shared {
    seat: Seat,
    dismissal: Arc<Notify>,
    state: Mutex<State>,
}

struct State {
    /// How many of its requests wait for us.
    busy: usize,
    /// With none, the connection ends at this moment.
    deadline: Instant,
    patience: Duration,
    /// How many of the busy ones wait for their bodies, which have deadlines of their own.
    stalled: usize,
    place: Option<Place>,
}

impl State {
    fn is_working(&self) -> bool {
        self.busy > self.stalled
    }
}

impl Activity {
    pub fn new(seat: Seat, timeouts: &Timeouts) -> Self {
        let dismissal = Arc::default();
        let (patience, place) = (seconds(timeouts.idle_seconds), seat.wait(&dismissal));
        let state = Mutex::new(State { busy: 0, deadline: Instant::now(), patience, stalled: 0, place });
        Self(Arc::new(Shared { seat, dismissal, state }))
    }

    pub fn seat(&self) -> &Seat {
        &self.0.seat
    }

    /// For a connection whose handshake is over.
    pub fn await_headers(&self, timeouts: &Timeouts) {
        self.0.state.lock().deadline = Instant::now() + seconds(timeouts.header_seconds);
    }

    pub fn begin(&self) -> Turn {
        let mut turn = Turn { activity: self.clone(), is_ours: false };
        turn.set_ours(true);
        turn
    }

    pub fn stall(&self) -> Stalled {
        self.change(|state| state.stalled += 1);
        Stalled(self.clone())
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.state.lock();
        change(&mut state);
        if state.is_working() {
            state.place = None;
        } else if state.place.is_none() {
            state.place = self.0.seat.wait(&self.0.dismissal);
        }
    }

    /// For a connection that takes no more requests.
    pub fn wind_down(&self, timeouts: &Timeouts) {
        let mut state = self.0.state.lock();
        state.patience = seconds(timeouts.header_seconds).min(state.patience);
        state.deadline = Instant::now() + state.patience;
    }

    /// Completes once the peer has kept us waiting for too long.
    pub async fn lapsed(&self) {
        loop {
            let now = Instant::now();
            let next_look = match &*self.0.state.lock() {
                State { busy: 0, deadline, .. } if *deadline <= now => return,
                State { busy: 0, deadline, patience, .. } => (now + *patience).min(*deadline),
                State { patience, .. } => now + *patience,
            };
            sleep_until(next_look).await;
        }
    }

    /// Completes once the connection must make room for another. A request that came in just then saves it.
    pub async fn dismissed(&self) {
        loop {
            self.0.dismissal.notified().await;
            if !self.0.state.lock().is_working() {
                return;
            }
        }
    }
}

/// Whose move it is in one request.
pub(super) struct Turn {
    activity: Activity,
    is_ours: bool,
}

impl Turn {
    pub fn set_ours(&mut self, is_ours: bool) {
        if std::mem::replace(&mut self.is_ours, is_ours) == is_ours {
            return;
        }
        self.activity.change(|state| {
            if is_ours {
                state.busy += 1;
            } else {
                state.busy -= 1;
                state.deadline = Instant::now() + state.patience;
            }
        });
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set_ours(false);
    }
}

/// Held while a request waits for its body.
pub(super) struct Stalled(Activity);

impl Drop for Stalled {
    fn drop(&mut self) {
        self.0.change(|state| state.stalled -= 1);
    }
}
