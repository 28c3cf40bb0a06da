//! Keeps a session with one MCP server for each credential, and opens another when it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::{HeaderName, HeaderValue};
use rmcp::service::ClientLifecycleMode;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::child::{Child, Program};
use super::http::HttpClient;
use super::pins::Definitions;
use super::session::{Limits, Session};
use crate::backoff::Backoff;
use crate::gateway::credentials::{CredentialHeader, Scrubber};
use crate::gateway::pipeline::Failure;

const RESTART: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(30) };
/// A call sits out a pause up to this long, and is refused during a longer one.
const WAITED_PAUSE: Duration = Duration::from_secs(2);
/// A process that lasted this long is restarted as if it had never failed.
const STABLE_UPTIME: Duration = Duration::from_secs(10);

pub(super) enum Transport {
    Stdio(Program),
    Http { url: Url, client: reqwest::Client, headers: HashMap<HeaderName, HeaderValue> },
}

pub(super) struct Upstream {
    pub name: String,
    pub limits: Limits,
    transport: Transport,
    scrubber: Arc<Scrubber>,
    /// The session of each credential, so that no owner's call runs in another's.
    states: parking_lot::Mutex<HashMap<Option<usize>, Arc<Mutex<State>>>>,
}

#[derive(Default)]
struct State {
    open: Option<(Arc<Connection>, Option<Child>)>,
    failures: u32,
    /// Why there is no session, and when to try again.
    down: Option<(String, Instant)>,
}

pub(super) struct Connection {
    session: Session,
    http: Option<HttpClient>,
    credential: Option<Arc<CredentialHeader>>,
    opened: Instant,
}

impl State {
    fn back_off(&mut self, cause: String) {
        self.down = Some((cause, Instant::now() + RESTART.delay(self.failures)));
        self.failures = self.failures.saturating_add(1);
    }
}

impl Upstream {
    pub fn new(name: String, transport: Transport, limits: Limits, scrubber: Scrubber) -> Self {
        Self { name, limits, transport, scrubber: Arc::new(scrubber), states: Default::default() }
    }

    fn state(&self, credential: Option<&CredentialHeader>) -> Arc<Mutex<State>> {
        Arc::clone(self.states.lock().entry(credential.map(CredentialHeader::origin_id)).or_default())
    }

    pub fn program(&self) -> Option<&Program> {
        match &self.transport {
            Transport::Stdio(program) => Some(program),
            Transport::Http { .. } => None,
        }
    }

    /// A connection, and the tools that the server has now. The error is for the operator.
    pub async fn ready(
        &self,
        mut credential: Option<Arc<CredentialHeader>>,
    ) -> Result<(Arc<Connection>, Arc<Definitions>), String> {
        let connection = self.connection(credential.clone()).await?;
        // A call that is answered 404 may have run, so a session that has expired is found out first.
        let may_expire = connection.http.as_ref().is_some_and(HttpClient::has_session);
        if (!may_expire || connection.session.answers_ping().await)
            && let Ok(tools) = self.tools(&connection).await
        {
            return Ok((connection, tools));
        }
        // The server may have been replaced, by one that speaks the other revision.
        if self.program().is_none() {
            self.state(credential.as_deref()).lock().await.open.take_if(|(open, _)| Arc::ptr_eq(open, &connection));
        }
        // It may also have rejected the token.
        if let Some(used) = credential.take() {
            credential = Some(used.current().await.map_err(|error| format!("no credential: {error}"))?);
        }
        let connection = self.connection(credential).await?;
        let tools = self.tools(&connection).await.map_err(|failure| failure.description)?;
        Ok((connection, tools))
    }

    pub async fn call(&self, on: &Connection, tool: &str, arguments: Map<String, Value>) -> Result<Value, Failure> {
        match on.session.call(tool, arguments).await {
            Ok(mut result) => {
                self.scrub(&mut result, on.credential.as_deref());
                Ok(result)
            }
            Err(failure) => Err(self.clean(failure, on.credential.as_deref()).await),
        }
    }

    fn scrub(&self, value: &mut Value, credential: Option<&CredentialHeader>) {
        self.scrubber.json(value);
        credential.inspect(|credential| credential.scrubber.json(value));
    }

    /// The server's tools. They are scrubbed too, since they reach agents and a server may quote its settings in them.
    async fn tools(&self, on: &Connection) -> Result<Arc<Definitions>, Failure> {
        match on.session.tools(|value| self.scrub(value, on.credential.as_deref())).await {
            Ok(tools) => Ok(tools),
            Err(failure) => Err(self.clean(failure, on.credential.as_deref()).await),
        }
    }

    /// Removes secrets from a failure, and tells the credential if it was rejected.
    async fn clean(&self, mut failure: Failure, credential: Option<&CredentialHeader>) -> Failure {
        self.scrubber.text(&mut failure.description);
        failure.result.iter_mut().for_each(|result| self.scrub(result, credential));
        if let Some(credential) = credential {
            credential.scrubber.text(&mut failure.description);
            credential.note_status(failure.service_status).await;
        }
        failure
    }

    /// Returns the open connection if it is alive and has this credential, and else opens one.
    pub async fn connection(&self, credential: Option<Arc<CredentialHeader>>) -> Result<Arc<Connection>, String> {
        let asked = Instant::now();
        let mut state = self.state(credential.as_deref()).lock_owned().await;
        let uncovered = state.open.take_if(|(_, child)| child.as_ref().is_some_and(Child::is_uncovered));
        if let Some((connection, Some(child))) = uncovered {
            tracing::info!(server = self.name, "a protected file was made or replaced, so the MCP server is restarted");
            connection.session.close();
            child.end().await;
        }
        if let Some((connection, child)) = &mut state.open {
            let is_alive = !connection.session.is_closed() && !child.as_mut().is_some_and(Child::has_exited);
            if is_alive && connection.credential.as_ref().map(Arc::as_ptr) == credential.as_ref().map(Arc::as_ptr) {
                return Ok(Arc::clone(connection));
            }
        }
        if let Some((connection, Some(child))) = state.open.take() {
            connection.session.close();
            let cause = child.end().await;
            tracing::warn!(server = self.name, "the MCP server will be restarted: {cause}");
            if connection.opened.elapsed() > STABLE_UPTIME {
                state.failures = 0;
            }
            state.back_off(cause);
        }
        match &state.down {
            // Calls that queued behind a failed attempt share its fate, and do not each make their own.
            Some((cause, retry)) if *retry > asked + WAITED_PAUSE => return Err(cause.clone()),
            Some((_, retry)) => tokio::time::sleep_until(*retry).await,
            None => {}
        }
        match self.open(credential.as_deref()).await {
            Ok((session, child, http)) => {
                let connection = Arc::new(Connection { session, http, credential, opened: Instant::now() });
                (state.open, state.down) = (Some((Arc::clone(&connection), child)), None);
                Ok(connection)
            }
            Err(failure) => {
                let cause = self.clean(failure, credential.as_deref()).await.description;
                if self.program().is_none() {
                    // Asking a URL costs little, and a call should work as soon as its server is back.
                    state.failures = 0;
                }
                state.back_off(cause.clone());
                Err(cause)
            }
        }
    }

    async fn open(
        &self,
        credential: Option<&CredentialHeader>,
    ) -> Result<(Session, Option<Child>, Option<HttpClient>), Failure> {
        match &self.transport {
            Transport::Stdio(program) => match self.start(program, Session::either_revision()).await {
                // Some older servers exit on any first message but `initialize`.
                Err((_, true)) => self.start(program, ClientLifecycleMode::Initialize).await,
                started => started,
            }
            .map(|(session, child)| (session, Some(child), None))
            .map_err(|(cause, _)| Failure::not_sent(cause)),
            Transport::Http { url, client, headers } => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.custom_headers = headers.clone();
                config.custom_headers.extend(credential.map(|sent| (sent.name.clone(), sent.value.clone())));
                // The listener bounds calls, by task. In a queue here, one task's calls would be ahead of another's.
                config.max_concurrent_requests = usize::MAX;
                // It would send a call again, under the same reservation.
                config.reinit_on_expired_session = false;
                config.max_json_response_size = self.limits.max_response_bytes;
                config.max_sse_event_size = self.limits.max_response_bytes;
                let client = HttpClient::new(client.clone());
                let transport = StreamableHttpClientTransport::with_client(client.clone(), config);
                Ok((Session::open(transport, self.limits, Session::either_revision()).await?, None, Some(client)))
            }
        }
    }

    /// Starts the process. The error says why that failed, and whether the process gave up by itself.
    async fn start(&self, program: &Program, mode: ClientLifecycleMode) -> Result<(Session, Child), (String, bool)> {
        let (mut child, output, input) = program.start(&self.name, &self.scrubber).map_err(|cause| (cause, false))?;
        let transport =
            AsyncRwTransport::new_client(output, input).with_max_line_length(self.limits.max_response_bytes);
        let started = Instant::now();
        match Session::open(transport, self.limits, mode).await {
            Ok(session) => Ok((session, child)),
            Err(failure) => {
                let gave_up = child.has_exited() || started.elapsed() < STABLE_UPTIME;
                let hint = if program.has_search_path() { "" } else { " (it has no PATH: see `inherit_env`)" };
                Err((format!("{}; {}{hint}", failure.description, child.end().await), gave_up))
            }
        }
    }

    pub async fn close(&self) {
        let states = Vec::from_iter(self.states.lock().values().cloned());
        for state in states {
            let Some((connection, child)) = state.lock().await.open.take() else { continue };
            connection.session.close();
            OptionFuture::from(child.map(Child::end)).await;
        }
    }
}
