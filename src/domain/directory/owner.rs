//! An owner.

use std::collections::{BTreeMap, BTreeSet};

use super::{Epoch, GROUP_PREFIX};
use crate::domain::txn::{Lock, Record, Table};
use crate::proof::PublicKey;
use crate::protocol::Timestamp;

/// By name. [`super::Edit`] sets the epochs, `seats` and `rules`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub name: String,
    /// Set by the operator, an administrator or the sign-in provider, never by the owner.
    pub email: Option<String>,
    /// Signs owner API calls.
    pub key: Option<PublicKey>,
    /// The key is the configuration file's, and not one that the owner added.
    pub key_declared: bool,
    /// Stands in the configuration file, and goes when it leaves that file.
    pub declared: bool,
    pub admin: bool,
    pub disabled: bool,
    /// Set for an owner who signs in through the OpenID Connect provider.
    pub upstream: Option<Upstream>,
    /// Rules of the configuration file that ended when the owner was disabled, and that no start brings back.
    pub ended_rules: BTreeSet<String>,
    pub created: Epoch,
    /// When the owner was created, or last disabled or enabled.
    pub since: Epoch,
    /// When the owner last stopped everything. Each tree of an earlier epoch is over.
    pub stopped_in: Epoch,
    /// Of the latest change to the owner or to one of their rules.
    pub epoch: Epoch,
    /// Since when each resource server had listed the owner, as of `epoch`.
    pub seats: BTreeMap<String, Epoch>,
    /// By name.
    pub rules: BTreeMap<String, RuleStatus>,
}

impl Record for Owner {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "owner/";

    fn lock(_: &str) -> Lock {
        super::lock()
    }
}

/// What is kept of a rule beside its owner, so that stopping or removing it does not depend on the rule's own record.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleStatus {
    /// Of the rule's key.
    pub thumbprint: String,
    /// It issues nothing, and its requests wait for the owner. What it has issued stays.
    pub suspended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub issuer: String,
    pub subject: String,
    /// As of the latest sign-in.
    pub groups: Vec<String>,
    /// When housekeeping clears the groups, unless a sign-in confirms them first.
    pub groups_until: Timestamp,
}

impl Owner {
    pub fn reference(&self) -> OwnerRef {
        OwnerRef { name: self.name.clone(), since: self.since }
    }

    /// Names the owner through a spell of being disabled, but not past their removal.
    pub fn account_id(&self) -> String {
        format!("{}/{}", self.name, self.created)
    }

    /// The name in an [`Self::account_id`] or an [`OwnerRef::storage_key`].
    pub fn name_in(id: &str) -> &str {
        id.split_once('/').map_or(id, |(name, _)| name)
    }

    pub fn groups(&self) -> &[String] {
        self.upstream.as_ref().map_or(&[], |upstream| &upstream.groups)
    }

    /// Whether a list of names, `group:…` and `*` takes in this owner.
    pub fn is_among(&self, list: &[String]) -> bool {
        let is_member = |group: &str| self.groups().iter().any(|own| own == group);
        let takes_in =
            |entry: &String| entry == "*" || entry.strip_prefix(GROUP_PREFIX).map_or(*entry == self.name, is_member);
        !self.disabled && list.iter().any(takes_in)
    }

    /// The epoch that a tree needs to outlive this owner's last stop, if there was one.
    pub fn last_stop_epoch(&self) -> Option<Epoch> {
        Some(self.stopped_in).filter(|epoch| *epoch > 0)
    }

    pub fn has_suspended(&self, rule: &str) -> bool {
        self.rules.get(rule).is_some_and(|status| status.suspended)
    }

    /// The provider's users do not count, or one who came early would leave the server with no administrator.
    pub fn counts_as_first(&self) -> bool {
        self.upstream.is_none() || self.admin
    }
}

/// One owner, and not a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerRef {
    pub name: String,
    pub since: Epoch,
}

impl OwnerRef {
    /// As audit entries name them.
    pub fn actor(&self) -> String {
        format!("owner:{}", self.name)
    }

    pub fn storage_key(&self) -> String {
        format!("{}/{}", self.name, self.since)
    }
}
