//! Dividing a limit among tasks, so that one task's slow calls cannot hold all of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// What each task holds of one limit. A task may hold as much as is still free: half when it is alone, and less
/// the more the others hold. One that holds nothing is never turned away here.
#[derive(Clone, Default)]
pub struct Shares(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    by_task: HashMap<Arc<str>, usize>,
    total: usize,
}

/// What one request holds for its task, until it is dropped.
pub struct Share {
    shares: Shares,
    task: Arc<str>,
    amount: usize,
}

impl Shares {
    /// Takes `amount` for a task. `None` if it already has its share of `limit`.
    pub fn take(&self, task: &Arc<str>, amount: usize, limit: usize) -> Option<Share> {
        if amount > 0 {
            let Held { by_task, total } = &mut *self.0.lock();
            let own = by_task.entry(task.clone()).or_default();
            if *own > 0 && *own + amount > limit.saturating_sub(*total + amount) {
                return None;
            }
            *own += amount;
            *total += amount;
        }
        Some(Share { shares: self.clone(), task: task.clone(), amount })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let Held { by_task, total } = &mut *self.shares.0.lock();
        *total -= self.amount;
        match by_task.get_mut(&self.task) {
            Some(own) if *own > self.amount => *own -= self.amount,
            _ => _ = by_task.remove(&self.task),
        }
    }
}
