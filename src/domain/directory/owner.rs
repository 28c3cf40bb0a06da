//! An owner's record, and a reference to one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Epoch, GROUP_PREFIX};
use crate::proof::PublicKey;
use crate::protocol::Timestamp;

/// An owner, stored by name. [`super::Edit`] sets the epochs, `served_since` and `rules`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub name: String,
    /// The address that is set by the operator, an administrator or the sign-in provider, never by the owner.
    pub email: Option<String>,
    /// The key that signs owner API calls.
    pub key: Option<PublicKey>,
    /// Whether the key is the configuration file's, and not one that the owner added.
    pub key_from_config: bool,
    /// Whether the owner is in the configuration file, and goes on leaving it.
    pub from_config: bool,
    pub admin: bool,
    pub disabled: bool,
    /// Who they are at the OpenID Connect provider, if they sign in through it.
    pub upstream: Option<Upstream>,
    /// Rules of the configuration file that ended when the owner was disabled, and that no start brings back.
    pub ended_rules: BTreeSet<String>,
    pub created: Epoch,
    /// When the owner was created, or last disabled or enabled.
    pub since: Epoch,
    /// When the owner last stopped everything. Each task of an earlier epoch is over.
    pub stop_epoch: Epoch,
    /// The epoch of the latest change to the owner or to one of their rules.
    pub epoch: Epoch,
    /// Since when each resource server had served the owner, as of `epoch`.
    pub served_since: BTreeMap<String, Epoch>,
    /// The owner's rules, by name.
    pub rules: BTreeMap<String, RuleStatus>,
}

directory_record!(Owner, "owner/");

/// What is kept of a rule beside its owner, so that stopping or removing it does not depend on the rule's own record.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleStatus {
    /// The thumbprint of the rule's key.
    pub thumbprint: String,
    /// Whether it issues nothing, so that its requests wait for the owner. What it has issued stays.
    pub suspended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub issuer: String,
    pub subject: String,
    /// The owner's groups, as of the latest sign-in.
    pub groups: Vec<String>,
    /// When the cleanup clears the groups, unless a sign-in confirms them first.
    pub groups_until: Timestamp,
}

impl Owner {
    pub fn reference(&self) -> OwnerRef {
        OwnerRef { name: self.name.clone(), since: self.since }
    }

    /// Returns an id that outlasts being disabled, but not being removed.
    pub fn account_id(&self) -> String {
        format!("{}/{}", self.name, self.created)
    }

    /// Returns the name in an [`Self::account_id`] or an [`OwnerRef::storage_key`].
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

    /// Returns the epoch that a task needs to outlive this owner's last stop, if there was one.
    pub fn last_stop_epoch(&self) -> Option<Epoch> {
        Some(self.stop_epoch).filter(|epoch| *epoch > 0)
    }

    pub fn has_suspended(&self, rule: &str) -> bool {
        self.rules.get(rule).is_some_and(|status| status.suspended)
    }

    /// Whether this owner ends the set-up. A provider's user does not, or the server would have no administrator.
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
    /// Returns the name that audit entries give them.
    pub fn actor(&self) -> String {
        format!("owner:{}", self.name)
    }

    pub fn storage_key(&self) -> String {
        format!("{}/{}", self.name, self.since)
    }
}
