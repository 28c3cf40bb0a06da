//! A bound on the memory that parsed JSON holds. A megabyte of `[0,0,…]` takes over forty once it is parsed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The memory for large documents, and for all others. They wait apart, so that large ones hold up no others.
const LARGE_POOL_BYTES: u32 = 64 << 20;
const ORDINARY_POOL_BYTES: u32 = 16 << 20;
/// A weight up to this is not counted, so that an ordinary call touches no shared lock.
const FREE_BYTES: u32 = 16 << 10;
/// From this weight on, parsing takes long enough to delay the other requests of its thread.
const LARGE_BYTES: u32 = 1 << 20;

/// An estimate of the memory that a JSON document takes once parsed, beyond its own length.
#[derive(Clone, Copy, Default)]
pub struct Weight(u32);

impl Weight {
    pub fn of(json: &[u8]) -> Self {
        let (mut bytes, mut weight, mut in_string) = (json.iter(), 0_u32, false);
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' if in_string => _ = bytes.next(),
                _ if in_string => {}
                // A `Value` with its digits; a key with its hash; the smallest table.
                b',' | b'[' | b':' => weight = weight.saturating_add(96),
                b'{' => weight = weight.saturating_add(400),
                _ => {}
            }
        }
        Self(weight)
    }

    pub fn of_all<'a>(documents: impl Iterator<Item = &'a [u8]>) -> Self {
        Self(documents.map(|json| Self::of(json).0).fold(0, u32::saturating_add))
    }

    pub fn is_large(self) -> bool {
        self.0 >= LARGE_BYTES
    }

    /// Whether it is too much to hold a second copy of.
    pub fn is_huge(self) -> bool {
        self.0 >= LARGE_POOL_BYTES / 8
    }

    /// Does work on the document. For a large one, the runtime first moves this thread's other tasks to another.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let has_workers = || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        if self.is_large() && has_workers() { tokio::task::block_in_place(work) } else { work() }
    }
}

pub struct ParseBudget {
    large: Pool,
    ordinary: Pool,
}

struct Pool {
    bytes: u32,
    total: Arc<Semaphore>,
    /// Each queue's part of it. At a gateway, each task has a queue.
    queues: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// One document's part of a [`ParseBudget`], until it is dropped.
#[derive(Default)]
pub struct ParsePermit {
    pub weight: Weight,
    _permits: Option<[OwnedSemaphorePermit; 2]>,
}

impl Default for ParseBudget {
    fn default() -> Self {
        let pool = |bytes| Pool { bytes, total: Arc::new(Semaphore::new(bytes as usize)), queues: Mutex::default() };
        Self { large: pool(LARGE_POOL_BYTES), ordinary: pool(ORDINARY_POOL_BYTES) }
    }
}

impl ParseBudget {
    /// Waits for room for a document, first within its queue, so that one queue's backlog is not ahead of another.
    pub async fn take(&self, queue: &str, weight @ Weight(bytes): Weight) -> ParsePermit {
        if bytes <= FREE_BYTES {
            return ParsePermit { weight, _permits: None };
        }
        let pool = if weight.is_large() { &self.large } else { &self.ordinary };
        // A queue holds half, or one larger document. No document is charged all, so that it leaves some to others.
        let of_queue = pool.of_queue(queue).acquire_many_owned(bytes.min(pool.bytes / 2)).await;
        let of_total = Arc::clone(&pool.total).acquire_many_owned(bytes.min(pool.bytes / 4 * 3)).await;
        // Neither semaphore is ever closed.
        ParsePermit { weight, _permits: of_queue.ok().zip(of_total.ok()).map(Into::into) }
    }
}

impl Pool {
    fn of_queue(&self, queue: &str) -> Arc<Semaphore> {
        let mut queues = self.queues.lock();
        queues.get(queue).and_then(Weak::upgrade).unwrap_or_else(|| {
            queues.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore = Arc::new(Semaphore::new(self.bytes as usize / 2));
            queues.insert(queue.to_owned(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_structure_weighs() {
        let quoted = format!(r#"["\"{}\\"]"#, "[0,{".repeat(100_000));
        assert!(Weight::of(quoted.as_bytes()).0 < FREE_BYTES);
        assert!(Weight::of(format!(r#"["\\",{}0]"#, "0,".repeat(100_000)).as_bytes()).is_large());
    }

    #[test]
    fn a_task_waits_for_its_own_documents_and_leaves_room_for_others() {
        let budget = ParseBudget::default();
        let held = budget.take("greedy", Weight(u32::MAX)).now_or_never().unwrap();
        let mut backlog = Box::pin(budget.take("greedy", Weight(u32::MAX)));
        assert!(backlog.as_mut().now_or_never().is_none());
        assert!(budget.take("other", Weight(16 << 20)).now_or_never().is_some());
        let mut second = Box::pin(budget.take("second", Weight(u32::MAX)));
        assert!(second.as_mut().now_or_never().is_none());
        assert!(budget.take("other", Weight(100_000)).now_or_never().is_some());
        drop((held, second));
        assert!(backlog.now_or_never().is_some());
    }
}
