//! Tokens that give up a safeguard for a resource server that opts in: bearer tokens, and JWTs (RFC 9767 §2.2).

use std::sync::Arc;

use serde::Deserialize;

use crate::domain::Txn;
use crate::domain::directory::{Patterns, ResourceServer};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::{AllowancePath, GrantChain};
use crate::domain::grant::model::{Grant, RequestedTokens, Token};
use crate::domain::ids::GrantId;
use crate::proof::jwe::EncryptionKey;
use crate::proof::{digest, from_base64url};
use crate::protocol::{AccessTokenClaims, BEARER_FLAG, Confirmation, TokenFormat, TokenRequest, UnsignedJwt};

/// An answer that is sent again holds a new JWT of the same token. So many of them are good at once.
const MAX_JWTS_OF_TOKEN: usize = 4;

/// What a resource server has opted in to.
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

/// How one token differs from the usual: opaque, and bound to a key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenKind {
    pub bearer: bool,
    /// The resource server that registered a set in the request, and the format that it asked for.
    pub format: Option<(String, TokenFormat)>,
}

impl TokenKind {
    pub fn flags(&self) -> Vec<String> {
        self.bearer.then(|| BEARER_FLAG.to_owned()).into_iter().collect()
    }
}

fn invalid_flag(description: impl std::fmt::Display) -> Error {
    Error::new(Cause::Flag, description)
}

/// RFC 9635 §2.1.1.
pub fn check_flags(token: &TokenRequest) -> Result<(), Error> {
    match token.flags.iter().find(|flag| *flag != BEARER_FLAG) {
        Some(flag) => {
            Err(invalid_flag(format!("the flag `{flag}` is not offered: a client may ask only for `bearer`")))
        }
        None if token.flags.len() > 1 => Err(invalid_flag("the flag `bearer` is repeated")),
        None => Ok(()),
    }
}

/// Each right of a bearer token needs a resource server that takes one.
pub fn check_bearer(chain: &GrantChain, wanted: &RequestedTokens) -> Result<(), Error> {
    let owner = chain.owner.as_ref();
    for right in wanted.as_slice().iter().filter(|token| token.form.bearer).flat_map(|token| &token.items) {
        if right.is_operation() {
            return Err(invalid_flag("a token with `agent_operation` is always bound to a key: leave out `bearer`"));
        }
        let takes_it = |server: &ResourceServer| {
            server.tokens.bearer
                && server.rights.matches(right.name())
                && owner.is_none_or(|owner| server.owner_since(owner).is_some())
        };
        if !chain.directory.resource_servers.values().any(takes_it) {
            return Err(invalid_flag(format!("no resource server takes bearer tokens for `{}`", right.name())));
        }
    }
    Ok(())
}

/// The JWT that a token becomes, if a resource server that serves all of it asks for one.
pub fn envelope(txn: &Txn, chain: &GrantChain, token: &Token, paths: &[AllowancePath]) -> Option<Box<UnsignedJwt>> {
    if paths.iter().any(|path| path.node().right.is_operation()) {
        return None;
    }
    let (grant, servers) = (chain.grant(), &chain.directory.resource_servers);
    let owner = chain.owner.as_ref()?;
    let by_set = token.form.format.iter().filter_map(|(id, format)| Some((id, servers.get(id)?, *format)));
    let by_option = servers.iter().filter_map(|(id, server)| Some((id, server, server.tokens.format?)));
    let (id, server, format) = by_set.chain(by_option).find(|(_, server, format)| {
        let serves = |path: &AllowancePath| {
            server.accepts(owner, path.node().epoch) && server.rights.matches(path.node().right.name())
        };
        server.tokens.can_issue(*format) && (server.tokens.bearer || !token.form.bearer) && paths.iter().all(serves)
    })?;
    let key = (!token.form.bearer).then(|| token.key(grant).clone());
    let first_end = paths.iter().map(AllowancePath::until).fold(token.expires_at, Ord::min);
    let claims = AccessTokenClaims {
        iss: txn.settings.grant_endpoint(),
        aud: id.clone(),
        sub: owner.name.clone(),
        client_id: grant.key.thumbprint().to_owned(),
        grant: grant.id.to_string(),
        jti: digest(token.digest.as_bytes()),
        iat: token.issued_at.seconds(),
        // A right of these kinds has no `validity` that could tell a reader of an earlier end.
        exp: first_end.seconds(),
        access: paths.iter().map(AllowancePath::issued).collect(),
        cnf: key.as_ref().map(|key| Confirmation { jkt: key.thumbprint().to_owned() }),
        key,
        flags: token.form.flags(),
    };
    let recipient = server.tokens.encryption_key.clone().filter(|_| format == TokenFormat::JwtEncrypted);
    Some(Box::new(UnsignedJwt { claims, recipient, owner: owner.reference().storage_key() }))
}

/// The grant that a JWT names: in its claims or, if they are encrypted, in its header (RFC 7519 §5.3). That only says
/// where to look, since a JWT is known by its digest like any other token.
pub fn grant_of_jwt(value: &str) -> Option<GrantId> {
    #[derive(Deserialize)]
    struct Named {
        grant: String,
    }
    let ([_, part, _] | [part, _, _, _, _]) = value.splitn(6, '.').collect::<Vec<_>>()[..] else { return None };
    GrantId::parse(&serde_json::from_slice::<Named>(&from_base64url(part)?).ok()?.grant)
}

/// Lets a JWT stand for the token that it was made from, if that is still there. Both are given by their digests.
pub fn admit_jwt(txn: &mut Txn, id: &GrantId, opaque: &str, jwt: &str) {
    let Some(mut grant) = txn.get_for_update::<Grant>(id).map(Arc::unwrap_or_clone) else { return };
    let lacks_it = |token: &&mut Token| token.digest == opaque && !token.has_digest(jwt);
    if let Some(token) = grant.tokens.iter_mut().find(lacks_it) {
        token.jwt_digests.insert(0, jwt.to_owned());
        token.jwt_digests.truncate(MAX_JWTS_OF_TOKEN);
        txn.put(id, grant);
    }
}

impl Token {
    pub fn has_digest(&self, digest: &str) -> bool {
        self.digest == digest || self.jwt_digests.iter().any(|jwt| jwt == digest)
    }
}
