//! Records in SQLite or PostgreSQL.
//!
//! A decision first runs against cached records, guessing that any other is absent. One statement then checks all
//! that a batch of decisions read, and they run again only if a guess was wrong. So the cache saves parsing and round
//! trips, and never decides anything: each answer rests on rows read after its request arrived.

mod backup;
mod cache;
mod database;
mod debts;
mod lists;
mod migrations;
mod postgres;
mod queue;
mod reader;
mod rows;
mod sqlite;
mod writer;

use std::any::Any;
use std::sync::Arc;

pub use backup::{BackupError, BackupSummary};
pub use database::Location;
pub use lists::GrantFilter;

use crate::clock::Clock;
use crate::grant::Txn;
use crate::grant::ids::Seed;
use crate::grant::settings::Settings;
use crate::grant::txn::Record;
use crate::protocol::{ErrorCode, ErrorResponse, GnapError};
use cache::Cache;
use database::Database;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(Arc<dyn std::error::Error + Send + Sync>),
    #[error("the database was last used by a newer release of agnap, and is left as it is")]
    NewerRelease,
    #[error("the stored record `{id}` is unreadable: {cause}")]
    Record { id: String, cause: String },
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

/// The one place where a private cause becomes a wire error.
impl From<StoreError> for GnapError {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::Overloaded) {
            return Self::new(ErrorCode::TemporarilyUnavailable, error);
        }
        tracing::error!(%error, "a request failed in the store");
        Self::new(
            ErrorCode::TemporarilyUnavailable,
            "the server's database failed, so the outcome is not known: try again",
        )
    }
}

impl From<StoreError> for ErrorResponse {
    fn from(error: StoreError) -> Self {
        GnapError::from(error).into()
    }
}

/// What the reader, the writer and their callers share.
struct Shared {
    database: Database,
    cache: Cache,
    settings: Arc<Settings>,
    clock: Clock,
}

pub struct Store {
    shared: Arc<Shared>,
    reader: reader::Reader,
    writer: writer::Writer,
}

impl Store {
    /// Connects, and applies any migration that is due.
    pub async fn open(location: &Location, settings: Arc<Settings>, clock: Clock) -> Result<Self, StoreError> {
        let shared =
            Arc::new(Shared { database: Database::open(location).await?, cache: Cache::new(), settings, clock });
        Ok(Self {
            reader: reader::Reader::spawn(shared.clone()),
            writer: writer::Writer::spawn(shared.clone())?,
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

    /// Waits for the writes that are under way, and closes the connections.
    pub async fn close(&self) {
        self.writer.stop().await;
        self.reader.stop().await;
        self.shared.database.close().await;
    }
}
