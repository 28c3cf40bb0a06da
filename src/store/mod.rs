//! Records in SQLite or PostgreSQL.
//!
//! A decision first runs against cached records, guessing that any other is absent. One statement then checks all
//! that a batch of decisions read, and they run again only if a guess was wrong. So the cache saves parsing and round
//! trips, and never decides anything: each answer rests on rows read after its request arrived.

mod backup;
pub mod engine;
pub mod format;
mod sql;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use backup::{BackupError, BackupSummary};
pub use sql::Location;
pub use sql::lists::GrantFilter;

use crate::clock::Clock;
use crate::domain::Txn;
use crate::domain::error::{Cause, Error};
use crate::domain::ids::Seed;
use crate::domain::settings::Settings;
use crate::domain::txn::{Record, Unreadable};
use engine::cache::Cache;
use engine::writer::Maintenance;
use sql::Database;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(Arc<dyn std::error::Error + Send + Sync>),
    #[error("the database did not answer within {} seconds", .0.as_secs())]
    Silent(Duration),
    #[error("a newer release of agnap has upgraded the database, so this one changes nothing: upgrade it too")]
    NewerRelease,
    #[error(
        "the database is that of an earlier release, and only a server's start upgrades it: \
         take a backup with that release, then run `agnap serve`"
    )]
    EarlierRelease,
    #[error(
        "this instance's clock is {} seconds {} the database's, so it changes nothing: set the clocks right",
        .ahead_millis.abs() / 1000,
        if *.ahead_millis > 0 { "ahead of" } else { "behind" }
    )]
    Clock { ahead_millis: i64 },
    #[error(
        "`database` leads to a pooler in transaction mode, such as PgBouncer, and agnap needs sessions of its own: \
         connect to PostgreSQL directly, or set `pool_mode = session`"
    )]
    Pooler,
    #[error("the stored record `{id}` is unreadable: {cause}")]
    Record { id: String, cause: String },
    #[error("another instance has held this task's lock for too long, and nothing was done: try again")]
    Locked,
    #[error("a decision panicked")]
    Panic,
    #[error("the store has stopped")]
    Stopped,
    #[error("too many requests wait for the database: try again shortly")]
    Overloaded,
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<&Unreadable> for StoreError {
    fn from(record: &Unreadable) -> Self {
        Self::Record { id: record.id.clone(), cause: record.cause.clone() }
    }
}

/// What a caller is told of the store's failure. Private causes go only to the log.
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let description = match error {
            StoreError::Overloaded | StoreError::Locked | StoreError::NewerRelease | StoreError::Clock { .. } => {
                error.to_string()
            }
            // The log has named the record, which may be somebody else's.
            StoreError::Record { .. } => {
                "a stored record that this depends on is unreadable, so nothing was done: the server's log names it"
                    .into()
            }
            error => {
                tracing::error!(%error, "a request failed in the store");
                "the server's database failed, so the outcome is not known: try again".into()
            }
        };
        Self::new(Cause::Unavailable, description)
    }
}

/// What the reader, the writer and their callers share.
pub(crate) struct Shared {
    database: Database,
    cache: Cache,
    settings: Arc<Settings>,
    clock: Clock,
    /// How many transactions this instance has committed.
    commits: AtomicU64,
}

pub struct Store {
    shared: Arc<Shared>,
    reader: engine::reader::Reader,
    writer: engine::writer::Writer,
}

impl Store {
    /// Connects, and makes the tables of a new database. One of an earlier format is refused unless `may_upgrade`.
    pub async fn open(
        location: &Location,
        settings: Arc<Settings>,
        clock: Clock,
        may_upgrade: bool,
    ) -> Result<Self, StoreError> {
        let database = Database::open(location).await?;
        sql::migrations::run(&database, clock.now(), may_upgrade).await?;
        let shared = Arc::new(Shared { database, cache: Cache::new(), settings, clock, commits: AtomicU64::new(0) });
        Ok(Self {
            reader: engine::reader::Reader::spawn(shared.clone()),
            writer: engine::writer::Writer::spawn(shared.clone())?,
            shared,
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.shared.settings.clone()
    }

    /// A record as this instance last saw it. It may be stale, so it serves only as a hint.
    pub fn cached<R: Record>(&self, id: &str) -> Option<Arc<R>> {
        let record: Arc<dyn Any + Send + Sync> = self.shared.cache.get(&R::key(id))?.record;
        record.downcast().ok()
    }

    /// Answers a question from current records. Whatever it would change is dropped.
    pub async fn read<T, E: From<StoreError>>(&self, question: impl Fn(&mut Txn) -> Result<T, E>) -> Result<T, E> {
        self.reader.read(&self.shared, question).await?
    }

    /// Makes a decision under the locks of what it reads. `Ok` comes back only once its changes are durable, and `Err`
    /// drops them. It is carried through even if the caller goes away.
    pub async fn write<T, E>(&self, decision: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.write_many(1, decision).await
    }

    /// As [`Self::write`], for a decision that does the work of `weight` ordinary ones.
    pub async fn write_many<T, E>(
        &self,
        weight: usize,
        decision: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.writer.decide(weight, Seed::new(crate::random::bytes()), decision).await?
    }

    /// How many look-ups and how many decisions are queued.
    pub fn waiting(&self) -> (usize, usize) {
        (self.reader.waiting(), self.writer.waiting())
    }

    /// How many transactions this instance has committed.
    pub fn commits(&self) -> u64 {
        self.shared.commits.load(Ordering::Relaxed)
    }

    /// How many records this instance has found unreadable.
    pub fn unreadable(&self) -> usize {
        self.shared.cache.unreadable_count()
    }

    /// Removes deleted rows from SQLite's files, and gives their space back. Says whether it got to the end.
    pub async fn erase_deleted(&self) -> Result<bool, StoreError> {
        while self.writer.maintain(Maintenance::Shrink).await? > 0 {}
        Ok(self.writer.maintain(Maintenance::EmptyLog).await? > 0)
    }

    /// Waits for the writes that are under way, and closes the connections.
    pub async fn close(&self) {
        self.writer.stop().await;
        self.reader.stop().await;
        self.shared.database.close().await;
    }
}
