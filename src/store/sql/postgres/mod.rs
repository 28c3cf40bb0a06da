//! PostgreSQL: a pool of connections, none of which is waited on for long.

mod locks;
mod session;
mod values;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Connection as _, Executor};
use tokio::sync::Semaphore;

use super::{Insert, Row, Statement};
use crate::protocol::Secret;
use crate::store::error::StoreError;
pub use locks::{begin, find_held, take_locks};

/// How long a connection may stay silent. One that a fail-over or a firewall has cut says nothing for minutes.
const TIMEOUT: Duration = Duration::from_secs(4);
/// The same, for work that is known to be large.
const BULK_TIMEOUT: Duration = Duration::from_secs(600);
const LISTS_AT_ONCE: usize = 4;

pub struct Pool {
    options: PgConnectOptions,
    lists: Semaphore,
    idle: Mutex<Vec<PgConnection>>,
    /// The number of failures so far. What cut one connection has most likely cut all that were made before.
    generation: AtomicU64,
}

async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T, StoreError> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| StoreError::Timeout(limit))??)
}

impl Pool {
    pub async fn open(url: &Secret) -> Result<Arc<Self>, StoreError> {
        let options = session::options(url)?;
        let idle = session::first_connections(&options).await?.into();
        Ok(Arc::new(Self { options, lists: Semaphore::new(LISTS_AT_ONCE), idle, generation: AtomicU64::new(0) }))
    }

    pub async fn connect(self: &Arc<Self>) -> Result<Connection, StoreError> {
        let (generation, idle) = (self.generation.load(Ordering::SeqCst), self.idle.lock().pop());
        let inner = match idle {
            Some(idle) => idle,
            None => within(TIMEOUT, session::connect(&self.options)).await?,
        };
        Ok(Connection { inner, pool: self.clone(), generation, timeout: TIMEOUT })
    }

    /// Runs a query. An idle connection may have died, so a failure earns one more try.
    pub async fn list<R: Row>(self: &Arc<Self>, statement: Statement) -> Result<Vec<R>, StoreError> {
        let _turn = self.lists.acquire().await;
        let mut connection = self.connect().await?;
        let rows = match connection.fetch(statement.clone()).await {
            Ok(rows) => rows,
            Err(_) => {
                connection = self.connect().await?;
                connection.fetch(statement).await?
            }
        };
        let mut idle = self.idle.lock();
        if connection.is_trusted() {
            idle.push(connection.inner);
        }
        Ok(rows)
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            let _ = within(TIMEOUT, connection.close()).await;
        }
    }
}

/// A connection. Dropping it closes the socket, and the database then rolls back whatever it had begun.
pub struct Connection {
    inner: PgConnection,
    pool: Arc<Pool>,
    generation: u64,
    timeout: Duration,
}

impl Connection {
    pub fn is_trusted(&self) -> bool {
        self.generation == self.pool.generation.load(Ordering::SeqCst)
    }

    pub async fn without_timeouts(mut self) -> Result<Self, StoreError> {
        self.timeout = BULK_TIMEOUT;
        self.script("SET lock_timeout = 0; SET statement_timeout = 0".into()).await.map(|()| self)
    }

    fn noting_failure<T>(&self, outcome: Result<T, StoreError>) -> Result<T, StoreError> {
        if outcome.as_ref().is_err_and(|error| !matches!(error, StoreError::LockTimeout)) {
            let mut idle = self.pool.idle.lock();
            self.pool.generation.fetch_add(1, Ordering::SeqCst);
            idle.clear();
        }
        outcome
    }

    async fn run(&mut self, (sql, arguments): values::Bound) -> Result<u64, StoreError> {
        let done = within(self.timeout, sqlx::query_with(sql, arguments).execute(&mut self.inner)).await;
        Ok(self.noting_failure(done)?.rows_affected())
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<u64, StoreError> {
        self.run(values::bind(statement).map_err(sqlx::Error::Encode)?).await
    }

    pub async fn insert(&mut self, inserts: Vec<Insert>) -> Result<(), StoreError> {
        self.run(values::bind_as_arrays(inserts).map_err(sqlx::Error::Encode)?).await.map(drop)
    }

    pub async fn fetch<R: Row>(&mut self, statement: Statement) -> Result<Vec<R>, StoreError> {
        let (sql, arguments) = values::bind(statement).map_err(sqlx::Error::Encode)?;
        let rows = within(self.timeout, sqlx::query_as_with(sql, arguments).fetch_all(&mut self.inner)).await;
        self.noting_failure(rows)
    }

    pub async fn script(&mut self, sql: String) -> Result<(), StoreError> {
        let done = within(self.timeout, self.inner.execute(AssertSqlSafe(sql))).await;
        self.noting_failure(done).map(drop)
    }
}
