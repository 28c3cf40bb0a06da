//! Group commit. The transactions that arrive while one batch commits share the next. Nothing waits on a timer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::backend::{Backend, BackendConnection};
use super::batch::{self, Job, Transaction};
use super::cache::ReadSet;
use super::cpu_quota::CpuQuota;
use super::queue::Queue;
use crate::domain::{Seed, Txn};
use crate::store::error::StoreError;

/// Keeps a batch's locks well within what PostgreSQL has room for by default.
const MAX_BATCH_WEIGHT: usize = 256;
/// A transaction of this weight, such as applying a large configuration, may take long.
const BULK_WEIGHT: usize = 2000;
/// How long a transaction waits for a lock that another instance holds.
const LOCK_TIMEOUT: Duration = Duration::from_secs(8);

pub enum Message<B: Backend> {
    Write(Job),
    Maintain(B::Maintenance, oneshot::Sender<Result<u64, StoreError>>),
}

pub struct Writer<B: Backend> {
    pub queue: Queue<Message<B>>,
    shared: Arc<Shared<B>>,
}

impl<B: Backend> Writer<B> {
    /// Gives the writer, and the future that does its work.
    pub fn new(shared: Arc<Shared<B>>) -> (Self, impl Future<Output = ()> + Send) {
        let ((queue, mut receiver), quota) = (Queue::new(), CpuQuota::default());
        let committer = Committer { shared: shared.clone(), connection: None, quota, blocked: VecDeque::new() };
        // The queue outlives the connection, since its end is what `Queue::stop` waits for.
        (Self { queue, shared }, async move { committer.serve(&mut receiver).await })
    }

    /// Runs a transaction in the next batch, and gives its outcome once that is committed.
    pub async fn write<T: Send + 'static, E: Send + 'static>(
        &self,
        weight: usize,
        seed: Seed,
        body: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
    ) -> Result<Result<T, E>, StoreError> {
        let job = |reply| {
            let transaction = Box::new(Transaction { body, outcome: Err(StoreError::Stopped), reply });
            Message::Write(Job { transaction, seed, weight, queued_at: self.shared.database.now(), locks: Vec::new() })
        };
        self.queue.ask(job).await
    }

    /// Runs clean-up between two batches, so that it never fights the writer for SQLite's one lock.
    pub async fn maintain(&self, work: B::Maintenance) -> Result<u64, StoreError> {
        self.queue.ask(|reply| Message::Maintain(work, reply)).await
    }
}

struct Committer<B: Backend> {
    shared: Arc<Shared<B>>,
    connection: Option<B::Connection>,
    quota: CpuQuota,
    /// The jobs that need a lock which another instance holds, oldest first. They join the next batch.
    blocked: VecDeque<Job>,
}

enum CommitError {
    /// Nothing was stored, so the jobs may run again.
    Retryable(StoreError),
    /// The database is out of reach, or the commit may or may not have happened.
    Final(StoreError),
}

impl<B: Backend> Committer<B> {
    async fn serve(mut self, queue: &mut mpsc::Receiver<Option<Message<B>>>) {
        loop {
            let mut jobs = self.take_blocked();
            let mut next = if jobs.is_empty() { Some(queue.recv().await.flatten()) } else { queue.try_recv().ok() };
            let mut weight = 0;
            while let Some(Some(Message::Write(job))) = next {
                weight += job.weight;
                jobs.push(job);
                next = if weight < MAX_BATCH_WEIGHT { queue.try_recv().ok() } else { None };
            }
            self.commit_batch(jobs).await;
            match next {
                Some(Some(Message::Maintain(work, reply))) => drop(reply.send(self.maintain(work).await)),
                Some(None) => return,
                _ => {}
            }
        }
    }

    /// Takes up to a batch of the blocked jobs. Those that have waited too long fail.
    fn take_blocked(&mut self) -> Vec<Job> {
        let (mut jobs, mut weight) = (Vec::new(), 0);
        while weight < MAX_BATCH_WEIGHT
            && let Some(job) = self.blocked.pop_front()
        {
            if self.shared.database.now() - job.queued_at > LOCK_TIMEOUT && job.weight < BULK_WEIGHT {
                job.transaction.finish(Err(StoreError::Locked));
            } else {
                weight += job.weight;
                jobs.push(job);
            }
        }
        jobs
    }

    async fn take_connection(&mut self, bulk: bool) -> Result<B::Connection, StoreError> {
        match self.connection.take_if(|_| !bulk).filter(|kept| kept.is_trusted()) {
            Some(connection) => Ok(connection),
            None => self.shared.database.connect(bulk).await,
        }
    }

    async fn maintain(&mut self, work: B::Maintenance) -> Result<u64, StoreError> {
        let mut connection = self.take_connection(false).await?;
        // This checks the database's format and clock.
        connection.stale_rows(&ReadSet::default()).await?;
        let outcome = connection.maintain(work).await?;
        self.connection = Some(connection);
        Ok(outcome)
    }

    /// Commits the jobs and answers them. If the batch fails, each is tried alone, so that none fails its neighbours.
    async fn commit_batch(&mut self, mut jobs: Vec<Job>) {
        let mut outcome_of_all = match self.commit(&mut jobs, true).await {
            Ok(()) => Some(Ok(())),
            Err(CommitError::Final(error)) => Some(Err(error)),
            Err(CommitError::Retryable(_)) => None,
        };
        for job in jobs {
            let mut alone = vec![job];
            let outcome = match &outcome_of_all {
                Some(outcome) => outcome.clone(),
                None => match self.commit(&mut alone, false).await {
                    Ok(()) => Ok(()),
                    Err(CommitError::Retryable(error)) => Err(error),
                    Err(CommitError::Final(error)) => outcome_of_all.insert(Err(error)).clone(),
                },
            };
            if let Some(job) = alone.pop() {
                job.transaction.finish(outcome);
            }
        }
    }

    /// Commits the jobs that can get their locks, and moves the others from `jobs` to the blocked ones.
    async fn commit(&mut self, jobs: &mut Vec<Job>, is_first_try: bool) -> Result<(), CommitError> {
        use CommitError::{Final, Retryable};
        let mut is_committed = false;
        while !is_committed && !jobs.is_empty() {
            let is_bulk = jobs.iter().any(|job| job.weight >= BULK_WEIGHT);
            let mut connection = self.take_connection(is_bulk).await.map_err(Final)?;
            match batch::prepare(&self.shared, &mut self.quota, &mut connection, jobs, is_first_try && !is_bulk).await {
                Ok(counted) => {
                    connection.commit().await.map_err(|error| match error {
                        StoreError::RolledBack => Retryable(error),
                        _ => Final(error),
                    })?;
                    self.shared.commits.fetch_add(1, Ordering::Relaxed);
                    self.shared.totals.add(counted);
                    is_committed = true;
                }
                Err(StoreError::LockTimeout) => {
                    let wanted = jobs.iter().flat_map(|job| job.locks.iter().copied()).collect();
                    let held = connection.roll_back_and_find_held(&wanted).await.map_err(Retryable)?;
                    // If no lock is held any more, all start over with the next batch.
                    let is_blocked = |job: &mut Job| held.is_empty() || job.locks.iter().any(|it| held.contains(it));
                    self.blocked.extend(jobs.extract_if(.., is_blocked));
                }
                Err(error @ (StoreError::NewerRelease | StoreError::Clock { .. })) => return Err(Final(error)),
                Err(error) => return Err(Retryable(error)),
            }
            if !is_bulk {
                self.connection = Some(connection);
            }
        }
        Ok(())
    }
}
