//! Tells long polls on this instance that their grant may have changed.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::domain::txn::Lock;

/// Trees share this many bells. A poll that is woken for another tree costs one look-up.
const SHARDS: usize = 251;

pub struct Wakeups {
    bells: [Notify; SHARDS],
    closed: AtomicBool,
}

impl Default for Wakeups {
    fn default() -> Self {
        Self { bells: [const { Notify::const_new() }; SHARDS], closed: AtomicBool::new(false) }
    }
}

impl Wakeups {
    fn bell(&self, grant: &str) -> &Notify {
        &self.bells[Lock::tree(grant).0.unsigned_abs() as usize % SHARDS]
    }

    /// Hears every ring from now on, so take it before looking at the grant.
    pub fn listen(&self, grant: &str) -> Notified<'_> {
        self.bell(grant).notified()
    }

    pub fn ring(&self, grant: &str) {
        self.bell(grant).notify_waiters();
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.bells.iter().for_each(Notify::notify_waiters);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }
}
