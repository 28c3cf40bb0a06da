//! The secret from which every instance derives the same keys and pseudonyms.

use crate::domain::{Cause, Error, Seed, Txn};

/// A secret that is made when the database is, and never changes.
pub struct MasterSecret(pub String);

record!(MasterSecret, Misc, "pseudonyms");

impl MasterSecret {
    pub fn create_once(txn: &mut Txn) {
        if txn.get_for_update::<Self>("").is_none() {
            txn.put("", Self(txn.seed.text("pseudonyms")));
        }
    }

    pub fn load(txn: &mut Txn) -> Result<std::sync::Arc<Self>, Error> {
        txn.get("").ok_or_else(|| Error::new(Cause::Unavailable, "the database is not set up"))
    }

    /// Derives the secret key for one purpose.
    pub fn key_for(&self, kind: &str) -> [u8; 32] {
        Seed::from_secret(&self.0, kind).derive("key")
    }

    /// Derives the pseudonym that the party `audience`, of this `kind`, knows `name` by.
    pub fn of(&self, kind: &str, audience: &str, name: &str) -> String {
        Seed::from_secret(&self.0, kind).text(&format!("{audience}\n{name}"))
    }
}
