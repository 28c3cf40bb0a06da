//! Names that say nothing of what they stand for, and are the same on every instance.

use super::Txn;
use super::ids::Seed;
use super::txn::{Record, Table};
use crate::protocol::{ErrorCode, GnapError};

/// A secret that is made when the database is, and never changes.
pub struct Pseudonyms(pub String);

impl Record for Pseudonyms {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "pseudonyms";
}

impl Pseudonyms {
    pub fn create_once(txn: &mut Txn) {
        if txn.get::<Self>("").is_none() {
            txn.put("", Self(txn.seed.text("pseudonyms")));
        }
    }

    pub fn load(txn: &mut Txn) -> Result<std::sync::Arc<Self>, GnapError> {
        txn.peek("").ok_or_else(|| GnapError::new(ErrorCode::TemporarilyUnavailable, "the database is not set up"))
    }

    /// A secret key, for names that the server must be able to read again.
    pub fn key_for(&self, kind: &str) -> [u8; 32] {
        Seed::from_secret(&self.0, kind).derive("key")
    }

    /// What the party `audience`, of this `kind`, knows `name` by.
    pub fn of(&self, kind: &str, audience: &str, name: &str) -> String {
        Seed::from_secret(&self.0, kind).text(&format!("{audience}\n{name}"))
    }
}
