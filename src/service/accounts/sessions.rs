//! Owners' sessions in a browser.

use std::sync::Arc;

use time::Duration;

use super::known_browsers;
use crate::domain::directory::account::{SESSION_LIFETIME, edit_account};
use crate::domain::{Account, Error, Method, Session, Txn};
use crate::proof::digest;
use crate::protocol::Secret;
use crate::service::{ActingOwner, Browser, Service};

/// How long after showing a credential an owner may add another, or administer.
const RECENT: Duration = Duration::minutes(10);
const MAX_USER_AGENT_CHARS: usize = 200;
const LIST_STEP: usize = 500;

/// What a sign-in gives the browser.
pub struct Cookies {
    pub session: Secret,
    pub known_as: Secret,
}

/// A live session.
#[derive(Clone)]
pub struct SignedIn {
    pub acting: ActingOwner,
    pub id: String,
    pub is_admin: bool,
    pub is_recent: bool,
    pub(crate) account: String,
    session: Arc<Session>,
}

impl SignedIn {
    /// Whether a form came from the browser that signed in. One without JavaScript has only its cookie to show.
    pub fn accepts(&self, origin_key: Option<&str>) -> bool {
        let expected = &self.session.origin_key_digest;
        expected.is_none() || *expected == origin_key.map(|key| digest(key.as_bytes()))
    }

    /// Returns the owner if they signed in recently, as a change that would outlast a borrowed session needs.
    pub fn recent(&self) -> Result<&ActingOwner, Error> {
        let minutes = RECENT.whole_minutes();
        let cause = match self.session.method {
            Method::Provider { authenticated_at: None } => {
                " Your sign-in provider did not say when you signed in there."
            }
            _ => "",
        };
        let stale = || Error::denied(format!("This needs a sign-in within the last {minutes} minutes.{cause}"));
        self.is_recent.then_some(&self.acting).ok_or_else(stale)
    }

    pub fn is_through_provider(&self) -> bool {
        matches!(self.session.method, Method::Provider { .. })
    }

    /// Checks that the owner may change credentials here. A provider's user may not, since a password or a passkey of
    /// ours would let them in after the provider has stopped doing so.
    pub(crate) fn check_has_own_credentials(&self) -> Result<(), Error> {
        if self.is_through_provider() {
            return Err(Error::conflict(
                "You sign in through your organisation, which keeps your password and passkeys.",
            ));
        }
        self.recent().map(drop)
    }

    /// Checks that no recovery has ended the session since its request arrived.
    pub(crate) fn check_is_live(&self, txn: &mut Txn) -> Result<(), Error> {
        txn.lock::<Account>(&self.account);
        let ended = || Error::unauthenticated("Your session has ended. Sign in again.");
        live_session(txn, &self.id).map(drop).ok_or_else(ended)
    }
}

fn live_session(txn: &mut Txn, id: &str) -> Option<SignedIn> {
    // An unreadable session is none, so that its browser can sign in again.
    let session = txn.if_readable(|txn| txn.get::<Session>(id))??;
    let owner = txn.owner(&session.owner).filter(|_| txn.now < session.started_at + SESSION_LIFETIME)?;
    let account_id = owner.account_id();
    let account = txn.get::<Account>(&account_id).unwrap_or_default();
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

/// Starts a session, and ends the one that the browser's old cookie stood for.
pub(crate) fn open_session(txn: &mut Txn, name: &str, method: Method, browser: &Browser) -> Result<Cookies, Error> {
    let entry = (txn.owner_named(name).filter(|owner| !owner.disabled))
        .ok_or_else(|| Error::denied("Your account is disabled. Ask an administrator."))?;
    txn.erase::<Session>(&digest(browser.cookie.expose().as_bytes()));
    let session = Session {
        owner: entry.reference(),
        generation: txn.get_for_update::<Account>(&entry.account_id()).map_or(0, |account| account.generation),
        origin_key_digest: browser.origin_key.as_ref().map(|key| digest(key.as_bytes())),
        method,
        started_at: txn.now,
        peer: browser.peer.to_canonical(),
        user_agent: browser.user_agent.chars().take(MAX_USER_AGENT_CHARS).collect(),
    };
    let cookie = txn.seed.text("session");
    txn.put_new(&digest(cookie.as_bytes()), session);
    Ok(Cookies { session: Secret::new(cookie), known_as: known_browsers::new_cookie(txn, name, browser)? })
}

pub(crate) fn end_other_sessions(txn: &mut Txn, account: &mut Account, own: &SignedIn) {
    account.generation += 1;
    if let Some(session) = txn.get_for_update::<Session>(&own.id) {
        txn.put(&own.id, Session { generation: account.generation, ..Session::clone(&session) });
    }
}

impl Service {
    pub async fn session(&self, cookie: &str) -> Result<Option<SignedIn>, Error> {
        self.store_config_passwords().await?;
        let id = digest(cookie.as_bytes());
        self.look_up(|txn| live_session(txn, &id)).await
    }

    pub async fn sign_out(&self, cookie: &str) -> Result<(), Error> {
        let id = digest(cookie.as_bytes());
        self.commit(move |txn| txn.erase::<Session>(&id)).await
    }

    /// Returns the owner's live sessions with their ids, newest first.
    pub async fn sessions(&self, own: &SignedIn) -> Result<Vec<(String, Arc<Session>)>, Error> {
        let (mut sessions, mut after) = (Vec::new(), String::new());
        loop {
            let ids = self.store.owned::<Session>(&own.acting.owner.storage_key(), &after, LIST_STEP).await?;
            let live = self.look_up(|txn| Vec::from_iter(ids.iter().filter_map(|id| live_session(txn, id)))).await?;
            sessions.extend(live.into_iter().map(|live| (live.id, live.session)));
            match ids.last().filter(|_| ids.len() == LIST_STEP) {
                Some(last) => after.clone_from(last),
                None => break,
            }
        }
        sessions.sort_by_key(|(_, session)| std::cmp::Reverse(session.started_at));
        Ok(sessions)
    }

    /// Ends one of the owner's sessions or, without an id, all but this one.
    pub async fn end_sessions(&self, own: &SignedIn, id: Option<String>) -> Result<(), Error> {
        // Ids are digests, and a database may refuse other text.
        if id.as_ref().is_some_and(|id| id.contains(char::is_control)) {
            return Err(Error::invalid("there is no such session"));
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
                if txn.get_for_update::<Session>(id).is_some_and(|session| session.owner == own.acting.owner) {
                    txn.delete::<Session>(id);
                }
                Ok(())
            })
            .await
    }
}
