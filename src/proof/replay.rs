//! Recognising a signed request that was seen before (RFC 9635 §7.3.1).

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use time::OffsetDateTime;

use super::{ReplayId, VerifiedKey};

/// Nonces that expire within this many seconds of each other are forgotten together, so none needs a time of its own.
const GENERATION_SECONDS: i64 = 16;

/// Why [`ReplayMemory`] refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the signature's nonce was already used; sign every request afresh, with a new random nonce")]
    Replayed,
    #[error("the server cannot remember more nonces at the moment; try again shortly")]
    Full,
}

/// One process's memory of nonces, for requests that change nothing.
///
/// A nonce takes one 9-byte slot of a hash table. It is forgotten only after its signature has expired: when the
/// memory is full, new nonces are refused.
#[derive(derive_more::Debug)]
#[debug("ReplayMemory({capacity})")]
pub struct ReplayMemory {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    generations: BTreeMap<i64, Generation>,
    remembered: usize,
    forgotten_until: Option<OffsetDateTime>,
}

struct Generation {
    last_expiry: OffsetDateTime,
    fingerprints: HashSet<u64>,
}

impl ReplayMemory {
    /// A memory for up to `capacity` nonces at a time. It allocates as it fills.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// Remembers the request's nonces, unless one is known. A request without a nonce always passes, since two honest
    /// ones in the same second are identical.
    pub fn admit(&self, verified: &VerifiedKey, now: OffsetDateTime) -> Result<(), ReplayError> {
        if !verified.has_nonce() {
            return Ok(());
        }
        let expiry = verified.expires_at();
        let mut state = self.state.lock();
        state.forget_expired(now);
        // A caller with a later `now` may already have dropped this request's generation.
        if state.forgotten_until >= Some(expiry) || verified.nonce_ids().any(|id| state.knows(id)) {
            return Err(ReplayError::Replayed);
        }
        let remembered = state.remembered + verified.nonce_ids().count();
        if remembered > self.capacity {
            return Err(ReplayError::Full);
        }
        let generation = state
            .generations
            .entry(expiry.unix_timestamp().div_euclid(GENERATION_SECONDS))
            .or_insert_with(|| Generation { last_expiry: expiry, fingerprints: HashSet::new() });
        generation.last_expiry = generation.last_expiry.max(expiry);
        let before = generation.fingerprints.len();
        generation.fingerprints.extend(verified.nonce_ids().map(ReplayId::fingerprint));
        let added = generation.fingerprints.len() - before;
        state.remembered += added;
        Ok(())
    }
}

impl State {
    fn knows(&self, id: &ReplayId) -> bool {
        self.generations.values().any(|generation| generation.fingerprints.contains(&id.fingerprint()))
    }

    fn forget_expired(&mut self, now: OffsetDateTime) {
        while let Some(oldest) = self.generations.first_entry()
            && oldest.get().last_expiry < now
        {
            let oldest = oldest.remove();
            self.remembered -= oldest.fingerprints.len();
            self.forgotten_until = Some(oldest.last_expiry);
        }
    }
}
