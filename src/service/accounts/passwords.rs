//! Choosing a password, taking it from the configuration file, and signing in with it.

use std::time::Duration;

use super::sessions::{Cookies, SignedIn, end_other_sessions, open_session};
use crate::domain::directory::account::{Password, edit_account};
use crate::domain::directory::changes;
use crate::domain::{Account, Error, Method, Owner, Txn};
use crate::proof::digest;
use crate::protocol::Secret;
use crate::service::throttle::{
    PASSWORDS_FOR_NAME, PASSWORDS_FOR_NAME_FROM_ADDRESS, PASSWORDS_FROM_ADDRESS, PASSWORDS_FROM_BROWSER, network_of,
};
use crate::service::{Browser, Service};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
pub const MIN_PASSWORD_CHARS: usize = 10;

/// What a sign-in form holds.
pub struct Credentials {
    pub name: String,
    pub password: Secret,
}

fn wrong_password() -> Error {
    Error::unauthenticated("The name or the password is wrong.")
}

/// What the configuration file says of one owner's password, which may be nothing.
pub(crate) struct ConfigPassword {
    account: String,
    password: Option<Secret>,
}

impl Service {
    pub(crate) async fn chosen_password(&self, password: Secret) -> Result<Password, Error> {
        if password.expose().chars().count() < MIN_PASSWORD_CHARS {
            let description = format!("The password needs at least {MIN_PASSWORD_CHARS} characters.");
            return Err(Error::invalid(description));
        }
        Ok(Password { hash: self.hasher.hash(password).await?, from_config: false })
    }

    pub async fn sign_in(&self, credentials: Credentials, browser: Browser) -> Result<Cookies, Error> {
        let Credentials { name, password } = credentials;
        let (network, known_as) = (network_of(browser.peer), digest(name.as_bytes()));
        let buckets = match self.recognize(&browser).await?.filter(|known| known.owner == name) {
            Some(known) => vec![(PASSWORDS_FROM_BROWSER, known.id)],
            None => vec![
                (PASSWORDS_FOR_NAME_FROM_ADDRESS, format!("{known_as} {network}")),
                (PASSWORDS_FROM_ADDRESS, network),
                (PASSWORDS_FOR_NAME, known_as),
            ],
        };
        self.throttles.take(&buckets, 1, self.clock.now())?;
        self.store_config_passwords().await?;
        let stored_hash = |txn: &mut Txn, name: &str| {
            let id = txn.owner_named(name)?.account_id();
            Some(txn.get_for_update::<Account>(&id)?.password.as_ref()?.hash.clone())
        };
        let hash = self.look_up(|txn| stored_hash(txn, &name)).await?;
        if !self.hasher.matches(password, hash.clone()).await? {
            return Err(wrong_password());
        }
        self.throttles.refund(&buckets);
        self.store
            .write(move |txn| match stored_hash(txn, &name) == hash {
                true => open_session(txn, &name, Method::Password, &browser),
                false => Err(wrong_password()),
            })
            .await
    }

    /// Sets or removes the password, and ends the owner's other sessions.
    pub async fn set_password(&self, session: &SignedIn, password: Option<Secret>) -> Result<(), Error> {
        session.check_has_own_credentials()?;
        let password = match password {
            Some(password) => Some(self.chosen_password(password).await?),
            None => None,
        };
        let own = session.clone();
        let what = if password.is_some() { "password_set" } else { "password_removed" };
        self.change_credentials(session, what, move |txn, account| {
            if account.password_is_from_config() {
                return Err(Error::conflict("Your password is set in the server's configuration file."));
            }
            account.password.clone_from(&password);
            end_other_sessions(txn, account, &own);
            Ok(())
        })
        .await
    }

    /// Notes what an owner's `password_file` holds. Only a hash can tell whether that has changed, and a start does not
    /// wait for one: see [`Self::store_config_passwords`].
    pub fn queue_config_password(&mut self, owner: &Owner, password: Option<Secret>) {
        self.unstored_passwords.get_mut().push(ConfigPassword { account: owner.account_id(), password });
    }

    /// Stores the queued passwords. Each sign-in and use of a session awaits this, so none meets an earlier password.
    pub async fn store_config_passwords(&self) -> Result<(), Error> {
        let mut unstored = self.unstored_passwords.lock().await;
        while let Some(queued) = unstored.last() {
            if self.try_to_store(queued).await? {
                unstored.pop();
            }
        }
        Ok(())
    }

    /// Stores the queued passwords until it succeeds, since other instances need them even if nobody signs in here.
    pub async fn retry_config_passwords(&self) {
        while let Err(error) = self.store_config_passwords().await {
            tracing::warn!(%error, "the passwords of the configuration file are not stored yet");
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Stores one password. Returns `false` if another instance wrote first, most likely the same one.
    async fn try_to_store(&self, queued: &ConfigPassword) -> Result<bool, Error> {
        let id = queued.account.clone();
        let stored_hash = |account: &Account| {
            account.password.as_ref().filter(|password| password.from_config).map(|password| password.hash.clone())
        };
        let read = |txn: &mut Txn| txn.if_readable(|txn| txn.get::<Account>(&id));
        // An unreadable account keeps out its own owner, and nobody else.
        let Some(account) = self.look_up(read).await? else { return Ok(true) };
        let seen = account.as_deref().and_then(stored_hash);
        let password = match queued.password.clone() {
            None if seen.is_none() => return Ok(true),
            None => None,
            Some(password) if seen.is_some() && self.hasher.matches(password.clone(), seen.clone()).await? => {
                return Ok(true);
            }
            Some(password) => Some(Password { hash: self.hasher.hash(password).await?, from_config: true }),
        };
        let replace = move |txn: &mut Txn| {
            edit_account(txn, &id, |txn, account| {
                let is_as_seen = stored_hash(account) == seen;
                if is_as_seen {
                    (account.password, account.invitation) = (password.clone(), None);
                    account.generation += 1;
                    let what = if password.is_some() { "password_set" } else { "password_removed" };
                    changes::record(txn, changes::OPERATOR, what, format!("owner {}", Owner::name_in(&id)));
                }
                Ok(is_as_seen)
            })
        };
        self.store.write(replace).await
    }
}
