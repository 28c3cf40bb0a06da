//! A token as it is requested, and as its grant keeps it: by digest, never by value.

use crate::authority::Right;
use crate::domain::{Epoch, NodeRef};
use crate::proof::BoundKey;
use crate::protocol::{OneOrMany, Timestamp, TokenFormat};

/// One token that is requested or approved.
#[derive(Clone, Debug)]
pub struct TokenSpec<Item> {
    pub label: Option<String>,
    pub items: Vec<Item>,
    pub kind: TokenKind,
}

/// How a requested token differs from the usual one, which is opaque and bound to a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenKind {
    pub bearer: bool,
    /// The resource server that registered a set in the request, and the format that it asked for.
    pub format: Option<(String, TokenFormat)>,
}

pub type RequestedTokens = OneOrMany<TokenSpec<Right>>;

impl<Item> OneOrMany<TokenSpec<Item>> {
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.as_slice().iter().flat_map(|token| &token.items)
    }

    /// The same tokens with other items. A token left with none is dropped (RFC 9635 §3.2.2).
    pub fn with_items<New>(&self, mut items: impl FnMut(&[Item]) -> Vec<New>) -> Option<OneOrMany<TokenSpec<New>>> {
        self.filter_map(|token| {
            let items = items(&token.items);
            (!items.is_empty()).then(|| TokenSpec { label: token.label.clone(), items, kind: token.kind.clone() })
        })
    }
}

/// An access token that was issued.
#[derive(Clone, Debug)]
pub struct Token {
    pub number: u32,
    pub digest: String,
    pub management_digest: String,
    pub label: Option<String>,
    pub binding: Binding,
    /// As in [`TokenKind`].
    pub format: Option<(String, TokenFormat)>,
    /// The digests of the JWTs that were given out in place of its value.
    pub jwt_digests: Vec<String>,
    pub nodes: Vec<NodeRef>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

/// What a caller must prove in order to use a token (RFC 9635 §7.2).
#[derive(Clone, Debug)]
pub enum Binding {
    GrantKey,
    RotatedKey(RotatedKey),
    /// Nothing but the token itself.
    Bearer,
}

/// The key of a token that has left its grant's (RFC 9635 §6.1.1).
#[derive(Clone, Debug)]
pub struct RotatedKey {
    pub key: BoundKey,
    /// How often the token went to other key material.
    pub key_changes: usize,
}

impl Binding {
    pub fn is_bearer(&self) -> bool {
        matches!(self, Self::Bearer)
    }

    pub fn rotated(&self) -> Option<&RotatedKey> {
        if let Self::RotatedKey(rotated) = self { Some(rotated) } else { None }
    }

    /// The key that a call with the token must prove. A bearer token has none.
    pub fn key<'a>(&'a self, grant_key: &'a BoundKey) -> Option<&'a BoundKey> {
        (!self.is_bearer()).then(|| self.managing_key(grant_key))
    }

    /// The key that rotates and revokes the token. That of a bearer token is its grant's (RFC 9635 §6).
    pub fn managing_key<'a>(&'a self, grant_key: &'a BoundKey) -> &'a BoundKey {
        self.rotated().map_or(grant_key, |rotated| &rotated.key)
    }

    pub fn key_changes(&self) -> usize {
        self.rotated().map_or(0, |rotated| rotated.key_changes)
    }
}

impl Token {
    /// Whether this is the digest of its value, or of one of its JWTs.
    pub fn has_digest(&self, digest: &str) -> bool {
        self.digest == digest || self.jwt_digests.iter().any(|jwt| jwt == digest)
    }
}

/// The parent's token that a grant was derived from (RFC 9767 §4).
#[derive(Clone, Debug)]
pub struct DerivedFrom {
    /// The resource server that derived it.
    pub server: String,
    pub token_digest: String,
    pub until: Timestamp,
    pub epoch: Epoch,
    /// How often that token had gone to another key. Each change counts towards the depth of delegation.
    pub key_changes: usize,
}
