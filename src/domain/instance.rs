//! What the instances of a server keep for each other: their public keys, and the database's place in its history.

use crate::proof::PublicKey;

/// How many earlier histories a database remembers.
const MAX_ANCESTORS: usize = 64;

/// Every key that an instance has used, so that what an old one signed still verifies.
#[derive(Clone, Default)]
pub struct PublishedKeys(pub Vec<PublicKey>);

record!(PublishedKeys, Misc, "keys");

/// Where a database stands. Each instance keeps the latest that it saw in a file, to notice a database that has gone
/// back in time.
#[derive(Clone)]
pub struct RollbackMarker {
    /// Names one history of the database. A restore starts another.
    pub history: String,
    /// Counts the checks, and so only rises within one history.
    pub counter: u64,
    /// The histories that this one has taken account of, the latest last.
    pub ancestors: Vec<String>,
    /// Set by a restore, or once a rollback is noticed, until it has been made safe.
    pub rolled_back: bool,
}

record!(RollbackMarker, Misc, "pulse");

impl RollbackMarker {
    pub fn new(history: String, rolled_back: bool) -> Self {
        Self { history, counter: 0, ancestors: Vec::new(), rolled_back }
    }

    /// Whether the database may lack something that was stored when an instance saw `seen`.
    pub fn is_behind(&self, seen: &Self) -> bool {
        if self.history == seen.history {
            return self.counter < seen.counter;
        }
        // With no check yet it is fresh from a restore, whose operator has said whether anything was lost.
        let is_just_restored = self.counter == 0 && !seen.ancestors.contains(&self.history);
        !is_just_restored && !self.ancestors.contains(&seen.history)
    }

    /// Notes that this history takes account of another, and of all that came before that one.
    pub fn descend_from(&mut self, earlier: &Self) {
        for history in earlier.ancestors.iter().chain([&earlier.history]) {
            if *history != self.history && !self.ancestors.contains(history) {
                self.ancestors.push(history.clone());
            }
        }
        self.ancestors.drain(..self.ancestors.len().saturating_sub(MAX_ANCESTORS));
    }
}
