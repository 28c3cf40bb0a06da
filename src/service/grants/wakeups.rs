//! Tells long polls on this instance that their grant may have changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::domain::{Error, Lock};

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

    /// Waits while `is_quiet`, until the `timeout` or a shutdown. It asks at each wakeup, and at least every `recheck`.
    pub async fn wait_while<F: Future<Output = Result<bool, Error>>>(
        &self,
        grant: &str,
        timeout: Duration,
        recheck: Duration,
        is_quiet: impl Fn() -> F,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + timeout;
        loop {
            // Taken before looking at the grant, so that no change is missed.
            let wakeup = self.shard(grant).notified();
            if self.closed.load(Ordering::SeqCst) || Instant::now() >= deadline || !is_quiet().await? {
                return Ok(());
            }
            let _ = timeout_at(deadline.min(Instant::now() + recheck), wakeup).await;
        }
    }

    pub fn notify(&self, grant: &str) {
        self.shard(grant).notify_waiters();
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.shards.iter().for_each(Notify::notify_waiters);
    }
}
