//! A copy of every row, as JSON Lines that either database can take back.
//!
//! The first line is a [`Header`], the last a [`Trailer`], and each line between them a [`Row`].

use std::io::{self, BufRead, Write};

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::engine::backend::Backend;
use super::error::StoreError;
use super::layout::{AUDIT, Cells, FORMAT, TABLES, TableLayout};
use super::sql::{Connection, Insert, Statement};
use super::{Store, format};
use crate::proof::base64url;

const PAGE: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("this is not a whole agnap backup: {0}")]
    Damaged(String),
    #[error("a newer release made this backup, in format {0}: restore it with that release or a later one")]
    NewerFormat(i64),
    #[error("the database is not empty, and a restore replaces nothing: give it a new `data_dir` or `database`")]
    NotEmpty,
}

#[derive(Serialize, Deserialize)]
struct Header {
    agnap_backup: i64,
    taken_at: String,
}

/// A table's name, and one of its rows.
#[derive(Serialize, Deserialize)]
struct Row(String, Cells);

#[derive(Serialize, Deserialize, PartialEq)]
struct Trailer {
    rows: u64,
    sha256: String,
}

pub struct BackupSummary {
    pub rows: u64,
    /// When the backup was taken, in the form of RFC 3339.
    pub taken_at: String,
}

/// The number of rows so far, and their hash.
struct Checksum(u64, Context);

impl Checksum {
    fn add(&mut self, line: &str) {
        self.0 += 1;
        self.1.update(line.as_bytes());
    }

    fn trailer(self) -> Trailer {
        Trailer { rows: self.0, sha256: base64url(self.1.finish().as_ref()) }
    }
}

fn line_of(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?)
}

impl Store {
    /// Writes a backup of one snapshot, and holds up no writer.
    pub async fn back_up(&self, out: &mut (impl Write + Send)) -> Result<BackupSummary, BackupError> {
        let mut connection = self.shared.database.connect(true).await?;
        let taken_at = self.shared.clock.now().to_string();
        writeln!(out, "{}", line_of(&Header { agnap_backup: FORMAT, taken_at: taken_at.clone() })?)?;
        let trailer = copy_out(&mut connection, out).await?;
        writeln!(out, "{}", line_of(&trailer)?)?;
        Ok(BackupSummary { rows: trailer.rows, taken_at })
    }

    /// Fills an empty database from a backup of any released format, in one transaction. `replacement` is the id of a
    /// registry record, and the JSON that it gets in place of the backup's.
    pub async fn restore(
        &self,
        backup: impl BufRead + Send,
        replacement: (&str, &str),
    ) -> Result<BackupSummary, BackupError> {
        let connection = &mut self.shared.database.connect(true).await?;
        let damaged = |why: &str| BackupError::Damaged(why.to_owned());
        let mut lines = backup.lines();
        let header: Header = (lines.next().transpose()?.and_then(|line| serde_json::from_str(&line).ok()))
            .ok_or_else(|| damaged("its first line is not a backup's"))?;
        if header.agnap_backup > FORMAT {
            return Err(BackupError::NewerFormat(header.agnap_backup));
        }
        connection.script("BEGIN".into()).await?;
        if !connection.fetch::<(String,)>(Statement::new("SELECT id FROM registry LIMIT 1", [])).await?.is_empty() {
            return Err(BackupError::NotEmpty);
        }

        let (mut checksum, mut page) = (Checksum(0, Context::new(&SHA256)), Vec::new());
        let trailer: Trailer = loop {
            let line = lines.next().transpose()?.ok_or_else(|| damaged("it is cut off"))?;
            let Ok(row) = serde_json::from_str::<Row>(&line) else {
                break serde_json::from_str(&line)
                    .map_err(|_| damaged(&format!("line {} is unreadable", checksum.0 + 2)))?;
            };
            checksum.add(&line);
            if TABLES.iter().all(|table| table.name != row.0) {
                return Err(damaged(&format!("line {} is of no known table", checksum.0 + 1)));
            }
            if (row.0.as_str(), row.1.0.as_str()) != ("registry", replacement.0) {
                page.push(row);
            }
            if page.len() == PAGE {
                insert(connection, std::mem::take(&mut page)).await?;
            }
        };
        if checksum.trailer() != trailer {
            return Err(damaged("its rows do not match its checksum"));
        }
        page.push(Row("registry".into(), (replacement.0.into(), 1, replacement.1.into(), None, None, None, None)));
        insert(connection, page).await?;
        format::upgrade(connection, header.agnap_backup, self.shared.clock.now()).await?;
        connection.script("COMMIT".into()).await?;
        Ok(BackupSummary { rows: trailer.rows, taken_at: header.taken_at })
    }
}

async fn copy_out(connection: &mut Connection, out: &mut (impl Write + Send)) -> Result<Trailer, BackupError> {
    let begin = if connection.is_sqlite() { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" };
    connection.script(begin.into()).await?;
    let mut checksum = Checksum(0, Context::new(&SHA256));
    for TableLayout { name: table, columns } in TABLES {
        let kinds = ["TEXT", "BIGINT", "TEXT", "TEXT", "TEXT", "TEXT", "BIGINT"];
        let select =
            |(name, kind): (&str, _)| if name.is_empty() { format!("CAST(NULL AS {kind})") } else { name.into() };
        let selected = Vec::from_iter(columns.into_iter().zip(kinds).map(select));
        let (order, after) =
            if table == AUDIT.name { ("root, seq", "(root, seq) > ($1, $2)") } else { ("id", "id > $1 AND $2 = $2") };
        let sql = format!("SELECT {} FROM {table} WHERE {after} ORDER BY {order} LIMIT {PAGE}", selected.join(", "));
        let mut last = Some((String::new(), 0));
        while let Some((id, number)) = last {
            let page: Vec<Cells> = connection.fetch(Statement::new(&sql, [id.into(), number.into()])).await?;
            last = page.last().map(|cells| (cells.0.clone(), cells.1));
            for cells in page {
                let line = line_of(&Row(table.to_owned(), cells))?;
                checksum.add(&line);
                writeln!(out, "{line}")?;
            }
        }
    }
    Ok(checksum.trailer())
}

async fn insert(connection: &mut Connection, mut rows: Vec<Row>) -> Result<(), StoreError> {
    for table in &TABLES {
        let cells = rows.extract_if(.., |row| row.0 == table.name).map(|row| row.1);
        connection.insert(Vec::from_iter(Insert::new(table, cells))).await?;
    }
    Ok(())
}
