//! Reservations that are ready at the same moment share one signed request. None waits for a timer or for another's answer.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::SERVER_TIMEOUT;
use crate::client::{ClientError, ResourceServer};
use crate::net::context;
use crate::protocol::{ErrorCode, GnapError, MAX_RESERVATIONS, Reserve, ReserveDecision, ReserveResult};

/// The largest reservation that joins a batch, so that a full batch is well within what the server takes.
const MAX_SHARED_BYTES: usize = 16 << 10;

pub(super) struct Reserver {
    server: ResourceServer,
    ready: Arc<Mutex<Vec<Waiting>>>,
}

#[derive(Clone)]
pub(super) enum ReserveError {
    /// The server refused the request's content, and stored nothing.
    Invalid(String),
    /// The reservation may have been made.
    Unavailable(String),
}

impl From<GnapError> for ReserveError {
    fn from(error: GnapError) -> Self {
        match error.code {
            ErrorCode::InvalidRequest => Self::Invalid(error.description),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<ClientError> for ReserveError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Gnap { error, .. } => error.into(),
            error => Self::Unavailable(error.to_string()),
        }
    }
}

type Answer = Result<ReserveDecision, ReserveError>;

struct Waiting {
    request: Arc<RawValue>,
    /// Dropped, it tells the caller to send its request alone.
    reply: oneshot::Sender<Answer>,
}

impl Reserver {
    pub(super) fn new(server: ResourceServer) -> Self {
        Self { server, ready: Arc::default() }
    }

    pub(super) async fn reserve(&self, request: &Reserve) -> Answer {
        let request: Arc<RawValue> =
            to_raw_value(request).map_err(|error| ReserveError::Invalid(error.to_string()))?.into();
        // A request has room for one parent span.
        let is_traced = context::with(|context| context.trace.is_some()) == Some(true);
        if request.get().len() <= MAX_SHARED_BYTES
            && !is_traced
            && let Ok(answer) = self.join(request.clone()).await
        {
            return answer;
        }
        Ok(self.server.reserve_written(&request).await?)
    }

    fn join(&self, request: Arc<RawValue>) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let mut ready = self.ready.lock();
        ready.push(Waiting { request, reply });
        if ready.len() == 1 {
            let (server, ready) = (self.server.clone(), self.ready.clone());
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                let mut all = std::mem::take(&mut *ready.lock());
                while all.len() > MAX_RESERVATIONS {
                    tokio::spawn(send(server.clone(), all.split_off(all.len() - MAX_RESERVATIONS)));
                }
                send(server, all).await;
            });
        }
        answer
    }
}

async fn send(server: ResourceServer, batch: Vec<Waiting>) {
    if batch.len() < 2 {
        return;
    }
    let requests: Vec<_> = batch.iter().map(|waiting| &*waiting.request).collect();
    let results = match timeout(SERVER_TIMEOUT, server.reserve_many(requests)).await {
        Ok(results) => results.map_err(ReserveError::from),
        Err(elapsed) => Err(ReserveError::Unavailable(elapsed.to_string())),
    };
    let answer_of = |result| match result {
        ReserveResult::Answer(decision) => Ok(decision),
        ReserveResult::Error(error) => Err(ReserveError::from(error)),
    };
    let answers = match results {
        Ok(Some(results)) => results.into_iter().map(answer_of).collect(),
        // Nothing was done. Sent alone, the one at fault fails no neighbour.
        Ok(None) | Err(ReserveError::Invalid(_)) => return,
        Err(failure) => vec![Err(failure); batch.len()],
    };
    for (waiting, answer) in batch.into_iter().zip(answers) {
        let _ = waiting.reply.send(answer);
    }
}
