//! The bounded queue in front of the reader, and that in front of the writer.

use tokio::sync::mpsc::{self, error::TrySendError};

use crate::net::context;
use crate::net::load::Priority;
use crate::store::StoreError;

const CAPACITY: usize = 10_240;
/// The last places go only to urgent requests and to the server's own work.
const KEPT_PLACES: usize = 2048;

pub struct Queue<M>(mpsc::Sender<M>);

impl<M> Queue<M> {
    pub fn new() -> (Self, mpsc::Receiver<M>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub fn push(&self, message: M) -> Result<(), StoreError> {
        if self.0.capacity() <= KEPT_PLACES
            && context::with(|context| context.permit.priority) == Some(Priority::Ordinary)
        {
            return Err(StoreError::Overloaded);
        }
        self.0.try_send(message).map_err(|error| match error {
            TrySendError::Full(_) => StoreError::Overloaded,
            TrySendError::Closed(_) => StoreError::Stopped,
        })
    }

    pub fn waiting(&self) -> usize {
        CAPACITY - self.0.capacity()
    }

    /// Sends the message at which the other end stops, and waits until it has.
    pub async fn finish_with(&self, last: M) {
        if self.0.send(last).await.is_ok() {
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
