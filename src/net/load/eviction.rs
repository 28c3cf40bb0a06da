//! The peers that keep a listener waiting, so that the slowest can be evicted.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Those that hold some of one limit while their peers are silent, the longest wait first.
#[derive(Clone, Default)]
pub struct EvictionQueue(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// By position: how much each holds, and how it is told of its eviction.
    waiters: BTreeMap<u64, (usize, Arc<Notify>)>,
    next_position: u64,
    total_held: usize,
}

impl EvictionQueue {
    /// Adds a waiter at the end. When `eviction` is notified, it must let go of what it holds.
    pub fn join(&self, held: usize, eviction: &Arc<Notify>) -> Waiter {
        let mut queue = self.0.lock();
        let position = queue.next_position;
        queue.next_position += 1;
        queue.total_held += held;
        queue.waiters.insert(position, (held, eviction.clone()));
        Waiter { queue: self.clone(), position }
    }

    /// Evicts the first waiter, and returns what it held. `None` if all together hold no more than `threshold`.
    pub fn evict_first(&self, threshold: usize) -> Option<usize> {
        let mut queue = Some(self.0.lock()).filter(|queue| queue.total_held > threshold)?;
        let (_, (held, eviction)) = queue.waiters.pop_first()?;
        queue.total_held -= held;
        eviction.notify_one();
        Some(held)
    }
}

/// An entry of an [`EvictionQueue`], which leaves it when it is dropped.
pub struct Waiter {
    queue: EvictionQueue,
    position: u64,
}

impl Waiter {
    pub fn is_evicted(&self) -> bool {
        !self.queue.0.lock().waiters.contains_key(&self.position)
    }

    /// Changes how much it holds. It keeps its position, so that a trickle gains nothing.
    pub fn set_held(&self, now_held: usize) {
        let Queue { waiters, total_held, .. } = &mut *self.queue.0.lock();
        if let Some((held, _)) = waiters.get_mut(&self.position) {
            *total_held = *total_held - std::mem::replace(held, now_held) + now_held;
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut queue = self.queue.0.lock();
        queue.total_held -= queue.waiters.remove(&self.position).map_or(0, |(held, _)| held);
    }
}
