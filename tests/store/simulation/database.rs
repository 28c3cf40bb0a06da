//! The engine's backend in the simulation: PostgreSQL's semantics, over a network that delays and fails.
//!
//! Reads see what is committed, writes show at the commit, advisory locks last until the transaction ends, and the
//! time-outs are those that `store::sql::postgres` sets. Other tasks run before and after each statement.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::RngExt;

use super::scheduler::Time;
use super::world::{Defect, Transaction, World};
use crate::domain::txn::{Key, Lock, Table};
use crate::protocol::Timestamp;
use crate::store::StoreError;
use crate::store::engine::backend::{Backend, BackendConnection, BeforeLocking, Writes};
use crate::store::engine::cache::{ReadSet, StaleRow};

const LOCK_TIMEOUT: Duration = Duration::from_millis(100);
const BRIEF_IDLE_TIMEOUT: Duration = Duration::from_millis(600);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOCK_TOLERANCE_MILLIS: i64 = 15_000;

/// One instance's way to the database.
#[derive(Clone)]
pub struct Database {
    pub world: Arc<Mutex<World>>,
    pub time: Time,
    pub instance: usize,
    /// What the simulated monotonic clock counts from.
    pub origin: Instant,
}

/// Deletes the one-time values whose time is up by this clock.
pub struct DeleteDue(pub Timestamp);

pub struct Connection {
    database: Database,
    id: usize,
    /// Set while this end takes a transaction to be open.
    idle_timeout: Option<Duration>,
}

impl Database {
    /// One crossing of the network, which may fail as this `event`.
    async fn cross(&self, event: &'static str) -> Result<(), StoreError> {
        let delay = self.world.lock().delay(4);
        self.time.sleep(delay).await;
        let world = &mut *self.world.lock();
        world.end_overdue_transactions();
        if world.rng.random_bool(world.failure_rate) {
            world.log(self.instance, event, "");
            return Err(StoreError::Database(Arc::new(std::io::Error::other(event))));
        }
        Ok(())
    }
}

impl Backend for Database {
    type Connection = Connection;
    type Maintenance = DeleteDue;

    fn is_sqlite(&self) -> bool {
        false
    }

    async fn connect(&self, _bulk: bool) -> Result<Connection, StoreError> {
        self.cross("failed to connect").await?;
        let mut world = self.world.lock();
        world.connections += 1;
        Ok(Connection { database: self.clone(), id: world.connections, idle_timeout: None })
    }

    fn now(&self) -> Instant {
        self.origin + self.time.now()
    }
}

impl Connection {
    /// Does something in the database, unless that has ended this connection's transaction for standing idle.
    fn execute<T>(&self, work: impl FnOnce(&mut World) -> T) -> Result<T, StoreError> {
        let world = &mut *self.database.world.lock();
        world.end_overdue_transactions();
        if let Some(timeout) = self.idle_timeout {
            let Some(open) = world.transactions.get_mut(&self.id) else {
                world.log(self.database.instance, "was idle for too long", "");
                return Err(StoreError::RolledBack);
            };
            open.ends_at = world.time.now() + timeout;
        }
        Ok(work(world))
    }

    async fn statement<T>(&self, work: impl FnOnce(&mut World) -> T) -> Result<T, StoreError> {
        self.database.cross("lost a statement").await?;
        let answer = self.execute(work)?;
        self.database.cross("lost an answer").await.map(|()| answer)
    }

    fn transaction<'a>(&self, world: &'a mut World) -> &'a mut Transaction {
        world.transactions.get_mut(&self.id).expect("the engine begins a transaction first")
    }

    fn is_held_elsewhere(&self, world: &World, lock: &Lock) -> bool {
        world.transactions.iter().any(|(id, open)| *id != self.id && open.locks.contains(lock))
    }

    /// Takes a lock if it is free. Otherwise gives how long to wait before the next try.
    fn try_lock(&self, world: &mut World, lock: Lock) -> Option<Duration> {
        let class = |lock: Lock| lock.0 >> 56;
        if world.defect == Some(Defect::UnlockedCounters) && class(lock) == class(Lock::new(Table::Counters, "")) {
            return None;
        }
        if self.is_held_elsewhere(world, &lock) {
            return Some(world.delay(20));
        }
        let held = &mut self.transaction(world).locks;
        assert!(held.last() < Some(&lock), "locks were taken out of order, which could deadlock");
        held.insert(lock);
        None
    }
}

impl BackendConnection<DeleteDue> for Connection {
    fn is_trusted(&self) -> bool {
        true
    }

    async fn lock(&mut self, step: BeforeLocking, brief: bool, locks: &BTreeSet<Lock>) -> Result<(), StoreError> {
        let (Database { instance, time, .. }, id) = (self.database.clone(), self.id);
        let runs = self.database.world.lock().runs.remove(&instance).unwrap_or_default();
        assert_eq!(
            self.idle_timeout.is_none(),
            step == BeforeLocking::Begin,
            "{step:?} does not fit the connection's state"
        );
        self.database.cross("lost a statement").await?;
        let idle_timeout = if brief { BRIEF_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
        self.execute(|world| {
            let requests = Vec::from_iter(runs.iter().map(|run| run.request.id));
            let event = match step {
                BeforeLocking::Begin => "began",
                BeforeLocking::Continue => "ran again",
                BeforeLocking::Restart => "started over",
            };
            world.log(instance, event, format!("with requests {requests:?}, and takes {} locks", locks.len()));
            if step != BeforeLocking::Continue {
                world.transactions.insert(id, Transaction { ends_at: time.now() + idle_timeout, ..Default::default() });
            }
            self.transaction(world).runs = runs;
        })?;
        self.idle_timeout = Some(idle_timeout);
        for lock in locks {
            let deadline = time.now() + LOCK_TIMEOUT;
            while let Some(wait) = self.execute(|world| self.try_lock(world, *lock))? {
                if time.now() >= deadline {
                    // An error aborts the transaction, which frees its locks.
                    self.execute(|world| self.transaction(world).locks.clear())?;
                    self.execute(|world| world.log(instance, "gave up on a lock", ""))?;
                    return Err(StoreError::LockTimeout);
                }
                time.sleep(wait).await;
            }
        }
        self.database.cross("lost an answer").await
    }

    async fn stale_rows(&mut self, reads: &ReadSet) -> Result<Vec<StaleRow>, StoreError> {
        let instance = self.database.instance;
        let own_time = self.database.world.lock().clock_of(instance);
        let validate = |world: &mut World| {
            let ahead_millis = own_time.millis() - world.database_clock().millis();
            if ahead_millis.abs() > CLOCK_TOLERANCE_MILLIS {
                world.log(instance, "was refused for its clock", ahead_millis);
                return Err(StoreError::Clock { ahead_millis });
            }
            let is_skipped = |key: &Key| world.defect == Some(Defect::UnvalidatedRead) && key.table == Table::Grants;
            let mut stale: Vec<StaleRow> = (reads.iter())
                .filter(|(key, read)| !is_skipped(key) || read.version() == 0)
                .filter(|(key, read)| world.rows.get(*key).map_or(0, |row| row.version) != read.version())
                .map(|(key, _)| (key.clone(), world.rows.get(key).map(|row| (row.version, row.doc.clone().into()))))
                .collect();
            stale.sort_unstable();
            let moment = world.model.now;
            world.model.validations(instance).push(moment);
            world.log(instance, "validated", format!("{} reads, of which {} were stale", reads.len(), stale.len()));
            Ok(stale)
        };
        self.statement(validate).await?
    }

    async fn write(&mut self, writes: Writes) -> Result<(), StoreError> {
        self.statement(|world| self.transaction(world).writes = Some(writes)).await
    }

    async fn commit(&mut self) -> Result<(), StoreError> {
        self.database.cross("lost a commit").await?;
        let is_done = self.execute(|world| {
            let is_slow = world.rng.random_bool(world.failure_rate);
            if is_slow {
                world.log(self.database.instance, "timed out on a commit that lands later", "");
                let ends_at = world.time.now() + world.delay(2000);
                let open = self.transaction(world);
                (open.is_committing, open.ends_at) = (true, ends_at);
            } else if let Some(open) = world.transactions.remove(&self.id) {
                world.commit(open);
            }
            !is_slow
        })?;
        self.idle_timeout = None;
        if !is_done {
            return Err(StoreError::Timeout(Duration::from_secs(4)));
        }
        let answer = self.database.cross("lost the answer to a commit").await;
        let is_misread = self.database.world.lock().defect == Some(Defect::RetriedCommit);
        answer.map_err(|error| if is_misread { StoreError::RolledBack } else { error })
    }

    async fn roll_back_and_find_held(&mut self, locks: &BTreeSet<Lock>) -> Result<BTreeSet<Lock>, StoreError> {
        self.statement(|world| drop(world.transactions.remove(&self.id))).await?;
        self.idle_timeout = None;
        self.statement(|world| locks.iter().copied().filter(|lock| self.is_held_elsewhere(world, lock)).collect()).await
    }

    async fn maintain(&mut self, DeleteDue(now): DeleteDue) -> Result<u64, StoreError> {
        let delete = |world: &mut World| {
            let due = world.due(Table::OneTime, now);
            for key in &due {
                world.log(self.database.instance, "deleted a one-time value", &key.id);
                world.rows.remove(key);
                world.model.expire(key.clone());
            }
            due.len() as u64
        };
        self.statement(delete).await
    }
}

/// The database rolls back once it notices. If it never hears of the end, its idle time-out does that.
impl Drop for Connection {
    fn drop(&mut self) {
        let world = &mut *self.database.world.lock();
        let noticed_at = world.time.now() + world.delay(10);
        if world.rng.random_bool(0.9)
            && let Some(open) = world.transactions.get_mut(&self.id).filter(|open| !open.is_committing)
        {
            open.ends_at = open.ends_at.min(noticed_at);
        }
    }
}
