//! Connections to either database, behind one way of running a statement.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgPool, PgRow};
use sqlx::{AssertSqlSafe, FromRow, Postgres};

use super::{StoreError, postgres, sqlite};
use crate::protocol::Secret;

/// How long to wait for a connection, or for another process's lock on a SQLite file.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub enum Location {
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(Secret),
}

impl Location {
    /// Tries the database without changing it. A SQLite file that is missing passes, since the server makes it.
    #[cfg(feature = "cli")]
    pub async fn probe(&self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        match self {
            Self::Sqlite(path) if !path.try_exists()? => {}
            Self::Sqlite(path) => drop(sqlite::open_existing(path)?),
            Self::Postgres(url) => sqlx::Connection::close(postgres::connect(url).await?).await?,
        }
        Ok(())
    }
}

pub enum Database {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(PgPool),
}

pub enum Connection {
    Sqlite(sqlite::Connection),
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

/// A tuple that either driver can fill.
pub trait Row:
    for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error> + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static
{
}

impl<T> Row for T where
    T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>
        + for<'r> FromRow<'r, PgRow>
        + Send
        + Unpin
        + 'static
{
}

impl Database {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        let database = match location {
            Location::Sqlite(path) => Self::Sqlite(sqlite::Pool::open(path)?),
            Location::Postgres(url) => Self::Postgres(postgres::open(url).await?),
        };
        super::migrations::run(&mut database.connect().await?).await?;
        Ok(database)
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    pub async fn connect(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.connect()?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
        })
    }

    pub async fn list<R: Row>(&self, statement: Statement) -> Result<Vec<R>, StoreError> {
        match self {
            Self::Sqlite(pool) => pool.list(statement).await,
            Self::Postgres(_) => self.connect().await?.fetch(statement).await,
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close(),
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

impl Connection {
    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// Gives the number of rows changed.
    pub async fn execute(&mut self, statement: Statement) -> Result<u64, StoreError> {
        Ok(match self {
            Self::Sqlite(inner) => inner.execute(statement)?,
            Self::Postgres(inner) => {
                let (sql, arguments) = postgres::bind(statement).map_err(sqlx::Error::Encode)?;
                sqlx::query_with(sql, arguments).execute(&mut **inner).await?.rows_affected()
            }
        })
    }

    pub async fn fetch<R: Row>(&mut self, statement: Statement) -> Result<Vec<R>, StoreError> {
        Ok(match self {
            Self::Sqlite(inner) => inner.fetch(statement)?,
            Self::Postgres(inner) => {
                let (sql, arguments) = postgres::bind(statement).map_err(sqlx::Error::Encode)?;
                sqlx::query_as_with(sql, arguments).fetch_all(&mut **inner).await?
            }
        })
    }

    /// Runs statements without values, in one round trip.
    pub async fn script(&mut self, sql: String) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(inner) => inner.execute_batch(&sql)?,
            Self::Postgres(inner) => sqlx::Executor::execute(&mut **inner, AssertSqlSafe(sql)).await.map(drop)?,
        }
        Ok(())
    }

    pub async fn insert(&mut self, inserts: Vec<Insert>) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(inner) => inserts.into_iter().try_for_each(|insert| inner.insert(insert))?,
            Self::Postgres(_) if inserts.is_empty() => {}
            Self::Postgres(inner) => {
                let (sql, arguments) = postgres::bind_as_arrays(inserts).map_err(sqlx::Error::Encode)?;
                sqlx::query_with(sql, arguments).execute(&mut **inner).await?;
            }
        }
        Ok(())
    }

    /// Gives up the connection, and rolls back whatever it had begun.
    pub async fn discard(self) {
        if let Self::Postgres(inner) = self
            && let Err(error) = inner.close().await
        {
            tracing::debug!(%error, "a failed connection did not close cleanly");
        }
    }
}
