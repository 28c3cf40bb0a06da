//! Tokens in the form of a JWT, for a resource server that opts in to reading them by itself (RFC 9767 §2.2).

use std::sync::Arc;

use serde::Deserialize;

use crate::domain::{AllowancePath, Grant, GrantChain, GrantId, Token, Txn};
use crate::proof::jwe::EncryptionKey;
use crate::proof::{digest, from_base64url};
use crate::protocol::{AccessTokenClaims, Confirmation, TokenFormat, token_flags};

/// How many JWTs of one token are good at once. An answer that is sent again holds a new one.
const MAX_JWTS_OF_TOKEN: usize = 4;

/// The JWT that an issued token is still to be turned into. Signing is too slow for a transaction.
pub struct UnsignedJwt {
    pub claims: AccessTokenClaims,
    pub recipient: Option<EncryptionKey>,
    /// The owner's storage key, which tells them from earlier owners of the same name.
    pub owner: String,
}

/// The JWT that a token becomes, if a resource server that serves all of it asks for one.
pub fn unsigned_jwt(txn: &Txn, chain: &GrantChain, token: &Token, paths: &[AllowancePath]) -> Option<Box<UnsignedJwt>> {
    if paths.iter().any(|path| path.node().right.is_operation()) {
        return None;
    }
    let (grant, servers) = (chain.grant(), &chain.directory.resource_servers);
    let owner = chain.owner.as_ref()?;
    let by_set = token.format.iter().filter_map(|(id, format)| Some((id, servers.get(id)?, *format)));
    let by_option = servers.iter().filter_map(|(id, server)| Some((id, server, server.tokens.format?)));
    let (id, server, format) = by_set.chain(by_option).find(|(_, server, format)| {
        let serves = |path: &AllowancePath| {
            server.accepts(owner, path.node().epoch) && server.rights.matches(path.node().right.name())
        };
        server.tokens.can_issue(*format)
            && (server.tokens.bearer || !token.binding.is_bearer())
            && paths.iter().all(serves)
    })?;
    let key = token.binding.key(&grant.key).cloned();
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
        flags: token_flags(token.binding.is_bearer()),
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
    if let Some(token) = grant.state.tokens_mut().into_iter().flatten().find(lacks_it) {
        token.jwt_digests.insert(0, jwt.to_owned());
        token.jwt_digests.truncate(MAX_JWTS_OF_TOKEN);
        txn.put(id, grant);
    }
}
