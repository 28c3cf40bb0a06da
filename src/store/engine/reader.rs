//! Look-ups. Those that arrive while a query runs share the next one.

use std::sync::Arc;

use foldhash::HashMapExt;
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::backend::{Backend, BackendConnection};
use super::cache::{Cache, CachedRead, ReadSet};
use super::queue::Queue;
use crate::authority::limits::sharing_work;
use crate::domain::txn::RecordReader;
use crate::domain::{AnyRecord, Decode, Key, Lock, Seed, Txn};
use crate::store::error::StoreError;

const MAX_BATCH: usize = 256;

/// A request to validate the reads of one look-up.
pub struct Validation {
    reads: Vec<(Key, CachedRead)>,
    /// Gets the current records of the whole batch.
    reply: oneshot::Sender<Result<Arc<ReadSet>, StoreError>>,
}

/// What one look-up has read.
struct Reads<'a> {
    cache: &'a Cache,
    validated: Vec<Arc<ReadSet>>,
    unvalidated: Vec<(Key, CachedRead)>,
}

impl RecordReader for Reads<'_> {
    fn read(&mut self, key: Key, _: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        if let Some(current) = self.validated.iter().find_map(|current| current.get(&key)) {
            return current.record();
        }
        let read = self.cache.read(&key, decode);
        self.unvalidated.push_mut((key, read)).1.record()
    }
}

pub struct Reader {
    pub queue: Queue<Validation>,
}

impl Reader {
    /// Gives the reader, and the future that does its work.
    pub fn new<B: Backend>(shared: Arc<Shared<B>>) -> (Self, impl Future<Output = ()> + Send) {
        let (queue, receiver) = Queue::new();
        (Self { queue }, serve(shared, receiver))
    }

    /// Runs a look-up until all that it read is known to have been current since this call.
    pub async fn read<B, T>(&self, shared: &Shared<B>, look_up: impl Fn(&mut Txn) -> T) -> Result<T, StoreError> {
        let mut reads = Reads { cache: &shared.cache, validated: Vec::new(), unvalidated: Vec::new() };
        let now = shared.clock.now();
        loop {
            let answer = {
                let mut txn = Txn::new(&mut reads, &shared.settings, now, Seed::new([0; 32]));
                let answer = sharing_work(|| look_up(&mut txn));
                txn.unreadable().map_or(Ok(answer), |record| Err(record.into()))
            };
            if reads.unvalidated.is_empty() {
                return answer;
            }
            let current = self.queue.ask(|reply| Validation { reads: reads.unvalidated.clone(), reply }).await?;
            let holds =
                |(key, read): (Key, CachedRead)| current.get(&key).is_some_and(|it| it.version() == read.version());
            if reads.unvalidated.drain(..).all(holds) {
                return answer;
            }
            reads.validated.push(current);
        }
    }
}

async fn serve<B: Backend>(shared: Arc<Shared<B>>, mut queue: mpsc::Receiver<Option<Validation>>) {
    let (mut connection, mut messages) = (None, Vec::new());
    while queue.recv_many(&mut messages, MAX_BATCH).await > 0 {
        // Nothing queues behind a SQLite statement, so the requests that are ready to run get their turn first.
        if shared.database.is_sqlite() {
            tokio::task::yield_now().await;
            messages.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - messages.len()));
        }
        let Some(batch) = messages.drain(..).collect::<Option<Vec<_>>>() else { return };
        let current = validate(&shared, &mut connection, &batch).await;
        batch.into_iter().for_each(|one| drop(one.reply.send(current.clone())));
    }
}

/// Gives the current record for each read of the batch.
async fn validate<B: Backend>(
    shared: &Shared<B>,
    kept: &mut Option<B::Connection>,
    batch: &[Validation],
) -> Result<Arc<ReadSet>, StoreError> {
    let mut reads = ReadSet::with_capacity(batch.len() * 2);
    for (key, read) in batch.iter().flat_map(|one| &one.reads) {
        if !reads.contains_key(key) {
            reads.insert(key.clone(), read.clone());
        }
    }
    // A kept connection may have died while idle, so its failure earns one more try.
    let (stale, connection) = if let Some(mut connection) = kept.take().filter(|kept| kept.is_trusted())
        && let Ok(stale) = connection.stale_rows(&reads).await
    {
        (stale, connection)
    } else {
        let mut connection = shared.database.connect(false).await?;
        (connection.stale_rows(&reads).await?, connection)
    };
    *kept = Some(connection);
    shared.cache.refresh(&mut reads, stale);
    Ok(Arc::new(reads))
}
