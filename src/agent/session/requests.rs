//! Requests that wait for the owner. Each is made once, however often the agent repeats itself.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::active_grant::{ActiveGrant, TriggeringCall, fingerprint};
use super::{Session, State};
use crate::authority::{Call, Right};
use crate::client::session::{SessionError, SessionResult};
use crate::client::{ClientError, Grant};
use crate::protocol::{ErrorCode, GrantRequest};

const MAX_PENDING: usize = 8;
/// How long after the agent heard of a refusal the same request is refused without troubling the owner.
const DENIAL_MEMORY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The root, for the access that the session was started with.
    Task,
    /// The root of a session that had none.
    Root,
    Modification,
    Ask,
}

/// A request for a grant, or for more access, that was not approved at once.
pub(super) struct AccessRequest {
    kind: Kind,
    pub access: Vec<Right>,
    trigger: Option<TriggeringCall>,
    pub link: String,
    grant: Mutex<Grant>,
    is_decided: watch::Sender<bool>,
    /// When the agent was first told of the refusal.
    denial_reported_at: OnceLock<Instant>,
    polling: OnceLock<AbortHandle>,
}

impl AccessRequest {
    /// Whether the owner has yet to decide. A decided request stays in its session's list only if it was denied.
    pub fn is_pending(&self) -> bool {
        !*self.is_decided.borrow()
    }

    pub fn is_pending_root(&self) -> bool {
        matches!(self.kind, Kind::Task | Kind::Root) && self.is_pending()
    }

    pub fn pending(&self) -> SessionError {
        SessionError::Pending { link: self.link.clone() }
    }

    pub fn grant(&self) -> Grant {
        self.grant.lock().clone()
    }

    pub fn abandon(&self) {
        self.polling.get().inspect(|polling| polling.abort());
        self.is_decided.send_replace(true);
    }

    fn is_for(&self, fingerprint: &str) -> bool {
        self.trigger.as_ref().is_some_and(|trigger| trigger.fingerprint == fingerprint)
    }

    /// Whether the owner's answer to this is also the answer to a request for `access`.
    fn answers(&self, access: &[Right], trigger: Option<&TriggeringCall>) -> bool {
        let includes = |right| self.access.iter().any(|asked| asked.permits(right));
        match trigger {
            Some(trigger) if self.trigger.is_some() => self.is_for(&trigger.fingerprint),
            // An owner who refused a whole folder may well allow one call in it.
            Some(_) => self.is_pending() && access.iter().all(includes),
            None => self.access == access,
        }
    }
}

impl Session {
    /// Gets `access` for the session, or fails with what became of the request for it.
    pub(super) async fn request_more(
        self: &Arc<Self>,
        access: Vec<Right>,
        trigger: Option<TriggeringCall>,
    ) -> SessionResult<()> {
        let _requesting = self.requesting.lock().await;
        let root = self.known_root()?;
        let is_modifying = {
            let mut state = self.state.lock();
            state.check_request(&access, trigger.as_ref())?;
            let mut approved_calls = state.approved_asks.iter().flat_map(|ask| &ask.only);
            if trigger.as_ref().is_some_and(|trigger| approved_calls.any(|it| it.fingerprint == trigger.fingerprint)) {
                // It was approved while the call was being refused.
                return Ok(());
            }
            state.requests.iter().any(|request| request.kind == Kind::Modification && request.is_pending())
        };
        let agent = self.agent().await?;
        let (kind, grant) = match root {
            None => (Kind::Root, self.request_root(GrantRequest::interactive(access.clone())).await?),
            // Unlike an ask, a modification can be delegated, and needs no owner if the standing rule allows it.
            Some(root) if trigger.is_none() && self.parent.is_none() && !is_modifying => {
                let mut grant = root.grant();
                let modified = agent.modify(&mut grant, [root.access(), access.clone()].concat()).await;
                root.update(grant.clone(), false);
                modified?;
                (Kind::Modification, grant)
            }
            Some(root) => (Kind::Ask, agent.ask(&root.grant(), access.clone()).await?),
        };
        self.track(kind, grant, access, trigger)
    }

    /// Takes a grant that was issued at once. For a pending one it starts to poll, and fails with the link.
    pub(super) fn track(
        self: &Arc<Self>,
        kind: Kind,
        grant: Grant,
        access: Vec<Right>,
        trigger: Option<TriggeringCall>,
    ) -> SessionResult<()> {
        let mut state = self.state.lock();
        if !grant.is_pending() {
            state.adopt(kind, grant, &access, trigger);
            return Ok(());
        }
        let link =
            grant.link().ok_or_else(|| SessionError::unavailable("the server gave no link for the owner"))?.to_owned();
        let request = Arc::new(AccessRequest {
            kind,
            access,
            trigger,
            link,
            grant: Mutex::new(grant),
            is_decided: watch::Sender::new(false),
            denial_reported_at: OnceLock::new(),
            polling: OnceLock::new(),
        });
        state.requests.push(request.clone());
        request.polling.get_or_init(|| tokio::spawn(self.clone().poll(request.clone())).abort_handle());
        Err(request.pending())
    }

    async fn poll(self: Arc<Self>, request: Arc<AccessRequest>) {
        let Some(client) = self.client.get() else { return };
        let modified = self.state.lock().root.clone().filter(|_| request.kind == Kind::Modification);
        // Each poll replaces the continuation token, which cancelling needs.
        let save = |grant: &Grant| {
            *request.grant.lock() = grant.clone();
            modified.iter().for_each(|root| root.update(grant.clone(), false));
            Ok::<_, ClientError>(())
        };
        let mut grant = request.grant();
        let decided = client.agent().wait_saving(&mut grant, save).await;

        let mut state = self.state.lock();
        let is_denied = decided.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::UserDenied));
        match decided {
            Ok(()) => {
                state.approved.extend(request.trigger.is_none().then(|| request.access.clone()));
                state.adopt(request.kind, grant, &request.access, request.trigger.clone());
            }
            Err(error) => tracing::debug!(%error, "a request was not approved"),
        }
        state.task_was_denied |= is_denied && request.kind == Kind::Task;
        state.requests.retain(|other| is_denied || !Arc::ptr_eq(other, &request));
        request.is_decided.send_replace(true);
    }

    /// Completes when the request behind `link` no longer waits.
    pub(super) async fn decided(&self, link: &str) {
        let request = self.state.lock().requests.iter().find(|it| it.link == link && it.is_pending()).cloned();
        if let Some(request) = request {
            drop(request.is_decided.subscribe().wait_for(|is_decided| *is_decided).await);
        }
    }

    /// Takes the ask for a call out of the owner's inbox, once the call has run by other means.
    pub(super) fn withdraw_ask(&self, call: &Call) {
        let mut state = self.state.lock();
        let Some(client) = self.client.get().filter(|_| !state.requests.is_empty()) else { return };
        let fingerprint = fingerprint(call);
        let is_moot = |it: &mut Arc<AccessRequest>| it.kind == Kind::Ask && it.is_pending() && it.is_for(&fingerprint);
        for request in state.requests.extract_if(.., is_moot) {
            request.abandon();
            let agent = client.agent().clone();
            tokio::spawn(async move { agent.cancel(&request.grant()).await });
        }
    }
}

impl State {
    /// Whether a request for `access` was just approved, in whole or in part, or is moot because all of it is held.
    pub(super) fn take_approval(&mut self, access: &[Right]) -> bool {
        let held: Vec<_> = self.root.iter().chain(&self.approved_asks).flat_map(|active| active.access()).collect();
        // An item with a ceiling may be used up, and then the agent means to ask for more.
        let is_held = |right| held.iter().any(|held| held.ceilings().is_empty() && held.contains(right).is_ok());
        self.approved.extract_if(.., |approved| approved == access).count() > 0 || access.iter().all(is_held)
    }

    fn check_request(&mut self, access: &[Right], trigger: Option<&TriggeringCall>) -> SessionResult<()> {
        self.requests
            .retain(|request| request.denial_reported_at.get().is_none_or(|told| told.elapsed() < DENIAL_MEMORY));
        match self.requests.iter().find(|request| request.answers(access, trigger)) {
            Some(request) if request.is_pending() => return Err(request.pending()),
            Some(request) => {
                request.denial_reported_at.get_or_init(Instant::now);
                return Err(SessionError::Denied);
            }
            None => {}
        }
        let links: Vec<_> = self.requests.iter().filter(|it| it.is_pending()).map(|it| it.link.as_str()).collect();
        if links.len() < MAX_PENDING {
            return Ok(());
        }
        let description = format!(
            "{MAX_PENDING} requests already wait for the owner, so no more are made until one is decided:\n{}",
            links.join("\n")
        );
        Err(SessionError::TooManyPending(description))
    }

    fn adopt(&mut self, kind: Kind, grant: Grant, asked: &[Right], trigger: Option<TriggeringCall>) {
        match kind {
            Kind::Task | Kind::Root => self.root = Some(Arc::new(ActiveGrant::new(grant, None))),
            Kind::Modification => self.root.iter().for_each(|root| root.update(grant.clone(), true)),
            Kind::Ask => {
                let is_as_asked = grant.token().is_some_and(|token| token.is_within(asked));
                self.approved_asks.retain(|active| !active.access().is_empty());
                self.approved_asks.push(Arc::new(ActiveGrant::new(grant, trigger.filter(|_| is_as_asked))));
            }
        }
    }
}
