//! Tells long polls on this instance that their grant may have changed.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::domain::Lock;

/// Tasks share this many notifiers. A poll that is woken for another task costs one look-up.
const SHARDS: usize = 251;

pub struct Wakeups {
    shards: [Notify; SHARDS],
    closed: AtomicBool,
}

impl Default for Wakeups {
    fn default() -> Self {
        Self { shards: [const { Notify::const_new() }; SHARDS], closed: AtomicBool::new(false) }
    }
}

impl Wakeups {
    fn shard(&self, grant: &str) -> &Notify {
        &self.shards[Lock::task(grant).0.unsigned_abs() as usize % SHARDS]
    }

    /// Completes at the next change, so take it before looking at the grant.
    pub fn subscribe(&self, grant: &str) -> Notified<'_> {
        self.shard(grant).notified()
    }

    pub fn notify(&self, grant: &str) {
        self.shard(grant).notify_waiters();
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.shards.iter().for_each(Notify::notify_waiters);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }
}
