//! Token management (RFC 9635 §6): rotation, with or without a new key, and revocation.

use crate::domain::token::management::{ManagedToken, unknown_token};
use crate::domain::{Cause, Error, Grant, IssuedToken, Txn};
use crate::proof::{BoundKey, ProofError, SignedRequest, StatedKey, VerifiedKey, digest};
use crate::protocol::RefOr;
use crate::service::Service;

impl Service {
    /// Gives a token a new value (RFC 9635 §6.1).
    pub async fn rotate_token(&self, signed: &SignedRequest<'_>, managed: ManagedToken) -> Result<IssuedToken, Error> {
        self.sign_token(self.manage_token(signed, managed, ManagedToken::rotate).await?).await
    }

    /// Rotates a token, and binds it to a new key (RFC 9635 §6.1.1).
    pub async fn rotate_token_key(
        &self,
        signed: &SignedRequest<'_>,
        managed: ManagedToken,
        new: &RefOr<StatedKey>,
    ) -> Result<IssuedToken, Error> {
        let ((old, _), new) = (self.managing_key(&managed).await?, self.resolve_key(new, signed).await?);
        let rotation = signed.verify_rotation(&old, &new, self.clock.now().date_time(), self.settings.clock_skew);
        let rotation = rotation.map_err(|error| match error {
            ProofError::NoRotation => Error::new(Cause::KeyNotRotatable, error),
            error => Error::unauthenticated(error),
        })?;
        self.sign_token(self.store.write(move |txn| managed.rotate_key(txn, &rotation)).await?).await
    }

    /// Revokes a token (RFC 9635 §6.2).
    pub async fn revoke_token(&self, signed: &SignedRequest<'_>, managed: ManagedToken) -> Result<(), Error> {
        self.manage_token(signed, managed, ManagedToken::revoke).await
    }

    async fn manage_token<T: Send + 'static>(
        &self,
        signed: &SignedRequest<'_>,
        managed: ManagedToken,
        act: fn(&ManagedToken, &mut Txn, &VerifiedKey) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let ((key, has_token), grant) = (self.managing_key(&managed).await?, managed.grant.clone());
        let outcome = match self.verify(signed, &key) {
            Ok(proof) => self.store.write(move |txn| act(&managed, txn, &proof)).await,
            Err(error) => Err(error),
        };
        if has_token { self.count_failed_proof(&grant, outcome).await } else { outcome }
    }

    /// The key that must sign the call, and whether the caller has any management token of the grant.
    async fn managing_key(&self, managed: &ManagedToken) -> Result<(BoundKey, bool), Error> {
        let presented = digest(managed.management.expose().as_bytes());
        let find = |txn: &mut Txn| {
            let grant =
                txn.get::<Grant>(&managed.grant).filter(|grant| grant.was_approved()).ok_or_else(unknown_token)?;
            let has_token = grant.tokens().iter().any(|token| token.management_digest == presented);
            Ok((managed.managing_key(txn, &grant), has_token))
        };
        self.store.read(find).await
    }
}
