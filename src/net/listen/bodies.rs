//! The bodies of requests and answers, which tell their connection when they wait for its peer.

use std::error::Error;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::BoxError;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::{Sleep, sleep};

use super::activity::{Activity, RequestActivity, Stalled};
use super::timeouts::{Timeouts, seconds};
use crate::net::context::Context as RequestContext;
use crate::net::load::BodyWaiters;

/// The body of an answer. Once a piece is handed over, the next is asked for only when the peer has made room for it.
pub(super) struct ResponseBody {
    body: axum::body::Body,
    activity: RequestActivity,
}

impl ResponseBody {
    pub fn new(body: axum::body::Body, mut activity: RequestActivity) -> Self {
        activity.set_busy(false);
        Self { body, activity }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.activity.set_busy(true);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.activity.set_busy(false);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// What reading a request's body fails with when its time is up.
#[derive(Debug, thiserror::Error)]
#[error("the content did not arrive within {0} seconds")]
pub struct LateBody(NonZeroU32);

impl LateBody {
    /// This error, if it is the cause of another.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| error.downcast_ref())
    }
}

pub(super) struct RequestBody {
    body: Incoming,
    limit: NonZeroU32,
    request: Arc<RequestContext>,
    connection: Activity,
    /// Set once the body first has to be waited for.
    stall: Option<Box<Stall>>,
}

impl RequestBody {
    pub fn new(body: Incoming, timeouts: &Timeouts, request: Arc<RequestContext>, connection: Activity) -> Self {
        Self { body, limit: timeouts.body_seconds, request, connection, stall: None }
    }
}

/// The wait for the rest of a body.
struct Stall {
    timer: Pin<Box<Sleep>>,
    eviction: Arc<Notify>,
    evicted: Pin<Box<OwnedNotified>>,
    waiters: BodyWaiters,
    _stalled: Stalled,
}

impl Stall {
    fn new(limit: NonZeroU32, connection: &Activity) -> Self {
        let eviction = Arc::<Notify>::default();
        let (timer, evicted) = (Box::pin(sleep(seconds(limit))), Box::pin(eviction.clone().notified_owned()));
        Self { timer, eviction, evicted, waiters: BodyWaiters::default(), _stalled: connection.stall() }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, limit, request, connection, stall } = &mut *self;
        if let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
            if frame.is_none() || body.is_end_stream() {
                *stall = None;
            }
            return Poll::Ready(frame.map(|frame| {
                let frame = frame?;
                request.permit.receive(frame.data_ref().map_or(0, Bytes::len))?;
                Ok(frame)
            }));
        }
        let stall = stall.get_or_insert_with(|| Box::new(Stall::new(*limit, connection)));
        request.permit.wait(&mut stall.waiters, &stall.eviction);
        if stall.evicted.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(request.permit.shed_evicted(&stall.waiters).into())));
        }
        ready!(stall.timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(LateBody(*limit).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
