//! The request that the current task serves. It is a task-local value, which costs far less than a `tracing` span.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::load::RequestPermit;
use super::trace_parent::TraceParent;
use crate::proof::base64url;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const TRACE_PARENT: HeaderName = HeaderName::from_static("traceparent");
const MAX_REQUEST_ID_BYTES: usize = 64;

tokio::task_local! {
    static CURRENT: Arc<Context>;
}

/// What is known of the request that is being served.
pub struct Context {
    pub id: HeaderValue,
    pub permit: RequestPermit,
    /// This request's own span.
    pub trace: Option<TraceParent>,
    /// The pattern of its route. Its path may hold a secret.
    pub route: OnceLock<String>,
}

impl Context {
    pub fn scope<F: Future>(self: Arc<Self>, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }
}

/// The caller's id if it is plain enough for a log, or else a new one.
pub fn request_id(headers: &HeaderMap) -> HeaderValue {
    static PROCESS: LazyLock<[u8; 6]> = LazyLock::new(crate::random::bytes);
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let is_plain = |id: &&HeaderValue| {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(is_allowed)
    };
    headers.get(REQUEST_ID).filter(is_plain).cloned().unwrap_or_else(|| {
        let mut bytes = [0; 12];
        let (process, count) = bytes.split_at_mut(6);
        process.copy_from_slice(&*PROCESS);
        count.copy_from_slice(&COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes()[2..]);
        HeaderValue::try_from(base64url(&bytes)).expect("base64url is fit for a header")
    })
}

/// Reads the current request. `None` in a task that serves no request.
pub fn with<T>(read: impl FnOnce(&Context) -> T) -> Option<T> {
    CURRENT.try_with(|context| read(context)).ok()
}

/// Lets a task that is about to be spawned go on as the current request, and hold its permit.
pub fn inherit<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let (context, future) = (CURRENT.try_with(Arc::clone).ok(), Box::pin(future));
    async move {
        match context {
            Some(context) => context.scope(future).await,
            None => future.await,
        }
    }
}

/// Marks an outgoing request as made for the current one.
pub fn propagate(headers: &mut HeaderMap) {
    with(|context| {
        headers.insert(REQUEST_ID, context.id.clone());
        if let Some(parent) = context.trace.and_then(|trace| trace.to_string().try_into().ok()) {
            headers.insert(TRACE_PARENT, parent);
        }
    });
}
