//! Serves a [`Backend`]'s operations as MCP tools, in revisions 2026-07-28 and 2025-11-25 and those before.

mod recent_answers;
mod results;
mod separate;
pub mod tool_names;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CancelledNotificationParam, CustomNotification, ElicitRequest,
    ElicitRequestParams, ElicitationAction, Implementation, InputRequest, InputRequiredResult, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, ServerNotification, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::authority::{Call, visible};
use crate::client::call::OperationListing;
use crate::client::layer::RefusalCode;
use crate::client::session::{CallIdentity, SessionError, SessionResult};
use crate::proof::sha256;
use crate::random;

use recent_answers::RecentAnswers;
use results::is_write;
use tool_names::ToolNames;

/// How long a call waits for the owner: clients commonly give up after 60 seconds, and the tool needs time too.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(25);
const RELIST_WHILE_EMPTY: Duration = Duration::from_secs(2);
const RELIST: Duration = Duration::from_secs(60);
const INPUT_BUFFER_BYTES: usize = 64 << 10;
/// The member of a request's `_meta` in which a program gives a call its idempotency key.
const IDEMPOTENCY_KEY: &str = "agnap/idempotency_key";
const ELICITATION: &str = "approval";
const INSTRUCTIONS: &str = "These tools run under a grant from the user, who approves in a browser what it does not \
    cover. Before a task of several calls, use agnap_request_access once for all that it needs. When a result says \
    approval_pending, show the user its link, then repeat the same call. Never open that link yourself.";

/// What lists operations and calls them for one agent.
pub trait Backend: Clone + Send + Sync + 'static {
    fn operations(&self) -> impl Future<Output = SessionResult<Vec<OperationListing>>> + Send;

    /// Makes a call, with an idempotency key. If it needs an approval, this waits up to `wait` for the owner.
    fn call(&self, call: Call, key: Option<String>, wait: Duration) -> impl Future<Output = SessionResult> + Send;

    /// Succeeds once the access that the agent starts with is approved, and else says why it has none.
    fn start(&self, wait: Duration) -> impl Future<Output = SessionResult<()>> + Send;
}

/// Serves one client on standard input and output, until it hangs up.
pub async fn serve_stdio(backend: impl Backend) -> SessionResult<()> {
    let (server, (mut passed, input)) = (McpServer::new(backend), tokio::io::duplex(INPUT_BUFFER_BYTES));
    let hung_up = server.hung_up.clone();
    // At the end of its input rmcp waits for open requests, and a subscription would hold up the cancellation.
    tokio::spawn(async move {
        drop(tokio::io::copy(&mut tokio::io::stdin(), &mut passed).await);
        hung_up.send_replace(true);
    });
    match server.serve((input, tokio::io::stdout())).await {
        Ok(running) => running.waiting().await.map(drop).map_err(SessionError::unavailable),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(SessionError::invalid(error)),
    }
}

#[derive(Clone)]
pub(crate) struct McpServer<B> {
    backend: B,
    tools: Arc<Mutex<Arc<ToolNames>>>,
    /// The approval links that the client has had, each with its call. The first answer is at once, so that the user
    /// sees the link.
    shown: Arc<Mutex<HashSet<[u8; 32]>>>,
    answered: Arc<Mutex<RecentAnswers>>,
    hung_up: watch::Sender<bool>,
}

impl<B: Backend> McpServer<B> {
    pub fn new(backend: B) -> Self {
        let (tools, shown, answered, hung_up) = Default::default();
        Self { backend, tools, shown, answered, hung_up }
    }

    /// A server for one more connection, which numbers its requests by itself.
    pub fn for_connection(&self) -> Self {
        Self { answered: Arc::default(), ..self.clone() }
    }

    async fn list(&self) -> SessionResult<Arc<ToolNames>> {
        let tools = Arc::new(ToolNames::new(self.backend.operations().await?));
        *self.tools.lock() = tools.clone();
        Ok(tools)
    }

    /// Completes when the tools differ from those last listed, as when the gateway starts after the client.
    async fn tools_changed(&self) {
        let contents = |tools: &ToolNames| json!(tools.iter().collect::<Vec<_>>());
        loop {
            let known = self.tools.lock().clone();
            let is_empty = known.iter().all(|(_, operation)| operation.name.starts_with("agnap."));
            tokio::time::sleep(if is_empty { RELIST_WHILE_EMPTY } else { RELIST }).await;
            let known = self.tools.lock().clone();
            let was_listed = known.iter().next().is_some();
            if was_listed && self.list().await.is_ok_and(|tools| contents(&tools) != contents(&known)) {
                return;
            }
        }
    }

    async fn operation(&self, tool: &str) -> SessionResult<OperationListing> {
        let known = self.tools.lock().get(tool).cloned();
        if let Some(operation) = known {
            return Ok(operation);
        }
        if let Some(operation) = self.list().await?.get(tool) {
            return Ok(operation.clone());
        }
        // If the gateway is out of reach, that is the thing to say.
        match self.backend.start(Duration::ZERO).await {
            Err(error) if error.approval_link().is_none() => Err(error),
            _ => Err(SessionError::unknown_operation(tool)),
        }
    }

    async fn call(&self, mut request: CallToolRequestParams, context: &Context) -> SessionResult<CallToolResponse> {
        let operation = self.operation(&request.name).await?;
        let arguments = request.arguments.take().unwrap_or_default();
        let mut call = Call { operation: operation.name.clone(), arguments };
        let given = context.meta.get(IDEMPOTENCY_KEY).and_then(Value::as_str).map(str::to_owned);
        let key = separate::take_key(&mut call).or(given);
        let write = is_write(&operation).then(|| CallIdentity::new(&call, key.as_deref()));
        let send = |wait| self.backend.call(call.clone(), key.clone(), wait);
        let complete = |answer| {
            if let Some(write) = &write {
                self.answered.lock().note(context.id.clone(), write.clone(), &answer);
            }
            Ok(results::result(Some((&operation, &call)), answer).into())
        };

        if let Some(ignored) = write.as_ref().and_then(|write| self.answered.lock().take_ignored(write)) {
            return complete(ignored);
        }
        let answer = send(Duration::ZERO).await;
        let Some(link) = answer.as_ref().err().and_then(SessionError::approval_link) else { return complete(answer) };
        // Accepting only opens the link. Whether it was approved is the server's word alone.
        if let Some(response) = request.input_responses.as_ref().and_then(|responses| responses.get(ELICITATION)) {
            let is_accepted = response.get("action").and_then(Value::as_str) == Some("accept");
            return complete(if is_accepted { send(APPROVAL_TIMEOUT).await } else { answer });
        }
        let is_new =
            self.shown.lock().insert(sha256(json!([link, call.operation, call.arguments]).to_string().as_bytes()));
        if !is_new {
            return complete(send(APPROVAL_TIMEOUT).await);
        }
        let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
        if elicitation.is_none_or(|elicitation| elicitation.url.is_none()) {
            return complete(answer);
        }
        let id = random::id();
        let prompt = ElicitRequestParams::UrlElicitationParams {
            meta: None,
            message: format!("{} needs your approval.", visible(&operation.name)),
            url: link.to_owned(),
            elicitation_id: id.clone(),
        };
        if context.protocol_version().is_some_and(|it| it.as_str() >= ProtocolVersion::V_2026_07_28.as_str()) {
            let requests = [(ELICITATION.to_owned(), InputRequest::Elicitation(ElicitRequest::new(prompt)))];
            return Ok(InputRequiredResult::from_input_requests(requests.into()).into());
        }
        complete(Self::call_after_eliciting(send, (id, prompt), context).await.unwrap_or(answer))
    }

    /// Elicits as revision 2025-11-25 does, by a request of its own, and then calls. `None` if the link was not opened.
    async fn call_after_eliciting<F: Future<Output = SessionResult>>(
        send: impl FnOnce(Duration) -> F,
        (id, prompt): (String, ElicitRequestParams),
        context: &Context,
    ) -> Option<SessionResult> {
        let deadline = Instant::now() + APPROVAL_TIMEOUT;
        let elicited = context.peer.create_elicitation_with_timeout(prompt, Some(APPROVAL_TIMEOUT)).await;
        elicited.ok().filter(|elicited| elicited.action == ElicitationAction::Accept)?;
        let answer = send(deadline.saturating_duration_since(Instant::now())).await;
        if answer.as_ref().err().and_then(SessionError::approval_link).is_none() {
            let done =
                CustomNotification::new("notifications/elicitation/complete", Some(json!({"elicitationId": id})));
            drop(context.peer.send_notification(ServerNotification::CustomNotification(done)).await);
        }
        Some(answer)
    }
}

type Context = RequestContext<RoleServer>;

impl<B: Backend> ServerHandler for McpServer<B> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("agnap", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Result<ListToolsResult, ErrorData> {
        let tools = self.list().await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools.iter().map(|(name, it)| results::tool(name, it)).collect()))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        // A call that its client gave up must not run when the approval comes.
        match context.ct.run_until_cancelled(self.call(request, &context)).await {
            Some(Ok(response)) => Ok(response),
            Some(Err(error)) if error.refusal().is_some_and(|it| it.code == RefusalCode::UnknownOperation) => {
                Err(ErrorData::invalid_params(error.to_string(), None))
            }
            Some(Err(error)) => Ok(results::result(None, Err(error)).into()),
            None => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }

    async fn on_cancelled(&self, cancelled: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        if let Some(request) = cancelled.request_id {
            self.answered.lock().cancel(request);
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let server = self.clone();
        tokio::spawn(async move {
            while !context.peer.is_transport_closed() {
                if tokio::time::timeout(2 * RELIST, server.tools_changed()).await.is_ok() {
                    drop(context.peer.notify_tool_list_changed().await);
                }
            }
        });
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut hung_up = self.hung_up.subscribe();
        loop {
            tokio::select! {
                () = self.tools_changed() => {}
                () = context.cancelled() => return Ok(()),
                _ = hung_up.wait_for(|hung_up| *hung_up) => return Ok(()),
            }
            drop(context.sink().notify_tool_list_changed().await);
        }
    }
}
