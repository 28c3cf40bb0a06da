//! Connections to either database, behind one way of running a statement.

pub mod backend;
pub mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sqlx::FromRow;
use sqlx::postgres::PgRow;

use super::error::StoreError;
use super::layout::{Cells, TableLayout};
use crate::protocol::Secret;

/// How far an instance's clock may be from the database's. `domain::one_time` allows for twice this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(15);

fn check_clock(ahead_millis: i64) -> Result<(), StoreError> {
    let is_close = u128::from(ahead_millis.unsigned_abs()) <= CLOCK_TOLERANCE.as_millis();
    if is_close { Ok(()) } else { Err(StoreError::Clock { ahead_millis }) }
}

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

/// SQL, with values for `$1`, `$2` and so on. The text never holds anything that a user wrote.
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

/// Clean-up that is no transaction.
pub enum Maintenance {
    /// Gives the number of rows changed. The statement is made once the clock has been checked.
    Execute(Box<dyn FnOnce() -> Statement + Send>),
    /// Gives 1 if a SQLite file can shrink further.
    Shrink,
    /// Gives 1 once SQLite's write-ahead log is empty.
    EmptyLog,
}

/// The statement `before <rows> after`, where the rows are `cells` in order, `width` to a row.
pub struct Insert {
    before: String,
    width: usize,
    cells: Vec<Value>,
    after: String,
}

impl Insert {
    /// The insertion of these rows into a table, unless there are none.
    pub fn new(layout: &TableLayout, rows: impl Iterator<Item = Cells>) -> Option<Self> {
        let mut cells = Vec::new();
        for (id, version, doc, owner, parent, state, due_at) in rows {
            let [id, doc, owner, parent, state] = [Some(id), Some(doc), owner, parent, state].map(Value::Text);
            let row = [id, version.into(), doc, owner, parent, state, Value::Integer(due_at)].into_iter();
            cells.extend(row.zip(layout.columns).filter(|(_, name)| !name.is_empty()).map(|(cell, _)| cell));
        }
        let names = (!cells.is_empty()).then(|| Vec::from_iter(layout.column_names()))?;
        let before = format!("INSERT INTO {} ({})", layout.name, names.join(", "));
        Some(Self { before, width: names.len(), cells, after: String::new() })
    }

    /// Makes each row replace the one that has its id.
    fn or_update(self, layout: &TableLayout) -> Self {
        let updates = Vec::from_iter(layout.column_names().skip(1).map(|name| format!("{name} = excluded.{name}")));
        Self { after: format!("ON CONFLICT (id) DO UPDATE SET {}", updates.join(", ")), ..self }
    }
}

/// A tuple that either driver can fill.
pub trait Row: SqliteRow + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static {}
impl<T: SqliteRow + for<'r> FromRow<'r, PgRow> + Send + Unpin + 'static> Row for T {}

pub trait SqliteRow: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error> {}
impl<T: for<'r> TryFrom<&'r rusqlite::Row<'r>, Error = rusqlite::Error>> SqliteRow for T {}

impl Database {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        Ok(match location {
            Location::Sqlite(path) => Self::Sqlite(sqlite::Pool::open(path)?),
            Location::Postgres(url) => Self::Postgres(postgres::Pool::open(url).await?),
        })
    }

    /// Runs a query on a connection of its own, beside the reader and the writer.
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

    /// The SQL for a text column as bytes, so that a damaged value fails its own row and not the statement.
    pub fn as_bytes(&self, column: &str) -> String {
        if self.is_sqlite() { format!("CAST({column} AS BLOB)") } else { format!("convert_to({column}, 'UTF8')") }
    }

    /// Runs a statement, and gives the number of rows changed.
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
