//! The statements that check and write records, many rows at a time.

use std::fmt::Write;
use std::sync::Arc;

use foldhash::HashMap;

use super::migrations::HISTORY;
use super::{CLOCK_TOLERANCE, Connection, Insert, Statement, Value};
use crate::authority::limits::without_limits;
use crate::clock::Clock;
use crate::domain::txn::{Changes, Columns, Decode, Key, Table, Unreadable};
use crate::store::engine::cache::{Cache, Stored, stamp_of};
use crate::store::{StoreError, format};

const TABLES: [Table; 5] = [Table::OneTime, Table::Reservations, Table::Grants, Table::Counters, Table::Misc];

#[derive(Clone, Copy)]
enum Column {
    Owner,
    Parent,
    State,
    DueAt,
}

impl Column {
    fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Parent => "parent",
            Self::State => "state",
            Self::DueAt => "cleanup_at",
        }
    }

    fn take(self, columns: &mut Columns) -> Value {
        match self {
            Self::Owner => Value::Text(columns.owner.take()),
            Self::Parent => Value::Text(columns.parent.take()),
            Self::State => Value::Text(columns.state.take()),
            Self::DueAt => Value::Integer(columns.due_at.map(|at| at.millis())),
        }
    }
}

pub fn table_name(table: Table) -> &'static str {
    layout(table).0
}

fn layout(table: Table) -> (&'static str, &'static [Column]) {
    use Column::{DueAt, Owner, Parent, State};
    match table {
        Table::OneTime => ("marks", &[DueAt]),
        Table::Reservations => ("reservations", &[Owner, DueAt]),
        Table::Grants => ("grants", &[Owner, Parent, State, DueAt]),
        Table::Counters => ("tallies", &[]),
        Table::Misc => ("registry", &[Owner, DueAt]),
    }
}

/// What somebody takes a record to be.
#[derive(Clone)]
pub struct Guess {
    pub stored: Option<Stored>,
    pub decode: Decode,
}

/// The function that turns a JSON object in `$n` into rows of `key` and `value`.
fn members_of(connection: &Connection, position: usize) -> String {
    if connection.is_sqlite() {
        format!("json_each(${position})")
    } else {
        format!("json_each_text(CAST(${position} AS json))")
    }
}

/// Given `IN`, PostgreSQL walks through a table that was small when it last looked.
pub fn id_among(select: &str, is_sqlite: bool) -> String {
    if is_sqlite { format!("id IN ({select})") } else { format!("id = ANY (ARRAY({select}))") }
}

fn json_object<'a>(members: impl Iterator<Item = (&'a String, i64)>) -> String {
    let mut object = String::from("{");
    for (position, (id, stamp)) in members.enumerate() {
        let _ = write!(object, "{}{}:{stamp}", if position == 0 { "" } else { "," }, serde_json::json!(id));
    }
    object + "}"
}

/// Stand for a table's number in the rows that tell of a newer format, and of the database's time.
const NEWER_FORMAT: i64 = -1;
const OTHER_TIME: i64 = -2;

/// Checks guesses against the database in one statement, and mends those that are wrong. Says whether any was.
///
/// The same statement checks that this instance may use the database at all: by its format, and by its clock.
pub async fn correct(
    connection: &mut Connection,
    cache: &Cache,
    guesses: &mut HashMap<Key, Guess>,
) -> Result<bool, StoreError> {
    let (no_doc, doc) = (connection.as_bytes("''"), connection.as_bytes("stored.doc"));
    let (mut values, own_time) = (Vec::new(), Clock::system().now().millis());
    let mut selects = vec![format!(
        "SELECT CAST({NEWER_FORMAT} AS BIGINT), '', version, {no_doc} FROM {HISTORY} WHERE version > {}",
        format::CURRENT
    )];
    if !connection.is_sqlite() {
        values.push(own_time.into());
        let time = "CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)";
        let tolerance = CLOCK_TOLERANCE.as_millis();
        selects.push(format!("SELECT {OTHER_TIME}, '', {time}, NULL WHERE abs({time} - $1) > {tolerance}"));
    }
    for table in TABLES {
        let mut stamps = (guesses.iter().filter(|(key, _)| key.table == table))
            .map(|(key, guess)| (&key.id, stamp_of(guess.stored.as_ref())))
            .peekable();
        if stamps.peek().is_some() {
            values.push(json_object(stamps).into());
            selects.push(format!(
                "SELECT CAST({} AS BIGINT), guess.key, stored.stamp, {doc} FROM {} guess \
                 LEFT JOIN {} stored ON stored.id = guess.key WHERE COALESCE(stored.stamp, 0) <> CAST(guess.value AS BIGINT)",
                table as i64,
                members_of(connection, values.len()),
                table_name(table),
            ));
        }
    }
    // The table, the id, the stamp and the document.
    type Row = (i64, String, Option<i64>, Option<Vec<u8>>);
    let wrong: Vec<Row> = connection.fetch(Statement::new(selects.join(" UNION ALL "), values)).await?;
    let any_wrong = !wrong.is_empty();
    for (number, id, stamp, doc) in wrong {
        match (number, stamp) {
            (NEWER_FORMAT, _) => return Err(StoreError::NewerRelease),
            (OTHER_TIME, Some(time)) => return Err(StoreError::Clock { ahead_millis: own_time - time }),
            _ => {}
        }
        let Some(table) = TABLES.into_iter().find(|table| *table as i64 == number) else { continue };
        let key = Key { table, id };
        if let Some(guess) = guesses.get_mut(&key) {
            guess.stored = stamp.map(|stamp| load(cache, &key, stamp, &doc.unwrap_or_default(), guess.decode));
            if guess.stored.is_none() {
                cache.forget(&key);
            }
        }
    }
    Ok(any_wrong)
}

/// Parses a row. One that cannot be read becomes an [`Unreadable`], which fails only the decisions that read it.
fn load(cache: &Cache, key: &Key, stamp: i64, doc: &[u8], decode: Decode) -> Stored {
    match without_limits(|| decode(doc)) {
        Ok(record) => {
            let stored = Stored::new(stamp, record, doc.len());
            cache.loaded(key, stored.clone());
            stored
        }
        Err(error) => {
            let unreadable = Unreadable { id: key.id.clone(), cause: error.to_string() };
            cache.report_unreadable(key, &unreadable);
            Stored::new(stamp, Arc::new(unreadable), 0)
        }
    }
}

/// Writes changes. They go into the cache at once: should the commit fail, their new stamp will match no row.
pub async fn write(connection: &mut Connection, cache: &Cache, changes: Changes) -> Result<(), StoreError> {
    let stamp = i64::from_le_bytes(crate::random::bytes()) | 1;
    let mut inserts = Vec::new();
    for table in TABLES {
        let (name, columns) = layout(table);
        let (mut cells, mut deleted) = (Vec::new(), Vec::new());
        let mut records: Vec<_> = changes.records.iter().filter(|(key, _)| key.table == table).collect();
        // In order, new rows fill the last page of an index in place of splitting it.
        records.sort_unstable_by_key(|(key, _)| &key.id);
        for (key, record) in records {
            let Some(record) = record else {
                cache.forget(key);
                deleted.push((&key.id, 0));
                continue;
            };
            let doc =
                record.encode().map_err(|error| StoreError::Record { id: key.id.clone(), cause: error.to_string() })?;
            cache.written(key, Stored::new(stamp, record.clone(), doc.len()));
            let mut indexed = record.index_columns();
            cells.extend([key.id.clone().into(), stamp.into(), doc.into()]);
            cells.extend(columns.iter().map(|column| column.take(&mut indexed)));
        }
        if !cells.is_empty() {
            let names = || ["stamp", "doc"].into_iter().chain(columns.iter().map(|column| column.name()));
            let before = format!("INSERT INTO {name} (id, {})", names().collect::<Vec<_>>().join(", "));
            let updates = names().map(|column| format!("{column} = excluded.{column}")).collect::<Vec<_>>().join(", ");
            let after = format!("ON CONFLICT (id) DO UPDATE SET {updates}");
            inserts.push(Insert { before, width: 3 + columns.len(), cells, after });
        }
        if !deleted.is_empty() {
            let ids = format!("SELECT key FROM {}", members_of(connection, 1));
            let sql = format!("DELETE FROM {name} WHERE {}", id_among(&ids, connection.is_sqlite()));
            connection.execute(Statement::new(sql, [json_object(deleted.into_iter()).into()])).await?;
        }
    }
    if !changes.audit.is_empty() {
        let cells =
            changes.audit.into_iter().flat_map(|row| [row.root.into(), row.seq.cast_signed().into(), row.line.into()]);
        let before = "INSERT INTO audit (root, seq, line)".into();
        inserts.push(Insert { before, width: 3, cells: cells.collect(), after: String::new() });
    }
    connection.insert(inserts).await
}
