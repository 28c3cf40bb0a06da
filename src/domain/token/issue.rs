//! Issuing access tokens (RFC 9635 §3.2).

use super::jwt::{UnsignedJwt, grant_of_jwt, unsigned_jwt};
use super::model::{Binding, Token};
use crate::authority::Right;
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::grant::model::client_actor;
use crate::domain::{AllowancePath, GrantChain, GrantId, Seed, TOKEN_PREFIX, Txn};
use crate::proof::{BoundKey, digest};
use crate::protocol::{OneOrMany, Secret, Timestamp};

const ACCESS_PREFIX: &str = "agnap_at_";
/// How many tokens a grant keeps. When it issues more, its oldest are revoked.
const MAX_TOKENS_KEPT: usize = 128;

/// A token with its secrets, which exist only on their way to the client.
pub struct IssuedToken {
    pub grant: GrantId,
    pub number: u32,
    pub value: Secret,
    pub management: Secret,
    pub label: Option<String>,
    pub binding: Binding,
    pub access: Vec<Right>,
    /// How many seconds it lasts.
    pub expires_in: i64,
    /// What is to take the place of `value`.
    pub jwt: Option<Box<UnsignedJwt>>,
}

pub type IssuedTokens = OneOrMany<IssuedToken>;

/// The grant that an access token names, so that finding a token takes no index of its own.
pub fn grant_of_token(value: &str) -> Option<GrantId> {
    match value.strip_prefix(ACCESS_PREFIX) {
        Some(rest) => GrantId::parse(rest.split_once('_')?.0),
        None => grant_of_jwt(value),
    }
}

pub(super) fn access_value(seed: &Seed, grant: &GrantId, number: u32) -> String {
    format!("{ACCESS_PREFIX}{grant}_{}", seed.text(&format!("access token {number}")))
}

fn management_value(seed: &Seed, number: u32) -> String {
    format!("{TOKEN_PREFIX}mt_{}", seed.text(&format!("management token {number}")))
}

/// The paths of a token's nodes, if its grant still holds them all.
pub(super) fn paths<'a>(chain: &'a GrantChain, token: &Token) -> Option<Vec<AllowancePath<'a>>> {
    token.nodes.iter().map(|node| chain.path_of(*node)).collect()
}

/// When a new token with these paths would expire. `None` if they all have.
pub(super) fn expiry(txn: &Txn, paths: &[AllowancePath]) -> Option<Timestamp> {
    let last_right = paths.iter().map(AllowancePath::until).max().filter(|until| txn.now < *until)?;
    Some(last_right.min(txn.now + txn.settings.token_lifetime))
}

/// Joins a stored token with its secrets.
pub(super) fn issued(
    txn: &Txn,
    chain: &GrantChain,
    token: &Token,
    value: String,
    management: String,
) -> Option<IssuedToken> {
    let mut paths = paths(chain, token)?;
    paths.retain(|path| txn.now < path.until());
    let jwt = unsigned_jwt(txn, chain, token, &paths);
    let ends = jwt.as_ref().map_or(token.expires_at.seconds(), |jwt| jwt.claims.exp);
    Some(IssuedToken {
        grant: chain.grant().id.clone(),
        number: token.number,
        value: Secret::new(value),
        management: Secret::new(management),
        label: token.label.clone(),
        binding: token.binding.clone(),
        access: paths.iter().map(AllowancePath::issued).collect(),
        expires_in: (token.expires_at - txn.now).whole_seconds() - (token.expires_at.seconds() - ends),
        jwt,
    })
}

/// Logs what the holder of `key` did with a token.
pub(super) fn log(txn: &mut Txn, chain: &GrantChain, key: &BoundKey, event: Event, detail: Detail) {
    let grant = chain.grant();
    audit::record(txn, &grant.id, event, &client_actor(key), Detail { revision: Some(grant.revision), ..detail });
}

/// Issues a new token for each one that was approved. Tokens that no longer fit the grant are dropped.
pub fn issue(txn: &mut Txn, chain: &mut GrantChain, seed: &Seed) -> Option<IssuedTokens> {
    let specs = chain.grant().state.approval()?.specs.clone();
    let mut kept: Vec<Token> =
        chain.grant().tokens().iter().filter(|token| paths(chain, token).is_some()).cloned().collect();
    let tokens = specs.filter_map(|spec| {
        let number = chain.grant_mut().next_number();
        let grant = chain.grant();
        let live = |number: &u32| chain.path(grant.position_of(*number)?).filter(|path| txn.now < path.until());
        let paths: Vec<_> = spec.items.iter().filter_map(live).collect();
        let (value, management) = (access_value(seed, &grant.id, number), management_value(seed, number));
        let token = Token {
            number,
            digest: digest(value.as_bytes()),
            management_digest: digest(management.as_bytes()),
            label: spec.label.clone(),
            binding: if spec.kind.bearer { Binding::Bearer } else { Binding::GrantKey },
            format: spec.kind.format.clone(),
            jwt_digests: Vec::new(),
            nodes: paths.iter().map(|path| path.node().reference()).collect(),
            issued_at: txn.now,
            expires_at: expiry(txn, &paths)?,
        };
        let issued = issued(txn, chain, &token, value, management);
        kept.push(token);
        issued
    })?;
    kept.drain(..kept.len().saturating_sub(MAX_TOKENS_KEPT));
    *chain.grant_mut().state.tokens_mut()? = kept;
    log(txn, chain, &chain.grant().key, Event::Issue, detail("issued"));
    Some(tokens)
}

/// The grant's newest tokens again, if they came from this seed and are still good (RFC 9635 §11.33).
pub fn reissue(txn: &Txn, chain: &GrantChain, seed: &Seed) -> Option<IssuedTokens> {
    let grant = chain.grant();
    grant.state.approval()?.specs.filter_map(|spec| {
        let token = grant.tokens().iter().rev().find(|token| token.label == spec.label)?;
        let value = access_value(seed, &grant.id, token.number);
        let same = token.digest == digest(value.as_bytes()) && txn.now < token.expires_at;
        issued(txn, chain, token, value, management_value(seed, token.number)).filter(|_| same)
    })
}
