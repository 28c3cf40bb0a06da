//! One transaction for a batch of decisions, by optimistic concurrency control: run on cached records, lock, check
//! what was read, and run again if any of it was stale.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::cache::Cache;
use super::cpu_quota::Debts;
use crate::authority::limits::sharing_work;
use crate::domain::Txn;
use crate::domain::ids::Seed;
use crate::domain::settings::Settings;
use crate::domain::txn::{AnyRecord, Changes, Decode, Key, Lock, RecordReader};
use crate::protocol::Timestamp;
use crate::store::sql::Connection;
use crate::store::sql::postgres;
use crate::store::sql::rows::{self, Guess};
use crate::store::{Shared, StoreError};

/// A decision that waits for the writer.
pub struct Job {
    decision: Box<dyn AnyDecision>,
    /// How many ordinary decisions it counts as.
    pub weight: usize,
    pub queued_at: Instant,
    /// Those that its latest run asked for.
    pub locks: Vec<Lock>,
}

impl Job {
    pub fn new<T: Send + 'static, E: Send + 'static>(
        weight: usize,
        seed: Seed,
        decide: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
        reply: oneshot::Sender<Result<Result<T, E>, StoreError>>,
    ) -> Self {
        let decision = Box::new(Decision { decide, seed, outcome: Err(StoreError::Stopped), reply });
        Self { decision, weight, queued_at: Instant::now(), locks: Vec::new() }
    }

    /// Answers the caller, given what became of the transaction.
    pub fn finish(self, stored: Result<(), StoreError>) {
        self.decision.finish(stored);
    }
}

trait AnyDecision: Send {
    /// Decides afresh, and gives the changes to keep.
    fn run(&mut self, source: &mut dyn RecordReader, settings: &Settings, now: Timestamp) -> Option<Changes>;
    fn finish(self: Box<Self>, stored: Result<(), StoreError>);
}

struct Decision<F, T, E> {
    decide: F,
    seed: Seed,
    outcome: Result<Result<T, E>, StoreError>,
    reply: oneshot::Sender<Result<Result<T, E>, StoreError>>,
}

impl<F: Fn(&mut Txn) -> Result<T, E> + Send, T: Send, E: Send> AnyDecision for Decision<F, T, E> {
    fn run(&mut self, source: &mut dyn RecordReader, settings: &Settings, now: Timestamp) -> Option<Changes> {
        let mut txn = Txn::new(source, settings, now, self.seed);
        self.outcome =
            catch_unwind(AssertUnwindSafe(|| sharing_work(|| (self.decide)(&mut txn)))).map_err(|_| StoreError::Panic);
        if let Some(record) = txn.unreadable() {
            self.outcome = Err(record.into());
        }
        matches!(self.outcome, Ok(Ok(_))).then(|| txn.into_changes())
    }

    fn finish(self: Box<Self>, stored: Result<(), StoreError>) {
        let Self { decide, outcome, reply, .. } = *self;
        // First, so that the caller finds the memory of what it lent to the decision free.
        drop(decide);
        let _ = reply.send(stored.and(outcome));
    }
}

/// Runs the decisions until all that they read is locked and known to be current, then writes what they changed.
/// A `brief` transaction is one that the database may end if it stalls.
pub async fn prepare(
    shared: &Shared,
    debts: &mut Debts,
    connection: &mut Connection,
    jobs: &mut [Job],
    brief: bool,
) -> Result<(), StoreError> {
    let now = shared.clock.now();
    let mut sheet = Sheet::new(&shared.cache, debts, connection.is_sqlite());
    loop {
        sheet.changes.records.clear();
        sheet.changes.audit.clear();
        for job in jobs.iter_mut() {
            let start = Instant::now();
            if let Some(changes) = job.decision.run(&mut sheet, &shared.settings, now) {
                sheet.changes.records.extend(changes.records);
                sheet.changes.audit.extend(changes.audit);
            }
            sheet.debts.charge(&sheet.payers, start.elapsed(), start);
            sheet.payers.clear();
            std::mem::swap(&mut job.locks, &mut sheet.asked_for);
            sheet.asked_for.clear();
        }
        sheet.lock(connection, brief).await?;
        let any_wrong = rows::correct(connection, &shared.cache, &mut sheet.unchecked).await?;
        let round = sheet.round;
        sheet.checked.extend(sheet.unchecked.drain().map(|(key, guess)| (key, (guess, round))));
        if !any_wrong {
            return rows::write(connection, &shared.cache, sheet.changes).await;
        }
    }
}

/// What a batch has read, locked and changed.
struct Sheet<'a> {
    cache: &'a Cache,
    debts: &'a mut Debts,
    /// Of the decision that is running.
    payers: Vec<Lock>,
    asked_for: Vec<Lock>,
    /// SQLite locks the whole database, so there the locks of records are left out.
    one_lock: bool,
    round: u32,
    /// With the round in which each was checked, or taken.
    checked: HashMap<Key, (Guess, u32)>,
    held: BTreeMap<Lock, u32>,
    unchecked: HashMap<Key, Guess>,
    wanted: BTreeSet<Lock>,
    changes: Changes,
}

impl<'a> Sheet<'a> {
    fn new(cache: &'a Cache, debts: &'a mut Debts, one_lock: bool) -> Self {
        let (checked, held, unchecked, wanted, changes) = Default::default();
        Self {
            cache,
            debts,
            payers: Vec::new(),
            asked_for: Vec::new(),
            one_lock,
            round: 0,
            checked,
            held,
            unchecked,
            wanted,
            changes,
        }
    }

    /// Begins the transaction if need be, and takes the wanted locks. Every instance takes locks in rising order, so
    /// none can deadlock. To take a lower one, the transaction starts over.
    async fn lock(&mut self, connection: &mut Connection, brief: bool) -> Result<(), StoreError> {
        let begin = postgres::begin(brief);
        self.round += 1;
        let out_of_order =
            self.wanted.first().zip(self.held.last_key_value()).is_some_and(|(low, (high, _))| low < high);
        let mut script = match self.round {
            1 if self.one_lock => "BEGIN IMMEDIATE".to_owned(),
            1 => begin.to_owned(),
            _ if out_of_order => {
                self.wanted.extend(std::mem::take(&mut self.held).into_keys());
                self.unchecked.extend(self.checked.drain().map(|(key, (guess, _))| (key, guess)));
                format!("ROLLBACK; {begin}")
            }
            _ => String::new(),
        };
        if !self.wanted.is_empty() {
            script += &postgres::take_locks(&self.wanted);
        }
        self.held.extend(std::mem::take(&mut self.wanted).into_iter().map(|lock| (lock, self.round)));
        if script.is_empty() { Ok(()) } else { connection.script(script).await }
    }
}

impl RecordReader for Sheet<'_> {
    fn bill(&mut self, payer: Lock) -> bool {
        if !self.payers.contains(&payer) {
            self.payers.push(payer);
        }
        self.debts.may_go_on(payer, Instant::now())
    }

    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        let lock = lock.filter(|_| !self.one_lock);
        self.asked_for.extend(lock);
        // A check made before the record's lock was taken proves nothing.
        let good_from = match lock {
            None => 0,
            Some(lock) => self.held.get(&lock).copied().unwrap_or_else(|| {
                self.wanted.insert(lock);
                u32::MAX
            }),
        };
        if let Some(changed) = self.changes.records.get(&key) {
            return changed.clone();
        }
        let stored = match self.checked.get(&key) {
            Some((guess, round)) if *round >= good_from => &guess.stored,
            _ => {
                let earlier = self.checked.remove(&key).map(|(guess, _)| guess);
                let guess = |key: &Key| earlier.unwrap_or_else(|| Guess { stored: self.cache.get(key), decode });
                &self.unchecked.entry(key).or_insert_with_key(guess).stored
            }
        };
        Some(stored.as_ref()?.record.clone())
    }
}
