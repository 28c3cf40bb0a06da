//! The checks as a tower layer.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{Either, Full};
use tower::{Layer, Service};

use super::ending::{Ending, effect_of};
use super::run::{Execution, SettlingBody};
use super::{Guard, Refusal, ReservedCall, VerifiedCaller, read_call};
use crate::authority::Call;
use crate::protocol;

type ReadCall = dyn Fn(&Parts, &[u8]) -> Result<Call, Refusal> + Send + Sync;

/// Lets a request through only once its call is reserved, and settles it by the status of the answer
/// ([`outcome_of`](super::outcome_of)). An answer of unknown length is settled when it ends ([`SettlingBody`]).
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
    /// A layer for a service that takes calls as the gateway does: `POST /operations/{name}` with `{"arguments": {…}}`.
    pub fn new(guard: Guard) -> Self {
        Self::with_reader(guard, read_call)
    }

    /// A layer for a service with routes of its own. `read_call` says which call a request is, and must put everything that
    /// the service will act on into its arguments.
    pub fn with_reader(
        guard: Guard,
        read_call: impl Fn(&Parts, &[u8]) -> Result<Call, Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self { guard, read_call: Arc::new(read_call), effects: Arc::default(), counted_statuses: Arc::default() }
    }

    /// Marks operations that change nothing, so that no repeat of them is refused.
    #[must_use]
    pub fn read_only(self, operations: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with_effect(protocol::Effect::Read, operations)
    }

    /// Marks operations that do no more when run twice than once, by their nature or because the service goes by
    /// [`ReservedCall::idempotency_key`]. A call whose outcome is unknown may be sent again.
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
}

/// A request on its way to the guarded service.
struct Forward<S> {
    service: S,
    request: Request<Full<Bytes>>,
    counted_statuses: Arc<Vec<u16>>,
}

impl<S, Out: Body + Send + 'static> Execution for Forward<S>
where
    S: Service<Request<Full<Bytes>>, Response = Response<Out>, Future: Send, Error: Send> + Send + 'static,
{
    type Body = Out;
    type Error = S::Error;

    async fn execute(mut self, reserved: &mut ReservedCall) -> (Ending, Result<Response<Out>, S::Error>) {
        self.request.extensions_mut().insert(reserved.clone());
        let answer = self.service.call(self.request).await;
        let by_status = |response: &Response<Out>| Ending::of(response.status().as_u16(), &self.counted_statuses);
        (answer.as_ref().map_or(Ending::Unknown, by_status), answer)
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
    S: Service<Request<Full<Bytes>>, Response = Response<Out>, Future: Send, Error: Send> + Clone + Send + 'static,
    In: Body<Data: Send> + Send + 'static,
    Out: Body + Send + 'static,
{
    type Response = Response<Either<SettlingBody<Out>, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let unready = self.inner.clone();
        let service = std::mem::replace(&mut self.inner, unready);
        let GuardLayer { guard, read_call, effects, counted_statuses } = self.layer.clone();
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            let answer = async {
                let (caller, content) = guard.identify(&mut head, body).await?;
                let check = move |_: &VerifiedCaller| {
                    let call = read_call(&head, &content)?;
                    let effect = effects.get(&call.operation).copied().unwrap_or_else(|| effect_of(&head.method));
                    let request = Request::from_parts(head, Full::new(content));
                    Ok((call, effect, Forward { service, request, counted_statuses }))
                };
                guard.run(caller, check).await
            };
            match answer.await {
                Ok(answer) => Ok(answer?.map(Either::Left)),
                Err(refusal) => Ok(guard.response(&refusal).map(Either::Right)),
            }
        })
    }
}
