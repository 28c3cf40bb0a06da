//! Group commit. The decisions that arrive while one transaction commits share the next. Nothing waits on a timer.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::cache::Cache;
use super::database::{Connection, Statement};
use super::debts::Debts;
use super::queue::Queue;
use super::rows::{self, Guess};
use super::{Shared, StoreError, postgres};
use crate::authority::limits::sharing_work;
use crate::grant::Txn;
use crate::grant::ids::Seed;
use crate::grant::settings::Settings;
use crate::grant::txn::{AnyRecord, Changes, Decode, Key, Lock, Source};
use crate::protocol::Timestamp;

/// Keeps a batch's locks well within what PostgreSQL has room for by default.
const MAX_BATCH_WEIGHT: usize = 256;

trait Job: Send {
    /// Decides afresh, and gives the changes to keep.
    fn run(&mut self, source: &mut dyn Source, settings: &Settings, now: Timestamp) -> Option<Changes>;
    fn finish(self: Box<Self>, stored: Result<(), StoreError>);
}

struct Decision<F, T, E> {
    decide: F,
    seed: Seed,
    outcome: Result<Result<T, E>, StoreError>,
    reply: oneshot::Sender<Result<Result<T, E>, StoreError>>,
}

impl<F: Fn(&mut Txn) -> Result<T, E> + Send, T: Send, E: Send> Job for Decision<F, T, E> {
    fn run(&mut self, source: &mut dyn Source, settings: &Settings, now: Timestamp) -> Option<Changes> {
        let mut txn = Txn::new(source, settings, now, self.seed);
        self.outcome =
            catch_unwind(AssertUnwindSafe(|| sharing_work(|| (self.decide)(&mut txn)))).map_err(|_| StoreError::Panic);
        matches!(self.outcome, Ok(Ok(_))).then(|| txn.into_changes())
    }

    fn finish(self: Box<Self>, stored: Result<(), StoreError>) {
        let _ = self.reply.send(stored.and(self.outcome));
    }
}

enum Message {
    Decide(usize, Box<dyn Job>),
    /// Clean-up goes through the same queue, so that it never fights the writer for SQLite's one lock.
    Execute(Statement, oneshot::Sender<Result<u64, StoreError>>),
    Stop,
}

pub struct Writer(Queue<Message>);

impl Writer {
    pub fn spawn(shared: Arc<Shared>) -> Result<Self, StoreError> {
        let (sender, mut receiver) = Queue::new();
        let blocks = shared.database.is_sqlite();
        // The queue outlives the connection, since its end is what `stop` waits for.
        let serve =
            async move { Committer { shared, connection: None, debts: Debts::default() }.serve(&mut receiver).await };
        if blocks {
            let (runtime, thread) = (Handle::current(), std::thread::Builder::new().name("writer".into()));
            thread.spawn(move || runtime.block_on(serve)).map_err(sqlx::Error::Io)?;
        } else {
            tokio::spawn(serve);
        }
        Ok(Self(sender))
    }

    pub async fn decide<T: Send + 'static, E: Send + 'static>(
        &self,
        weight: usize,
        seed: Seed,
        decide: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
    ) -> Result<Result<T, E>, StoreError> {
        self.ask(|reply| {
            Message::Decide(weight, Box::new(Decision { decide, seed, outcome: Err(StoreError::Stopped), reply }))
        })
        .await
    }

    pub async fn execute(&self, statement: Statement) -> Result<u64, StoreError> {
        self.ask(|reply| Message::Execute(statement, reply)).await
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<Result<T, StoreError>>) -> Message,
    ) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.0.push(message(reply))?;
        answer.await.map_err(|_| StoreError::Stopped)?
    }

    pub async fn stop(&self) {
        self.0.finish_with(Message::Stop).await;
    }

    pub fn waiting(&self) -> usize {
        self.0.waiting()
    }
}

struct Committer {
    shared: Arc<Shared>,
    connection: Option<Connection>,
    debts: Debts,
}

enum Failure {
    /// Nothing was stored, so the decisions may be made again.
    BeforeCommit(StoreError),
    /// The database is out of reach, or the commit may or may not have happened.
    Final(StoreError),
}

impl Committer {
    async fn serve(mut self, queue: &mut mpsc::Receiver<Message>) {
        while let Some(first) = queue.recv().await {
            let (mut jobs, mut weight, mut next) = (Vec::new(), 0, Some(first));
            while let Some(Message::Decide(job_weight, job)) = next {
                jobs.push(job);
                weight += job_weight;
                next = if weight < MAX_BATCH_WEIGHT { queue.try_recv().ok() } else { None };
            }
            self.commit_batch(jobs).await;
            match next {
                Some(Message::Execute(statement, reply)) => drop(reply.send(self.execute(statement).await)),
                Some(Message::Stop) => return,
                _ => {}
            }
        }
    }

    async fn take_connection(&mut self) -> Result<Connection, StoreError> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.shared.database.connect().await,
        }
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64, StoreError> {
        let mut connection = self.take_connection().await?;
        let changed = connection.execute(statement).await?;
        self.connection = Some(connection);
        Ok(changed)
    }

    /// If the batch fails, each decision is tried alone, so that one request's failure does not fail its neighbours.
    async fn commit_batch(&mut self, mut jobs: Vec<Box<dyn Job>>) {
        if jobs.is_empty() {
            return;
        }
        let mut shared_outcome = match self.commit(&mut jobs).await {
            Ok(()) => Some(Ok(())),
            Err(Failure::Final(error)) => Some(Err(error)),
            Err(Failure::BeforeCommit(_)) => None,
        };
        for mut job in jobs {
            let outcome = match &shared_outcome {
                Some(outcome) => outcome.clone(),
                None => match self.commit(std::slice::from_mut(&mut job)).await {
                    Ok(()) => Ok(()),
                    Err(Failure::BeforeCommit(error)) => Err(error),
                    Err(Failure::Final(error)) => shared_outcome.insert(Err(error)).clone(),
                },
            };
            job.finish(outcome);
        }
    }

    async fn commit(&mut self, jobs: &mut [Box<dyn Job>]) -> Result<(), Failure> {
        let mut connection = self.take_connection().await.map_err(Failure::Final)?;
        let outcome = match prepare(&self.shared, &mut self.debts, &mut connection, jobs).await {
            Ok(()) => connection.script("COMMIT".into()).await.map_err(Failure::Final),
            Err(error) => Err(Failure::BeforeCommit(error)),
        };
        match outcome {
            Ok(()) => self.connection = Some(connection),
            Err(_) => connection.discard().await,
        }
        outcome
    }
}

/// Runs the decisions until all that they read is locked and known to be current, then writes what they changed.
async fn prepare(
    shared: &Shared,
    debts: &mut Debts,
    connection: &mut Connection,
    jobs: &mut [Box<dyn Job>],
) -> Result<(), StoreError> {
    let now = shared.clock.now();
    let mut sheet = Sheet::new(&shared.cache, debts, connection.is_sqlite());
    loop {
        sheet.changes.records.clear();
        sheet.changes.audit.clear();
        for job in jobs.iter_mut() {
            let start = Instant::now();
            if let Some(changes) = job.run(&mut sheet, &shared.settings, now) {
                sheet.changes.records.extend(changes.records);
                sheet.changes.audit.extend(changes.audit);
            }
            sheet.debts.charge(&sheet.payers, start.elapsed(), start);
            sheet.payers.clear();
        }
        sheet.lock(connection).await?;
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
        Self { cache, debts, payers: Vec::new(), one_lock, round: 0, checked, held, unchecked, wanted, changes }
    }

    /// Begins the transaction if need be, and takes the wanted locks. Every instance takes locks in rising order, so
    /// none can deadlock. To take a lower one, the transaction starts over.
    async fn lock(&mut self, connection: &mut Connection) -> Result<(), StoreError> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;";
        self.round += 1;
        let out_of_order =
            self.wanted.first().zip(self.held.last_key_value()).is_some_and(|(low, (high, _))| low < high);
        let mut script = match self.round {
            1 if self.one_lock => "BEGIN IMMEDIATE".to_owned(),
            1 => BEGIN.to_owned(),
            _ if out_of_order => {
                self.wanted.extend(std::mem::take(&mut self.held).into_keys());
                self.unchecked.extend(self.checked.drain().map(|(key, (guess, _))| (key, guess)));
                format!("ROLLBACK; {BEGIN}")
            }
            _ => String::new(),
        };
        if !self.wanted.is_empty() {
            script += &postgres::take_locks(self.wanted.iter());
        }
        self.held.extend(std::mem::take(&mut self.wanted).into_iter().map(|lock| (lock, self.round)));
        if script.is_empty() { Ok(()) } else { connection.script(script).await }
    }
}

impl Source for Sheet<'_> {
    fn bill(&mut self, payer: Lock) -> bool {
        if !self.payers.contains(&payer) {
            self.payers.push(payer);
        }
        self.debts.may_go_on(payer, Instant::now())
    }

    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        // A check made before the record's lock was taken proves nothing.
        let good_from = match lock.filter(|_| !self.one_lock) {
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
