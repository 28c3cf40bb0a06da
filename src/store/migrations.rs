//! Brings a database of any released format up to this release's, in one transaction.

use aws_lc_rs::digest::{SHA384, digest};

use super::engine::backend::Backend;
use super::error::StoreError;
use super::format;
use super::layout::{FORMAT, HISTORY};
use super::sql::{Connection, Database, Statement, postgres};
use crate::proof::hex;
use crate::protocol::Timestamp;

/// The statements that make each format, for SQLite and for PostgreSQL. A released one is never edited.
const SCHEMAS: [(&str, &str); FORMAT as usize] = [
    (
        include_str!("../../migrations/sqlite/0001_initial.sql"),
        include_str!("../../migrations/postgres/0001_initial.sql"),
    ),
    (
        include_str!("../../migrations/sqlite/0002_directory_rows.sql"),
        include_str!("../../migrations/postgres/0002_directory_rows.sql"),
    ),
];

pub async fn run(database: &Database, now: Timestamp, may_upgrade: bool) -> Result<(), StoreError> {
    let mut connection = database.connect(true).await?;
    // A database that is up to date needs no lock, so a start does not wait for a running instance.
    let stored = stored_format(&mut connection).await;
    if !may_upgrade && matches!(stored, Ok(1..FORMAT)) {
        return Err(StoreError::EarlierRelease);
    }
    if !matches!(stored, Ok(FORMAT)) {
        while let Err(error) = migrate(&mut connection, now).await {
            // A running instance of the earlier release may take the tables in another order.
            if !matches!(error, StoreError::Deadlock) {
                return Err(error);
            }
            connection.script("ROLLBACK".into()).await?;
        }
    }
    if let Connection::Sqlite(file) = &connection
        && let Err(error) = file.make_shrinkable()
    {
        tracing::warn!(%error, "the SQLite file could not be rewritten without its deleted rows; the next start tries again");
    }
    Ok(())
}

async fn stored_format(connection: &mut Connection) -> Result<i64, StoreError> {
    let exists = match connection.is_sqlite() {
        true => "SELECT name FROM sqlite_schema WHERE name = $1",
        false => "SELECT $1 WHERE to_regclass($1) IS NOT NULL",
    };
    if connection.fetch::<(String,)>(Statement::new(exists, [HISTORY.to_owned().into()])).await?.is_empty() {
        return Ok(0);
    }
    let formats: Vec<(i64,)> = connection.fetch(Statement::new(format!("SELECT version FROM {HISTORY}"), [])).await?;
    Ok(formats.into_iter().map(|(format,)| format).max().unwrap_or(0))
}

async fn migrate(connection: &mut Connection, now: Timestamp) -> Result<(), StoreError> {
    let is_sqlite = connection.is_sqlite();
    let create = |bytes| {
        format!(
            "CREATE TABLE IF NOT EXISTS {HISTORY} (version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
             installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL, \
             checksum {bytes} NOT NULL, execution_time BIGINT NOT NULL)"
        )
    };
    // Each transaction of a running instance reads the history, so its lock waits for those and holds back the next.
    let begin = match is_sqlite {
        true => format!("BEGIN IMMEDIATE; {}", create("BLOB")),
        false => {
            format!("{} SELECT pg_advisory_xact_lock(-1); {}; LOCK {HISTORY}", postgres::begin(false), create("BYTEA"))
        }
    };
    connection.script(begin).await?;
    let stored = stored_format(connection).await?;
    if stored > FORMAT {
        return Err(StoreError::NewerRelease);
    }
    for (format, (sqlite, postgres)) in (1..).zip(SCHEMAS).filter(|(format, _)| *format > stored) {
        let schema = if is_sqlite { sqlite } else { postgres };
        let hex = hex(digest(&SHA384, schema.as_bytes()).as_ref());
        let checksum = if is_sqlite { format!("x'{hex}'") } else { format!("decode('{hex}', 'hex')") };
        let note = format!(
            "INSERT INTO {HISTORY} (version, description, success, checksum, execution_time) \
             VALUES ({format}, 'schema', TRUE, {checksum}, 0)"
        );
        connection.script(format!("{schema}{note}")).await?;
    }
    if (1..FORMAT).contains(&stored) {
        format::upgrade(connection, stored, now).await?;
        tracing::info!("the database is upgraded from format {stored} to {FORMAT}");
    }
    connection.script("COMMIT".into()).await
}
