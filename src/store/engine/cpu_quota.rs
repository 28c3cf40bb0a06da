//! Keeps one task from holding up the writer, which every other task waits on, with requests that are costly to decide.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::domain::txn::Lock;
use crate::rate_limit::RateLimit;

/// An ordinary decision takes microseconds, and is free.
const FREE: Duration = Duration::from_millis(20);
/// The microseconds that costly transactions may take: two seconds at once, then a tenth of the writer's time.
const QUOTA: RateLimit = RateLimit { burst: 2_000_000, refill: time::Duration::microseconds(10) };

/// For each payer, the moment at which it will owe nothing.
#[derive(Default)]
pub struct Debts(HashMap<Lock, Instant>);

impl Debts {
    pub fn may_go_on(&self, payer: Lock, now: Instant) -> bool {
        self.0.get(&payer).is_none_or(|paid_off| QUOTA.try_take(*paid_off, 0, now).is_some())
    }

    pub fn charge(&mut self, payers: &[Lock], took: Duration, now: Instant) {
        if took > FREE {
            self.0.retain(|_, paid_off| *paid_off > now);
            for payer in payers {
                let paid_off = self.0.entry(*payer).or_insert(now);
                *paid_off = QUOTA.take(*paid_off, took.as_micros().try_into().unwrap_or(u32::MAX), now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_costly_payer_gets_a_burst_then_a_tenth_of_the_time() {
        let (mut debts, start, hog, other) = (Debts::default(), Instant::now(), Lock(1), Lock(2));
        for _ in 0..1000 {
            debts.charge(&[other], FREE, start);
        }
        debts.charge(&[hog], Duration::from_secs(2), start);
        assert!(debts.may_go_on(hog, start));
        debts.charge(&[hog], Duration::from_secs(1), start);
        assert!(!debts.may_go_on(hog, start + Duration::from_secs(9)) && debts.may_go_on(other, start));
        assert!(debts.may_go_on(hog, start + Duration::from_secs(10)));
    }
}
