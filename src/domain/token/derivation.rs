//! A token that a resource server derives from one that it was shown (RFC 9767 §4). It belongs to a child grant that
//! holds part of that token's access, and ends with that token.

use super::introspection::{TokenRef, VerifiedResourceServer};
use crate::domain::allowance::attach_to_paths;
use crate::domain::directory::Epoch;
use crate::domain::error::Error;
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::model::{DelegatedItem, Grant, RequestedTokens};
use crate::protocol::Timestamp;

/// The parent's token that a grant was derived from.
#[derive(Clone, Debug)]
pub struct DerivedFrom {
    /// The resource server that derived it.
    pub server: String,
    pub token_digest: String,
    pub until: Timestamp,
    pub epoch: Epoch,
    /// How often that token had gone to another key, each of which is a level of the tree.
    pub moves: usize,
}

impl DerivedFrom {
    /// Whether the resource server may still hold what it derived: a key that is taken away must lose all it had.
    pub fn is_still_allowed(&self, chain: &GrantChain, derived: &Grant) -> bool {
        chain.directory.resource_servers.get(&self.server).is_some_and(|server| {
            let mut names =
                derived.nodes().iter().filter(|node| node.is_held()).flat_map(|node| node.right.action_names());
            server.key == *derived.key.key()
                && chain.owner.as_ref().is_some_and(|owner| server.accepts(owner, self.epoch))
                && names.all(|name| server.tokens.may_derive.matches(name))
        })
    }
}

pub struct Derivation {
    pub caller: VerifiedResourceServer,
    pub existing: TokenRef,
}

pub fn not_active() -> Error {
    Error::denied("`existing_access_token` is not active at this resource server")
}

impl Derivation {
    /// RFC 9767 §4: the token must be one that this resource server would accept.
    pub fn source(&self, parent: &GrantChain) -> Result<DerivedFrom, Error> {
        let server = self.caller.entry(&parent.directory)?;
        let (_, paths) = self.existing.paths(Some(parent), server).map_err(|_| not_active())?;
        let served = paths.iter().any(|path| parent.now < path.until() && server.visible_part(path).is_some());
        let token = self.existing.find(parent.grant()).filter(|_| served).ok_or_else(not_active)?;
        Ok(DerivedFrom {
            server: self.caller.id.clone(),
            token_digest: token.digest.clone(),
            until: token.expires_at,
            epoch: parent.epoch(),
            moves: token.moves(),
        })
    }

    /// Hangs what is wanted beneath the items of the existing token.
    pub fn offers(&self, parent: &GrantChain, wanted: &RequestedTokens) -> Result<Vec<DelegatedItem>, Error> {
        let server = self.caller.entry(&parent.directory)?;
        let mut names = wanted.items().flat_map(|right| right.action_names());
        if let Some(name) = names.find(|name| !server.tokens.may_derive.matches(name)) {
            let id = &self.caller.id;
            return Err(Error::denied(format!("`{name}` is not on the `may_derive` list of `{id}`")));
        }
        let (_, mut paths) = self.existing.paths(Some(parent), server).map_err(|_| not_active())?;
        paths.retain(|path| parent.now < path.until());
        attach_to_paths(&paths, wanted.items(), "is wider than `existing_access_token`")
    }
}
