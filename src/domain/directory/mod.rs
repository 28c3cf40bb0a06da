//! Who the server knows: owners, their standing rules, registered clients and resource servers.
//!
//! Each change starts a new epoch. An entry remembers the epoch since which it has stood, and a grant the epoch in
//! which it was approved. So taking an entry away ends what rested on it at once, and putting it back revives nothing.
//!
//! Each owner, rule and client is a record of its own, so a transaction reads only those that it concerns.

/// Declares a record under the directory's one lock, which orders all changes. Grants and calls read without it.
macro_rules! directory_record {
    ($type:ty, $prefix:literal $(, $method:item)?) => {
        impl $crate::domain::txn::Record for $type {
            const TABLE: $crate::domain::txn::Table = $crate::domain::txn::Table::Misc;
            const PREFIX: &'static str = $prefix;

            fn lock(_: &str) -> $crate::domain::txn::Lock {
                $crate::domain::txn::Lock::new(Self::TABLE, "directory")
            }
            $($method)?
        }
    };
}

pub mod account;
pub mod changes;
pub mod config_file;
mod edit;
pub mod index;
pub mod keys;
mod log_text;
pub mod names;
mod owner;
mod rule;
mod server;
pub mod sets;
pub mod sweep;

use std::sync::Arc;

use crate::domain::Txn;
use crate::proof::BoundKey;
use crate::protocol::ClientDisplay;
pub use crate::protocol::Otherwise;
pub use edit::{Edit, edit};
pub use owner::{Owner, OwnerRef, RuleStatus, Upstream};
pub use rule::{Rule, RuleItem};
pub use server::{
    Directory, Listing, OperationDescriptions, Overlaps, Patterns, ResourceServer, TokenOptions, VerifiedResourceServer,
};

pub const GROUP_PREFIX: &str = "group:";

pub type Epoch = u64;

impl Txn<'_> {
    pub fn directory(&mut self) -> Arc<Directory> {
        self.get("").unwrap_or_default()
    }

    /// Returns the owner of this name, disabled or not.
    pub fn owner_named(&mut self, name: &str) -> Option<Arc<Owner>> {
        self.get(Some(name).filter(|name| !name.contains(char::is_control))?)
    }

    /// Returns this very owner, unless they were removed or disabled since.
    pub fn owner(&mut self, owner: &OwnerRef) -> Option<Arc<Owner>> {
        self.get::<Owner>(&owner.name).filter(|found| found.since == owner.since)
    }
}

/// A client instance that the operator registered (RFC 9635 §2.3), by its id. The id stands for it as `client`, and for
/// its key as `key`. Registration allows nothing: rules do that.
#[derive(Clone, Debug, PartialEq)]
pub struct RegisteredClient {
    pub key: BoundKey,
    pub display: Option<ClientDisplay>,
}

directory_record!(RegisteredClient, "client/");
