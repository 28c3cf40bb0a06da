//! One database transaction for a batch of transactions: run on cached records, lock, validate the read set, and run
//! again if any of it was stale.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Shared;
use super::backend::{Backend, BackendConnection, BeforeLocking, Writes};
use super::cache::{Cache, CachedRead, ReadSet, Versioned};
use super::cpu_quota::CpuQuota;
use crate::authority::limits::sharing_work;
use crate::domain::metrics::Series;
use crate::domain::txn::{Changes, RecordReader};
use crate::domain::{AnyRecord, Decode, Key, Lock, Seed, Txn};
use crate::store::error::StoreError;

/// How far the clock may move while a batch runs. After a longer freeze, cleanup may have deleted a one-time value that
/// is still good by the batch's time, and a replay would work.
const MAX_CLOCK_CHANGE_MILLIS: i64 = 10_000;

/// A transaction that waits for the writer.
pub struct Job {
    pub transaction: Box<dyn AnyTransaction>,
    pub seed: Seed,
    /// How many ordinary transactions it counts as.
    pub weight: usize,
    pub queued_at: Instant,
    /// The locks that its latest run asked for.
    pub locks: Vec<Lock>,
}

/// A [`Transaction`] of any type.
pub trait AnyTransaction: Send {
    /// Runs afresh, and gives the changes to keep.
    fn run(&mut self, txn: Txn) -> Option<Changes>;
    /// Answers the caller, given what became of the batch.
    fn finish(self: Box<Self>, committed: Result<(), StoreError>);
}

/// A caller's function, with the outcome of its latest run.
pub struct Transaction<F, T> {
    pub body: F,
    pub outcome: Result<T, StoreError>,
    pub reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<F: Fn(&mut Txn) -> Result<T, E> + Send, T: Send, E: Send> AnyTransaction for Transaction<F, Result<T, E>> {
    fn run(&mut self, mut txn: Txn) -> Option<Changes> {
        let outcome = catch_unwind(AssertUnwindSafe(|| sharing_work(|| (self.body)(&mut txn))));
        self.outcome = txn.unreadable().map_or(outcome.map_err(|_| StoreError::Panic), |record| Err(record.into()));
        matches!(self.outcome, Ok(Ok(_))).then(|| txn.into_changes())
    }

    fn finish(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { body, outcome, reply } = *self;
        // First, so that the caller finds the memory of what it lent to the transaction free.
        drop(body);
        let _ = reply.send(committed.and(outcome));
    }
}

/// Runs the jobs until all that they read is locked and known to be current, then writes what they changed.
/// Returns what counts in the metrics once that is committed.
pub async fn prepare<B: Backend>(
    Shared { database, cache, settings, clock, .. }: &Shared<B>,
    quota: &mut CpuQuota,
    connection: &mut B::Connection,
    jobs: &mut [Job],
    brief: bool,
) -> Result<Vec<Series>, StoreError> {
    let (mut now, mut is_time_renewed, mut batch) = (clock.now(), false, BatchState::default());
    loop {
        for job in jobs.iter_mut() {
            job.locks.clear();
            let (batch, started) = (&mut batch, database.now());
            let locks = (!database.is_sqlite()).then_some(&mut job.locks);
            let mut run = Run { batch, cache, quota, started, locks };
            if let Some(changes) = job.transaction.run(Txn::new(&mut run, settings, now, job.seed)) {
                batch.changes.records.extend(changes.records);
                batch.changes.audit.extend(changes.audit);
                batch.changes.counted.extend(changes.counted);
            }
            quota.charge(&batch.quota_keys, database.now() - started, started);
            batch.quota_keys.clear();
        }
        let (step, locks) = batch.next_round();
        connection.lock(step, brief, &locks).await?;
        let stale = connection.stale_rows(&batch.unvalidated).await?;
        // Only once, since bulk work may take that long each time.
        if !is_time_renewed && (clock.now().millis() - now.millis()).abs() > MAX_CLOCK_CHANGE_MILLIS {
            (now, is_time_renewed) = (clock.now(), true);
        } else if stale.is_empty() {
            break;
        }
        cache.refresh(&mut batch.unvalidated, stale);
        batch.validated.extend(batch.unvalidated.drain().map(|(key, read)| (key, (read, batch.round))));
        batch.changes.records.clear();
        batch.changes.audit.clear();
        batch.changes.counted.clear();
    }
    let counted = std::mem::take(&mut batch.changes.counted);
    let writes = Writes::encode(batch.changes)?;
    // They go into the cache at once: should the commit fail, their new version will match no row.
    for (key, row) in &writes.rows {
        match row {
            Some((record, doc)) => cache.written(key, Versioned::new(writes.version, record.clone(), doc.len())),
            None => cache.forget(key),
        }
    }
    connection.write(writes).await.map(|()| counted)
}

/// What a batch has read, locked and changed.
#[derive(Default)]
struct BatchState {
    round: u32,
    /// Each read with the round in which it was validated, and each lock with that in which it was taken.
    validated: HashMap<Key, (CachedRead, u32)>,
    held: BTreeMap<Lock, u32>,
    unvalidated: ReadSet,
    wanted: BTreeSet<Lock>,
    changes: Changes,
    /// The CPU quotas that the running job counts against.
    quota_keys: Vec<Lock>,
}

impl BatchState {
    /// Gives the locks to take next, and counts them as held. Every instance takes locks in rising order, so none can
    /// deadlock. To take a lower one, the database's transaction starts over.
    fn next_round(&mut self) -> (BeforeLocking, BTreeSet<Lock>) {
        self.round += 1;
        let step = match self.wanted.first().zip(self.held.last_key_value()) {
            _ if self.round == 1 => BeforeLocking::Begin,
            Some((lowest, (highest, _))) if lowest < highest => {
                self.wanted.extend(std::mem::take(&mut self.held).into_keys());
                self.unvalidated.extend(self.validated.drain().map(|(key, (read, _))| (key, read)));
                BeforeLocking::Restart
            }
            _ => BeforeLocking::Continue,
        };
        self.held.extend(self.wanted.iter().map(|lock| (*lock, self.round)));
        (step, std::mem::take(&mut self.wanted))
    }
}

/// One run of one job.
struct Run<'a> {
    batch: &'a mut BatchState,
    cache: &'a Cache,
    quota: &'a CpuQuota,
    started: Instant,
    /// The job's locks. SQLite locks the whole database, so there those of records are left out.
    locks: Option<&'a mut Vec<Lock>>,
}

impl RecordReader for Run<'_> {
    fn charge_cpu(&mut self, key: Lock) -> bool {
        if !self.batch.quota_keys.contains(&key) {
            self.batch.quota_keys.push(key);
        }
        self.quota.has_room(key, self.started)
    }

    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        let BatchState { validated, held, unvalidated, wanted, changes, .. } = self.batch;
        // A validation made before the record's lock was taken proves nothing.
        let valid_from = lock.zip(self.locks.as_mut()).map_or(0, |(lock, locks)| {
            locks.push(lock);
            held.get(&lock).copied().unwrap_or_else(|| {
                wanted.insert(lock);
                u32::MAX
            })
        });
        if let Some(changed) = changes.records.get(&key) {
            return changed.clone();
        }
        match validated.get(&key) {
            Some((read, round)) if *round >= valid_from => read.record(),
            _ => {
                let earlier = validated.remove(&key).map(|(read, _)| read);
                let read = |key: &Key| earlier.unwrap_or_else(|| self.cache.read(key, decode));
                unvalidated.entry(key).or_insert_with_key(read).record()
            }
        }
    }
}
