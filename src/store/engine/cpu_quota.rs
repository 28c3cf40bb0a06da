//! Keeps one task from holding up the writer, which every other task waits on, with requests that are costly to check.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::domain::Lock;
use crate::rate_limit::RateLimit;

/// An ordinary transaction takes microseconds, and is free.
const FREE: Duration = Duration::from_millis(20);
/// The microseconds that costly transactions may take: two seconds at once, then a tenth of the writer's time.
const QUOTA: RateLimit = RateLimit { burst: 2_000_000, refill: time::Duration::microseconds(10) };

/// For each task or rule, the moment at which it has its whole burst again.
#[derive(Default)]
pub struct CpuQuota(HashMap<Lock, Instant>);

impl CpuQuota {
    pub fn has_room(&self, key: Lock, now: Instant) -> bool {
        self.0.get(&key).is_none_or(|full_at| QUOTA.try_take(*full_at, 0, now).is_some())
    }

    pub fn charge(&mut self, keys: &[Lock], took: Duration, now: Instant) {
        if took > FREE {
            self.0.retain(|_, full_at| *full_at > now);
            for key in keys {
                let full_at = self.0.entry(*key).or_insert(now);
                *full_at = QUOTA.take(*full_at, took.as_micros().try_into().unwrap_or(u32::MAX), now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_task_gets_a_burst_then_a_tenth_of_the_time() {
        let (mut quota, start, hog, other) = (CpuQuota::default(), Instant::now(), Lock(1), Lock(2));
        for _ in 0..1000 {
            quota.charge(&[other], FREE, start);
        }
        quota.charge(&[hog], Duration::from_secs(2), start);
        assert!(quota.has_room(hog, start));
        quota.charge(&[hog], Duration::from_secs(1), start);
        assert!(!quota.has_room(hog, start + Duration::from_secs(9)) && quota.has_room(other, start));
        assert!(quota.has_room(hog, start + Duration::from_secs(10)));
    }
}
