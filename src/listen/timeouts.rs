//! Ending slow connections. Only time spent waiting for the peer counts, so a long poll or a quiet stream is safe.
//!
//! A request that arrives promptly sets no timer: each connection has one, which looks at a deadline that requests move.

use std::error::Error;
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, Sleep, sleep, sleep_until};

use crate::operation::context::Context as RequestContext;

/// The `[timeouts]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub handshake_seconds: NonZeroU32,
    /// For the headers of a connection's first request.
    pub header_seconds: NonZeroU32,
    /// For the whole body of a request.
    pub body_seconds: NonZeroU32,
    /// For the peer to take what it was sent, and to send the headers of its next request.
    pub idle_seconds: NonZeroU32,
    /// For requests and calls in flight to finish, once the process is told to stop.
    pub shutdown_seconds: NonZeroU32,
}

impl Default for Timeouts {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Self {
            handshake_seconds: positive(10),
            header_seconds: positive(10),
            body_seconds: positive(30),
            // Longer than clients and proxies commonly keep a connection, so that they close first and lose no request.
            idle_seconds: positive(120),
            // Longer than a gateway waits for a service by default, since a call that is cut off has an unknown outcome.
            shutdown_seconds: positive(60),
        }
    }
}

impl Timeouts {
    pub(crate) fn shutdown(&self) -> Duration {
        seconds(self.shutdown_seconds)
    }

    pub(super) fn handshake(&self) -> Duration {
        seconds(self.handshake_seconds)
    }
}

fn seconds(number: NonZeroU32) -> Duration {
    Duration::from_secs(number.get().into())
}

/// Whether a connection waits for us or for its peer.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<State>>);

struct State {
    /// How many of its requests wait for us.
    busy: usize,
    /// With none, the connection ends at this moment.
    deadline: Instant,
    patience: Duration,
}

impl Activity {
    pub fn new(timeouts: &Timeouts) -> Self {
        let deadline = Instant::now() + seconds(timeouts.header_seconds);
        Self(Arc::new(Mutex::new(State { busy: 0, deadline, patience: seconds(timeouts.idle_seconds) })))
    }

    pub fn begin(&self) -> Turn {
        let mut turn = Turn { activity: self.clone(), is_ours: false };
        turn.set_ours(true);
        turn
    }

    /// For a connection that takes no more requests.
    pub fn wind_down(&self, timeouts: &Timeouts) {
        let mut state = self.0.lock();
        state.patience = seconds(timeouts.header_seconds).min(state.patience);
        state.deadline = Instant::now() + state.patience;
    }

    /// Completes once the peer has kept us waiting for too long.
    pub async fn lapsed(&self) {
        loop {
            let now = Instant::now();
            let next_look = match &*self.0.lock() {
                State { busy: 0, deadline, .. } if *deadline <= now => return,
                State { busy: 0, deadline, patience } => (now + *patience).min(*deadline),
                State { patience, .. } => now + *patience,
            };
            sleep_until(next_look).await;
        }
    }
}

/// Whose move it is in one request.
pub(super) struct Turn {
    activity: Activity,
    is_ours: bool,
}

impl Turn {
    fn set_ours(&mut self, is_ours: bool) {
        if std::mem::replace(&mut self.is_ours, is_ours) == is_ours {
            return;
        }
        let mut state = self.activity.0.lock();
        if is_ours {
            state.busy += 1;
        } else {
            state.busy -= 1;
            state.deadline = Instant::now() + state.patience;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set_ours(false);
    }
}

/// Once a piece is handed over, the next is asked for only when the peer has made room for it.
pub(super) struct ResponseBody {
    body: axum::body::Body,
    turn: Turn,
}

impl ResponseBody {
    pub fn new(body: axum::body::Body, mut turn: Turn) -> Self {
        turn.set_ours(false);
        Self { body, turn }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.turn.set_ours(true);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.turn.set_ours(false);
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
    /// Set when the body is first found wanting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl RequestBody {
    pub fn new(body: Incoming, timeouts: &Timeouts, request: Arc<RequestContext>) -> Self {
        Self { body, limit: timeouts.body_seconds, request, timer: None }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            return Poll::Ready(frame.map(|frame| {
                let frame = frame?;
                self.request.slot.receive(frame.data_ref().map_or(0, Bytes::len))?;
                Ok(frame)
            }));
        }
        let limit = self.limit;
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(seconds(limit)))).as_mut().poll(cx));
        Poll::Ready(Some(Err(LateBody(limit).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
