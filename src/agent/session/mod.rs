//! One run of an agent: a fresh key, its root grant, and what the owner adds to it.

mod active_grant;
mod calling;
mod own_operations;
mod repeats;
mod requests;
mod runtime;
mod sender;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::repeats::Repeats;
pub use self::runtime::Runtime;
use crate::authority::Right;
use crate::client::call::{GatewayClient, OperationListing};
use crate::client::session::{SessionError, SessionResult, is_own};
use crate::client::{Agent, Grant};
use crate::proof::{Algorithm, PrivateKey};
use crate::protocol::{Delegation, ErrorCode, GrantRequest, RuntimeEvidence};
use crate::random;
use active_grant::ActiveGrant;
use requests::{AccessRequest, Kind};

/// How long cancelling the grant may take. A client that ends us waits only a few seconds before it kills us.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Session {
    runtime: Arc<Runtime>,
    key: PrivateKey,
    name: String,
    runtime_ref: String,
    parent: Option<Arc<Session>>,
    /// The access that it was started with. Without it, the session takes what its standing rule gives.
    task: Option<Vec<Right>>,
    /// The process that alone, with its descendants, may use the session's endpoint.
    process: OnceLock<u32>,
    client: OnceCell<GatewayClient>,
    state: Mutex<State>,
    repeats: Repeats,
    /// Whether each operation only reads, as the gateway last listed it.
    read_only: Mutex<HashMap<String, bool>>,
    /// Held while a request is made, so that calls that race share one.
    requesting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    root: Option<Arc<ActiveGrant>>,
    approved_asks: Vec<Arc<ActiveGrant>>,
    requests: Vec<Arc<AccessRequest>>,
    /// Requests for access that were approved since the agent last made them.
    approved: Vec<Vec<Right>>,
    task_was_denied: bool,
    /// Whether it has ended, which is for good: a new root would undo the owner's revocation.
    ended: bool,
}

impl Session {
    /// Makes a session and its key, and sends nothing yet.
    pub fn new(
        runtime: Arc<Runtime>,
        parent: Option<Arc<Self>>,
        name: String,
        task: Option<Vec<Right>>,
    ) -> SessionResult<Arc<Self>> {
        Ok(Arc::new(Self {
            runtime,
            key: PrivateKey::generate(Algorithm::Ed25519).map_err(SessionError::unavailable)?,
            name,
            runtime_ref: random::id(),
            parent,
            task,
            process: OnceLock::new(),
            client: OnceCell::new(),
            state: Mutex::default(),
            repeats: Repeats::default(),
            read_only: Mutex::default(),
            requesting: tokio::sync::Mutex::default(),
        }))
    }

    /// A session for a part of this one's root grant, which is requested here and may be left pending.
    pub(super) async fn child(self: &Arc<Self>, name: String, access: Vec<Right>) -> SessionResult<Arc<Self>> {
        self.root().await?.ok_or_else(nothing_to_delegate)?;
        let child = Self::new(self.runtime.clone(), Some(self.clone()), name, Some(access))?;
        match child.root().await {
            Err(error) if error.approval_link().is_none() => Err(error),
            _ => Ok(child),
        }
    }

    /// Gives the session an endpoint, and returns its URL. With `process`, no process outside that one's tree can use it.
    pub async fn open_endpoint(self: &Arc<Self>, process: Option<u32>) -> SessionResult<String> {
        if let Some(process) = process {
            self.process.get_or_init(|| process);
        }
        self.runtime.endpoint().await?.mount(self.clone())
    }

    pub(super) fn process(&self) -> Option<u32> {
        self.process.get().copied()
    }

    /// Whether this is `other`, or was delegated from it.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.parent.as_ref().is_some_and(|parent| parent.is_within(other))
    }

    fn has_ended(&self) -> bool {
        self.state.lock().ended || self.parent.as_ref().is_some_and(|parent| parent.has_ended())
    }

    /// The session's own operations, then the gateway's. Those are missing while it cannot be reached.
    pub(super) async fn operations(self: &Arc<Self>) -> Vec<OperationListing> {
        let mut operations = own_operations::listing();
        match self.gateway_operations().await {
            Ok(listed) => operations.extend(listed.into_iter().filter(|it| !is_own(&it.name))),
            Err(error) => tracing::debug!(%error, "could not list the gateway's operations"),
        }
        operations
    }

    async fn gateway_operations(self: &Arc<Self>) -> SessionResult<Vec<OperationListing>> {
        let operations = match self.runtime.catalog().await?.operations {
            Some(operations) => operations,
            None => match self.root().await? {
                Some(root) => root.listing(self.client().await?).await?.operations,
                None => Vec::new(),
            },
        };
        self.read_only.lock().extend(operations.iter().map(|operation| (operation.name.clone(), operation.read_only)));
        Ok(operations)
    }

    /// Cancels the grant, which ends its asks and children too, or withdraws the request for it.
    pub async fn close(&self) {
        let closing = async {
            self.state.lock().ended = true;
            // A request that is on its way would otherwise be left behind.
            let _requesting = self.requesting.lock().await;
            let (root, requests) = {
                let mut state = self.state.lock();
                (state.root.take(), std::mem::take(&mut state.requests))
            };
            let pending_root = requests.iter().find(|request| request.is_pending_root());
            requests.iter().for_each(|request| request.abandon());
            let grant = root.map(|root| root.grant()).or(pending_root.map(|request| request.grant()));
            match grant.zip(self.client.get()) {
                Some((grant, client)) => client.agent().cancel(&grant).await,
                None => Ok(()),
            }
        };
        match tokio::time::timeout(CANCEL_TIMEOUT, closing).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if !error.is_transient() => tracing::debug!(%error, "the grant had already ended"),
            _ => tracing::warn!("the grant could not be cancelled; its key is gone, so nobody can use it"),
        }
    }

    async fn client(&self) -> SessionResult<&GatewayClient> {
        let connect = async || {
            let agent = self.runtime.attestor().await?.with_key(self.key.clone()).named(&self.name);
            Ok(GatewayClient::new(self.runtime.gateway.clone(), agent))
        };
        self.client.get_or_try_init(connect).await
    }

    async fn agent(&self) -> SessionResult<&Agent> {
        Ok(self.client().await?.agent())
    }

    /// The approved root grant, which is requested if the session has a task or a standing rule.
    async fn root(self: &Arc<Self>) -> SessionResult<Option<Arc<ActiveGrant>>> {
        if let Some(root) = self.known_root()? {
            return Ok(Some(root));
        }
        let _requesting = self.requesting.lock().await;
        if let Some(root) = self.known_root()? {
            return Ok(Some(root));
        }
        let task_was_denied = self.state.lock().task_was_denied;
        match &self.task {
            Some(_) if task_was_denied && self.parent.is_some() => return Err(SessionError::Denied),
            Some(_) if task_was_denied => {}
            Some(task) => {
                let grant = self.request_root(GrantRequest::interactive(task.clone())).await?;
                self.track(Kind::Task, grant, task.clone(), None)?;
            }
            None => match self.request_root(GrantRequest { standing_access: true, ..GrantRequest::default() }).await {
                Ok(grant) => self.track(Kind::Root, grant, Vec::new(), None)?,
                Err(SessionError::Gnap { code: ErrorCode::RequestDenied, .. }) => {}
                Err(error) => return Err(error),
            },
        }
        self.known_root()
    }

    /// The root grant that is held, if any. It fails while one waits for the owner.
    fn known_root(&self) -> SessionResult<Option<Arc<ActiveGrant>>> {
        if self.has_ended() {
            return Err(SessionError::Ended);
        }
        let state = self.state.lock();
        match state.requests.iter().find(|request| request.is_pending_root()) {
            Some(request) if state.root.is_none() => Err(request.pending()),
            _ => Ok(state.root.clone()),
        }
    }

    /// Sends a request with the runtime's evidence and, for a child, its parent's assertion.
    async fn request_root(&self, mut request: GrantRequest) -> SessionResult<Grant> {
        let (agent, key) = (self.agent().await?, self.key.public());
        if let Some((parent, task)) = self.parent.as_ref().zip(self.task.clone()) {
            let above = parent.known_root()?.ok_or_else(nothing_to_delegate)?.grant();
            request.delegation = Some(Delegation { assertion: parent.agent().await?.delegate(&above, key, task)? });
            request.interact = None;
        }
        let parent_ref = self.parent.as_ref().map(|parent| parent.runtime_ref.as_str());
        let attestation = self.runtime.attestor().await?.attest(key, &self.runtime_ref, parent_ref)?;
        request.runtime_evidence = Some(RuntimeEvidence { attestation });
        Ok(agent.request_with(request).await?)
    }
}

fn nothing_to_delegate() -> SessionError {
    let description = "this session holds no access yet, so it has none to delegate; request some first".to_owned();
    SessionError::Gnap { status: http::StatusCode::FORBIDDEN, code: ErrorCode::RequestDenied, description }
}
