//! A token bucket, by the generic cell rate algorithm: its whole state is `full_at`, the moment at which it is full again.

use std::ops::Add;

use time::Duration;

/// A bucket that holds `burst` units, and regains one each `refill`.
#[derive(Clone, Copy)]
pub struct RateLimit {
    pub burst: u32,
    pub refill: Duration,
}

impl RateLimit {
    /// Takes `cost` units, even if that overdraws the bucket, and returns its new `full_at`.
    pub fn take<T: Ord + Add<Duration, Output = T>>(self, full_at: T, cost: u32, now: T) -> T {
        full_at.max(now) + self.refill * cost
    }

    /// Like [`Self::take`], but `None` if the bucket does not hold `cost` units.
    pub fn try_take<T: Copy + Ord + Add<Duration, Output = T>>(self, full_at: T, cost: u32, now: T) -> Option<T> {
        Some(self.take(full_at, cost, now)).filter(|after| *after <= now + self.refill * self.burst)
    }

    /// The moment from which the bucket holds `cost` units.
    pub fn ready_at<T: Add<Duration, Output = T>>(self, full_at: T, cost: u32) -> T {
        full_at + (self.refill * cost - self.refill * self.burst)
    }
}
