//! The resource servers, and whom each of them serves.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;

use super::names::check_name;
use super::{Epoch, GROUP_PREFIX, Owner};
use crate::authority::{Ceilings, Right};
use crate::domain::Error;
use crate::proof::jwe::EncryptionKey;
use crate::proof::{BoundKey, PublicKey, VerifiedKey};
use crate::protocol::{Editable, OperationInfo, ResourceServerSettings, TokenFormat};

/// The part of the directory that all owners share. Only an administrator or the operator changes it.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// The epoch of its latest change.
    pub epoch: Epoch,
    pub resource_servers: BTreeMap<String, ResourceServer>,
}

directory_record!(Directory, "directory");

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceServer {
    pub id: String,
    pub key: PublicKey,
    /// The same key with its format and proof method. Without it: a JWK, and `httpsig`.
    pub proved_as: Option<BoundKey>,
    /// Whom it serves: names, `group:…`, or `*` for every owner.
    pub owners: Vec<String>,
    pub reserves: bool,
    pub ceilings: Ceilings,
    pub operations: Patterns,
    pub rights: Patterns,
    pub tokens: TokenOptions,
    pub from_config: bool,
    /// Whether it is `local`, whose `owners` an administrator sets although a start makes it.
    pub built_in: bool,
    /// When each entry has stood in `owners`. With this, a change to the list rewrites no owner.
    pub listings: BTreeMap<String, Vec<Listing>>,
}

/// The epochs from which, and until which unless it still does, an entry stood in `owners`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listing(pub Epoch, pub Option<Epoch>);

/// Names, of which one that ends in `*` stands for all that start the same way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start)))
    }

    fn overlap<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let within = |a: &'a Self, b: &Self| a.0.iter().find(|pattern| b.matches(pattern));
        within(self, other).or_else(|| within(other, self))
    }
}

impl ResourceServer {
    /// Makes one with the settings that an administrator can give.
    pub fn new(id: &str, settings: ResourceServerSettings) -> Self {
        Self {
            id: id.to_owned(),
            key: settings.key,
            owners: settings.owners,
            reserves: settings.reserves,
            ceilings: settings.ceilings,
            operations: Patterns(settings.operations),
            rights: Patterns(settings.rights),
            proved_as: None,
            tokens: Default::default(),
            from_config: false,
            built_in: false,
            listings: Default::default(),
        }
    }

    /// Returns what an administrator may change of it.
    pub fn editable(&self) -> Editable {
        match (self.built_in, self.from_config) {
            (true, _) => Editable::Owners,
            (false, true) => Editable::Nothing,
            (false, false) => Editable::All,
        }
    }

    /// Returns since when it has served this owner without a break.
    pub fn owner_since(&self, owner: &Owner) -> Option<Epoch> {
        let groups = (self.listings.range::<str, _>((Bound::Included(GROUP_PREFIX), Bound::Unbounded)))
            .map_while(|(entry, listings)| Some((entry.strip_prefix(GROUP_PREFIX)?, listings)))
            .filter(|(group, _)| owner.groups().iter().any(|own| own == group))
            .map(|(_, listings)| listings);
        let listings =
            ["*", &owner.name].into_iter().filter_map(|entry| self.listings.get(entry)).chain(groups).flatten();
        let start_of =
            |reaches: &dyn Fn(&Listing) -> bool| listings.clone().filter(|it| reaches(it)).map(|it| it.0).min();
        let mut since = start_of(&|Listing(_, until)| until.is_none()).filter(|_| !owner.disabled)?;
        // The owner's groups are known only from their latest change on. Their record tells of the time before.
        while since > owner.epoch {
            match start_of(&|Listing(from, until)| *from < since && *until >= Some(since)) {
                Some(earlier) => since = earlier,
                None => return Some(since),
            }
        }
        owner.served_since.get(&self.id).copied()
    }

    /// Whether authority that this owner gave in `epoch` is good here.
    pub fn accepts(&self, owner: &Owner, epoch: Epoch) -> bool {
        self.owner_since(owner).is_some_and(|since| since <= epoch)
    }

    /// Returns what it must prove when it names itself by its id (RFC 9767 §3.2).
    pub fn key_by_reference(&self) -> BoundKey {
        self.proved_as.clone().unwrap_or_else(|| BoundKey::httpsig(self.key.clone()))
    }

    /// Returns the part of a right that this server serves.
    pub fn served_part(&self, right: &Right) -> Option<Right> {
        if right.is_operation() {
            right.restrict(|operation| self.operations.matches(operation))
        } else {
            self.rights.matches(right.name()).then(|| right.clone())
        }
    }

    /// Brings `listings` in step with `owners`.
    pub(super) fn note_listings(&mut self, epoch: Epoch) {
        let listed: HashSet<_> = self.owners.iter().collect();
        for (_, listings) in self.listings.iter_mut().filter(|(entry, _)| !listed.contains(entry)) {
            listings.last_mut().into_iter().for_each(|Listing(_, until)| *until = until.or(Some(epoch)));
        }
        for entry in listed {
            let listings = self.listings.entry(entry.clone()).or_default();
            if listings.last().is_none_or(|Listing(_, until)| until.is_some()) {
                listings.push(Listing(epoch, None));
            }
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let id = &self.id;
        check_name("a resource server", id)?;
        if !self.ceilings.is_empty() && !self.reserves {
            return Err(format!("resource server `{id}` has ceilings, which only count with `reserves = true`"));
        }
        if self.tokens.format.is_some_and(|format| !self.tokens.can_issue(format)) {
            return Err(format!("resource server `{id}` asks for `jwt-encrypted`, which needs an `encryption_key`"));
        }
        if let Some(ceiling) = self.ceilings.iter().find(|ceiling| !self.operations.matches(ceiling.operation())) {
            return Err(format!(
                "resource server `{id}` has a ceiling on `{}`, which it does not serve",
                ceiling.key()
            ));
        }
        if let Some(pattern) = self.operations.0.iter().find(|pattern| pattern.trim_end_matches('*').contains('*')) {
            return Err(format!("resource server `{id}` serves `{pattern}`, but a `*` may only come last"));
        }
        Ok(())
    }
}

impl Directory {
    /// Returns the epoch in which this owner now acts.
    pub fn epoch_of(&self, owner: &Owner) -> Epoch {
        self.epoch.max(owner.epoch)
    }

    /// Returns the resource servers that serve this owner now.
    pub fn serving<'a>(&'a self, owner: &Owner) -> impl Iterator<Item = &'a ResourceServer> {
        self.resource_servers.values().filter(|server| server.owner_since(owner).is_some())
    }

    /// Returns the resource server that accepts this owner's authority of `epoch` over an operation or another right.
    pub fn server_of(&self, owner: &Owner, epoch: Epoch, name: &str, is_operation: bool) -> Option<&ResourceServer> {
        let serves =
            |server: &ResourceServer| if is_operation { &server.operations } else { &server.rights }.matches(name);
        self.resource_servers.values().find(|server| serves(server) && server.accepts(owner, epoch))
    }

    /// Returns a name in this right that no resource server of the owner serves.
    pub fn unserved<'a>(&self, owner: &Owner, epoch: Epoch, right: &'a Right) -> Option<&'a str> {
        right.action_names().find(|name| self.server_of(owner, epoch, name, right.is_operation()).is_none())
    }
}

/// Each pair of resource servers that serve one operation, with that operation. No owner may have both.
pub struct Overlaps<'a>(Vec<(&'a ResourceServer, &'a ResourceServer, &'a String)>);

impl<'a> Overlaps<'a> {
    pub fn among(servers: &'a BTreeMap<String, ResourceServer>) -> Self {
        let pairs = servers.values().enumerate().flat_map(|(at, b)| servers.values().take(at).map(move |a| (a, b)));
        Self(pairs.filter_map(|(a, b)| Some((a, b, b.operations.overlap(&a.operations)?))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, owner: &Owner) -> Result<(), String> {
        match self.0.iter().find(|(a, b, _)| owner.is_among(&a.owners) && owner.is_among(&b.owners)) {
            Some((a, b, operation)) => Err(format!(
                "resource servers `{}` and `{}` both serve `{operation}` for `{}`: \
                 give each its own operations, or give replicas the same id",
                a.id, b.id, owner.name
            )),
            None => Ok(()),
        }
    }
}

/// The kinds of token that a resource server has opted in to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenOptions {
    pub bearer: bool,
    pub format: Option<TokenFormat>,
    pub encryption_key: Option<EncryptionKey>,
    /// Operations and other rights that it may derive tokens for.
    pub may_derive: Patterns,
}

impl TokenOptions {
    pub fn can_issue(&self, format: TokenFormat) -> bool {
        format == TokenFormat::JwtSigned || self.encryption_key.is_some()
    }
}

/// A resource server's words for its operations, by name.
#[derive(Default, PartialEq)]
pub struct OperationDescriptions(pub BTreeMap<String, OperationInfo>);

record!(OperationDescriptions, Misc, "catalog/");

/// A resource server that has signed its request.
pub struct VerifiedResourceServer {
    pub id: String,
    pub proof: VerifiedKey,
}

impl VerifiedResourceServer {
    /// Its registration, if the key that it proved is still the registered one.
    pub fn entry<'a>(&self, directory: &'a Directory) -> Result<&'a ResourceServer, Error> {
        let entry = directory.resource_servers.get(&self.id).filter(|server| server.key == *self.proof.key().key());
        entry.ok_or_else(|| Error::unauthenticated("this resource server is not registered"))
    }

    pub fn actor(&self) -> String {
        format!("resource_server:{}", self.id)
    }
}
