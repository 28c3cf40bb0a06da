//! Delivering the `push` finish method (RFC 9635 §4.2.2): at least once, from whichever instance is free.

use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use tokio::task::JoinSet;

use crate::domain::interaction::push::{self, Push, QUEUE};
use crate::domain::{Error, Txn};
use crate::net::outbound::ChosenBy;
use crate::service::Service;

/// How soon a retry that falls due, or another instance's leftover, is noticed.
const INTERVAL: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 64;

impl Service {
    /// Sends each push as it falls due, until it is dropped.
    pub async fn deliver_pushes(self: Arc<Self>) {
        let mut in_flight = JoinSet::new();
        loop {
            while in_flight.try_join_next().is_some() {}
            if let Err(error) = self.start_due_pushes(&mut in_flight).await {
                tracing::warn!(%error, "the queue of pushes could not be read, and will be again");
            }
            tokio::select! {
                _ = tokio::time::timeout(INTERVAL, self.pushes.notified()) => {}
                Some(_) = in_flight.join_next() => {}
            }
        }
    }

    async fn start_due_pushes(self: &Arc<Self>, in_flight: &mut JoinSet<()>) -> Result<(), Error> {
        let (queue, now) =
            (self.store.owned::<Push>(QUEUE, "", MAX_IN_FLIGHT - in_flight.len()).await?, self.clock.now());
        for id in queue.into_iter().take_while(|id| push::is_due(id, now)) {
            let lease = move |txn: &mut Txn| {
                // One that cannot be read would stay at the head of the queue.
                let leased = txn.if_readable(|txn| push::lease(txn, &id));
                txn.delete::<Push>(&id);
                leased.flatten()
            };
            if let Some((id, push)) = self.commit(lease).await? {
                in_flight.spawn(self.clone().attempt_push(id, push));
            }
        }
        Ok(())
    }

    async fn attempt_push(self: Arc<Self>, id: String, push: Push) {
        let sent = self.send_push(&push).await;
        let delivered = sent.inspect_err(|why| tracing::info!(grant = %push.grant, why, "a push failed")).is_ok();
        // If this fails, the lease runs out and the push is sent again.
        let _ = self.commit(move |txn| push::conclude(txn, &id, delivered)).await;
    }

    async fn send_push(&self, push: &Push) -> Result<(), String> {
        let uri = url::Url::parse(&push.uri).map_err(|error| error.to_string())?;
        let request = Request::post(uri.as_str())
            .header(CONTENT_TYPE, "application/json")
            .body(serde_json::json!(push.content).to_string().into_bytes())
            .map_err(|error| error.to_string())?;
        let status = self.outbound.send(request, ChosenBy::Client).await.map_err(|error| error.to_string())?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the client answered {status}")) }
    }
}
