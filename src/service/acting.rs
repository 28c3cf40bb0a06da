//! The owner on whose behalf a use case runs, and the transactions that are made in their name.

use super::Service;
use crate::domain::directory::{edit, index};
use crate::domain::one_time::consume_proof;
use crate::domain::{By, Edit, Error, Owner, OwnerRef, Txn};
use crate::proof::{BoundKey, SignedRequest, VerifiedKey};

/// An owner who has shown a credential. Only the checks of a signature, a session and a front-end token make one.
#[derive(Clone)]
pub struct ActingOwner {
    pub(super) owner: OwnerRef,
    /// The request's signature, if it has one. A change spends it.
    pub(super) proof: Option<VerifiedKey>,
}

impl ActingOwner {
    pub fn name(&self) -> &str {
        &self.owner.name
    }
}

pub(super) fn no_longer_an_owner() -> Error {
    Error::unauthenticated("your account was removed or disabled")
}

/// Changes the directory as this owner, whose record is read under the directory's lock.
pub(super) fn edit_as<T>(
    txn: &mut Txn,
    owner: &OwnerRef,
    change: impl FnOnce(&mut Edit, &Owner) -> Result<T, Error>,
) -> Result<T, Error> {
    edit(txn, &owner.actor(), |edit| {
        let record = edit.owner(&owner.name).filter(|record| record.since == owner.since);
        change(edit, &*record.ok_or_else(no_longer_an_owner)?)
    })
}

impl Service {
    /// Returns the owner whose key signed a request, by GNAP's `httpsig` profile and with no token.
    pub async fn owner_by_signature(&self, signed: &SignedRequest<'_>) -> Result<ActingOwner, Error> {
        let key_ids = signed.key_ids();
        let holders =
            |txn: &mut Txn| txn.find_each(&key_ids, |txn, kid| Some(index::find::<Owner>(txn, By::OwnerKid(kid))));
        let mut last_error = Error::unauthenticated("sign the request with an owner's key (RFC 9635 §7.3.1)");
        for owner in self.look_up(holders).await?.concat().iter().filter(|owner| !owner.disabled) {
            let Some(key) = &owner.key else { continue };
            match self.verify(signed, &BoundKey::httpsig(key.clone())) {
                Ok(proof) => {
                    if signed.method.is_safe() {
                        self.admit_read(&proof)?;
                    }
                    return Ok(ActingOwner { owner: owner.reference(), proof: Some(proof) });
                }
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// Runs a transaction that also spends the request's signature, provided that the owner still is one.
    pub(super) async fn write_as_owner<T: Send + 'static>(
        &self,
        acting: &ActingOwner,
        change: impl Fn(&mut Txn, &OwnerRef) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ActingOwner { owner, proof } = acting.clone();
        let write = move |txn: &mut Txn| {
            proof.iter().try_for_each(|proof| consume_proof(txn, proof))?;
            txn.owner(&owner).ok_or_else(no_longer_an_owner)?;
            change(txn, &owner)
        };
        self.store.write(write).await
    }

    /// Spends the signature of a `POST` that changes nothing else, so that it too works only once.
    pub async fn consume_signature(&self, acting: &ActingOwner) -> Result<(), Error> {
        self.write_as_owner(acting, |_, _| Ok(())).await
    }
}
