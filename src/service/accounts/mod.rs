//! Signing in, and the changes that an owner makes to their own account.

pub mod front_end_tokens;
pub mod hasher;
pub mod invitations;
pub mod known_browsers;
#[cfg(feature = "passkeys")]
pub mod passkeys;
pub mod passwords;
pub mod pending_sign_in;
pub mod sessions;
pub mod sso;

use std::sync::Arc;

use super::acting::edit_as;
use super::{ActingOwner, Service};
use crate::domain::directory::account::edit_account;
use crate::domain::directory::changes;
use crate::domain::interaction::confirmation::OwnThreshold;
use crate::domain::{Account, Error, Owner, Txn};
use crate::proof::PublicKey;
use crate::protocol::{Threshold, Thresholds};
use sessions::SignedIn;

impl Service {
    pub async fn account(&self, session: &SignedIn) -> Result<Account, Error> {
        self.look_up(|txn| Account::clone(&txn.get(&session.account).unwrap_or_default())).await
    }

    /// Changes the password or the passkeys of an owner who signed in a moment ago, logged as `what`.
    pub(super) async fn change_credentials(
        &self,
        session: &SignedIn,
        what: &'static str,
        edit: impl Fn(&mut Txn, &mut Account) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        session.check_has_own_credentials()?;
        let session = session.clone();
        self.store
            .write(move |txn| {
                session.check_is_live(txn)?;
                let owner = &session.acting.owner;
                changes::record(txn, &owner.actor(), what, format!("owner {}", owner.name));
                edit_account(txn, &session.account, |txn, account| {
                    edit(txn, account)?;
                    match account.has_password() || !account.passkeys.is_empty() {
                        true => Ok(()),
                        false => Err(Error::conflict("That is your only way to sign in. Add another first.")),
                    }
                })
            })
            .await
    }

    /// Removes a passkey, which ends the sessions that it opened.
    pub async fn remove_passkey(&self, session: &SignedIn, id: String) -> Result<(), Error> {
        self.change_credentials(session, "passkey_removed", move |_, account| {
            account.passkeys.retain(|passkey| passkey.id != id);
            Ok(())
        })
        .await
    }

    /// Sets or removes the key that signs this owner's API calls.
    pub async fn set_owner_key(&self, session: &SignedIn, key: Option<PublicKey>) -> Result<(), Error> {
        let acting = if key.is_some() { session.recent()? } else { &session.acting };
        let session = session.clone();
        self.write_as_owner(acting, move |txn, owner| {
            session.check_is_live(txn)?;
            edit_as(txn, owner, |edit, entry| {
                if entry.key_from_config {
                    return Err(Error::conflict("Your key is set in the server's configuration file."));
                }
                edit.put_owner(Owner { key: key.clone(), ..entry.clone() }).map(drop)
            })
        })
        .await
    }

    /// Returns the owner's and the operator's thresholds, above which an approval needs the answer to a challenge.
    pub async fn thresholds(&self, acting: &ActingOwner) -> Result<Thresholds, Error> {
        let own = self.look_up(|txn| OwnThreshold::of(txn, &acting.owner)).await?;
        Ok(Thresholds { owner: own.0.clone(), operator: self.settings.threshold.clone() })
    }

    pub async fn set_threshold(&self, acting: &ActingOwner, threshold: Threshold) -> Result<Thresholds, Error> {
        threshold.check().map_err(Error::invalid)?;
        let record = Arc::new(OwnThreshold(threshold.clone()));
        self.write_as_owner(acting, move |txn, owner| {
            let id = OwnThreshold::id(txn, owner);
            txn.lock::<OwnThreshold>(&id);
            txn.put::<OwnThreshold>(&id, record.clone());
            changes::record(txn, &owner.actor(), "threshold_set", format!("owner {}", owner.name));
            Ok(())
        })
        .await?;
        Ok(Thresholds { owner: threshold, operator: self.settings.threshold.clone() })
    }
}
