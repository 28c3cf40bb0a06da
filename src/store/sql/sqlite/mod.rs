//! SQLite, called on the caller's own thread: to hand a statement to another thread costs more than to run it.

mod clock;
mod space;

use std::fs::File;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::types::{Assign, ToSql};
use rusqlite::{CachedStatement, OpenFlags, params_from_iter};
use tokio::sync::Semaphore;

use super::{Insert, Row, Statement, Value};
use crate::store::error::StoreError;

/// How long to wait for another process's lock on the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// `secure_delete` overwrites what is deleted, which would otherwise stay readable in the file.
const SESSION: &str = "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8192; \
    PRAGMA wal_autocheckpoint = 8000; PRAGMA secure_delete = ON";
const KEPT_STATEMENTS: usize = 128;
const LISTS_AT_ONCE: usize = 4;

pub struct Pool {
    path: PathBuf,
    lists: Arc<Semaphore>,
    idle: Mutex<Vec<rusqlite::Connection>>,
    _clock_file: File,
}

impl Pool {
    pub fn open(path: &Path) -> Result<Arc<Self>, StoreError> {
        let pool = Arc::new(Self {
            path: path.to_owned(),
            lists: Semaphore::new(LISTS_AT_ONCE).into(),
            idle: Mutex::default(),
            _clock_file: clock::agree(path)?,
        });
        pool.connect()?.set_up_file()?;
        Ok(pool)
    }

    pub fn connect(self: &Arc<Self>) -> rusqlite::Result<Connection> {
        let idle = self.idle.lock().pop();
        let inner = idle.map_or_else(|| open_existing(&self.path), Ok)?;
        Ok(Connection { inner: Some(inner), pool: self.clone() })
    }

    /// Runs a query on another thread, since a list may pass over any number of rows.
    pub async fn list<R: Row>(self: &Arc<Self>, statement: Statement) -> Result<Vec<R>, StoreError> {
        let (pool, turn) = (self.clone(), self.lists.clone().acquire_owned().await);
        let fetch = move || {
            let _turn = turn;
            pool.connect()?.fetch(statement)
        };
        Ok(tokio::task::spawn_blocking(fetch).await.map_err(|_| StoreError::Stopped)??)
    }

    pub fn close(&self) {
        self.idle.lock().clear();
    }
}

/// Opens a file and reads its schema, so a file that is no database fails here.
pub fn open_existing(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = rusqlite::Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(KEPT_STATEMENTS);
    connection.execute_batch(SESSION)?;
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(connection)
}

pub struct Connection {
    inner: Option<rusqlite::Connection>,
    pool: Arc<Pool>,
}

impl Deref for Connection {
    type Target = rusqlite::Connection;

    fn deref(&self) -> &Self::Target {
        self.inner.as_ref().expect("it is taken only when dropped")
    }
}

/// Returns the connection to the pool. One that is in a transaction is closed, which rolls that back.
impl Drop for Connection {
    fn drop(&mut self) {
        let reusable = self.inner.take().filter(rusqlite::Connection::is_autocommit);
        self.pool.idle.lock().extend(reusable);
    }
}

impl Connection {
    /// Prepares a statement. SQLite numbers `$2` by where it first appears, and `?2` by its digit.
    fn prepared(&self, sql: &str) -> rusqlite::Result<CachedStatement<'_>> {
        self.prepare_cached(&sql.replace('$', "?"))
    }

    pub fn execute(&self, Statement { sql, values }: Statement) -> rusqlite::Result<u64> {
        Ok(self.prepared(&sql)?.execute(params_from_iter(values))? as u64)
    }

    pub fn fetch<R: Row>(&self, Statement { sql, values }: Statement) -> rusqlite::Result<Vec<R>> {
        self.prepared(&sql)?.query_map(params_from_iter(values), |row| row.try_into())?.collect()
    }

    /// Inserts row by row: for a statement of several rows, SQLite copies each page that it changes, to undo it.
    pub fn insert(&self, Insert { before, width, cells, after }: Insert) -> rusqlite::Result<()> {
        let mut statement = self.prepared(&format!("{before} VALUES ({}) {after}", vec!["?"; width].join(",")))?;
        cells.chunks(width).try_for_each(|row| statement.execute(params_from_iter(row)).map(drop))
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Text(text) => text.to_sql(parameter),
            Self::Integer(integer) => integer.to_sql(parameter),
        }
    }
}
