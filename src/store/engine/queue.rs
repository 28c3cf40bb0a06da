//! The bounded queue in front of the reader, and that in front of the writer.

use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::sync::oneshot;

use crate::net::context;
use crate::net::load::Priority;
use crate::store::error::StoreError;

const CAPACITY: usize = 10_240;
/// The last places go only to urgent requests and to the server's own work.
const KEPT_PLACES: usize = 2048;

/// The sending end. `None` tells the other end to stop.
pub struct Queue<M>(mpsc::Sender<Option<M>>);

impl<M> Queue<M> {
    pub fn new() -> (Self, mpsc::Receiver<Option<M>>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    /// Sends a message that holds the way to reply, and waits for the reply.
    pub async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<Result<T, StoreError>>) -> M,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.push(message(reply))?;
        answer.await.map_err(|_| StoreError::Stopped)?
    }

    fn push(&self, message: M) -> Result<(), StoreError> {
        if self.0.capacity() <= KEPT_PLACES
            && context::with(|context| context.permit.priority) == Some(Priority::Ordinary)
        {
            return Err(StoreError::Overloaded);
        }
        self.0.try_send(Some(message)).map_err(|error| match error {
            TrySendError::Full(_) => StoreError::Overloaded,
            TrySendError::Closed(_) => StoreError::Stopped,
        })
    }

    pub fn waiting(&self) -> usize {
        CAPACITY - self.0.capacity()
    }

    /// Has the other end stop once it gets this far, and waits until it has.
    pub async fn stop(&self) {
        if self.0.send(None).await.is_ok() {
            self.0.closed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::net::load::Load;

    #[tokio::test]
    async fn ordinary_requests_leave_the_last_places_to_urgent_ones() {
        let (queue, _receiver) = Queue::new();
        let connection = Arc::new(Load::new(Default::default())).connect().expect("there is room");
        for (priority, places) in [(Priority::Ordinary, CAPACITY - KEPT_PLACES), (Priority::Urgent, KEPT_PLACES)] {
            let id = context::request_id(&http::HeaderMap::new());
            let request =
                context::Context { id, permit: connection.begin(priority), trace: None, route: Default::default() };
            let fill = async { std::iter::from_fn(|| queue.push(()).ok()).count() };
            assert_eq!(Arc::new(request).scope(fill).await, places);
        }
        assert!(matches!(queue.push(()), Err(StoreError::Overloaded)));
    }
}
