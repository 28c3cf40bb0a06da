//! Brings a database of any released format up to this release's, in one transaction.

use aws_lc_rs::digest::{SHA384, digest};

use super::StoreError;
use super::database::{Connection, Statement};

/// The statements that make each format, for SQLite and for PostgreSQL. A released one is never edited.
const SCHEMAS: [(&str, &str); 1] = [(
    include_str!("../../migrations/sqlite/0001_initial.sql"),
    include_str!("../../migrations/postgres/0001_initial.sql"),
)];

/// The format that this release writes.
pub const FORMAT: i64 = SCHEMAS.len() as i64;

pub async fn run(connection: &mut Connection) -> Result<(), StoreError> {
    let is_sqlite = connection.is_sqlite();
    let (begin, bytes) =
        if is_sqlite { ("BEGIN IMMEDIATE", "BLOB") } else { ("BEGIN; SELECT pg_advisory_xact_lock(-1)", "BYTEA") };
    connection.script(format!(
        "{begin}; CREATE TABLE IF NOT EXISTS _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
         installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL, \
         checksum {bytes} NOT NULL, execution_time BIGINT NOT NULL)"
    )).await?;
    let stored: Vec<(i64,)> = connection.fetch(Statement::new("SELECT version FROM _sqlx_migrations", [])).await?;
    let stored = stored.iter().map(|(version,)| *version).max().unwrap_or(0);
    if stored > FORMAT {
        return Err(StoreError::NewerRelease);
    }
    for (format, (sqlite, postgres)) in (1..).zip(SCHEMAS).filter(|(format, _)| *format > stored) {
        let schema = if is_sqlite { sqlite } else { postgres };
        let hex: String =
            digest(&SHA384, schema.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let checksum = if is_sqlite { format!("x'{hex}'") } else { format!("decode('{hex}', 'hex')") };
        connection
            .script(format!(
                "{schema}; INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
             VALUES ({format}, 'schema', TRUE, {checksum}, 0)"
            ))
            .await?;
    }
    connection.script("COMMIT".into()).await
}
