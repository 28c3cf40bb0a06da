//! What an owner signs in with, and what a sign-in leaves: sessions, and the tokens of front ends.

use std::net::IpAddr;

use time::Duration;

use super::index::{self, By};
use super::{Owner, OwnerRef};
use crate::domain::interaction::confirmation::OwnThreshold;
use crate::domain::interaction::identity::Profile;
use crate::domain::{Error, Txn};
use crate::protocol::Timestamp;

pub const SESSION_LIFETIME: Duration = Duration::hours(12);

/// An owner's credentials, stored by [`Owner::account_id`].
#[derive(Clone, Default)]
pub struct Account {
    pub password: Option<Password>,
    pub passkeys: Vec<Passkey>,
    /// The digest of the one link that may still set a password.
    pub invitation: Option<String>,
    /// A counter whose increase ends every session.
    pub generation: u64,
}

record!(Account, Misc, "account/");

#[derive(Clone)]
pub struct Password {
    /// The Argon2id hash, as a PHC string.
    pub hash: String,
    /// Whether it came from a `password_file`, and goes when that setting does.
    pub from_config: bool,
}

#[derive(Clone)]
pub struct Passkey {
    /// The digest of its credential id.
    pub id: String,
    pub label: String,
    pub added_at: Timestamp,
    /// The public key and the counter, as JSON.
    pub credential: String,
}

impl Account {
    pub fn indexes(&self) -> Vec<String> {
        self.passkeys.iter().map(|passkey| By::Passkey(&passkey.id).id()).collect()
    }

    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    pub fn password_is_from_config(&self) -> bool {
        self.password.as_ref().is_some_and(|password| password.from_config)
    }

    /// Forgets all that somebody who broke in may have added, and ends every session.
    pub fn reset(&mut self) {
        let password = self.password.take().filter(|password| password.from_config);
        *self = Self { password, generation: self.generation + 1, ..Self::default() };
    }
}

pub fn edit_account<T>(
    txn: &mut Txn,
    id: &str,
    edit: impl FnOnce(&mut Txn, &mut Account) -> Result<T, Error>,
) -> Result<T, Error> {
    let old = txn.get_for_update::<Account>(id).unwrap_or_default();
    let mut account = Account::clone(&old);
    let result = edit(txn, &mut account)?;
    index::update(txn, Owner::name_in(id), &old.indexes(), &account.indexes());
    txn.put(id, account);
    Ok(result)
}

/// Deletes all that is kept of a removed owner beside their grants.
pub fn purge(txn: &mut Txn, owner: &Owner) {
    let id = owner.account_id();
    if let Some(Some(account)) = txn.if_readable(|txn| txn.get_for_update::<Account>(&id)) {
        index::update(txn, &owner.name, &account.indexes(), &[]);
    }
    txn.delete::<Account>(&id);
    txn.erase::<OwnThreshold>(&id);
    txn.erase::<Profile>(&owner.name);
    revoke_front_end_tokens(txn, &owner.reference());
}

/// How an owner signed in.
#[derive(Clone)]
pub enum Method {
    Password,
    /// The passkey with this id.
    Passkey(String),
    /// Single sign-on. The provider may rely on a session of its own, so it says when it last saw a credential.
    Provider {
        authenticated_at: Option<Timestamp>,
    },
}

/// An owner's session in a browser, stored by the digest of its cookie.
#[derive(Clone)]
pub struct Session {
    pub owner: OwnerRef,
    pub generation: u64,
    pub origin_key_digest: Option<String>,
    pub method: Method,
    pub started_at: Timestamp,
    pub peer: IpAddr,
    pub user_agent: String,
}

record!(Session, Misc, "session/", |session| {
    owner: Some(session.owner.storage_key()),
    due_at: Some(session.started_at + SESSION_LIFETIME),
});

/// An owner's front-end tokens, stored by [`OwnerRef::storage_key`].
#[derive(Default)]
pub struct FrontEndTokens(pub Vec<FrontEndToken>);

#[derive(Clone)]
pub struct FrontEndToken {
    pub id: String,
    pub name: String,
    pub token_digest: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

record!(FrontEndTokens, Misc, "front_ends/", |tokens| {
    due_at: Some(tokens.0.iter().map(|token| token.expires_at).max().unwrap_or_default()),
});

/// Ends the tokens of an owner's front ends, as when their credentials may be in other hands.
pub fn revoke_front_end_tokens(txn: &mut Txn, owner: &OwnerRef) {
    txn.erase::<FrontEndTokens>(&owner.storage_key());
}

/// What the second step of a sign-in must know of the first.
pub struct PendingSignIn {
    pub state: String,
    pub until: Timestamp,
}

record!(PendingSignIn, OneTime, "ceremony/", |sign_in| { due_at: Some(sign_in.until) });
