//! Owners' sessions in a browser.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use time::Duration;

use super::Service;
use super::accounts::{Account, edit_account};
use super::owner::ActingOwner;
use crate::grant::Txn;
use crate::grant::directory::OwnerRef;
use crate::grant::txn::{Columns, Record, Table};
use crate::proof::digest;
use crate::protocol::{ErrorCode, GnapError, Secret, Timestamp};

pub const SESSION_LIFETIME: Duration = Duration::hours(12);
/// How long after showing a credential an owner may add another, or administer.
const RECENT: Duration = Duration::minutes(10);
const MAX_USER_AGENT_CHARS: usize = 200;
const LIST_STEP: usize = 500;

/// The browser that sent a form.
#[derive(Clone)]
pub struct Browser {
    pub cookie: Secret,
    /// A secret that the browser keeps for our origin alone. Browsers send cookies to every port of a host, so any
    /// program on the server's machine can get the cookie by showing the owner a link, but not this.
    pub origin_key: Option<String>,
    pub peer: IpAddr,
    pub user_agent: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Password,
    /// With the passkey's id.
    Passkey(String),
    /// The provider may rely on a session of its own, so it says when it last saw a credential.
    Provider {
        authenticated_at: Option<Timestamp>,
    },
}

/// By the digest of its cookie.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    owner: OwnerRef,
    generation: u64,
    origin_key_digest: Option<String>,
    pub method: Method,
    pub started_at: Timestamp,
    pub peer: IpAddr,
    pub user_agent: String,
}

impl Record for Session {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "session/";

    fn columns(&self) -> Columns {
        let due_at = Some(self.started_at + SESSION_LIFETIME);
        Columns { owner: Some(self.owner.column()), due_at, ..Columns::default() }
    }
}

#[derive(Clone)]
pub struct SignedIn {
    pub acting: ActingOwner,
    pub id: String,
    pub is_admin: bool,
    pub is_recent: bool,
    pub(super) account: String,
    session: Arc<Session>,
}

impl SignedIn {
    /// Whether a form came from the browser that signed in. One without JavaScript has only its cookie to show.
    pub fn accepts(&self, origin_key: Option<&str>) -> bool {
        let expected = &self.session.origin_key_digest;
        expected.is_none() || *expected == origin_key.map(|key| digest(key.as_bytes()))
    }

    /// The owner, for a change that would outlast a borrowed session.
    pub fn recent(&self) -> Result<&ActingOwner, GnapError> {
        let minutes = RECENT.whole_minutes();
        let stale = || GnapError::request_denied(format!("This needs a sign-in within the last {minutes} minutes."));
        self.is_recent.then_some(&self.acting).ok_or_else(stale)
    }

    pub fn is_through_provider(&self) -> bool {
        matches!(self.session.method, Method::Provider { .. })
    }

    /// A password or passkey of ours would let a provider's user in after the provider has shut them out.
    pub(super) fn check_has_own_credentials(&self) -> Result<(), GnapError> {
        if self.is_through_provider() {
            return Err(GnapError::conflict(
                "You sign in through your organisation, which keeps your password and passkeys.",
            ));
        }
        self.recent().map(drop)
    }

    /// A recovery may have ended the session since its request arrived.
    pub(super) fn check_is_live(&self, txn: &mut Txn) -> Result<(), GnapError> {
        txn.get::<Account>(&self.account);
        let ended = || GnapError::new(ErrorCode::InvalidOwner, "Your session has ended. Sign in again.");
        live_session(txn, &self.id).map(drop).ok_or_else(ended)
    }
}

fn live_session(txn: &mut Txn, id: &str) -> Option<SignedIn> {
    let directory = txn.directory();
    let session = txn.peek::<Session>(id).filter(|session| txn.now < session.started_at + SESSION_LIFETIME)?;
    let owner = directory.owners.get(&session.owner.name).filter(|_| directory.has_owner(&session.owner))?;
    let account_id = Account::id(&session.owner.name, owner);
    let account = txn.peek::<Account>(&account_id).unwrap_or_default();
    let authenticated_at = match &session.method {
        Method::Passkey(id) if account.passkeys.iter().all(|passkey| passkey.id != *id) => return None,
        Method::Provider { authenticated_at } => *authenticated_at,
        _ => Some(session.started_at),
    };
    (account.generation == session.generation).then(|| SignedIn {
        acting: ActingOwner { owner: session.owner.clone(), proof: None },
        id: id.to_owned(),
        is_admin: owner.admin,
        is_recent: authenticated_at.is_some_and(|at| txn.now < at + RECENT),
        account: account_id,
        session,
    })
}

/// Gives a new cookie, and ends the session that the browser's old one stood for.
pub(super) fn open_session(txn: &mut Txn, name: &str, method: Method, browser: &Browser) -> Result<Secret, GnapError> {
    let directory = txn.directory();
    let (owner, entry) = (directory.owner_named(name).zip(directory.owners.get(name)))
        .ok_or_else(|| GnapError::request_denied("Your account is disabled. Ask an administrator."))?;
    end_session(txn, &digest(browser.cookie.expose().as_bytes()));
    let session = Session {
        owner,
        generation: txn.get::<Account>(&Account::id(name, entry)).map_or(0, |account| account.generation),
        origin_key_digest: browser.origin_key.as_ref().map(|key| digest(key.as_bytes())),
        method,
        started_at: txn.now,
        peer: browser.peer.to_canonical(),
        user_agent: browser.user_agent.chars().take(MAX_USER_AGENT_CHARS).collect(),
    };
    let cookie = txn.seed.text("session");
    txn.put(&digest(cookie.as_bytes()), session);
    Ok(Secret::new(cookie))
}

fn end_session(txn: &mut Txn, id: &str) {
    if txn.get::<Session>(id).is_some() {
        txn.delete::<Session>(id);
    }
}

pub(super) fn end_other_sessions(txn: &mut Txn, account: &mut Account, own: &SignedIn) {
    account.generation += 1;
    if let Some(session) = txn.get::<Session>(&own.id) {
        txn.put(&own.id, Session { generation: account.generation, ..Session::clone(&session) });
    }
}

impl Service {
    pub async fn session(&self, cookie: &str) -> Result<Option<SignedIn>, GnapError> {
        self.store_declared_passwords().await?;
        let id = digest(cookie.as_bytes());
        self.store.read(|txn| Ok(live_session(txn, &id))).await
    }

    pub async fn sign_out(&self, cookie: &str) -> Result<(), GnapError> {
        let id = digest(cookie.as_bytes());
        self.store
            .write(move |txn| {
                end_session(txn, &id);
                Ok(())
            })
            .await
    }

    /// The owner's live sessions with their ids, newest first.
    pub async fn sessions(&self, own: &SignedIn) -> Result<Vec<(String, Arc<Session>)>, GnapError> {
        let (mut sessions, mut after) = (Vec::new(), String::new());
        loop {
            let ids = self.store.owned::<Session>(&own.acting.owner.column(), &after, LIST_STEP).await?;
            let live = |txn: &mut Txn| {
                let live = ids.iter().filter_map(|id| live_session(txn, id));
                Ok::<Vec<_>, GnapError>(live.map(|live| (live.id, live.session)).collect())
            };
            sessions.extend(self.store.read(live).await?);
            match ids.last().filter(|_| ids.len() == LIST_STEP) {
                Some(last) => after.clone_from(last),
                None => break,
            }
        }
        sessions.sort_by_key(|(_, session)| std::cmp::Reverse(session.started_at));
        Ok(sessions)
    }

    /// Ends one of the owner's sessions or, without an id, all but this one.
    pub async fn end_sessions(&self, own: &SignedIn, id: Option<String>) -> Result<(), GnapError> {
        // Ids are digests, and a database may refuse other text.
        if id.as_ref().is_some_and(|id| id.contains(char::is_control)) {
            return Err(GnapError::invalid_request("there is no such session"));
        }
        let own = own.clone();
        self.store
            .write(move |txn| {
                own.check_is_live(txn)?;
                let Some(id) = &id else {
                    return edit_account(txn, &own.account, |txn, account| {
                        end_other_sessions(txn, account, &own);
                        Ok(())
                    });
                };
                if txn.get::<Session>(id).is_some_and(|session| session.owner == own.acting.owner) {
                    txn.delete::<Session>(id);
                }
                Ok(())
            })
            .await
    }
}
