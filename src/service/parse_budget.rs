//! A bound on the memory that parsed messages take together. Parsed, `[0,0,…]` takes fifty times its text.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::protocol::{MAX_VALUES_OF_UNKNOWN_SENDER, Message};

/// A message of no more JSON values than this needs no turn.
const FREE_VALUES: usize = 512;
/// The values of all ordinary messages, and of all large ones. They queue apart, so large ones hold up no others.
const ORDINARY_VALUES: usize = 200_000;
const LARGE_VALUES: usize = 600_000;

pub struct ParseBudget {
    ordinary: Semaphore,
    large: Semaphore,
}

impl Default for ParseBudget {
    fn default() -> Self {
        Self { ordinary: Semaphore::new(ORDINARY_VALUES), large: Semaphore::new(LARGE_VALUES) }
    }
}

/// Room for one message, to be kept for as long as what was parsed from it.
pub struct Room<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    pub is_large: bool,
}

pub fn is_large(message: &Message) -> bool {
    message.most_values() > MAX_VALUES_OF_UNKNOWN_SENDER
}

impl ParseBudget {
    /// Waits for room. Only a sender who is known may be given any.
    pub async fn room_for(&self, message: &Message<'_>) -> Room<'_> {
        let values = message.most_values();
        let is_large = values > MAX_VALUES_OF_UNKNOWN_SENDER;
        let queue = if is_large { &self.large } else { &self.ordinary };
        let permit = match values > FREE_VALUES {
            true => queue.acquire_many(values.min(LARGE_VALUES) as u32).await.ok(),
            false => None,
        };
        Room { _permit: permit, is_large }
    }
}

impl Room<'_> {
    /// Runs work that grows with the message. For a large one, the thread first hands its other requests on.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.is_large && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            true => tokio::task::block_in_place(work),
            false => work(),
        }
    }
}
