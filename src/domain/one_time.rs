//! Values that work once.

use time::Duration;

use crate::domain::{Error, Txn};
use crate::proof::{VerifiedKey, base64url, sha256};
use crate::protocol::Timestamp;

/// How long after its signature's last good moment a request may still be decided, as after a long poll.
const DECISION_GRACE: Duration = Duration::seconds(75);
/// A spent value is remembered this much longer than it could be used. Two instances' clocks may be 30 seconds apart,
/// and a batch may run on a time that is 10 seconds old.
const CLOCK_MARGIN: Duration = Duration::seconds(45);

/// The record that a value was used, or given out.
pub struct OneTimeValue {
    /// The id of what the value belongs to.
    pub belongs_to: String,
    pub until: Timestamp,
}

record!(OneTimeValue, OneTime, "", |value| { due_at: Some(value.until + CLOCK_MARGIN) });

/// The id of a one-time value. `kind` keeps one kind of value from spending another, and `scope` one party from another.
pub fn one_time_id(kind: &str, scope: &str, value: &str) -> String {
    base64url(&sha256([kind, scope, value].join("\n").as_bytes())[..18])
}

/// Uses a value up. Says whether this was its first use.
pub fn consume(txn: &mut Txn, id: &str, until: Timestamp) -> bool {
    let first = txn.get_for_update::<OneTimeValue>(id).is_none();
    if first {
        txn.put(id, OneTimeValue { belongs_to: String::new(), until });
    }
    first
}

/// Uses a proof up: a signed request that changes anything works once (RFC 9635 §7.3.1), on every instance and
/// after a restart.
pub fn consume_proof(txn: &mut Txn, proof: &VerifiedKey) -> Result<(), Error> {
    let until = Timestamp::from(proof.expires_at()) + DECISION_GRACE;
    if txn.now > until {
        return Err(Error::unauthenticated("the signature grew stale while the request waited: sign it again"));
    }
    if proof.replay_ids().iter().all(|id| consume(txn, &id.to_string(), until)) {
        return Ok(());
    }
    Err(replayed())
}

pub fn replayed() -> Error {
    Error::unauthenticated("this signed request was already used: sign each request anew, with a fresh `nonce`")
}
