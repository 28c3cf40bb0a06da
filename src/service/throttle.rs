//! Rate limits on unknown clients and on guessing. Known clients never pass through here, so nobody can lock them out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use parking_lot::Mutex;
use time::Duration;

use crate::domain::{Cause, Error};
use crate::protocol::Timestamp;
use crate::rate_limit::RateLimit;

/// A rate limit, with the words for what it counts.
#[derive(Clone, Copy)]
pub struct Limit(&'static str, RateLimit);

const fn limit(what: &'static str, burst: u32, refill_millis: i64) -> Limit {
    Limit(what, RateLimit { burst, refill: Duration::milliseconds(refill_millis) })
}

pub const UNKNOWN_KEYS_FROM_ADDRESS: Limit = limit("requests by unknown keys from your address", 600, 100);
pub const UNKNOWN_KEYS: Limit = limit("requests by unknown keys", 3000, 20);
pub const UNKNOWN_POLLS_FROM_ADDRESS: Limit = limit("polls by unknown keys from your address", 3000, 5);
pub const UNKNOWN_POLLS: Limit = limit("polls by unknown keys", 10_000, 1);
pub const PASSWORDS_FOR_NAME_FROM_ADDRESS: Limit = limit("wrong passwords", 8, 30_000);
pub const PASSWORDS_FROM_ADDRESS: Limit = limit("wrong passwords from your address", 50, 5000);
pub const PASSWORDS_FOR_NAME: Limit = limit("wrong passwords for this name", 100, 5000);
pub const SIGN_INS_FROM_ADDRESS: Limit = limit("sign-ins begun from your address", 200, 500);
pub const PASSWORDS_FROM_BROWSER: Limit = limit("wrong passwords from this browser", 8, 30_000);
pub const SIGN_INS_FROM_BROWSER: Limit = limit("sign-ins begun from this browser", 50, 2000);
pub const USER_CODES: Limit = limit("wrong codes", 8, 30_000);

/// A limit, and whom it is kept for.
pub type Bucket = (Limit, String);

/// For each bucket, the moment at which it will be full again.
#[derive(Default)]
pub struct Throttles(Mutex<HashMap<(&'static str, String), Timestamp>>);

/// The name under which an address is counted: for IPv6 its /64, which one subscriber usually has whole.
pub fn network_of(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).to_string(),
        address => address.to_string(),
    }
}

impl Throttles {
    /// Takes `cost` from every bucket, or from none.
    pub fn take(&self, buckets: &[Bucket], cost: u32, now: Timestamp) -> Result<(), Error> {
        let mut full_at = self.0.lock();
        let mut taken = Vec::new();
        for (Limit(what, rate), name) in buckets {
            let key = (*what, name.clone());
            let before = full_at.get(&key).map_or(now, |full| now.max(*full));
            let after = rate.try_take(before, cost, now).ok_or_else(|| {
                let seconds = (rate.ready_at(before, cost) - now).whole_seconds() + 1;
                Error::new(Cause::RateLimited, format!("too many {what}: try again in {seconds} seconds"))
            })?;
            taken.push((key, after));
        }
        full_at.extend(taken);
        Ok(())
    }

    /// Gives back one unit. Attempts are counted before they are checked, so that parallel guesses gain nothing.
    pub fn refund(&self, buckets: &[Bucket]) {
        let mut full_at = self.0.lock();
        for (Limit(what, rate), name) in buckets {
            full_at.entry((*what, name.clone())).and_modify(|full| *full = *full + -rate.refill);
        }
    }

    pub fn forget_full(&self, now: Timestamp) {
        self.0.lock().retain(|_, full| *full > now);
    }
}
