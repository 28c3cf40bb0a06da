//! One connection to an MCP server, in whichever revision it speaks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::StatusCode;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientCapabilities, ClientConfig, ClientRequest, ErrorCode,
    Implementation, ListToolsRequest, PaginatedRequestParams, ProtocolVersion, ServerResult,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService, ServiceError,
};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::transport::{DynamicTransportError, IntoTransport};
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::pins::Definitions;
use crate::gateway::pipeline::Failure;
use crate::gateway::transport::cause;

/// How long a server may take to start. A launcher such as `npx` may first have to download it.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TOOLS: usize = 10_000;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub timeout: Duration,
    /// How long a list of tools is believed.
    pub recheck: Duration,
    pub max_response_bytes: usize,
}

pub(super) struct Session {
    service: RunningService<RoleClient, Client>,
    limits: Limits,
    listed: tokio::sync::Mutex<Option<(Instant, Arc<Definitions>)>>,
}

/// The gateway's side, which declares no capability. Sampling gets an error, elicitation is declined, and there are no roots.
#[derive(Default)]
struct Client {
    tools_changed: AtomicBool,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("agnap", env!("CARGO_PKG_VERSION")))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Ordering::Relaxed);
    }
}

impl Session {
    pub async fn open<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        limits: Limits,
        ending: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
        let opened = timeout(START_TIMEOUT, Client::default().serve_with_lifecycle(transport, ending)).await;
        let service = opened.map_err(|_| Failure::not_sent("it did not answer in a minute"))?.map_err(not_opened)?;
        Ok(Self { service, limits, listed: tokio::sync::Mutex::default() })
    }

    pub fn either_revision() -> ClientLifecycleMode {
        ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_closed() || self.service.peer().is_transport_closed()
    }

    pub fn close(&self) {
        self.service.cancellation_token().cancel();
    }

    /// Whether the server still knows this session.
    pub async fn answers_ping(&self) -> bool {
        match timeout(PING_TIMEOUT, self.service.send_request(ClientRequest::PingRequest(Default::default()))).await {
            Ok(Ok(_)) => true,
            Ok(Err(ServiceError::McpError(error))) => error.code == ErrorCode::METHOD_NOT_FOUND,
            Ok(Err(_)) | Err(_) => false,
        }
    }

    /// The server's tools, asked for again once the last answer is old or the server has announced a change.
    pub async fn tools(&self, scrub: impl Fn(&mut Value)) -> Result<Arc<Definitions>, Failure> {
        let asked = Instant::now();
        let mut listed = self.listed.lock().await;
        if self.service.service().tools_changed.swap(false, Ordering::Relaxed) {
            *listed = None;
        }
        if let Some((_, tools)) = listed.as_ref().filter(|(at, _)| *at > asked || asked - *at < self.limits.recheck) {
            return Ok(Arc::clone(tools));
        }
        let started = Instant::now();
        let tools = timeout(self.limits.timeout, self.list(scrub)).await;
        let tools = Arc::new(tools.map_err(|_| Failure::not_sent("it did not list its tools in time"))??);
        *listed = Some((started, Arc::clone(&tools)));
        Ok(tools)
    }

    async fn list(&self, scrub: impl Fn(&mut Value)) -> Result<Definitions, Failure> {
        let (mut tools, mut cursor) = (Definitions::new(), None);
        loop {
            // Not `list_tools`, which answers from a cache for as long as the server likes.
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let answer = self.service.send_request(ClientRequest::ListToolsRequest(request)).await.map_err(failed)?;
            let ServerResult::ListToolsResult(page) = answer else {
                return Err(Failure::not_sent("its list of tools is malformed"));
            };
            for tool in page.tools {
                let name = tool.name.to_string();
                let mut written = serde_json::to_value(tool).unwrap_or_default();
                scrub(&mut written);
                if tools.insert(name.clone(), written.into()).is_some() {
                    return Err(Failure::not_sent(format!("it lists the tool {name:?} twice")));
                }
            }
            if tools.len() > MAX_TOOLS {
                return Err(Failure::not_sent(format!("it has over {MAX_TOOLS} tools")));
            }
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                return Ok(tools);
            }
        }
    }

    /// One `tools/call`. A time-out cancels it.
    pub async fn call(&self, tool: &str, arguments: Map<String, Value>) -> Result<Value, Failure> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let answer = timeout(self.limits.timeout, self.service.peer().call_tool_once(request)).await.map_err(|_| {
            Failure::uncertain(format!("the tool did not answer in {} s", self.limits.timeout.as_secs()))
        })?;
        let mut result = match answer.map_err(failed)? {
            CallToolResponse::Complete(result) => result,
            CallToolResponse::InputRequired(_) => {
                let description =
                    "the tool asked for input from a person or a model, which the gateway does not pass on";
                return Err(Failure::reported(description, None));
            }
            _ => return Err(Failure::uncertain("the tool started a task, which the gateway does not follow")),
        };
        // These belong to this connection's revision, and the agent may speak the other.
        result.result_type = None;
        if let Some(meta) = &mut result.meta {
            meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
        }
        result.meta.take_if(|meta| meta.is_empty());
        let whole = serde_json::to_value(&result).map_err(|error| Failure::uncertain(error.to_string()))?;
        if result.is_error != Some(true) {
            return Ok(whole);
        }
        let texts: Vec<_> = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect();
        let description = if texts.is_empty() { "the tool reported an error".to_owned() } else { texts.join("\n") };
        Err(Failure::reported(description, Some(whole)))
    }
}

fn not_opened(error: ClientInitializeError) -> Failure {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => not_opened(*fallback),
        ClientInitializeError::TransportError { error, .. } => undelivered(error),
        ClientInitializeError::ConnectionClosed(_) => Failure::not_sent("it closed the connection"),
        error => Failure::not_sent(error.to_string()),
    }
}

fn failed(error: ServiceError) -> Failure {
    match error {
        ServiceError::McpError(error) => {
            let description = format!("the MCP server answered with error {}: {}", error.code.0, error.message);
            match error.code {
                // The official SDKs have this code for what goes wrong once the tool has started, too.
                ErrorCode::INVALID_PARAMS if !precedes_the_tool(&error.message) => Failure::reported(description, None),
                ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY => Failure::reported(description, None),
                ErrorCode::PARSE_ERROR
                | ErrorCode::INVALID_REQUEST
                | ErrorCode::METHOD_NOT_FOUND
                | ErrorCode::INVALID_PARAMS
                | ErrorCode::HEADER_MISMATCH
                | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => Failure::not_sent(description),
                // Any other code is a fault inside the server, which says as little as HTTP's 500.
                _ => Failure::uncertain(description),
            }
        }
        ServiceError::TransportSend(error) => undelivered(error),
        ServiceError::TransportClosed => Failure::uncertain("the MCP server ended or hung up before it answered"),
        ServiceError::ResponseTooLarge { max_line_length } => {
            Failure::uncertain(format!("the MCP server's answer is larger than {max_line_length} bytes"))
        }
        error => Failure::uncertain(format!("the MCP server's answer cannot be used: {error}")),
    }
}

/// Whether these are the words in which an official SDK refuses a call before it starts the tool.
fn precedes_the_tool(message: &str) -> bool {
    const OPENINGS: [&str; 7] = [
        "unknown tool",
        "tool not found",
        "input validation error",
        "invalid arguments for tool",
        "invalid tools/call request",
        "failed to deserialize parameters",
        "received request before initialization",
    ];
    let message = message.trim_start_matches("MCP error -32602: ").to_lowercase();
    let of_tool = message.strip_prefix("tool ").and_then(|rest| rest.split_once(' '));
    matches!(of_tool, Some((_, "not found" | "disabled"))) || OPENINGS.iter().any(|words| message.starts_with(words))
}

fn undelivered(error: DynamicTransportError) -> Failure {
    let error = match error.error.downcast::<StreamableHttpError<reqwest::Error>>() {
        Ok(error) => *error,
        Err(error) => return Failure::uncertain(format!("the MCP server did not answer: {error}")),
    };
    match error {
        StreamableHttpError::Client(error) if error.is_connect() => {
            Failure::not_sent(format!("the MCP server could not be reached: {}", cause(error)))
        }
        StreamableHttpError::Client(error) => {
            Failure::uncertain(format!("the MCP server did not answer: {}", cause(error)))
        }
        StreamableHttpError::AuthRequired(_) => {
            Failure::answered(StatusCode::UNAUTHORIZED, "the MCP server refused the gateway's credential")
        }
        StreamableHttpError::InsufficientScope(_) => {
            Failure::answered(StatusCode::FORBIDDEN, "the gateway's credential does not allow this")
        }
        // A server also answers so for a session that ends while its tool runs.
        StreamableHttpError::SessionExpired => Failure::uncertain("the MCP server ended its session during the call"),
        StreamableHttpError::HttpStatus(error) => {
            let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::BAD_GATEWAY);
            Failure::answered(status, format!("the MCP server answered {status}"))
        }
        // rmcp gives other statuses only as text: "HTTP 400 Bad Request: …".
        StreamableHttpError::UnexpectedServerResponse(text) => {
            let description = format!("the MCP server answered {text}");
            match text.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse().ok()) {
                Some(status) => Failure::answered(status, description),
                None => Failure::uncertain(description),
            }
        }
        error => Failure::uncertain(format!("the MCP server did not answer: {error}")),
    }
}
