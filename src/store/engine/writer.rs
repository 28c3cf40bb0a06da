//! Group commit. The decisions that arrive while one transaction commits share the next. Nothing waits on a timer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::batch::{self, Job};
use super::cpu_quota::Debts;
use super::queue::Queue;
use crate::domain::Txn;
use crate::domain::ids::Seed;
use crate::store::sql::{Connection, Statement};
use crate::store::sql::{postgres, rows};
use crate::store::{Shared, StoreError};

/// Keeps a batch's locks well within what PostgreSQL has room for by default.
const MAX_BATCH_WEIGHT: usize = 256;
/// A decision of this weight, such as applying a large configuration, may take long.
const BULK_WEIGHT: usize = 2000;
/// How long a decision waits for a lock that another instance holds.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

/// Clean-up that is no decision. It takes the same queue, so that it never fights the writer for SQLite's one lock.
pub enum Maintenance {
    /// Gives the number of rows changed.
    Execute(Statement),
    /// Gives 1 if a SQLite file can shrink further.
    Shrink,
    /// Gives 1 once SQLite's write-ahead log is empty.
    EmptyLog,
}

enum Message {
    Decide(Job),
    Maintain(Maintenance, oneshot::Sender<Result<u64, StoreError>>),
    Stop,
}

pub struct Writer(Queue<Message>);

impl Writer {
    pub fn spawn(shared: Arc<Shared>) -> Result<Self, StoreError> {
        let (sender, mut receiver) = Queue::new();
        let blocks = shared.database.is_sqlite();
        let committer = Committer { shared, connection: None, debts: Debts::default(), blocked: VecDeque::new() };
        // The queue outlives the connection, since its end is what `stop` waits for.
        let serve = async move { committer.serve(&mut receiver).await };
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
        self.ask(|reply| Message::Decide(Job::new(weight, seed, decide, reply))).await
    }

    pub async fn maintain(&self, work: Maintenance) -> Result<u64, StoreError> {
        self.ask(|reply| Message::Maintain(work, reply)).await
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
    /// Decisions that need a lock which another instance holds, oldest first. They join the next batch.
    blocked: VecDeque<Job>,
}

enum Failure {
    /// Nothing was stored, so the decisions may be made again.
    BeforeCommit(StoreError),
    /// The database is out of reach, or the commit may or may not have happened.
    Final(StoreError),
}

impl Committer {
    async fn serve(mut self, queue: &mut mpsc::Receiver<Message>) {
        loop {
            let mut jobs = self.take_blocked();
            let mut next = match jobs.is_empty() {
                true => queue.recv().await.or(Some(Message::Stop)),
                false => queue.try_recv().ok(),
            };
            let mut weight = 0;
            while let Some(Message::Decide(job)) = next {
                weight += job.weight;
                jobs.push(job);
                next = if weight < MAX_BATCH_WEIGHT { queue.try_recv().ok() } else { None };
            }
            self.commit_batch(jobs).await;
            match next {
                Some(Message::Maintain(work, reply)) => drop(reply.send(self.maintain(work).await)),
                Some(Message::Stop) => return,
                _ => {}
            }
        }
    }

    /// Up to a batch of the blocked decisions. Those that have waited too long fail.
    fn take_blocked(&mut self) -> Vec<Job> {
        let (mut jobs, mut weight) = (Vec::new(), 0);
        while weight < MAX_BATCH_WEIGHT
            && let Some(job) = self.blocked.pop_front()
        {
            if job.queued_at.elapsed() > LOCK_TIMEOUT && job.weight < BULK_WEIGHT {
                job.finish(Err(StoreError::Locked));
            } else {
                weight += job.weight;
                jobs.push(job);
            }
        }
        jobs
    }

    async fn take_connection(&mut self) -> Result<Connection, StoreError> {
        match self.connection.take().filter(Connection::is_trusted) {
            Some(connection) => Ok(connection),
            None => self.shared.database.connect().await,
        }
    }

    async fn maintain(&mut self, work: Maintenance) -> Result<u64, StoreError> {
        let mut connection = self.take_connection().await?;
        rows::correct(&mut connection, &self.shared.cache, &mut Default::default()).await?;
        let outcome = match (work, &mut connection) {
            (Maintenance::Execute(statement), connection) => connection.execute(statement).await?,
            (Maintenance::Shrink, Connection::Sqlite(file)) => file.shrink()?.into(),
            (Maintenance::EmptyLog, Connection::Sqlite(file)) => file.empty_log()?.into(),
            // PostgreSQL's own vacuum does both.
            (Maintenance::Shrink, _) => 0,
            (Maintenance::EmptyLog, _) => 1,
        };
        self.connection = Some(connection);
        Ok(outcome)
    }

    /// If the batch fails, each decision is tried alone, so that one request's failure does not fail its neighbours.
    async fn commit_batch(&mut self, mut jobs: Vec<Job>) {
        let mut shared_outcome = match self.commit(&mut jobs, true).await {
            Ok(()) => Some(Ok(())),
            Err(Failure::Final(error)) => Some(Err(error)),
            Err(Failure::BeforeCommit(_)) => None,
        };
        for job in jobs {
            let mut alone = vec![job];
            let outcome = match &shared_outcome {
                Some(outcome) => outcome.clone(),
                None => match self.commit(&mut alone, false).await {
                    Ok(()) => Ok(()),
                    Err(Failure::BeforeCommit(error)) => Err(error),
                    Err(Failure::Final(error)) => shared_outcome.insert(Err(error)).clone(),
                },
            };
            if let Some(job) = alone.pop() {
                job.finish(outcome);
            }
        }
    }

    /// Commits the decisions that can get their locks, and moves the others from `jobs` to the blocked ones.
    async fn commit(&mut self, jobs: &mut Vec<Job>, is_first_try: bool) -> Result<(), Failure> {
        while !jobs.is_empty() {
            let is_bulk = jobs.iter().any(|job| job.weight >= BULK_WEIGHT);
            let connection = match is_bulk {
                true => self.shared.database.connect_for_bulk().await,
                false => self.take_connection().await,
            };
            let mut connection = connection.map_err(Failure::Final)?;
            let prepared =
                batch::prepare(&self.shared, &mut self.debts, &mut connection, jobs, is_first_try && !is_bulk).await;
            let is_committed = match (prepared, &mut connection) {
                (Ok(()), connection) => {
                    connection.script("COMMIT".into()).await.map_err(|error| {
                        match postgres::was_rolled_back(&error) {
                            true => Failure::BeforeCommit(error),
                            false => Failure::Final(error),
                        }
                    })?;
                    true
                }
                (Err(error), Connection::Postgres(session)) if postgres::is_lock_timeout(&error) => {
                    let wanted = jobs.iter().flat_map(|job| job.locks.iter().copied()).collect();
                    let held = session.roll_back_and_find_held(&wanted).await.map_err(Failure::BeforeCommit)?;
                    // If no lock is held any more, all start over with the next batch.
                    let is_blocked =
                        |job: &mut Job| held.is_empty() || job.locks.iter().any(|lock| held.contains(lock));
                    self.blocked.extend(jobs.extract_if(.., is_blocked));
                    false
                }
                (Err(error @ (StoreError::NewerRelease | StoreError::Clock { .. })), _) => {
                    return Err(Failure::Final(error));
                }
                (Err(error), _) => return Err(Failure::BeforeCommit(error)),
            };
            if !is_bulk {
                self.connection = Some(connection);
            }
            if is_committed {
                self.shared.commits.fetch_add(1, Ordering::Relaxed);
                break;
            }
        }
        Ok(())
    }
}
