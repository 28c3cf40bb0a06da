//! Who the server knows: owners, resource servers and standing rules.
//!
//! Each change starts a new epoch. An entry remembers the epoch since which it has stood, and a grant the epoch in
//! which it was approved. So taking an entry away ends what rested on it at once, and putting it back revives nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::clients::RegisteredClient;
use super::token_form::TokenOptions;
use super::txn::{Record, Table};
use crate::authority::{Ceilings, Right};
use crate::proof::{BoundKey, PublicKey, digest};
pub use crate::protocol::Otherwise;
use crate::protocol::{DelegationPolicy, Timestamp};

pub const GROUP_PREFIX: &str = "group:";

const MAX_NARROWINGS: usize = 32;

pub type Epoch = u64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entries {
    pub owners: BTreeMap<String, Owner>,
    pub resource_servers: BTreeMap<String, ResourceServer>,
    pub rules: BTreeMap<String, Rule>,
    #[serde(default)]
    pub clients: BTreeMap<String, RegisteredClient>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Directory {
    pub epoch: Epoch,
    entries: Entries,
    /// For each rule, what it allowed after each of its latest edits that took something away.
    narrowings: BTreeMap<String, Vec<(Epoch, Vec<Right>)>>,
    #[serde(skip)]
    rules_by_thumbprint: OnceLock<HashMap<String, String>>,
    #[serde(skip)]
    clients_by_thumbprint: OnceLock<HashMap<String, String>>,
}

impl Record for Directory {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "directory";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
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
    /// Set by [`Directory::revised`], once.
    pub created: Epoch,
    /// Set by [`Directory::revised`], and anew when the owner is disabled or enabled.
    pub since: Epoch,
    /// When the owner last stopped everything. Each tree of an earlier epoch is over.
    pub stopped_in: Epoch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    pub issuer: String,
    pub subject: String,
    /// As of the latest sign-in.
    pub groups: Vec<String>,
    /// When housekeeping clears the groups, unless a sign-in confirms them first.
    pub groups_until: Timestamp,
}

impl Owner {
    pub fn groups(&self) -> &[String] {
        self.upstream.as_ref().map_or(&[], |upstream| &upstream.groups)
    }

    /// Whether a list of names, `group:…` and `*` takes in this owner.
    pub fn is_among(&self, name: &str, list: &[String]) -> bool {
        let is_member = |group: &str| self.groups().iter().any(|own| own == group);
        let takes_in =
            |entry: &String| entry == "*" || entry.strip_prefix(GROUP_PREFIX).map_or(entry == name, is_member);
        !self.disabled && list.iter().any(takes_in)
    }
}

/// One owner, and not a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerRef {
    pub name: String,
    pub since: Epoch,
}

impl OwnerRef {
    pub fn column(&self) -> String {
        format!("{}/{}", self.name, self.since)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceServer {
    pub key: PublicKey,
    /// The same key with its format and proof method. Without it: a JWK, and `httpsig`.
    #[serde(default)]
    pub proved_as: Option<BoundKey>,
    /// Names, `group:…`, or `*` for every owner.
    pub owners: Vec<String>,
    pub reserves: bool,
    pub ceilings: Ceilings,
    pub operations: Patterns,
    pub rights: Patterns,
    #[serde(default)]
    pub tokens: TokenOptions,
    pub declared: bool,
    /// It is `local`, whose `owners` an administrator sets although it is declared.
    pub built_in: bool,
    /// Since when each owner has been listed. Set by [`Directory::revised`].
    pub seats: BTreeMap<String, Epoch>,
}

/// Names, of which one that ends in `*` stands for all that start the same way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start)))
    }

    pub(super) fn overlap<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let within = |a: &'a Self, b: &Self| a.0.iter().find(|pattern| b.matches(pattern));
        within(self, other).or_else(|| within(other, self))
    }
}

impl ResourceServer {
    /// Whether authority that this owner gave in `epoch` is good here.
    pub fn honours(&self, owner: &str, epoch: Epoch) -> bool {
        self.seats.get(owner).is_some_and(|since| *since <= epoch)
    }

    /// The part of a right that this server serves.
    pub fn share_of(&self, right: &Right) -> Option<Right> {
        if right.is_operation() {
            right.restrict(|operation| self.operations.matches(operation))
        } else {
            self.rights.matches(right.name()).then(|| right.clone())
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub owner: String,
    pub key: PublicKey,
    /// The key vouches for clients' keys, and is not a client itself.
    pub attestor: bool,
    pub items: Vec<RuleItem>,
    pub otherwise: Otherwise,
    pub delegation: DelegationPolicy,
    /// If there are any, the client's finish URI must be one of them, to the letter.
    pub finish_uris: Vec<String>,
    pub requests_per_minute: Option<u32>,
    /// It issues nothing, and its requests wait for the owner. What it has issued stays.
    pub suspended: bool,
    pub declared: bool,
    /// Set by [`Directory::revised`].
    pub since: Epoch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleItem {
    pub right: Right,
    /// Lets a grant see, without comparing rights, that the item above it is unedited.
    pub fingerprint: String,
    /// The owner once answered an ask with `always`, so a root's ask that fits needs no second answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_asks: bool,
}

impl From<Right> for RuleItem {
    fn from(right: Right) -> Self {
        let mut fingerprint = digest(serde_json::json!(right).to_string().as_bytes());
        fingerprint.truncate(22);
        Self { right, fingerprint, answers_asks: false }
    }
}

impl std::ops::Deref for Directory {
    type Target = Entries;

    fn deref(&self) -> &Entries {
        &self.entries
    }
}

impl Directory {
    pub fn owner_named(&self, name: &str) -> Option<OwnerRef> {
        self.owners
            .get(name)
            .filter(|owner| !owner.disabled)
            .map(|owner| OwnerRef { name: name.to_owned(), since: owner.since })
    }

    pub fn has_owner(&self, owner: &OwnerRef) -> bool {
        self.owners.get(&owner.name).is_some_and(|found| found.since == owner.since)
    }

    /// The epoch that a tree needs to outlive this owner's last stop, if there was one.
    pub fn epoch_after_stop(&self, owner: Option<&OwnerRef>) -> Option<Epoch> {
        self.owners.get(&owner?.name).map(|owner| owner.stopped_in).filter(|epoch| *epoch > 0)
    }

    /// The rule that names this key, as client or as attestor.
    pub fn rule_for_key(&self, thumbprint: &str) -> Option<(&String, &Rule)> {
        let index = self.rules_by_thumbprint.get_or_init(|| {
            self.rules.iter().map(|(name, rule)| (rule.key.thumbprint().to_owned(), name.clone())).collect()
        });
        self.rules.get_key_value(index.get(thumbprint)?)
    }

    pub fn client_for_key(&self, thumbprint: &str) -> Option<&RegisteredClient> {
        let index = self.clients_by_thumbprint.get_or_init(|| {
            self.clients.iter().map(|(id, client)| (client.key.thumbprint().to_owned(), id.clone())).collect()
        });
        self.clients.get(index.get(thumbprint)?)
    }

    /// The attestor's rule or, if it has none, the client's own.
    pub fn rule_for_request(&self, client: &PublicKey, attestor: Option<&PublicKey>) -> Option<(&String, &Rule)> {
        let attested = attestor.and_then(|key| self.rule_for_key(key.thumbprint())).filter(|(_, rule)| rule.attestor);
        attested.or_else(|| self.rule_for_key(client.thumbprint()).filter(|(_, rule)| !rule.attestor))
    }

    /// The resource server that honours this owner's authority of `epoch` over an operation, or over another right.
    pub fn server_of(&self, owner: &str, epoch: Epoch, name: &str, is_operation: bool) -> Option<&String> {
        let serves =
            |server: &ResourceServer| if is_operation { &server.operations } else { &server.rights }.matches(name);
        self.resource_servers
            .iter()
            .find(|(_, server)| server.honours(owner, epoch) && serves(server))
            .map(|(id, _)| id)
    }

    /// A name in this right that no resource server of the owner serves.
    pub fn unserved<'a>(&self, owner: &str, epoch: Epoch, right: &'a Right) -> Option<&'a str> {
        right.action_names().find(|name| self.server_of(owner, epoch, name, right.is_operation()).is_none())
    }

    /// The directory of the next epoch, or `None` if the entries are as they were.
    pub fn revised(&self, mut entries: Entries) -> Result<Option<Self>, String> {
        let epoch = self.epoch + 1;
        for (name, owner) in &mut entries.owners {
            let old = self.owners.get(name);
            owner.created = old.map_or(epoch, |old| old.created);
            owner.since = old.filter(|old| old.disabled == owner.disabled).map_or(epoch, |old| old.since);
            owner.stopped_in = owner.stopped_in.max(old.map_or(0, |old| old.stopped_in));
        }
        entries.drop_ended_rules();
        for (name, rule) in &mut entries.rules {
            let same = |old: &&Rule| (&old.owner, &old.key, old.attestor) == (&rule.owner, &rule.key, rule.attestor);
            rule.since = self.rules.get(name).filter(same).map_or(epoch, |old| old.since);
        }
        for (id, server) in &mut entries.resource_servers {
            let seated_since = |name| self.resource_servers.get(id).and_then(|old| old.seats.get(name)).copied();
            server.seats = (entries.owners.iter())
                .filter(|(name, owner)| owner.is_among(name, &server.owners))
                .map(|(name, _)| (name.clone(), seated_since(name).unwrap_or(epoch)))
                .collect();
        }
        entries.validate()?;
        // Keys compare by their material alone, so a new `kid` shows only in the stored form.
        let changed = serde_json::json!(entries) != serde_json::json!(self.entries);
        Ok(changed.then(|| Self {
            epoch,
            narrowings: self.narrowings_with(&entries, epoch),
            entries,
            ..Self::default()
        }))
    }

    fn narrowings_with(&self, next: &Entries, epoch: Epoch) -> BTreeMap<String, Vec<(Epoch, Vec<Right>)>> {
        let of_rule = |(name, rule): (&String, &Rule)| {
            let old = self.rules.get(name).filter(|old| old.since == rule.since)?;
            let mut narrowings = self.narrowings.get(name).cloned().unwrap_or_default();
            let is_kept = |old: &RuleItem| rule.items.iter().any(|item| item == old || item.right.permits(&old.right));
            if !old.items.iter().all(is_kept) {
                narrowings.push((epoch, rule.items.iter().map(|item| item.right.clone()).collect()));
            }
            narrowings.drain(..narrowings.len().saturating_sub(MAX_NARROWINGS));
            (!narrowings.is_empty()).then(|| (name.clone(), narrowings))
        };
        next.rules.iter().filter_map(of_rule).collect()
    }

    /// Whether no edit of this rule since `epoch` took the right away, even for a while.
    pub fn has_kept(&self, rule: &str, epoch: Epoch, right: &Right) -> bool {
        let mut later = self.narrowings.get(rule).into_iter().flatten().filter(|(since, _)| *since > epoch);
        later.all(|(_, allowed)| allowed.iter().any(|item| item.permits(right)))
    }
}

impl Entries {
    /// The provider's users do not count, or one who came early would leave the server with no administrator.
    pub fn awaits_first_owner(&self) -> bool {
        self.owners.values().all(|owner| owner.upstream.is_some() && !owner.admin)
    }

    /// The first owner is an administrator, and is whom `local` serves.
    pub fn add_owner(&mut self, name: &str, mut owner: Owner) {
        if self.awaits_first_owner() {
            owner.admin = true;
            let built_in = self.resource_servers.values_mut().filter(|server| server.built_in);
            built_in.for_each(|server| server.owners = vec![name.to_owned()]);
        }
        self.owners.insert(name.to_owned(), owner);
    }

    fn drop_ended_rules(&mut self) {
        self.rules.retain(|name, rule| {
            let Some(owner) = self.owners.get_mut(&rule.owner) else { return true };
            if owner.disabled && rule.declared {
                owner.ended_rules.insert(name.clone());
            }
            !(owner.disabled || rule.declared && owner.ended_rules.contains(name))
        });
    }
}
