//! What a token is good for at one resource server (RFC 9767 §3.3).

use super::issue::{grant_of_token, paths};
use super::model::Token;
use crate::authority::Right;
use crate::domain::{
    AllowancePath, Error, Grant, GrantChain, GrantId, ResourceServer, Txn, VerifiedResourceServer, ledger,
};
use crate::proof::digest;
use crate::protocol::{ActiveToken, Introspect, token_flags};

/// An access token that somebody showed, as the grant that it names and its digest.
pub struct TokenRef {
    pub grant: Option<GrantId>,
    pub digest: String,
}

impl TokenRef {
    pub fn new(value: &str) -> Self {
        Self { grant: grant_of_token(value), digest: digest(value.as_bytes()) }
    }

    pub fn chain(&self, txn: &mut Txn) -> Option<GrantChain> {
        GrantChain::load(txn, self.grant.as_ref()?)
    }

    pub fn find<'a>(&self, grant: &'a Grant) -> Option<&'a Token> {
        grant.tokens().iter().rev().find(|token| token.has_digest(&self.digest))
    }

    /// The token's items that this resource server accepts, or why the token is no good there.
    pub fn paths<'a>(
        &self,
        chain: Option<&'a GrantChain>,
        server: &ResourceServer,
    ) -> Result<(&'a GrantChain, Vec<AllowancePath<'a>>), String> {
        let (chain, token) = (chain.and_then(|chain| Some((chain, self.find(chain.grant())?))))
            .ok_or("the token is unknown, or was rotated or revoked")?;
        if let Some(end) = chain.end_reason() {
            return Err(format!("the token's grant is over: {}", end.reason));
        }
        if chain.now >= token.expires_at {
            return Err("the token has expired: rotate it".into());
        }
        let mut paths = paths(chain, token).ok_or("the token holds more than its grant now allows")?;
        let owner_since = chain.owner.as_ref().and_then(|owner| server.owner_since(owner));
        paths.retain(|path| owner_since.is_some_and(|since| since <= path.node().epoch));
        if paths.is_empty() || token.binding.is_bearer() && !server.tokens.bearer {
            return Err("the token is not meant for this resource server".into());
        }
        Ok((chain, paths))
    }
}

impl ResourceServer {
    /// The part of a right that it is told of. One that does not reserve could not keep to a ceiling, so it sees no
    /// right with one.
    pub fn visible_part(&self, path: &AllowancePath) -> Option<Right> {
        self.served_part(&path.issued()).filter(|right| self.reserves || right.ceilings().is_empty())
    }
}

/// Describes a token to a resource server. `None` if it is not active there.
pub fn introspect(
    txn: &mut Txn,
    caller: &VerifiedResourceServer,
    request: &Introspect,
) -> Result<Option<ActiveToken>, Error> {
    let directory = txn.directory();
    let presented = TokenRef::new(request.access_token.expose());
    let chain = presented.chain(txn);
    let server = caller.entry(&directory)?;
    let Ok((chain, paths)) = presented.paths(chain.as_ref(), server) else { return Ok(None) };
    let grant = chain.grant();
    let (Some(token), Some(owner)) = (presented.find(grant), &grant.owner) else { return Ok(None) };

    let (mut access, mut remaining) = (Vec::new(), Vec::new());
    for path in paths.iter().filter(|path| chain.now < path.until()) {
        if let Some(right) = server.visible_part(path) {
            remaining.extend(ledger::usage(txn, &ledger::budgets(path, Some(server)), &right, access.len()));
            access.push(right);
        }
    }
    let key = token.binding.key(&grant.key);
    let in_force = |right: &&Right| right.validity().includes(chain.now.date_time());
    let holds = |needed: &Right| access.iter().filter(in_force).any(|right| right.contains(needed).is_ok());
    let active = access.iter().any(|right| in_force(&right))
        && request.access.iter().flatten().all(holds)
        && request.proof.as_ref().is_none_or(|proof| key.is_some_and(|key| proof == key.method()));
    Ok(active.then(|| ActiveToken {
        active,
        access,
        key: key.cloned(),
        flags: token_flags(token.binding.is_bearer()),
        iss: txn.settings.grant_endpoint(),
        aud: caller.id.clone(),
        sub: owner.name.clone(),
        iat: token.issued_at.seconds(),
        exp: token.expires_at.seconds(),
        root_grant: grant.id.root().to_owned(),
        remaining,
    }))
}
