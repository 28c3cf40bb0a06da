//! SQLite, called on the caller's own thread: to hand a statement to another thread costs more than to run it.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::types::{ToSql, ToSqlOutput};
use rusqlite::{CachedStatement, OpenFlags, params_from_iter};
use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{ConnectOptions, Connection as _};

use super::StoreError;
use super::database::{Insert, PATIENCE, Statement, Value};

const SESSION: &str = "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8192; \
    PRAGMA wal_autocheckpoint = 8000";
const KEPT_STATEMENTS: usize = 128;

/// It grows to one connection for each thread, since only the reader and the writer keep theirs while they wait.
pub struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<rusqlite::Connection>>,
}

impl Pool {
    pub async fn open(path: &Path, migrator: Migrator) -> Result<Arc<Self>, StoreError> {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true).busy_timeout(PATIENCE);
        let mut migrating = options.journal_mode(SqliteJournalMode::Wal).connect().await?;
        migrator.run_direct(None, &mut migrating, false).await?;
        let pool = Arc::new(Self { path: path.to_owned(), idle: Mutex::default() });
        // First, because the last connection to close empties the log into the database.
        pool.connect()?;
        migrating.close().await?;
        Ok(pool)
    }

    pub fn connect(self: &Arc<Self>) -> rusqlite::Result<Connection> {
        let idle = self.idle.lock().pop();
        let inner = idle.map_or_else(|| open_existing(&self.path), Ok)?;
        Ok(Connection { inner: Some(inner), pool: self.clone() })
    }

    pub fn close(&self) {
        self.idle.lock().clear();
    }
}

/// It reads the schema, so a file that is no database fails here.
pub fn open_existing(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = rusqlite::Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(PATIENCE)?;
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

/// One that is in a transaction is closed, which rolls that back.
impl Drop for Connection {
    fn drop(&mut self) {
        let reusable = self.inner.take().filter(rusqlite::Connection::is_autocommit);
        self.pool.idle.lock().extend(reusable);
    }
}

impl Connection {
    /// SQLite numbers `$2` by where it first appears, and `?2` by its digit.
    fn prepared(&self, sql: &str) -> rusqlite::Result<CachedStatement<'_>> {
        self.prepare_cached(&sql.replace('$', "?"))
    }

    pub fn execute(&self, Statement { sql, values }: Statement) -> rusqlite::Result<u64> {
        Ok(self.prepared(&sql)?.execute(params_from_iter(values))? as u64)
    }

    pub fn fetch<Row>(&self, Statement { sql, values }: Statement) -> rusqlite::Result<Vec<Row>>
    where
        Row: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>,
    {
        self.prepared(&sql)?.query_map(params_from_iter(values), |row| row.try_into())?.collect()
    }

    /// Row by row: for a statement of several rows, SQLite copies each page that it changes, to be able to undo it.
    pub fn insert(&self, Insert { before, width, cells, after }: Insert) -> rusqlite::Result<()> {
        let mut statement = self.prepared(&format!("{before} VALUES ({}) {after}", vec!["?"; width].join(",")))?;
        cells.chunks(width).try_for_each(|row| statement.execute(params_from_iter(row)).map(drop))
    }
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Text(text) => text.to_sql(),
            Self::Integer(integer) => integer.to_sql(),
        }
    }
}
