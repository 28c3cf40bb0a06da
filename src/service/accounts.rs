//! The record of what an owner signs in with, and the changes that they make to it and to their API key.

use serde::{Deserialize, Serialize};

use super::Service;
use super::directory::revise;
use super::sessions::SignedIn;
use crate::grant::Txn;
use crate::grant::directory::Owner;
use crate::grant::txn::{Record, Table};
use crate::proof::PublicKey;
use crate::protocol::{GnapError, Timestamp};

/// What an owner signs in with.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub(super) password: Option<Password>,
    pub passkeys: Vec<Passkey>,
    /// The digest of the one link that may still set a password.
    pub(super) invitation: Option<String>,
    /// A session lasts only while this is what it was at the sign-in.
    pub(super) generation: u64,
}

impl Record for Account {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "account/";
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Password {
    /// Argon2id, as a PHC string.
    pub hash: String,
    /// It came from a `password_file`, and goes when that setting does.
    pub declared: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Passkey {
    /// The digest of its credential id.
    pub id: String,
    pub label: String,
    pub added_at: Timestamp,
    /// The public key and the counter, as JSON.
    pub(super) credential: String,
}

impl Account {
    /// It outlasts a spell of being disabled, but not its owner's removal.
    pub(super) fn id(name: &str, owner: &Owner) -> String {
        format!("{name}/{}", owner.created)
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn password_is_declared(&self) -> bool {
        self.password.as_ref().is_some_and(|password| password.declared)
    }

    /// Forgets all that somebody who broke in may have added, and ends every session.
    pub(super) fn reset(&mut self) {
        let password = self.password.take().filter(|password| password.declared);
        *self = Self { password, generation: self.generation + 1, ..Self::default() };
    }
}

pub(super) fn edit_account<T>(
    txn: &mut Txn,
    id: &str,
    edit: impl FnOnce(&mut Txn, &mut Account) -> Result<T, GnapError>,
) -> Result<T, GnapError> {
    let mut account = Account::clone(&txn.get(id).unwrap_or_default());
    let result = edit(txn, &mut account)?;
    txn.put(id, account);
    Ok(result)
}

impl Service {
    pub async fn account(&self, session: &SignedIn) -> Result<Account, GnapError> {
        self.store.read(|txn| Ok(Account::clone(&txn.peek(&session.account).unwrap_or_default()))).await
    }

    /// Changes the password or the passkeys of an owner who signed in a moment ago.
    pub(super) async fn change_credentials(
        &self,
        session: &SignedIn,
        edit: impl Fn(&mut Txn, &mut Account) -> Result<(), GnapError> + Send + 'static,
    ) -> Result<(), GnapError> {
        session.check_has_own_credentials()?;
        let session = session.clone();
        self.store
            .write(move |txn| {
                session.check_is_live(txn)?;
                edit_account(txn, &session.account, |txn, account| {
                    edit(txn, account)?;
                    match account.has_password() || !account.passkeys.is_empty() {
                        true => Ok(()),
                        false => Err(GnapError::conflict("That is your only way to sign in. Add another first.")),
                    }
                })
            })
            .await
    }

    /// Also ends the sessions that it opened.
    pub async fn remove_passkey(&self, session: &SignedIn, id: String) -> Result<(), GnapError> {
        self.change_credentials(session, move |_, account| {
            account.passkeys.retain(|passkey| passkey.id != id);
            Ok(())
        })
        .await
    }

    /// Sets or removes the key that signs this owner's API calls.
    pub async fn set_owner_key(&self, session: &SignedIn, key: Option<PublicKey>) -> Result<(), GnapError> {
        let acting = if key.is_some() { session.recent()? } else { &session.acting };
        let session = session.clone();
        self.write_as_owner(acting, move |txn, owner| {
            session.check_is_live(txn)?;
            revise(txn, |entries| {
                match entries.owners.get_mut(&owner.name).filter(|entry| entry.since == owner.since) {
                    Some(entry) if !entry.key_declared => {
                        entry.key.clone_from(&key);
                        Ok(())
                    }
                    _ => Err(GnapError::conflict("Your key is set in the server's configuration file.")),
                }
            })
            .map(drop)
        })
        .await
    }
}
