//! Finding an entry of the directory by something other than its name.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Directory, Owner, RegisteredClient, Rule};
use crate::domain::{Record, Txn};
use crate::proof::{BoundKey, Certificate, digest};

/// What an entry is found by.
#[derive(Clone, Copy)]
pub enum By<'a> {
    /// An owner's name, in any case.
    Name(&'a str),
    /// An owner's address, in any case.
    Email(&'a str),
    /// The `kid` of an owner's key.
    OwnerKid(&'a str),
    /// An owner's issuer and subject at the sign-in provider.
    Upstream(&'a str, &'a str),
    /// The id of one of an owner's passkeys.
    Passkey(&'a str),
    /// The `kid` of an attestor's key, which gives the ids of rules.
    AttestorKid(&'a str),
    /// The thumbprint of a registered client's certificate.
    Certificate(&'a str),
}

/// The prefix of the id of each index of [`By::AttestorKid`].
pub const ATTESTORS: &str = "attestor/";

impl By<'_> {
    pub fn id(self) -> String {
        let (kind, value) = match self {
            Self::Name(name) => ("name/", name.to_ascii_lowercase()),
            Self::Email(address) => ("email/", address.to_ascii_lowercase()),
            Self::OwnerKid(kid) => ("kid/", kid.to_owned()),
            Self::Upstream(issuer, subject) => ("upstream/", format!("{issuer}\n{subject}")),
            Self::Passkey(id) => ("passkey/", id.to_owned()),
            Self::AttestorKid(kid) => (ATTESTORS, kid.to_owned()),
            Self::Certificate(thumbprint) => ("certificate/", thumbprint.to_owned()),
        };
        [kind, &digest(value.as_bytes())].concat()
    }
}

/// The ids of the entries that one value finds, by [`By::id`].
#[derive(Clone, Default)]
pub struct Index(pub BTreeSet<String>);

directory_record!(Index, "index/");

/// Returns the entries that a value finds.
pub fn find<R: Record>(txn: &mut Txn, by: By) -> Vec<Arc<R>> {
    find_by_id(txn, &by.id())
}

/// Returns an index's entries but for unreadable ones, which may be of somebody else who has the same value.
pub fn find_by_id<R: Record>(txn: &mut Txn, index: &str) -> Vec<Arc<R>> {
    let ids = Vec::from_iter(txn.get::<Index>(index).unwrap_or_default().0.iter().cloned());
    txn.find_each(&ids, |txn, id| txn.get(id))
}

/// Moves an entry from the indexes `before` to those `after`.
pub fn update(txn: &mut Txn, entry: &str, before: &[String], after: &[String]) {
    for id in before.iter().filter(|id| !after.contains(id)) {
        if txn.update(id, |index: &mut Index| {
            index.0.remove(entry);
            index.0.is_empty()
        }) {
            txn.delete::<Index>(id);
        }
    }
    for id in after.iter().filter(|id| !before.contains(id)) {
        txn.update(id, |index: &mut Index| index.0.insert(entry.to_owned()));
    }
}

impl Owner {
    pub fn indexes(&self) -> Vec<String> {
        let values = [
            Some(By::Name(&self.name)),
            self.email.as_deref().map(By::Email),
            self.key.as_ref().map(|key| By::OwnerKid(key.kid())),
            self.upstream.as_ref().map(|upstream| By::Upstream(&upstream.issuer, &upstream.subject)),
        ];
        values.into_iter().flatten().map(By::id).collect()
    }
}

impl Rule {
    pub fn indexes(&self) -> Vec<String> {
        self.attestor.then(|| By::AttestorKid(self.key.kid()).id()).into_iter().collect()
    }
}

impl RegisteredClient {
    pub fn indexes(&self) -> Vec<String> {
        self.key.certificate().map(|certificate| By::Certificate(certificate.thumbprint()).id()).into_iter().collect()
    }
}

impl Directory {
    /// Returns the certificate of a resource server that a `cert#S256` names.
    pub fn certificate(&self, thumbprint: &str) -> Option<Certificate> {
        let keys = self.resource_servers.values().filter_map(|server| server.proved_as.as_ref());
        keys.filter_map(BoundKey::certificate).find(|certificate| certificate.thumbprint() == thumbprint).cloned()
    }
}

/// Returns the certificate of a registered client or a resource server that a `cert#S256` names.
pub fn certificate(txn: &mut Txn, thumbprint: &str) -> Option<Certificate> {
    let clients = find::<RegisteredClient>(txn, By::Certificate(thumbprint));
    let of_client = clients.first().and_then(|client| client.key.certificate().cloned());
    of_client.or_else(|| txn.directory().certificate(thumbprint))
}
