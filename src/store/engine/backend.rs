//! What the engine needs of a database. `store::sql` implements it, and so does the simulation in `tests/store`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::cache::{ReadSet, StaleRow};
use crate::domain::txn::{AuditRow, Changes};
use crate::domain::{AnyRecord, Key, Lock};
use crate::store::error::StoreError;

/// The future of one round trip to the database.
pub trait RoundTrip<T>: Future<Output = Result<T, StoreError>> + Send {}
impl<T, F: Future<Output = Result<T, StoreError>> + Send> RoundTrip<T> for F {}

pub trait Backend: Send + Sync + 'static {
    type Connection: BackendConnection<Self::Maintenance>;
    /// Clean-up that is no transaction.
    type Maintenance: Send;

    /// SQLite runs in this process, and has one lock for the whole database.
    fn is_sqlite(&self) -> bool;
    /// Gives a connection. The statements of one for `bulk` work, such as a migration or a backup, may take long.
    fn connect(&self, bulk: bool) -> impl RoundTrip<Self::Connection>;

    /// The monotonic time, by which waiting and CPU time are measured.
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// A connection. Dropping it rolls back whatever it had begun.
pub trait BackendConnection<Maintenance>: Send {
    /// Whether no other connection has failed since this one was made. After a failure, all are made anew.
    fn is_trusted(&self) -> bool;
    /// Takes `step`, then the locks in rising order, or soon fails with [`StoreError::LockTimeout`]. The database may
    /// end a `brief` transaction that stalls.
    fn lock(&mut self, step: BeforeLocking, brief: bool, locks: &BTreeSet<Lock>) -> impl RoundTrip<()>;
    /// Gives the rows whose versions are not those that were read, all as of one moment. It fails if this instance may
    /// not use the database at all, by its format or by its clock.
    fn stale_rows(&mut self, reads: &ReadSet) -> impl RoundTrip<Vec<StaleRow>>;
    fn write(&mut self, writes: Writes) -> impl RoundTrip<()>;
    /// Commits. After any error but [`StoreError::RolledBack`], nobody knows whether it did.
    fn commit(&mut self) -> impl RoundTrip<()>;
    /// Ends the transaction, and gives those of these locks that another connection holds.
    fn roll_back_and_find_held(&mut self, locks: &BTreeSet<Lock>) -> impl RoundTrip<BTreeSet<Lock>>;
    fn maintain(&mut self, work: Maintenance) -> impl RoundTrip<u64>;
}

/// What becomes of the database's transaction before more locks are taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BeforeLocking {
    Begin,
    Continue,
    /// Roll back, and begin again.
    Restart,
}

/// A record, and its JSON.
pub type Encoded = (Arc<dyn AnyRecord>, String);

/// Changes, ready to be written.
pub struct Writes {
    /// The rows' new version: random, and never 0.
    pub version: i64,
    /// `None` deletes. They are sorted, so that new rows fill the last page of an index in place of splitting it.
    pub rows: Vec<(Key, Option<Encoded>)>,
    pub audit: Vec<AuditRow>,
}

impl Writes {
    pub fn encode(Changes { records, audit, .. }: Changes) -> Result<Self, StoreError> {
        let mut rows = Vec::with_capacity(records.len());
        for (key, record) in records {
            let doc = record.as_ref().map(|record| record.encode()).transpose();
            let doc = doc.map_err(|error| StoreError::Record { id: key.id.clone(), cause: error.to_string() })?;
            rows.push((key, record.zip(doc)));
        }
        rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { version: i64::from_le_bytes(crate::random::bytes()) | 1, rows, audit })
    }
}
