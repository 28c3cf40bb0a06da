//! rmcp's HTTP client, which also tells a server's refusal of a request from a failure of its tool.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode, JsonRpcError, JsonRpcMessage, RequestId};
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
};

type Headers = HashMap<HeaderName, HeaderValue>;
type Answer<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct HttpClient {
    inner: reqwest::Client,
    has_session: Arc<AtomicBool>,
}

impl HttpClient {
    pub fn new(inner: reqwest::Client) -> Self {
        Self { inner, has_session: Arc::default() }
    }

    /// Whether the server gave an `Mcp-Session-Id`, which it may forget at any time.
    pub fn has_session(&self) -> bool {
        self.has_session.load(Ordering::Relaxed)
    }
}

/// Marks an error that means that the request was never dispatched.
///
/// rmcp drops the status of an answer that holds a JSON-RPC error. The official SDKs' transports refuse a request in an
/// error that does not name it, and that starts with the name of the status. Their examples name it if they know no
/// such session. Any other error may be a proxy's, after the tool has started.
fn mark_refusal(answer: &mut JsonRpcError, request: RequestId) {
    const OPENINGS: [&str; 6] = [
        "bad request",
        "not acceptable",
        "unsupported media type",
        "payload too large",
        "forbidden",
        "session not found",
    ];
    let message = answer.error.message.to_lowercase();
    let is_undispatched = message.contains("no valid session id")
        || answer.id.as_ref() != Some(&request) && OPENINGS.iter().any(|words| message.starts_with(words));
    if is_undispatched && answer.error.code != ErrorCode::INTERNAL_ERROR {
        answer.error.code = ErrorCode::INVALID_REQUEST;
    }
    answer.id = Some(request);
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<StreamableHttpPostResponse> {
        self.post_message_with_response_limits(uri, message, session, token, headers, Default::default()).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Answer<StreamableHttpPostResponse> {
        use ClientRequest::{CallToolRequest, ListToolsRequest, PingRequest};
        self.has_session.fetch_or(session.is_some(), Ordering::Relaxed);
        // The errors of a handshake choose the revision, and stay as they are.
        let request = match &message {
            JsonRpcMessage::Request(sent) => {
                matches!(sent.request, CallToolRequest(_) | ListToolsRequest(_) | PingRequest(_))
                    .then(|| sent.id.clone())
            }
            _ => None,
        };
        let mut answer =
            self.inner.post_message_with_response_limits(uri, message, session, token, headers, limits).await?;
        if let (StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _), Some(id)) = (&mut answer, request) {
            mark_refusal(error, id);
        }
        Ok(answer)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<()> {
        self.inner.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<BoxedSseResponse> {
        self.inner.get_stream(uri, session, last_event, token, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Answer<BoxedSseResponse> {
        self.inner.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, limit).await
    }
}
