//! Connections to either database, behind one way of running a statement.

pub mod lists;
pub mod migrations;
pub mod postgres;
pub mod rows;
pub mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sqlx::FromRow;
use sqlx::postgres::PgRow;

use super::StoreError;
use crate::protocol::Secret;

/// How far an instance's clock may be from the database's. Spent signatures are remembered for twice this much longer.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(15);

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
            Self::Postgres(url) => postgres::Pool::open(url).await?.close().await,
        }
        Ok(())
    }
}

pub enum Database {
    Sqlite(Arc<sqlite::Pool>),
    Postgres(Arc<postgres::Pool>),
}

pub enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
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
        Ok(match location {
            Location::Sqlite(path) => Self::Sqlite(sqlite::Pool::open(path)?),
            Location::Postgres(url) => Self::Postgres(postgres::Pool::open(url).await?),
        })
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    pub async fn connect(&self) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.connect()?),
            Self::Postgres(pool) => Connection::Postgres(pool.connect().await?.into()),
        })
    }

    /// A connection for a migration, a backup or a restore, whose statements may take long.
    pub async fn connect_for_bulk(&self) -> Result<Connection, StoreError> {
        let mut connection = self.connect().await?;
        if let Connection::Postgres(inner) = &mut connection {
            inner.lift_timeouts().await?;
        }
        Ok(connection)
    }

    pub async fn list<R: Row>(&self, statement: Statement) -> Result<Vec<R>, StoreError> {
        match self {
            Self::Sqlite(pool) => pool.list(statement).await,
            Self::Postgres(pool) => pool.list(statement).await,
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

    /// Whether no other connection has failed since this one was made. After a failure, all are made anew.
    pub fn is_trusted(&self) -> bool {
        match self {
            Self::Sqlite(_) => true,
            Self::Postgres(inner) => inner.is_trusted(),
        }
    }

    /// The SQL for a text column as bytes, so that a damaged value fails its own row and not the statement.
    pub fn as_bytes(&self, column: &str) -> String {
        if self.is_sqlite() { format!("CAST({column} AS BLOB)") } else { format!("convert_to({column}, 'UTF8')") }
    }

    /// Gives the number of rows changed.
    pub async fn execute(&mut self, statement: Statement) -> Result<u64, StoreError> {
        match self {
            Self::Sqlite(inner) => Ok(inner.execute(statement)?),
            Self::Postgres(inner) => inner.execute(statement).await,
        }
    }

    pub async fn fetch<R: Row>(&mut self, statement: Statement) -> Result<Vec<R>, StoreError> {
        match self {
            Self::Sqlite(inner) => Ok(inner.fetch(statement)?),
            Self::Postgres(inner) => inner.fetch(statement).await,
        }
    }

    /// Runs statements without values, in one round trip.
    pub async fn script(&mut self, sql: String) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(inner) => Ok(inner.execute_batch(&sql)?),
            Self::Postgres(inner) => inner.script(sql).await,
        }
    }

    pub async fn insert(&mut self, inserts: Vec<Insert>) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(inner) => Ok(inserts.into_iter().try_for_each(|insert| inner.insert(insert))?),
            Self::Postgres(_) if inserts.is_empty() => Ok(()),
            Self::Postgres(inner) => inner.insert(inserts).await,
        }
    }
}
