//! Owners' passwords and sessions, and making the first owner.

use std::net::IpAddr;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use time::Duration;

use super::Service;
use super::directory::revise;
use super::owner::ActingOwner;
use super::throttle::{PASSWORDS_FOR_NAME, PASSWORDS_FOR_NAME_FROM_ADDRESS, PASSWORDS_FROM_ADDRESS, network_of};
use crate::grant::Txn;
use crate::grant::directory::{Owner, OwnerRef, check_name};
use crate::grant::marks::{Mark, mark_id};
use crate::grant::txn::{Columns, Record, Table};
use crate::proof::{PublicKey, digest};
use crate::protocol::{ErrorCode, GnapError, Secret, Timestamp};

pub const MIN_PASSWORD_CHARS: usize = 10;
pub const SESSION_LIFETIME: Duration = Duration::hours(12);
const SETUP_LINK_LIFETIME: Duration = Duration::days(1);

/// By [`OwnerRef::column`].
#[derive(Serialize, Deserialize)]
struct Password {
    /// Argon2id, as a PHC string.
    hash: String,
    /// It came from a `password_file`, and goes when that setting does.
    declared: bool,
}

impl Record for Password {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "password/";
}

/// By the digest of its cookie.
#[derive(Serialize, Deserialize)]
struct Session {
    owner: OwnerRef,
    /// The digest of the password's hash, so that a new password ends the session.
    credential: String,
    origin_key_digest: Option<String>,
    expires_at: Timestamp,
}

impl Record for Session {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "session/";

    fn columns(&self) -> Columns {
        Columns { owner: Some(self.owner.column()), due_at: Some(self.expires_at), ..Columns::default() }
    }
}

/// What a sign-in form holds.
pub struct Credentials {
    pub name: String,
    pub password: Secret,
    /// A secret that the browser keeps for our origin alone. Browsers send cookies to every port of a host, so any
    /// program on the server's machine can get the cookie by showing the owner a link, but not this.
    pub origin_key: Option<String>,
}

pub struct SignedIn {
    pub acting: ActingOwner,
    origin_key_digest: Option<String>,
}

impl SignedIn {
    /// Whether a form came from the browser that signed in. One without JavaScript has only its cookie to show.
    pub fn accepts(&self, origin_key: Option<&str>) -> bool {
        self.origin_key_digest.is_none() || self.origin_key_digest == origin_key.map(|key| digest(key.as_bytes()))
    }
}

fn open_session(txn: &mut Txn, owner: OwnerRef, password_hash: &str, origin_key: Option<&str>) -> Secret {
    let cookie = txn.seed.text("session");
    let session = Session {
        owner,
        credential: digest(password_hash.as_bytes()),
        origin_key_digest: origin_key.map(|key| digest(key.as_bytes())),
        expires_at: txn.now + SESSION_LIFETIME,
    };
    txn.put(&digest(cookie.as_bytes()), session);
    Secret::new(cookie)
}

fn check_setup_link(txn: &mut Txn, link: &str) -> Result<(), GnapError> {
    let live = txn.peek::<Mark>(&mark_id("setup", "", link)).is_some_and(|mark| txn.now < mark.until);
    if live && txn.directory().owners.is_empty() { Ok(()) } else { Err(dead_setup_link()) }
}

fn dead_setup_link() -> GnapError {
    GnapError::new(
        ErrorCode::NotFound,
        "This set-up link was already used, or has expired. A server with no owner prints a new one when it starts.",
    )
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
    pub async fn declare_password(&self, owner: &OwnerRef, password: Option<Secret>) -> Result<(), GnapError> {
        let id = owner.column();
        let stored = self.store.read(|txn| Ok::<_, GnapError>(txn.peek::<Password>(&id))).await?;
        let hash = match (password, stored) {
            (None, Some(stored)) if stored.declared => None,
            (None, _) => return Ok(()),
            (Some(password), Some(stored))
                if self.password_matches(password.clone(), Some(stored.hash.clone())).await? =>
            {
                return Ok(());
            }
            (Some(password), _) => Some(self.hash_password(password).await?),
        };
        self.store
            .write(move |txn| {
                match &hash {
                    Some(hash) => txn.put(&id, Password { hash: hash.clone(), declared: true }),
                    None => txn.delete::<Password>(&id),
                }
                Ok(())
            })
            .await
    }

    /// Gives the cookie of a new session.
    pub async fn sign_in(&self, credentials: Credentials, peer: IpAddr) -> Result<Secret, GnapError> {
        let Credentials { name, password, origin_key } = credentials;
        let (network, known_as) = (network_of(peer), digest(name.as_bytes()));
        let buckets = [
            (PASSWORDS_FOR_NAME_FROM_ADDRESS, format!("{known_as} {network}")),
            (PASSWORDS_FROM_ADDRESS, network),
            (PASSWORDS_FOR_NAME, known_as),
        ];
        self.throttles.take(&buckets, 1, self.clock.now())?;
        let account = |txn: &mut Txn| {
            let owner = txn.directory().owner_named(&name)?;
            Some((txn.peek::<Password>(&owner.column())?.hash.clone(), owner))
        };
        let account = self.store.read(|txn| Ok::<_, GnapError>(account(txn))).await?;
        let matches = self.password_matches(password, account.as_ref().map(|(hash, _)| hash.clone())).await?;
        let (hash, owner) = (account.filter(|_| matches))
            .ok_or_else(|| GnapError::new(ErrorCode::InvalidOwner, "The name or the password is wrong."))?;
        self.throttles.forgive(&buckets);
        self.store.write(move |txn| Ok(open_session(txn, owner.clone(), &hash, origin_key.as_deref()))).await
    }

    pub async fn session(&self, cookie: &str) -> Result<Option<SignedIn>, GnapError> {
        let id = digest(cookie.as_bytes());
        let find = |txn: &mut Txn| {
            let directory = txn.directory();
            let session = txn.peek::<Session>(&id).filter(|session| txn.now < session.expires_at)?;
            let password = txn.peek::<Password>(&session.owner.column())?;
            (directory.has_owner(&session.owner) && digest(password.hash.as_bytes()) == session.credential).then(|| {
                SignedIn {
                    acting: ActingOwner { owner: session.owner.clone(), proof: None },
                    origin_key_digest: session.origin_key_digest.clone(),
                }
            })
        };
        self.store.read(|txn| Ok(find(txn))).await
    }

    pub async fn sign_out(&self, cookie: &str) -> Result<(), GnapError> {
        let id = digest(cookie.as_bytes());
        self.store
            .write(move |txn| {
                if txn.get::<Session>(&id).is_some() {
                    txn.delete::<Session>(&id);
                }
                Ok(())
            })
            .await
    }

    /// While there is no owner: a new one-time link that makes the first.
    pub async fn new_setup_link(&self) -> Result<Option<String>, GnapError> {
        self.store
            .write(|txn| {
                Ok(txn.directory().owners.is_empty().then(|| {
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
    pub async fn create_first_owner(&self, link: String, credentials: Credentials) -> Result<Secret, GnapError> {
        let Credentials { name, password, origin_key } = credentials;
        self.check_setup_link(&link).await?;
        check_name("an owner", &name).map_err(GnapError::invalid_request)?;
        if password.expose().chars().count() < MIN_PASSWORD_CHARS {
            return Err(GnapError::invalid_request(format!(
                "The password needs at least {MIN_PASSWORD_CHARS} characters."
            )));
        }
        let hash = self.hash_password(password).await?;
        self.store
            .write(move |txn| {
                let directory = revise(txn, |entries| {
                    let first = entries.owners.is_empty();
                    entries.owners.insert(name.clone(), Owner::default());
                    if first { Ok(()) } else { Err(dead_setup_link()) }
                })?;
                let owner = directory.owner_named(&name).ok_or_else(dead_setup_link)?;
                txn.delete::<Mark>(&mark_id("setup", "", &link));
                txn.put(&owner.column(), Password { hash: hash.clone(), declared: false });
                Ok(open_session(txn, owner, &hash, origin_key.as_deref()))
            })
            .await
    }

    /// Sets or removes the key that signs this owner's API calls.
    pub async fn set_owner_key(&self, acting: &ActingOwner, key: Option<PublicKey>) -> Result<(), GnapError> {
        self.write_as_owner(acting, move |txn, owner| {
            revise(txn, |entries| {
                match entries.owners.get_mut(&owner.name).filter(|entry| entry.since == owner.since) {
                    Some(entry) if !entry.key_declared => {
                        entry.key.clone_from(&key);
                        Ok(())
                    }
                    _ => {
                        Err(GnapError::new(ErrorCode::Conflict, "Your key is set in the server's configuration file."))
                    }
                }
            })
            .map(drop)
        })
        .await
    }
}
