//! Access tokens: issuing them, and their rotation and revocation (RFC 9635 §3.2, §6).

pub mod derivation;
pub mod introspection;
pub mod key_rotation;
pub mod kind;
pub mod request;

use super::Txn;
use super::audit::{self, detail};
use super::grant::chain::{AllowancePath, GrantChain};
use super::grant::model::Token;
use super::ids::{GrantId, Seed};
use crate::domain::error::{Cause, Error};
use crate::proof::{BoundKey, digest};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{AccessToken, Manage, OneOrMany, Secret, Timestamp, TokenValue};
use kind::{envelope, grant_of_jwt};

/// Every token starts with this, so that scanners and our own logs can tell one.
pub const TOKEN_PREFIX: &str = "agnap_";
const ACCESS_PREFIX: &str = "agnap_at_";
/// When a grant issues more tokens than this, its oldest are revoked.
const MAX_TOKENS_KEPT: usize = 128;

/// An access token names its grant, so that finding it takes no index of its own.
pub fn grant_of_token(value: &str) -> Option<GrantId> {
    match value.strip_prefix(ACCESS_PREFIX) {
        Some(rest) => GrantId::parse(rest.split_once('_')?.0),
        None => grant_of_jwt(value),
    }
}

fn access_value(seed: &Seed, grant: &GrantId, number: u32) -> String {
    format!("{ACCESS_PREFIX}{grant}_{}", seed.text(&format!("access token {number}")))
}

fn management_value(seed: &Seed, number: u32) -> String {
    format!("{TOKEN_PREFIX}mt_{}", seed.text(&format!("management token {number}")))
}

pub fn continuation_value(seed: &Seed) -> String {
    format!("{TOKEN_PREFIX}ct_{}", seed.text("continuation token"))
}

fn paths<'a>(chain: &'a GrantChain, token: &Token) -> Option<Vec<AllowancePath<'a>>> {
    token.nodes.iter().map(|node| chain.path_of(*node)).collect()
}

fn expiry(txn: &Txn, paths: &[AllowancePath]) -> Option<Timestamp> {
    let last_item = paths.iter().map(AllowancePath::until).max().filter(|until| txn.now < *until)?;
    Some(last_item.min(txn.now + txn.settings.token_lifetime))
}

fn present(txn: &Txn, chain: &GrantChain, token: &Token, value: String, management: String) -> Option<AccessToken> {
    let mut paths = paths(chain, token)?;
    paths.retain(|path| txn.now < path.until());
    let envelope = envelope(txn, chain, token, &paths);
    let ends = envelope.as_ref().map_or(token.expires_at.seconds(), |envelope| envelope.claims.exp);
    Some(AccessToken {
        value: Secret::new(value),
        label: token.label.clone(),
        key: token.rebound.as_ref().map(|rebound| rebound.key.clone()),
        manage: Some(Manage {
            uri: txn.settings.management_uri(&chain.grant().id, token.number),
            access_token: TokenValue { value: Secret::new(management) },
        }),
        access: paths.iter().map(AllowancePath::issued).collect(),
        flags: token.form.flags(),
        envelope,
        expires_in: Some((token.expires_at - txn.now).whole_seconds() - (token.expires_at.seconds() - ends)),
    })
}

fn log(txn: &mut Txn, chain: &GrantChain, holder: &BoundKey, event: Event, what: &str) {
    let grant = chain.grant();
    audit::record(
        txn,
        &grant.id,
        event,
        &format!("client:{}", holder.thumbprint()),
        Detail { revision: Some(grant.revision), ..detail(what) },
    );
}

/// Issues a new token for each one that was approved. Tokens that no longer fit the grant are dropped.
pub fn issue(txn: &mut Txn, chain: &mut GrantChain, seed: &Seed) -> Option<OneOrMany<AccessToken>> {
    let plans = chain.grant().approval.as_ref()?.tokens.clone();
    let mut kept: Vec<Token> =
        chain.grant().tokens.iter().filter(|token| paths(chain, token).is_some()).cloned().collect();
    let issued = plans.filter_map(|plan| {
        let number = chain.grant_mut().next_number();
        let grant = chain.grant();
        let live = |number: &u32| chain.path(grant.position_of(*number)?).filter(|path| txn.now < path.until());
        let paths: Vec<_> = plan.items.iter().filter_map(live).collect();
        let (value, management) = (access_value(seed, &grant.id, number), management_value(seed, number));
        let token = Token {
            number,
            digest: digest(value.as_bytes()),
            management_digest: digest(management.as_bytes()),
            label: plan.label.clone(),
            form: plan.form.clone(),
            jwt_digests: Vec::new(),
            nodes: paths.iter().map(|path| path.node().reference()).collect(),
            rebound: None,
            issued_at: txn.now,
            expires_at: expiry(txn, &paths)?,
        };
        let presented = present(txn, chain, &token, value, management);
        kept.push(token);
        presented
    })?;
    kept.drain(..kept.len().saturating_sub(MAX_TOKENS_KEPT));
    chain.grant_mut().tokens = kept;
    log(txn, chain, &chain.grant().key, Event::Issue, "issued");
    Some(issued)
}

/// The grant's newest tokens again, if they came from this seed and are still good (RFC 9635 §11.33).
pub fn reissue(txn: &Txn, chain: &GrantChain, seed: &Seed) -> Option<OneOrMany<AccessToken>> {
    let grant = chain.grant();
    grant.approval.as_ref()?.tokens.filter_map(|plan| {
        let token = grant.tokens.iter().rev().find(|token| token.label == plan.label)?;
        let value = access_value(seed, &grant.id, token.number);
        let same = token.digest == digest(value.as_bytes()) && txn.now < token.expires_at;
        present(txn, chain, token, value, management_value(seed, token.number)).filter(|_| same)
    })
}

/// The position of the token that this management token manages. `None` if that token is gone.
pub(super) fn managed(chain: &GrantChain, number: u32, management: &str, code: Cause) -> Result<Option<usize>, Error> {
    match chain.grant().tokens.iter().enumerate().find(|(_, token)| token.number == number) {
        Some((_, token)) if token.management_digest != digest(management.as_bytes()) => Err(Error::new(
            code,
            "this is not the token's management token: send the value of `manage.access_token` (RFC 9635 §6)",
        )),
        found => Ok(found.map(|(position, _)| position)),
    }
}

/// RFC 9635 §6.1. The management token stays the same, so a client that lost the answer can rotate again.
pub fn rotate(txn: &mut Txn, chain: &mut GrantChain, number: u32, management: &str) -> Result<AccessToken, Error> {
    let refuse = |why: &str| Error::new(Cause::NotRotatable, format!("the token cannot be rotated: {why}"));
    let position = managed(chain, number, management, Cause::NotRotatable)?;
    if let Some(ending) = chain.ending() {
        return Err(refuse(&format!("its grant is over, as {}", ending.reason)));
    }
    let mut tokens = chain.grant().tokens.clone();
    let old = tokens.remove(position.ok_or_else(|| refuse("it was revoked"))?);
    let expires_at = paths(chain, &old).and_then(|paths| expiry(txn, &paths));
    let expires_at = expires_at.ok_or_else(|| refuse("its grant no longer holds its access"))?;
    let value = access_value(&txn.seed, &chain.grant().id, number);
    let token =
        Token { digest: digest(value.as_bytes()), jwt_digests: Vec::new(), issued_at: txn.now, expires_at, ..old };
    let presented =
        present(txn, chain, &token, value, management.to_owned()).ok_or_else(|| refuse("it was revoked"))?;
    log(txn, chain, token.key(chain.grant()), Event::Issue, "rotated");
    tokens.push(token);
    chain.grant_mut().tokens = tokens;
    chain.save(txn);
    Ok(presented)
}

/// RFC 9635 §6.2. Revoking a token that is already gone succeeds.
pub fn revoke(txn: &mut Txn, chain: &mut GrantChain, number: u32, management: &str) -> Result<(), Error> {
    if let Some(position) = managed(chain, number, management, Cause::Invalid)? {
        let token = chain.grant_mut().tokens.remove(position);
        log(txn, chain, token.key(chain.grant()), Event::Revocation, "token");
        chain.save(txn);
    }
    Ok(())
}
