//! Owners' credentials: passwords, API keys, and the one-time links that let a new owner choose a password.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use time::Duration;

use super::Service;
use super::directory::revise;
use super::owner::ActingOwner;
use super::sessions::{Browser, Method, SignedIn, end_other_sessions, open_session};
use super::throttle::{PASSWORDS_FOR_NAME, PASSWORDS_FOR_NAME_FROM_ADDRESS, PASSWORDS_FROM_ADDRESS, network_of};
use crate::grant::Txn;
use crate::grant::directory::{Owner, check_name};
use crate::grant::marks::{Mark, mark_id};
use crate::grant::txn::{Record, Table};
use crate::proof::{PublicKey, digest};
use crate::protocol::{ErrorCode, GnapError, Invitation, Secret, Timestamp};

pub const MIN_PASSWORD_CHARS: usize = 10;
const SETUP_LINK_LIFETIME: Duration = Duration::days(1);
const INVITATION_LIFETIME: Duration = Duration::days(3);

/// What an owner signs in with.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub(super) password: Option<Password>,
    pub passkeys: Vec<Passkey>,
    /// The digest of the one link that may still set a password.
    invitation: Option<String>,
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
    hash: String,
    /// It came from a `password_file`, and goes when that setting does.
    declared: bool,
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

    /// A link for this owner, in place of any earlier one.
    pub(super) fn invite(&mut self, txn: &mut Txn, name: &str) -> Invitation {
        let (link, until) = (txn.seed.text("invitation"), txn.now + INVITATION_LIFETIME);
        txn.put(&mark_id("invitation", "", &link), Mark { holder: name.to_owned(), until });
        self.invitation = Some(digest(link.as_bytes()));
        Invitation {
            name: name.to_owned(),
            link: Some(Secret::new(txn.settings.public_url.join(&format!("/join/{link}")))),
            expires_at: Some(until.to_string()),
        }
    }

    fn check_password_is_editable(&self) -> Result<(), GnapError> {
        match self.password_is_declared() {
            true => Err(conflict("Your password is set in the server's configuration file.")),
            false => Ok(()),
        }
    }
}

pub(super) fn conflict(description: impl std::fmt::Display) -> GnapError {
    GnapError::new(ErrorCode::Conflict, description)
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

/// What a sign-in form holds.
pub struct Credentials {
    pub name: String,
    pub password: Secret,
}

fn wrong_password() -> GnapError {
    GnapError::new(ErrorCode::InvalidOwner, "The name or the password is wrong.")
}

fn check_setup_link(txn: &mut Txn, link: &str) -> Result<(), GnapError> {
    let live = txn.peek::<Mark>(&mark_id("setup", "", link)).is_some_and(|mark| txn.now < mark.until);
    if live && txn.directory().awaits_first_owner() { Ok(()) } else { Err(dead_setup_link()) }
}

fn dead_setup_link() -> GnapError {
    GnapError::new(
        ErrorCode::NotFound,
        "This set-up link was already used, or has expired. A server with no owner prints a new one when it starts.",
    )
}

/// The name and the account id of the owner whom a link invites.
fn invited(txn: &mut Txn, link: &str) -> Result<(String, String), GnapError> {
    let mut find = || {
        let mark = txn.peek::<Mark>(&mark_id("invitation", "", link)).filter(|mark| txn.now < mark.until)?;
        let id = Account::id(&mark.holder, txn.directory().owners.get(&mark.holder).filter(|owner| !owner.disabled)?);
        let is_latest = txn.get::<Account>(&id)?.invitation == Some(digest(link.as_bytes()));
        is_latest.then(|| (mark.holder.clone(), id))
    };
    let dead = "This link was already used, has expired or was replaced. Ask an administrator for a new one.";
    find().ok_or_else(|| GnapError::new(ErrorCode::NotFound, dead))
}

impl Service {
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Result<T, GnapError> {
        let _turn = self.password_checks.acquire().await;
        let done = tokio::task::spawn_blocking(work).await.ok().flatten();
        done.ok_or_else(|| GnapError::new(ErrorCode::TemporarilyUnavailable, "the password could not be checked"))
    }

    async fn hash_password(&self, password: Secret) -> Result<String, GnapError> {
        self.off_thread(move || Some(Argon2::default().hash_password(password.expose().as_bytes()).ok()?.to_string()))
            .await
    }

    async fn chosen_password(&self, password: Secret) -> Result<Password, GnapError> {
        if password.expose().chars().count() < MIN_PASSWORD_CHARS {
            let description = format!("The password needs at least {MIN_PASSWORD_CHARS} characters.");
            return Err(GnapError::invalid_request(description));
        }
        Ok(Password { hash: self.hash_password(password).await?, declared: false })
    }

    /// Takes as long without a hash as with one, so that the time does not tell which names exist.
    async fn password_matches(&self, password: Secret, hash: Option<String>) -> Result<bool, GnapError> {
        let Some(hash) = hash else { return self.hash_password(password).await.map(|_| false) };
        self.off_thread(move || {
            Some(
                Argon2::default()
                    .verify_password(password.expose().as_bytes(), &PasswordHash::new(&hash).ok()?)
                    .is_ok(),
            )
        })
        .await
    }

    /// Makes an owner's password that of the configuration file, if it names one.
    pub async fn declare_password(&self, name: &str, owner: &Owner, password: Option<Secret>) -> Result<(), GnapError> {
        let id = Account::id(name, owner);
        let account = self.store.read(|txn| Ok::<_, GnapError>(txn.peek::<Account>(&id))).await?.unwrap_or_default();
        let password = match (password, account.password.as_ref().filter(|stored| stored.declared)) {
            (None, None) => return Ok(()),
            (None, Some(_)) => None,
            (Some(password), Some(stored))
                if self.password_matches(password.clone(), Some(stored.hash.clone())).await? =>
            {
                return Ok(());
            }
            (Some(password), _) => Some(Password { hash: self.hash_password(password).await?, declared: true }),
        };
        self.store
            .write(move |txn| {
                edit_account(txn, &id, |_, account| {
                    (account.password, account.invitation) = (password.clone(), None);
                    account.generation += 1;
                    Ok(())
                })
            })
            .await
    }

    /// Gives the cookie of a new session.
    pub async fn sign_in(&self, credentials: Credentials, browser: Browser) -> Result<Secret, GnapError> {
        let Credentials { name, password } = credentials;
        let (network, known_as) = (network_of(browser.peer), digest(name.as_bytes()));
        let buckets = [
            (PASSWORDS_FOR_NAME_FROM_ADDRESS, format!("{known_as} {network}")),
            (PASSWORDS_FROM_ADDRESS, network),
            (PASSWORDS_FOR_NAME, known_as),
        ];
        self.throttles.take(&buckets, 1, self.clock.now())?;
        let stored_hash = |txn: &mut Txn, name: &str| {
            let id = Account::id(name, txn.directory().owners.get(name)?);
            Some(txn.get::<Account>(&id)?.password.as_ref()?.hash.clone())
        };
        let hash = self.store.read(|txn| Ok::<_, GnapError>(stored_hash(txn, &name))).await?;
        if !self.password_matches(password, hash.clone()).await? {
            return Err(wrong_password());
        }
        self.throttles.forgive(&buckets);
        self.store
            .write(move |txn| match stored_hash(txn, &name) == hash {
                true => open_session(txn, &name, Method::Password, &browser),
                false => Err(wrong_password()),
            })
            .await
    }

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
                        false => Err(conflict("That is your only way to sign in. Add another first.")),
                    }
                })
            })
            .await
    }

    /// Sets or removes the password, and ends the owner's other sessions.
    pub async fn set_password(&self, session: &SignedIn, password: Option<Secret>) -> Result<(), GnapError> {
        session.check_has_own_credentials()?;
        let password = match password {
            Some(password) => Some(self.chosen_password(password).await?),
            None => None,
        };
        let own = session.clone();
        self.change_credentials(session, move |txn, account| {
            account.check_password_is_editable()?;
            account.password.clone_from(&password);
            end_other_sessions(txn, account, &own);
            Ok(())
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

    /// While there is no owner: a new one-time link that makes the first.
    pub async fn new_setup_link(&self) -> Result<Option<String>, GnapError> {
        self.store
            .write(|txn| {
                Ok(txn.directory().awaits_first_owner().then(|| {
                    let link = txn.seed.text("setup");
                    txn.put(
                        &mark_id("setup", "", &link),
                        Mark { holder: String::new(), until: txn.now + SETUP_LINK_LIFETIME },
                    );
                    txn.settings.public_url.join(&format!("/setup/{link}"))
                }))
            })
            .await
    }

    pub async fn check_setup_link(&self, link: &str) -> Result<(), GnapError> {
        self.store.read(|txn| check_setup_link(txn, link)).await
    }

    /// Gives the cookie of the new owner's session.
    pub async fn create_first_owner(
        &self,
        link: String,
        credentials: Credentials,
        browser: Browser,
    ) -> Result<Secret, GnapError> {
        let Credentials { name, password } = credentials;
        self.check_setup_link(&link).await?;
        check_name("an owner", &name).map_err(GnapError::invalid_request)?;
        let password = self.chosen_password(password).await?;
        self.store
            .write(move |txn| {
                let directory = revise(txn, |entries| {
                    if !entries.awaits_first_owner() {
                        return Err(dead_setup_link());
                    }
                    if entries.owners.contains_key(&name) {
                        return Err(conflict("Somebody who signs in through the provider has that name."));
                    }
                    entries.add_owner(&name, Owner::default());
                    Ok(())
                })?;
                let owner = directory.owners.get(&name).ok_or_else(dead_setup_link)?;
                txn.delete::<Mark>(&mark_id("setup", "", &link));
                txn.put(&Account::id(&name, owner), Account { password: Some(password.clone()), ..Account::default() });
                open_session(txn, &name, Method::Password, &browser)
            })
            .await
    }

    /// The name of the owner whom a link invites. Looking does not spend it, since mail scanners look too.
    pub async fn check_invitation(&self, link: &str) -> Result<String, GnapError> {
        Ok(self.store.read(|txn| invited(txn, link)).await?.0)
    }

    /// Gives the cookie of the invited owner's session.
    pub async fn accept_invitation(
        &self,
        link: String,
        password: Secret,
        browser: Browser,
    ) -> Result<Secret, GnapError> {
        self.check_invitation(&link).await?;
        let password = self.chosen_password(password).await?;
        self.store
            .write(move |txn| {
                let (name, id) = invited(txn, &link)?;
                edit_account(txn, &id, |_, account| {
                    (account.password, account.invitation) = (Some(password.clone()), None);
                    Ok(())
                })?;
                open_session(txn, &name, Method::Password, &browser)
            })
            .await
    }

    /// Sets or removes the key that signs this owner's API calls.
    pub async fn set_owner_key(&self, session: &SignedIn, key: Option<PublicKey>) -> Result<(), GnapError> {
        let acting: &ActingOwner = if key.is_some() { session.recent()? } else { &session.acting };
        let session = session.clone();
        self.write_as_owner(acting, move |txn, owner| {
            session.check_is_live(txn)?;
            revise(txn, |entries| {
                match entries.owners.get_mut(&owner.name).filter(|entry| entry.since == owner.since) {
                    Some(entry) if !entry.key_declared => {
                        entry.key.clone_from(&key);
                        Ok(())
                    }
                    _ => Err(conflict("Your key is set in the server's configuration file.")),
                }
            })
            .map(drop)
        })
        .await
    }
}
