//! Reservations that are ready at the same moment share one signed request. None waits for a timer or for another's answer.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::guard::SERVER_TIMEOUT;
use crate::client::{ClientError, ResourceServer};
use crate::operation::context;
use crate::protocol::{MAX_RESERVATIONS, Reserve, ReserveDecision, ReserveResult};

/// So that a full request is well within what the server takes.
const MAX_SHARED_BYTES: usize = 16 << 10;

pub(super) struct Reserver {
    server: ResourceServer,
    ready: Arc<Mutex<Vec<Waiting>>>,
}

struct Waiting {
    request: Arc<RawValue>,
    /// Dropped, it tells the caller to send its request alone, which is safe to repeat.
    reply: oneshot::Sender<ReserveDecision>,
}

impl Reserver {
    pub(super) fn new(server: ResourceServer) -> Self {
        Self { server, ready: Arc::default() }
    }

    pub(super) async fn reserve(&self, request: &Reserve) -> Result<ReserveDecision, ClientError> {
        let request: Arc<RawValue> =
            to_raw_value(request).map_err(|error| ClientError::InvalidRequest(error.to_string()))?.into();
        // A request has room for one parent span.
        let is_traced = context::with(|context| context.trace.is_some()) == Some(true);
        if request.get().len() <= MAX_SHARED_BYTES
            && !is_traced
            && let Ok(decision) = self.join(request.clone()).await
        {
            return Ok(decision);
        }
        self.server.reserve_written(&request).await
    }

    fn join(&self, request: Arc<RawValue>) -> oneshot::Receiver<ReserveDecision> {
        let (reply, decision) = oneshot::channel();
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
        decision
    }
}

/// Whatever fails here is tried again alone, where its error reaches its own caller and no neighbour.
async fn send(server: ResourceServer, batch: Vec<Waiting>) {
    if batch.len() < 2 {
        return;
    }
    let requests: Vec<_> = batch.iter().map(|waiting| &*waiting.request).collect();
    let Ok(Ok(results)) = timeout(SERVER_TIMEOUT, server.reserve_many(requests)).await else { return };
    for (waiting, result) in batch.into_iter().zip(results) {
        if let ReserveResult::Answer(decision) = result {
            let _ = waiting.reply.send(decision);
        }
    }
}
