//! Connections to either database, behind one way of running a statement.

use std::path::PathBuf;
use std::time::Duration;

use sqlx::error::BoxDynError;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPool, PgPoolOptions, PgRow};
use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteRow,
    SqliteSynchronous,
};
use sqlx::{Arguments, AssertSqlSafe, FromRow, Postgres, SqlSafeStr, Sqlite};

use super::StoreError;
use crate::protocol::Secret;

/// The version, then its text for SQLite and for PostgreSQL.
const MIGRATIONS: [(i64, &str, &str); 1] = [(
    1,
    include_str!("../../migrations/sqlite/0001_initial.sql"),
    include_str!("../../migrations/postgres/0001_initial.sql"),
)];

pub const SCHEMA_VERSION: i64 = MIGRATIONS[MIGRATIONS.len() - 1].0;

/// The writer and the reader each hold one. Lists share the rest.
const CONNECTIONS: u32 = 6;
const PATIENCE: Duration = Duration::from_secs(5);

/// Every statement finds its rows, in their order, by an index. Left to itself, the planner keeps the scan that it chose
/// while a table was still small, or had no children.
const POSTGRES_SESSION: &str = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; \
    SET enable_bitmapscan = off; SET enable_memoize = off; SET jit = off; SET plan_cache_mode = force_generic_plan; \
    SET enable_sort = off; SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '30s'";

pub enum Location {
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(Secret),
}

pub enum Database {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

pub enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

#[derive(Clone)]
pub enum Value {
    Text(Option<String>),
    Integer(Option<i64>),
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Integer(Some(integer))
    }
}

/// Values in the place of `$1`, `$2` and so on. The text never holds anything that a user wrote.
#[derive(Clone)]
pub struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Statement {
    pub fn new(sql: impl Into<String>, values: impl Into<Vec<Value>>) -> Self {
        Self { sql: sql.into(), values: values.into() }
    }
}

/// `before <rows> after`, where the rows are `cells` in order, `width` to a row.
pub struct Insert {
    pub before: String,
    pub width: usize,
    pub cells: Vec<Value>,
    pub after: String,
}

impl Database {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let database = match location {
            Location::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(PATIENCE)
                    .statement_cache_capacity(256)
                    .row_buffer_size(1024)
                    .pragma("cache_size", "-8192")
                    .pragma("wal_autocheckpoint", "8000");
                let pool = SqlitePoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(PATIENCE);
                Self::Sqlite(pool.test_before_acquire(false).connect_with(options).await?)
            }
            Location::Postgres(url) => {
                let options = url.expose().parse::<PgConnectOptions>()?.application_name("agnap");
                // A pool hides why it cannot connect, and retries until its time is up.
                sqlx::Connection::close(sqlx::ConnectOptions::connect(&options).await?).await?;
                let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(PATIENCE);
                let pool = pool.after_connect(|connection, _| {
                    Box::pin(async move { sqlx::Executor::execute(connection, POSTGRES_SESSION).await.map(drop) })
                });
                Self::Postgres(pool.connect_lazy_with(options))
            }
        };
        database.migrate().await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => StoreError::NewerRelease,
            error => StoreError::Migration(error.into()),
        })?;
        Ok(database)
    }

    async fn migrate(&self) -> Result<(), MigrateError> {
        let migration = |(version, sqlite, postgres): (i64, &'static str, &'static str)| {
            let sql = if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres };
            Migration::new(version, "schema".into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        let migrator = Migrator::with_migrations(MIGRATIONS.map(migration).into());
        match self {
            Self::Sqlite(pool) => migrator.run_direct(None, &mut *pool.acquire().await?, false).await,
            Self::Postgres(pool) => migrator.run_direct(None, &mut *pool.acquire().await?, false).await,
        }
    }

    pub async fn connect(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
        })
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

/// Expands one body for each database.
macro_rules! on_either {
    ($connection:expr, $statement:expr, |$inner:ident, $sql:ident, $arguments:ident| $body:expr) => {{
        let Statement { sql, values } = $statement;
        let $sql = AssertSqlSafe(sql);
        match $connection {
            Connection::Sqlite($inner) => {
                let $arguments = bind!(SqliteArguments::default(), values);
                $body
            }
            Connection::Postgres($inner) => {
                let $arguments = bind!(PgArguments::default(), values);
                $body
            }
        }
    }};
}

macro_rules! bind {
    ($arguments:expr, $values:expr) => {{
        let mut arguments = $arguments;
        for value in $values {
            match value {
                Value::Text(text) => arguments.add(text),
                Value::Integer(integer) => arguments.add(integer),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        arguments
    }};
}

impl Connection {
    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// Gives the number of rows changed.
    pub async fn execute(&mut self, statement: Statement) -> Result<u64, StoreError> {
        Ok(on_either!(self, statement, |inner, sql, arguments| {
            sqlx::query_with(sql, arguments).execute(&mut **inner).await?.rows_affected()
        }))
    }

    pub async fn fetch<Row>(&mut self, statement: Statement) -> Result<Vec<Row>, StoreError>
    where
        Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        Ok(on_either!(self, statement, |inner, sql, arguments| {
            sqlx::query_as_with(sql, arguments).fetch_all(&mut **inner).await?
        }))
    }

    /// Runs statements without values, in one round trip.
    pub async fn script(&mut self, sql: String) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(inner) => sqlx::query(AssertSqlSafe(sql)).execute(&mut **inner).await.map(drop)?,
            Self::Postgres(inner) => sqlx::Executor::execute(&mut **inner, AssertSqlSafe(sql)).await.map(drop)?,
        }
        Ok(())
    }

    pub async fn insert(&mut self, inserts: Vec<Insert>) -> Result<(), StoreError> {
        /// SQLite keeps a prepared statement for each number of rows up to this.
        const ROWS_PER_STATEMENT: usize = 32;

        if let Self::Postgres(connection) = self {
            if !inserts.is_empty() {
                let (sql, arguments) = as_arrays(inserts).map_err(sqlx::Error::Encode)?;
                sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut **connection).await?;
            }
            return Ok(());
        }
        for Insert { before, width, cells, after } in inserts {
            let (row, mut cells) = (format!("({})", vec!["?"; width].join(",")), cells.into_iter().peekable());
            while cells.peek().is_some() {
                let values: Vec<_> = cells.by_ref().take(width * ROWS_PER_STATEMENT).collect();
                let rows = vec![row.as_str(); values.len() / width].join(",");
                self.execute(Statement::new(format!("{before} VALUES {rows} {after}"), values)).await?;
            }
        }
        Ok(())
    }

    /// Closes the connection, which rolls back whatever it had begun, in place of giving it back to the pool.
    pub async fn discard(self) {
        let closed = match self {
            Self::Sqlite(inner) => inner.close().await,
            Self::Postgres(inner) => inner.close().await,
        };
        if let Err(error) = closed {
            tracing::debug!(%error, "a failed connection did not close cleanly");
        }
    }
}

/// PostgreSQL takes an array for each column, so one statement serves any number of rows and tables.
fn as_arrays(inserts: Vec<Insert>) -> Result<(String, PgArguments), BoxDynError> {
    let (mut parts, mut arguments) = (Vec::new(), PgArguments::default());
    for Insert { before, width, cells, after } in inserts {
        let mut columns = vec![(Vec::new(), Vec::new()); width];
        for (cell, column) in cells.into_iter().zip((0..width).cycle()) {
            match cell {
                Value::Text(text) => columns[column].0.push(text),
                Value::Integer(integer) => columns[column].1.push(integer),
            }
        }
        let mut arrays = Vec::new();
        for (texts, integers) in columns {
            if integers.is_empty() { arguments.add(texts) } else { arguments.add(integers) }?;
            arrays.push(format!("${}", arguments.len()));
        }
        parts.push(format!("part{} AS ({before} SELECT * FROM unnest({}) {after})", parts.len(), arrays.join(",")));
    }
    Ok((format!("WITH {} SELECT", parts.join(", ")), arguments))
}
