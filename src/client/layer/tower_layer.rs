//! The checks as a tower layer.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{Either, Full};
use tower::{Layer, Service};

use super::ending::{Ending, effect_of};
use super::{Effect, Guard, Refusal, ReservedCall, read_body, read_call};
use crate::authority::Call;
use crate::net::context;
use crate::protocol;

type ReadCall = dyn Fn(&Parts, &[u8]) -> Result<Call, Refusal> + Send + Sync;

/// Lets a request through only once its call is reserved, and settles it by the status of the answer
/// ([`outcome_of`](super::outcome_of)).
///
/// A write is refused while the same write is running or its outcome is unknown. Unless an operation is named in
/// [`Self::read_only`] or [`Self::idempotent`], the request's method says whether it is one (RFC 9110 §9.2).
///
/// The service finds the [`ReservedCall`] among the request's extensions, and may settle it itself. The layer must see
/// the path that the caller signed, so put it outside anything that strips a prefix.
#[derive(Clone)]
pub struct GuardLayer {
    guard: Guard,
    read_call: Arc<ReadCall>,
    effects: Arc<HashMap<String, protocol::Effect>>,
    counted_statuses: Arc<Vec<u16>>,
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
        Self { guard, read_call: Arc::new(read_call), effects: Arc::default(), counted_statuses: Arc::default() }
    }

    /// These operations change nothing, so no repeat of them is refused.
    #[must_use]
    pub fn read_only(self, operations: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with_effect(protocol::Effect::Read, operations)
    }

    /// Running one of these twice does no more than running it once, by its nature or because the service goes by
    /// [`ReservedCall::idempotency_key`]. So a call whose outcome is unknown may be sent again.
    #[must_use]
    pub fn idempotent(self, operations: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with_effect(protocol::Effect::IdempotentWrite, operations)
    }

    /// Gives these operations an effect, whatever their method.
    #[must_use]
    pub fn with_effect(mut self, effect: protocol::Effect, operations: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.effects).extend(operations.into_iter().map(|name| (name.into(), effect)));
        self
    }

    /// Answers with these statuses count as a call and spend no amount, as 402 does. Only 4xx statuses can, since after any
    /// other the call may have run.
    #[must_use]
    pub fn counted_statuses(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        Arc::make_mut(&mut self.counted_statuses).extend(statuses.into_iter().map(u16::from));
        self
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
        let call = match caller.parse(|| (self.read_call)(request, &body)) {
            Ok(call) => call,
            Err(refusal) => return Err(self.guard.refuse(caller, refusal).await),
        };
        let effect = self.effects.get(&call.operation).copied().unwrap_or_else(|| effect_of(&request.method));
        Ok((self.guard.reserve_as(caller, call, effect).await?, body))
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
            let counted = Arc::clone(&layer.counted_statuses);
            let running = tokio::spawn(context::carry(async move {
                let response = inner.call(Request::from_parts(request, Full::new(body))).await?;
                reserved.conclude(Ending::of(response.status().as_u16(), &counted)).await;
                Ok(response.map(Either::Left))
            }));
            running.await.unwrap_or_else(|_| refuse(Refusal::operation_failed(Effect::Unknown, "the service failed")))
        })
    }
}
