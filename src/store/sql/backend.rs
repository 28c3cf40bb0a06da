//! The engine's steps as SQL: the statements that lock, validate and write records, many rows at a time.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{CLOCK_TOLERANCE, Connection, Database, Insert, Maintenance, Statement, postgres};
use crate::clock::Clock;
use crate::domain::{Columns, Key, Lock, Table};
use crate::store::engine::backend::{Backend, BackendConnection, BeforeLocking, Writes};
use crate::store::engine::cache::{ReadSet, StaleRow};
use crate::store::error::StoreError;
use crate::store::layout::{AUDIT, FORMAT, HISTORY};

const TABLES: [Table; 5] = [Table::OneTime, Table::Reservations, Table::Grants, Table::Counters, Table::Misc];
/// These stand for a table's number in the rows that tell of a newer format, and of the database's time.
const NEWER_FORMAT: i64 = -1;
const OTHER_TIME: i64 = -2;

/// The SQL that turns a JSON object in `$n` into rows of `key` and `value`.
fn members_of(position: usize, is_sqlite: bool) -> String {
    if is_sqlite { format!("json_each(${position})") } else { format!("json_each_text(CAST(${position} AS json))") }
}

/// The SQL for `id IN (select)`. Given `IN`, PostgreSQL walks through a table that was small when it last looked.
pub fn id_among(select: &str, is_sqlite: bool) -> String {
    if is_sqlite { format!("id IN ({select})") } else { format!("id = ANY (ARRAY({select}))") }
}

/// A JSON object of ids and versions, unless there are none.
fn json_object<'a>(members: impl Iterator<Item = (&'a Key, i64)>) -> Option<String> {
    let mut object = String::new();
    for (key, version) in members {
        let _ = write!(object, "{}{}:{version}", if object.is_empty() { '{' } else { ',' }, serde_json::json!(key.id));
    }
    (!object.is_empty()).then(|| object + "}")
}

impl Backend for Database {
    type Connection = Connection;
    type Maintenance = Maintenance;

    fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    async fn connect(&self, bulk: bool) -> Result<Connection, StoreError> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.connect()?),
            Self::Postgres(pool) if bulk => {
                Connection::Postgres(pool.connect().await?.without_timeouts().await?.into())
            }
            Self::Postgres(pool) => Connection::Postgres(pool.connect().await?.into()),
        })
    }
}

impl BackendConnection<Maintenance> for Connection {
    fn is_trusted(&self) -> bool {
        !matches!(self, Self::Postgres(inner) if !inner.is_trusted())
    }

    async fn lock(&mut self, step: BeforeLocking, brief: bool, locks: &BTreeSet<Lock>) -> Result<(), StoreError> {
        let mut script = match step {
            BeforeLocking::Begin if self.is_sqlite() => "BEGIN IMMEDIATE".to_owned(),
            BeforeLocking::Begin => postgres::begin(brief).to_owned(),
            BeforeLocking::Restart => format!("ROLLBACK; {}", postgres::begin(brief)),
            BeforeLocking::Continue => String::new(),
        };
        if !locks.is_empty() {
            script += &postgres::take_locks(locks);
        }
        if script.is_empty() { Ok(()) } else { self.script(script).await }
    }

    async fn stale_rows(&mut self, reads: &ReadSet) -> Result<Vec<StaleRow>, StoreError> {
        let (no_doc, doc) = (self.as_bytes("''"), self.as_bytes("stored.doc"));
        let (mut values, own_time) = (Vec::new(), Clock::system().now().millis());
        let mut selects = vec![format!(
            "SELECT CAST({NEWER_FORMAT} AS BIGINT), '', version, {no_doc} FROM {HISTORY} WHERE version > {FORMAT}"
        )];
        if !self.is_sqlite() {
            values.push(own_time.into());
            let time = "CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)";
            let tolerance = CLOCK_TOLERANCE.as_millis();
            selects.push(format!("SELECT {OTHER_TIME}, '', {time}, NULL WHERE abs({time} - $1) > {tolerance}"));
        }
        for table in TABLES {
            let versions = reads.iter().filter(|(key, _)| key.table == table).map(|(key, read)| (key, read.version()));
            let Some(versions) = json_object(versions) else { continue };
            values.push(versions.into());
            selects.push(format!(
                "SELECT CAST({} AS BIGINT), cached.key, stored.stamp, {doc} FROM {} cached LEFT JOIN {} stored \
                 ON stored.id = cached.key WHERE COALESCE(stored.stamp, 0) <> CAST(cached.value AS BIGINT)",
                table as i64,
                members_of(values.len(), self.is_sqlite()),
                table.layout().name,
            ));
        }
        let row = |(table, id, version, doc): (i64, String, Option<i64>, Option<Vec<u8>>)| match table {
            NEWER_FORMAT => Err(StoreError::NewerRelease),
            OTHER_TIME => Err(StoreError::Clock { ahead_millis: own_time - version.unwrap_or_default() }),
            _ => Ok((Key { table: TABLES[table as usize], id }, version.map(|it| (it, doc.unwrap_or_default())))),
        };
        self.fetch(Statement::new(selects.join(" UNION ALL "), values)).await?.into_iter().map(row).collect()
    }

    async fn write(&mut self, Writes { version, mut rows, audit }: Writes) -> Result<(), StoreError> {
        let mut inserts = Vec::new();
        for rows in rows.chunk_by_mut(|a, b| a.0.table == b.0.table) {
            let (layout, is_sqlite) = (rows[0].0.table.layout(), self.is_sqlite());
            if let Some(deleted) = json_object(rows.iter().filter(|(_, row)| row.is_none()).map(|(key, _)| (key, 0))) {
                let among = id_among(&format!("SELECT key FROM {}", members_of(1, is_sqlite)), is_sqlite);
                let sql = format!("DELETE FROM {} WHERE {among}", layout.name);
                self.execute(Statement::new(sql, [deleted.into()])).await?;
            }
            let cells = rows.iter_mut().filter_map(|(key, row)| {
                let (record, doc) = row.take()?;
                let Columns { owner, parent, state, due_at } = record.index_columns();
                Some((std::mem::take(&mut key.id), version, doc, owner, parent, state, due_at.map(|at| at.millis())))
            });
            inserts.extend(Insert::new(layout, cells).map(|insert| insert.or_update(layout)));
        }
        let entries = audit.into_iter().map(|row| (row.root, row.seq.cast_signed(), row.line, None, None, None, None));
        inserts.extend(Insert::new(&AUDIT, entries));
        self.insert(inserts).await
    }

    async fn commit(&mut self) -> Result<(), StoreError> {
        self.script("COMMIT".into()).await
    }

    async fn roll_back_and_find_held(&mut self, locks: &BTreeSet<Lock>) -> Result<BTreeSet<Lock>, StoreError> {
        self.script("ROLLBACK".into()).await?;
        Ok(self.fetch(postgres::find_held(locks)).await?.into_iter().map(|(number,)| Lock(number)).collect())
    }

    async fn maintain(&mut self, work: Maintenance) -> Result<u64, StoreError> {
        Ok(match (work, self) {
            (Maintenance::Execute(statement), connection) => connection.execute(statement()).await?,
            (Maintenance::Shrink, Self::Sqlite(file)) => file.shrink()?.into(),
            (Maintenance::EmptyLog, Self::Sqlite(file)) => file.empty_log()?.into(),
            // PostgreSQL's own vacuum does both.
            (Maintenance::Shrink, _) => 0,
            (Maintenance::EmptyLog, _) => 1,
        })
    }
}
