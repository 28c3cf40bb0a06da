//! Records in SQLite or PostgreSQL, under optimistic concurrency control.
//!
//! A transaction first runs on cached records, and takes any other to be absent. The store then locks, validates the
//! read set of a whole batch in one statement, and runs the batch again if a read was stale. So the cache saves parsing
//! and round trips, and never decides anything: each answer rests on rows read after its request arrived.

mod backup;
mod engine;
mod error;
pub mod format;
mod layout;
mod lists;
mod migrations;
mod sql;
#[cfg(test)]
#[path = "../../tests/store/mod.rs"]
mod tests;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use backup::BackupSummary;
pub use error::StoreError;
pub use lists::GrantFilter;
pub use sql::Location;

use crate::clock::Clock;
use crate::domain::metrics::Totals;
use crate::domain::{Record, Seed, Settings, Txn};
use engine::Shared;
use engine::backend::Backend;
use engine::reader::Reader;
use engine::writer::Writer;
use sql::{Database, Maintenance};

pub struct Store {
    shared: Arc<Shared<Database>>,
    reader: Reader,
    writer: Writer<Database>,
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
        migrations::run(&database, clock.now(), may_upgrade).await?;
        let shared = Shared::new(database, settings, clock);
        let ((reader, read), (writer, write)) = (Reader::new(shared.clone()), Writer::new(shared.clone()));
        tokio::spawn(read);
        // SQLite's commits block their thread.
        if shared.database.is_sqlite() {
            let (runtime, thread) = (tokio::runtime::Handle::current(), std::thread::Builder::new());
            thread.name("writer".into()).spawn(move || runtime.block_on(write)).map_err(sqlx::Error::Io)?;
        } else {
            tokio::spawn(write);
        }
        Ok(Self { shared, reader, writer })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.shared.settings.clone()
    }

    /// A record as this instance last saw it. It may be stale, so it serves only as a hint.
    pub fn cached<R: Record>(&self, id: &str) -> Option<Arc<R>> {
        let record: Arc<dyn Any + Send + Sync> = self.shared.cache.get(&R::key(id))?.record;
        record.downcast().ok()
    }

    /// Runs a look-up on current records, without locks. Whatever it would change is dropped.
    pub async fn read<T, E: From<StoreError>>(&self, look_up: impl Fn(&mut Txn) -> Result<T, E>) -> Result<T, E> {
        self.reader.read(&self.shared, look_up).await?
    }

    /// Runs a transaction. `Ok` comes back only once its changes are durable, and `Err` drops them. It is carried
    /// through even if the caller goes away.
    pub async fn write<T: Send + 'static, E: From<StoreError> + Send + 'static>(
        &self,
        transaction: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.write_many(1, transaction).await
    }

    /// Like [`Self::write`], for a transaction that does the work of `weight` ordinary ones.
    pub async fn write_many<T: Send + 'static, E: From<StoreError> + Send + 'static>(
        &self,
        weight: usize,
        transaction: impl Fn(&mut Txn) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.writer.write(weight, Seed::new(crate::random::bytes()), transaction).await?
    }

    /// How many look-ups and how many transactions are queued.
    pub fn waiting(&self) -> (usize, usize) {
        (self.reader.queue.waiting(), self.writer.queue.waiting())
    }

    /// How many batches this instance has committed.
    pub fn commits(&self) -> u64 {
        self.shared.commits.load(Ordering::Relaxed)
    }

    /// The metrics of what this instance has committed.
    pub fn totals(&self) -> &Totals {
        &self.shared.totals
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
        self.writer.queue.stop().await;
        self.reader.queue.stop().await;
        self.shared.database.close().await;
    }
}
