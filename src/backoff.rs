//! How long to wait before trying again.

use std::time::Duration;

use crate::protocol::Timestamp;

/// A delay that starts at `first`, and doubles with each failure up to `longest`.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The delay after this many failures in a row. Without a failure there is none.
    pub fn delay(self, failures: u32) -> Duration {
        let doubled = |times| self.first.saturating_mul(2_u32.saturating_pow(times));
        failures.checked_sub(1).map_or(Duration::ZERO, doubled).min(self.longest)
    }

    /// The moment at which that delay is over, for a retry that is stored.
    pub fn retry_at(self, failures: u32, now: Timestamp) -> Timestamp {
        now + self.delay(failures).try_into().unwrap_or(time::Duration::MAX)
    }
}
