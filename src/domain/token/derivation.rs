//! A token that a resource server derives from one that it was shown (RFC 9767 §4). It belongs to a child grant that
//! holds part of that token's access, and ends with that token.

use crate::domain::allowance::attach_to_paths;
use crate::domain::{DelegatedItem, DerivedFrom, Error, GrantChain, RequestedTokens, TokenRef, VerifiedResourceServer};

/// A request to derive a token.
pub struct Derivation {
    pub caller: VerifiedResourceServer,
    pub existing: TokenRef,
}

pub fn not_active() -> Error {
    Error::denied("`existing_access_token` is not active at this resource server")
}

impl Derivation {
    /// Checks that this resource server would accept the existing token (RFC 9767 §4).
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
            key_changes: token.binding.key_changes(),
        })
    }

    /// Puts what is requested beneath the nodes of the existing token.
    pub fn items(&self, parent: &GrantChain, requested: &RequestedTokens) -> Result<Vec<DelegatedItem>, Error> {
        let server = self.caller.entry(&parent.directory)?;
        let mut names = requested.items().flat_map(|right| right.action_names());
        if let Some(name) = names.find(|name| !server.tokens.may_derive.matches(name)) {
            let id = &self.caller.id;
            return Err(Error::denied(format!("`{name}` is not on the `may_derive` list of `{id}`")));
        }
        let (_, mut paths) = self.existing.paths(Some(parent), server).map_err(|_| not_active())?;
        paths.retain(|path| parent.now < path.until());
        attach_to_paths(&paths, requested.items(), "is wider than `existing_access_token`")
    }
}
