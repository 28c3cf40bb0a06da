//! The peers that keep a listener waiting, so that the slowest can be made to give way.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Those that hold some of one limit while their peers are silent, the longest wait first.
#[derive(Clone, Default)]
pub struct Waiting(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    places: BTreeMap<u64, Holder>,
    next_ticket: u64,
    /// By all of them.
    held: usize,
}

struct Holder {
    held: usize,
    dismissal: Arc<Notify>,
}

impl Waiting {
    /// Whoever is told through `dismissal` must let go of what it holds.
    pub fn join(&self, held: usize, dismissal: &Arc<Notify>) -> Place {
        let mut queue = self.0.lock();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.held += held;
        queue.places.insert(ticket, Holder { held, dismissal: dismissal.clone() });
        Place { waiting: self.clone(), ticket }
    }

    /// Dismisses the first, and gives what it held. `None` if all together hold no more than `spared`.
    pub fn dismiss_first(&self, spared: usize) -> Option<usize> {
        let mut queue = self.0.lock();
        if queue.held <= spared {
            return None;
        }
        let (_, first) = queue.places.pop_first()?;
        queue.held -= first.held;
        first.dismissal.notify_one();
        Some(first.held)
    }
}

/// Given up when it is dropped.
pub struct Place {
    waiting: Waiting,
    ticket: u64,
}

impl Place {
    pub fn is_dismissed(&self) -> bool {
        !self.waiting.0.lock().places.contains_key(&self.ticket)
    }

    /// It keeps its turn, so that a trickle gains nothing.
    pub fn now_holds(&self, held: usize) {
        let Queue { places, held: all, .. } = &mut *self.waiting.0.lock();
        if let Some(holder) = places.get_mut(&self.ticket) {
            *all = *all - std::mem::replace(&mut holder.held, held) + held;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queue = self.waiting.0.lock();
        queue.held -= queue.places.remove(&self.ticket).map_or(0, |holder| holder.held);
    }
}
