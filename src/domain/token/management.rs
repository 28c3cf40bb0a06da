//! Token management (RFC 9635 §6): rotation, with or without a new key, and revocation.

use super::issue::{IssuedToken, access_value, expiry, issued, log, paths};
use super::model::{Binding, RotatedKey, Token};
use crate::domain::audit::{Detail, Event, detail};
use crate::domain::{Cause, Error, Grant, GrantChain, GrantId, Txn, consume_proof};
use crate::proof::{BoundKey, VerifiedKey, VerifiedRotation, digest};
use crate::protocol::{DelegationMode, GrantKind, Secret, Timestamp};

/// The token that a management call is about, with the caller's claim to it.
pub struct ManagedToken {
    pub grant: GrantId,
    pub number: u32,
    pub management: Secret,
    /// The digest of the value that the token must still have, for a face whose clients manage it by that value.
    pub value_digest: Option<String>,
}

/// The key that a token last moved to. It outlasts the token, so that a second DELETE can be verified, and succeeds.
pub struct LastKey {
    pub key: BoundKey,
    pub until: Timestamp,
}

record!(LastKey, Misc, "token-key/", |key| { due_at: Some(key.until) });

pub fn unknown_token() -> Error {
    Error::new(Cause::UnknownToken, "no token is managed at this URI")
}

fn not_rotatable(why: &str) -> Error {
    Error::new(Cause::NotRotatable, format!("the token cannot be rotated: {why}"))
}

impl ManagedToken {
    fn last_key_id(&self) -> String {
        format!("{}/{}", self.grant, self.number)
    }

    /// The key that must sign the call.
    pub fn managing_key(&self, txn: &mut Txn, grant: &Grant) -> BoundKey {
        match grant.tokens().iter().find(|token| token.number == self.number) {
            Some(token) => token.binding.managing_key(&grant.key).clone(),
            None => txn.get::<LastKey>(&self.last_key_id()).map_or(grant.key.clone(), |last| last.key.clone()),
        }
    }

    /// Checks the call, and takes the token out of its grant, unless it is already gone.
    fn take(&self, txn: &mut Txn, proof: &VerifiedKey) -> Result<(GrantChain, Option<Token>), Error> {
        consume_proof(txn, proof)?;
        let mut chain = GrantChain::load(txn, &self.grant).ok_or_else(unknown_token)?;
        // A key that has just handed the token on has no more say in it (RFC 9635 §11.22).
        if self.managing_key(txn, chain.grant()) != *proof.key() {
            return Err(Error::unauthenticated("the token has moved to another key"));
        }
        let tokens = chain.grant_mut().state.tokens_mut().ok_or_else(unknown_token)?;
        let token = tokens.extract_if(.., |token| token.number == self.number).next();
        let why = match &token {
            Some(token) if self.value_digest.as_ref().is_some_and(|value| !token.has_digest(value)) => {
                "this is not the access token that is managed at this URI"
            }
            Some(token) if token.management_digest != digest(self.management.expose().as_bytes()) => {
                "this is not the token's management token: send the value of `manage.access_token` (RFC 9635 §6)"
            }
            _ => return Ok((chain, token)),
        };
        Err(Error::new(Cause::UnknownToken, why))
    }

    /// As [`Self::take`], for a token that must still be good.
    fn take_live(&self, txn: &mut Txn, proof: &VerifiedKey) -> Result<(GrantChain, Token), Error> {
        let (chain, token) = self.take(txn, proof)?;
        match chain.end_reason() {
            Some(end) => Err(not_rotatable(&format!("its grant is over, as {}", end.reason))),
            None => Ok((chain, token.ok_or_else(|| not_rotatable("it was revoked"))?)),
        }
    }

    /// Gives the token a new value (RFC 9635 §6.1). The management token stays, so a client that lost the answer can
    /// rotate again.
    pub fn rotate(&self, txn: &mut Txn, proof: &VerifiedKey) -> Result<IssuedToken, Error> {
        let (chain, token) = self.take_live(txn, proof)?;
        self.renew(txn, chain, token)
    }

    /// Rotates the token, and moves it and its management token to a new key (RFC 9635 §6.1.1). The grant and its
    /// other tokens stay.
    pub fn rotate_key(&self, txn: &mut Txn, rotation: &VerifiedRotation) -> Result<IssuedToken, Error> {
        let (chain, token) = self.take_live(txn, rotation.old_key())?;
        if token.binding.is_bearer() {
            return Err(Error::new(Cause::NotRotatable, "a bearer token has no key to change"));
        }
        let (old, new) = (rotation.old_key().key(), rotation.new_key());
        let changes_holder = old.key() != new.key();
        let key_changes = token.binding.key_changes() + usize::from(changes_holder);
        let holds_operation = |node| chain.path_of(node).is_some_and(|path| path.node().right.is_operation());
        if changes_holder
            && token.nodes.iter().copied().any(holds_operation)
            && let Some(obstacle) = obstacle_to_delegation(&chain, key_changes)
        {
            return Err(Error::new(
                Cause::KeyNotRotatable,
                format!("to move a token with `agent_operation` to another key is to delegate it, and {obstacle}"),
            ));
        }
        txn.lock::<LastKey>(&self.last_key_id());
        txn.put(&self.last_key_id(), LastKey { key: new.clone(), until: chain.grant().expires_at() });
        let reason = Some(format!("to the key {}", new.thumbprint()));
        log(txn, &chain, old, Event::Issue, Detail { reason, ..detail("rebound") });
        let binding = Binding::RotatedKey(RotatedKey { key: new.clone(), key_changes });
        self.renew(txn, chain, Token { binding, ..token })
    }

    /// Puts a token back into its grant with a new value and lifetime.
    fn renew(&self, txn: &mut Txn, mut chain: GrantChain, old: Token) -> Result<IssuedToken, Error> {
        let lost = || not_rotatable("its grant no longer holds its access");
        let expires_at = paths(&chain, &old).and_then(|paths| expiry(txn, &paths)).ok_or_else(lost)?;
        let value = access_value(&txn.seed, &self.grant, self.number);
        let token =
            Token { digest: digest(value.as_bytes()), jwt_digests: Vec::new(), issued_at: txn.now, expires_at, ..old };
        let issued = issued(txn, &chain, &token, value, self.management.expose().to_owned()).ok_or_else(lost)?;
        log(txn, &chain, token.binding.managing_key(&chain.grant().key), Event::Issue, detail("rotated"));
        chain.grant_mut().state.tokens_mut().ok_or_else(lost)?.push(token);
        chain.save(txn);
        Ok(issued)
    }

    /// Revokes the token (RFC 9635 §6.2). Revoking one that is already gone succeeds.
    pub fn revoke(&self, txn: &mut Txn, proof: &VerifiedKey) -> Result<(), Error> {
        if let (mut chain, Some(_)) = self.take(txn, proof)? {
            log(txn, &chain, proof.key(), Event::Revocation, detail("token"));
            chain.save(txn);
        }
        Ok(())
    }
}

/// Why a token may not move to another key. The server cannot tell a holder's new key from somebody else's, so a token
/// moves only where a child with that key would be issued at once, and each move counts towards the depth.
fn obstacle_to_delegation(chain: &GrantChain, key_changes: usize) -> Option<String> {
    let policy = chain.delegation();
    Some(match policy.mode {
        _ if chain.grant().kind() == GrantKind::Ask => "what an ask gave cannot be delegated".into(),
        DelegationMode::None => "the owner allows no delegation in this task".into(),
        DelegationMode::Manual => "the owner decides each delegation in this task: request a child grant".into(),
        _ if chain.root_grant().runtime_ref.is_some() => {
            "every key in this task needs `runtime_evidence`: request a child grant".into()
        }
        _ if chain.depth() + key_changes > usize::from(policy.max_depth) => {
            format!("this task allows a depth of {}, in which each move counts", policy.max_depth)
        }
        DelegationMode::Automatic => return None,
    })
}
