//! What each key stands for, and whose rule answers for it.
//!
//! Anybody can learn an agent's public key, so to name it in a rule proves nothing. Several owners may each have a rule
//! for one key, and at most one of the rules is in force: the operator's; else that of an owner whom the key's holder
//! has brought to a request; else, if it has brought nobody, the one that it has used, or the only one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{RegisteredClient, Rule};
use crate::domain::{Columns, Error, Grant, Txn};
use crate::proof::PublicKey;
use crate::protocol::{ClientDisplay, Timestamp};

/// The roles of one key, stored by its thumbprint.
#[derive(Clone, Debug, Default)]
pub struct KeyUse {
    pub roles: BTreeSet<Role>,
    /// The owners who followed the link or the code of a request that this key signed.
    pub introduced: BTreeSet<String>,
    /// The owner whose rule the key used, when it had no other.
    pub first_used: Option<String>,
    /// Until when `introduced` is kept for a key without a role.
    pub until: Timestamp,
}

directory_record! {
    KeyUse, "key/",
    fn columns(&self) -> Columns {
        Columns { due_at: self.roles.is_empty().then_some(self.until), ..Columns::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Role {
    #[display("owner `{_0}`")]
    Owner(String),
    #[display("resource server `{_0}`")]
    ResourceServer(String),
    #[display("rule `{name}`")]
    Rule { owner: String, name: String, from_config: bool },
    #[display("client `{_0}`")]
    Client(String),
}

impl Role {
    /// Whether one key may have both roles. A key has one role, so that nothing an agent holds can approve a grant or
    /// release a reservation. But a registered client may have a rule, and several owners may each have one.
    fn may_share_key(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Rule { owner, from_config, .. },
                Self::Rule { owner: other, from_config: other_from_config, .. },
            ) => owner != other && !(*from_config && *other_from_config),
            pair => matches!(pair, (Self::Rule { .. }, Self::Client(_)) | (Self::Client(_), Self::Rule { .. })),
        }
    }
}

impl Rule {
    pub fn role(&self) -> Role {
        Role::Rule { owner: self.owner.clone(), name: self.name.clone(), from_config: self.from_config }
    }
}

impl KeyUse {
    pub fn of(txn: &mut Txn, thumbprint: &str) -> Arc<Self> {
        txn.get(thumbprint).unwrap_or_default()
    }

    /// Returns each rule's owner, name, and whether it is the operator's.
    fn rules(&self) -> impl Iterator<Item = (&String, &String, bool)> {
        self.roles.iter().filter_map(|role| match role {
            Role::Rule { owner, name, from_config } => Some((owner, name, *from_config)),
            _ => None,
        })
    }

    /// Returns the name of this owner's rule for the key.
    pub fn rule_of(&self, owner: &str) -> Option<&str> {
        self.rules().find(|(other, ..)| *other == owner).map(|(_, name, _)| name.as_str())
    }

    /// Returns the owner whose rule nobody else can displace.
    pub fn confirmed_owner(&self) -> Option<&str> {
        let from_config = self.rules().find(|(.., from_config)| *from_config);
        let (owner, ..) = from_config.or_else(|| self.rules().find(|(owner, ..)| self.introduced.contains(*owner)))?;
        Some(owner)
    }

    /// Returns the owner whose rule is in force.
    pub fn owner_in_force(&self) -> Option<&str> {
        let mut owners = self.rules().map(|(owner, ..)| owner.as_str());
        let only = owners.next().filter(|_| owners.next().is_none());
        let used = self.first_used.as_deref().filter(|owner| self.rule_of(owner).is_some());
        self.confirmed_owner().or(used.or(only).filter(|_| self.introduced.is_empty()))
    }

    pub fn is_client(&self) -> bool {
        self.client_id().is_some()
    }

    fn client_id(&self) -> Option<&String> {
        self.roles.iter().find_map(|role| if let Role::Client(id) = role { Some(id) } else { None })
    }

    /// Checks that all the roles may share the key. They are sorted by kind, so comparing neighbours is enough.
    pub(super) fn check(&self) -> Result<(), String> {
        let from_config: Vec<_> =
            self.roles.iter().filter(|role| matches!(role, Role::Rule { from_config: true, .. })).collect();
        for roles in [self.roles.iter().collect(), from_config] {
            if let Some([first, second]) = roles.array_windows().find(|[first, second]| !first.may_share_key(second)) {
                return Err(format!("{first} and {second} have the same key: give each its own"));
            }
        }
        Ok(())
    }

    /// Checks that this owner may add a rule for the key. Its errors do not tell who else has the key.
    /// `is_introduced` says that the key's holder has just brought the owner to a request.
    pub fn check_is_free_for(&self, owner: &str, is_introduced: bool) -> Result<(), Error> {
        if let Some(name) = self.rule_of(owner) {
            let description = format!("this key already has your standing rule `{name}`, and a key has only one");
            return Err(Error::conflict(description));
        }
        let new = Role::Rule { owner: owner.to_owned(), name: String::new(), from_config: false };
        if self.roles.iter().any(|role| !role.may_share_key(&new)) || self.confirmed_owner().is_some() {
            return Err(Error::conflict("this key already has another role on the server"));
        }
        if !(is_introduced || self.introduced.is_empty() || self.introduced.contains(owner)) {
            return Err(Error::conflict(
                "this key is that of another owner's agent: if it is yours too, first follow the link of one of its requests",
            ));
        }
        Ok(())
    }
}

/// Returns the rule that is in force for this key, as a client's or as an attestor's.
pub fn rule_for_key(txn: &mut Txn, thumbprint: &str) -> Option<Arc<Rule>> {
    let key = KeyUse::of(txn, thumbprint);
    let owner = key.owner_in_force()?;
    txn.get(&Rule::id(owner, key.rule_of(owner)?))
}

/// Returns the attestor's rule or, if it has none, the client's own.
pub fn rule_for_request(txn: &mut Txn, client: &PublicKey, attestor: Option<&PublicKey>) -> Option<Arc<Rule>> {
    let attested = attestor.and_then(|key| rule_for_key(txn, key.thumbprint())).filter(|rule| rule.attestor);
    attested.or_else(|| rule_for_key(txn, client.thumbprint()).filter(|rule| !rule.attestor))
}

/// Notes that a key's holder uses this rule, so that a rule which another owner adds later changes nothing.
pub fn note_use(txn: &mut Txn, rule: &Rule) {
    let thumbprint = rule.key.thumbprint();
    let key = KeyUse::of(txn, thumbprint);
    if key.confirmed_owner().is_none() && key.first_used.as_ref() != Some(&rule.owner) {
        txn.update(thumbprint, |key: &mut KeyUse| key.first_used = Some(rule.owner.clone()));
    }
}

/// Notes that a key's holder has brought this owner to a request.
pub fn introduce(txn: &mut Txn, key: &PublicKey, owner: &str) {
    let until = txn.now + txn.settings.grant_lifetime + txn.settings.retention;
    txn.update(key.thumbprint(), |key: &mut KeyUse| {
        if key.confirmed_owner().is_none() {
            key.introduced.insert(owner.to_owned());
        }
        key.until = until;
    });
}

/// Returns the operator's words for this key's holder, which come before its own.
pub fn registered_display(txn: &mut Txn, thumbprint: &str) -> Option<ClientDisplay> {
    let key = KeyUse::of(txn, thumbprint);
    txn.get::<RegisteredClient>(key.client_id()?)?.display.clone()
}

/// Whether the name that a grant shows is one that the operator still gives its key.
pub fn vouches_for_display(txn: &mut Txn, grant: &Grant) -> bool {
    registered_display(txn, grant.key.thumbprint()).as_ref() == Some(&grant.display)
}
