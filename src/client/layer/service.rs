//! The checks as a tower layer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::{Either, Full};
use tower::{Layer, Service};

use super::{Effect, Guard, Refusal, ReservedCall, outcome_of, read_body, read_call};
use crate::authority::Call;

type ReadCall = dyn Fn(&Parts, &[u8]) -> Result<Call, Refusal> + Send + Sync;

/// Lets a request through only once its call is reserved, and settles it by the status of the answer
/// ([`outcome_of`]).
///
/// The service finds the [`ReservedCall`] among the request's extensions, and may settle it itself. The layer must see
/// the path that the caller signed, so put it outside anything that strips a prefix.
#[derive(Clone)]
pub struct GuardLayer {
    guard: Guard,
    read_call: Arc<ReadCall>,
}

impl GuardLayer {
    /// For a service that takes calls as the gateway does: `POST /operations/{name}` with `{"arguments": {…}}`.
    pub fn new(guard: Guard) -> Self {
        Self::with_reader(guard, read_call)
    }

    /// For a service with routes of its own. `read_call` says which call a request is, and must put everything that
    /// the service will act on into its arguments.
    pub fn with_reader(
        guard: Guard,
        read_call: impl Fn(&Parts, &[u8]) -> Result<Call, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self { guard, read_call: Arc::new(read_call) }
    }

    async fn admit(&self, request: &mut Parts, body: impl Body) -> Result<(ReservedCall, Bytes), Refusal> {
        let mut body = read_body(body).await?;
        let caller = self.guard.identify(request, &body).await?;
        if let Some(content) = caller.unwrapped() {
            // RFC 9635 §7.3.4: the payload is the content, and is JSON.
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.headers.insert(CONTENT_LENGTH, content.len().into());
            body = content;
        }
        match (self.read_call)(request, &body) {
            Ok(call) => Ok((self.guard.reserve(caller, call).await?, body)),
            Err(refusal) => Err(self.guard.refuse(caller, refusal).await),
        }
    }
}

impl<S> Layer<S> for GuardLayer {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { layer: self.clone(), inner }
    }
}

/// A service behind a [`GuardLayer`].
#[derive(Clone)]
pub struct Guarded<S> {
    layer: GuardLayer,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for Guarded<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: Body<Data: Send> + Send + 'static,
    Out: Send + 'static,
{
    type Response = Response<Either<Out, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let unready = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, unready);
        let layer = self.layer.clone();
        Box::pin(async move {
            let refuse = |refusal| Ok(layer.guard.response(&refusal).map(Either::Right));
            let (mut request, body) = request.into_parts();
            let (reserved, body) = match layer.admit(&mut request, body).await {
                Ok(admitted) => admitted,
                Err(refusal) => return refuse(refusal),
            };
            request.extensions.insert(reserved.clone());
            // In a task of its own, so that a caller who hangs up cancels neither the call nor its settlement.
            let running = tokio::spawn(async move {
                let response = inner.call(Request::from_parts(request, Full::new(body))).await?;
                reserved.settle(outcome_of(response.status())).await;
                Ok(response.map(Either::Left))
            });
            running.await.unwrap_or_else(|_| refuse(Refusal::operation_failed(Effect::Unknown, "the service failed")))
        })
    }
}
