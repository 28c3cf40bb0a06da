//! Rate limits on strangers and on guessing. Known clients never pass through here, so nobody can lock them out.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use parking_lot::Mutex;
use time::Duration;

use crate::domain::error::{Cause, Error};
use crate::protocol::Timestamp;

/// A bucket that holds `burst` units and regains one each `refill`.
#[derive(Clone, Copy)]
pub struct Limit {
    what: &'static str,
    burst: u32,
    refill: Duration,
}

pub const UNKNOWN_KEYS_FROM_ADDRESS: Limit =
    Limit { what: "requests by unknown keys from your address", burst: 600, refill: Duration::milliseconds(100) };
pub const UNKNOWN_KEYS: Limit =
    Limit { what: "requests by unknown keys", burst: 3000, refill: Duration::milliseconds(20) };
pub const UNKNOWN_POLLS_FROM_ADDRESS: Limit =
    Limit { what: "polls by unknown keys from your address", burst: 3000, refill: Duration::milliseconds(5) };
pub const UNKNOWN_POLLS: Limit =
    Limit { what: "polls by unknown keys", burst: 10_000, refill: Duration::milliseconds(1) };
pub const PASSWORDS_FOR_NAME_FROM_ADDRESS: Limit =
    Limit { what: "wrong passwords", burst: 8, refill: Duration::seconds(30) };
pub const PASSWORDS_FROM_ADDRESS: Limit =
    Limit { what: "wrong passwords from your address", burst: 50, refill: Duration::seconds(5) };
pub const PASSWORDS_FOR_NAME: Limit =
    Limit { what: "wrong passwords for this name", burst: 100, refill: Duration::seconds(5) };
pub const SIGN_INS_FROM_ADDRESS: Limit =
    Limit { what: "sign-ins begun from your address", burst: 200, refill: Duration::milliseconds(500) };
pub const PASSWORDS_FROM_BROWSER: Limit =
    Limit { what: "wrong passwords from this browser", burst: 8, refill: Duration::seconds(30) };
pub const SIGN_INS_FROM_BROWSER: Limit =
    Limit { what: "sign-ins begun from this browser", burst: 50, refill: Duration::seconds(2) };
pub const USER_CODES: Limit = Limit { what: "wrong codes", burst: 8, refill: Duration::seconds(30) };

pub type Bucket = (Limit, String);

/// For each bucket, the moment at which it will be full again.
#[derive(Default)]
pub struct Throttles(Mutex<HashMap<(&'static str, String), Timestamp>>);

/// One subscriber usually has a whole IPv6 /64.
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
        for (limit, name) in buckets {
            let key = (limit.what, name.clone());
            let after = full_at.get(&key).map_or(now, |full| now.max(*full)) + limit.refill * cost;
            let wait = (after - now) - limit.refill * limit.burst;
            if wait.is_positive() {
                let description = format!("too many {}: try again in {} seconds", limit.what, wait.whole_seconds() + 1);
                return Err(Error::new(Cause::RateLimited, description));
            }
            taken.push((key, after));
        }
        full_at.extend(taken);
        Ok(())
    }

    /// Gives back one unit. Attempts are counted before they are checked, so that parallel guesses gain nothing.
    pub fn refund(&self, buckets: &[Bucket]) {
        let mut full_at = self.0.lock();
        for (limit, name) in buckets {
            full_at.entry((limit.what, name.clone())).and_modify(|full| *full = *full + -limit.refill);
        }
    }

    pub fn forget_full(&self, now: Timestamp) {
        self.0.lock().retain(|_, full| *full > now);
    }
}
