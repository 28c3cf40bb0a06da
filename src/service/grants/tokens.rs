//! Token management (RFC 9635 §6): rotation, with or without a new key, and revocation.

use super::client::required_token;
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::model::Grant;
use crate::domain::ids::GrantId;
use crate::domain::one_time::consume_proof;
use crate::domain::token::key_rotation::{self, managing_key};
use crate::domain::{Txn, token};
use crate::proof::{BoundKey, ProofError, SignedRequest, VerifiedKey, digest};
use crate::protocol::{AccessToken, GrantResponse, Message, OneOrMany, Secret};
use crate::service::Service;

impl Service {
    /// RFC 9635 §6.1.
    pub async fn rotate_token(
        &self,
        signed: &SignedRequest<'_>,
        id: &str,
        number: &str,
    ) -> Result<GrantResponse, Error> {
        let managed = self.managed_token(signed, id, number, Cause::NotRotatable).await?;
        let message = (!signed.body.is_empty()).then(|| Message::parse(signed.body)).transpose()?;
        let token = match message.filter(|message| message.has("key")) {
            Some(message) => self.rebind_token(signed, managed, &message).await?,
            None => self.manage_token(signed, managed, token::rotate).await?,
        };
        self.sign_jwts(GrantResponse { access_token: Some(OneOrMany::One(token)), ..GrantResponse::default() }).await
    }

    /// RFC 9635 §6.1.1, where a fault in either proof is `invalid_rotation`.
    async fn rebind_token(
        &self,
        signed: &SignedRequest<'_>,
        managed: ManagedToken,
        message: &Message<'_>,
    ) -> Result<AccessToken, Error> {
        let code = Cause::NotRotatable;
        let new = self.resolve_key(&message.member("key")?, signed, code).await?;
        let rotation =
            signed.verify_rotation(&managed.key, &new, self.clock.now().date_time(), self.settings.clock_skew);
        let rotation = rotation.map_err(|error| match error {
            ProofError::NoRotation => Error::new(Cause::KeyNotRotatable, error),
            error => Error::new(code, error),
        })?;
        self.store
            .write(move |txn| {
                managed.run(txn, rotation.old_key(), code, |txn, chain, number, management| {
                    key_rotation::rebind(txn, chain, number, management, &rotation)
                })
            })
            .await
    }

    /// RFC 9635 §6.2.
    pub async fn revoke_token(&self, signed: &SignedRequest<'_>, id: &str, number: &str) -> Result<(), Error> {
        let managed = self.managed_token(signed, id, number, Cause::Invalid).await?;
        self.manage_token(signed, managed, token::revoke).await
    }

    async fn manage_token<T: Send + 'static>(
        &self,
        signed: &SignedRequest<'_>,
        managed: ManagedToken,
        act: fn(&mut Txn, &mut GrantChain, u32, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (grant, is_held) = (managed.grant.clone(), managed.is_held);
        let outcome = match self.verify(signed, &managed.key, Cause::Unauthenticated) {
            Ok(proof) => self.store.write(move |txn| managed.run(txn, &proof, Cause::Unauthenticated, act)).await,
            Err(error) => Err(error),
        };
        if is_held { self.count_failed_proof(&grant, outcome).await } else { outcome }
    }

    async fn managed_token(
        &self,
        signed: &SignedRequest<'_>,
        id: &str,
        number: &str,
        code: Cause,
    ) -> Result<ManagedToken, Error> {
        let management = Secret::new(required_token(signed, code, "manage.access_token")?);
        let (grant, number) = GrantId::parse(id).zip(number.parse().ok()).ok_or_else(|| no_such_token(code))?;
        let key_of_token = |txn: &mut Txn| {
            let found = txn.get::<Grant>(&grant).filter(|grant| grant.approval.is_some());
            let found = found.ok_or_else(|| no_such_token(code))?;
            let presented = digest(management.expose().as_bytes());
            let is_held = found.tokens.iter().any(|token| token.management_digest == presented);
            Ok::<_, Error>((managing_key(txn, &found, number), is_held))
        };
        let (key, is_held) = self.store.read(key_of_token).await?;
        Ok(ManagedToken { grant, number, key, management, is_held, code })
    }
}

struct ManagedToken {
    grant: GrantId,
    number: u32,
    key: BoundKey,
    management: Secret,
    /// The caller has a management token of this grant, with or without its key.
    is_held: bool,
    code: Cause,
}

impl ManagedToken {
    fn run<T>(
        &self,
        txn: &mut Txn,
        proof: &VerifiedKey,
        unproved: Cause,
        act: impl FnOnce(&mut Txn, &mut GrantChain, u32, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        consume_proof(txn, proof, unproved)?;
        let mut chain = GrantChain::load(txn, &self.grant).ok_or_else(|| no_such_token(self.code))?;
        // A key that has just handed the token on has no more say in it (RFC 9635 §11.22).
        if managing_key(txn, chain.grant(), self.number) != *proof.key() {
            return Err(Error::new(unproved, "the token has moved to another key"));
        }
        act(txn, &mut chain, self.number, self.management.expose())
    }
}

fn no_such_token(code: Cause) -> Error {
    Error::new(code, "no token is managed at this URI")
}
