//! What a transaction sees of the store: typed records by id.
//!
//! Every write holds its record's lock, which debug builds assert. There are three exceptions: a record that is guarded
//! by its task's lock ([`Txn::get_under_task_lock`]), one under a new id that nobody else knows ([`Txn::put_new`]), and
//! those of the task that the transaction itself creates.

mod record;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::metrics::Series;
use crate::domain::{Cause, Error, GrantId, Seed, Settings, metrics};
use crate::protocol::Timestamp;
use crate::protocol::audit::{Detail, Event};
pub use record::{AnyRecord, Columns, Decode, Key, Lock, Record, Stored, Table, Unreadable, decode};

/// Where a transaction's records come from.
pub trait RecordReader {
    /// Gives a record that may be stale, and notes that the read needs validating under `lock`.
    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>>;

    /// Counts the time that this transaction takes against a CPU quota. Says whether that has room.
    fn charge_cpu(&mut self, _key: Lock) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct AuditRow {
    pub root: String,
    pub seq: u64,
    pub line: String,
}

/// What a transaction wants stored. `None` deletes.
#[derive(Clone, Default)]
pub struct Changes {
    pub records: HashMap<Key, Option<Arc<dyn AnyRecord>>>,
    pub audit: Vec<AuditRow>,
    pub counted: Vec<Series>,
}

pub struct Txn<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// The source of its random values, the same in every run of one transaction.
    pub seed: Seed,
    source: &'a mut dyn RecordReader,
    changes: Changes,
    unreadable: Option<Arc<Unreadable>>,
    /// In debug builds, the locks whose records it may write.
    guards: BTreeSet<Lock>,
}

impl<'a> Txn<'a> {
    pub fn new(source: &'a mut dyn RecordReader, settings: &'a Settings, now: Timestamp, seed: Seed) -> Self {
        Self { now, settings, seed, source, changes: Changes::default(), unreadable: None, guards: BTreeSet::new() }
    }

    /// Reads a record that nobody else changes until this transaction is stored.
    pub fn get_for_update<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, Some(R::lock(id)))
    }

    /// Takes the lock of a record that this transaction is about to write.
    pub fn lock<R: Record>(&mut self, id: &str) {
        self.get_for_update::<R>(id);
    }

    /// Reads a record that, once made, is only ever changed under the lock of this grant's task.
    pub fn get_under_task_lock<R: Record>(&mut self, id: &str, grant: &GrantId) -> Option<Arc<R>> {
        self.read(id, Some(Lock::task(grant)))
    }

    /// Reads a record without a lock, as it was at some moment during this transaction. Not for one that it changes.
    pub fn get<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, None)
    }

    /// Counts the time that this takes against the CPU quota of a task or a rule. What ends authority is never counted.
    pub fn charge_cpu(&mut self, key: Lock) -> Result<(), Error> {
        let description = "this task's recent requests were very costly to check: wait, and use simpler patterns";
        if self.source.charge_cpu(key) { Ok(()) } else { Err(Error::new(Cause::RateLimited, description)) }
    }

    /// Writes a record whose lock this transaction holds.
    pub fn put<R: Record>(&mut self, id: &str, record: impl Into<Arc<R>>) {
        self.change::<R>(id, Some(record.into()));
    }

    /// Writes a record under a new id that nobody else can know yet, and so needs no lock.
    pub fn put_new<R: Record>(&mut self, id: &str, record: impl Into<Arc<R>>) {
        self.guards.extend(cfg!(debug_assertions).then(|| R::lock(id)));
        self.put(id, record);
    }

    /// Changes a record that is made if it is absent. It is copied once, however often this transaction changes it.
    pub fn update<R: Record + Clone + Default, T>(&mut self, id: &str, change: impl FnOnce(&mut R) -> T) -> T {
        let mut record = self.get_for_update::<R>(id).unwrap_or_default();
        let slot = self.changes.records.entry(R::key(id)).or_default();
        *slot = None;
        let result = change(Arc::make_mut(&mut record));
        *slot = Some(record);
        result
    }

    /// Deletes a record whose lock this transaction holds.
    pub fn delete<R: Record>(&mut self, id: &str) {
        self.change::<R>(id, None);
    }

    /// Deletes a record under its lock, whether or not it can be read.
    pub fn erase<R: Record>(&mut self, id: &str) {
        if !matches!(self.if_readable(|txn| txn.get_for_update::<R>(id)), Some(None)) {
            self.delete::<R>(id);
        }
    }

    pub(super) fn append(&mut self, row: AuditRow) {
        self.changes.audit.push(row);
    }

    /// Has an event counted in the metrics, if this transaction commits.
    pub(super) fn count(&mut self, event: Event, actor: &str, detail: &Detail) {
        metrics::count(&mut self.changes.counted, event, actor, detail);
    }

    pub fn savepoint(&self) -> Changes {
        self.changes.clone()
    }

    /// Forgets every change since the savepoint.
    pub fn roll_back(&mut self, savepoint: Changes) {
        self.changes = savepoint;
    }

    /// The first unreadable record that the transaction met. The store then fails the transaction, whatever it gave.
    pub fn unreadable(&self) -> Option<&Unreadable> {
        self.unreadable.as_deref()
    }

    /// Runs a part that only reads. Gives `None` if it met an unreadable record, which then fails nothing.
    pub fn if_readable<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let earlier = self.unreadable.take();
        let value = read(self);
        std::mem::replace(&mut self.unreadable, earlier).is_none().then_some(value)
    }

    /// Runs `body` for each item. One that meets an unreadable record gives `None` and changes nothing, and the others go on.
    pub fn each<I, T>(&mut self, items: &[I], body: impl Fn(&mut Self, &I) -> T) -> Vec<Option<T>> {
        let start = self.savepoint();
        // A savepoint copies all changes so far, so each item gets its own only if one is needed.
        if let Some(all) = self.if_readable(|txn| items.iter().map(|item| Some(body(txn, item))).collect()) {
            return all;
        }
        self.roll_back(start);
        let alone = |item| {
            let before = self.savepoint();
            self.if_readable(|txn| body(txn, item)).or_else(|| {
                self.roll_back(before);
                None
            })
        };
        items.iter().map(alone).collect()
    }

    /// What `find` gives for each item that is there and can be read, for a list.
    pub fn find_each<I, T>(&mut self, items: &[I], find: impl Fn(&mut Self, &I) -> Option<T>) -> Vec<T> {
        items.iter().filter_map(|item| self.if_readable(|txn| find(txn, item))?).collect()
    }

    pub fn into_changes(self) -> Changes {
        self.changes
    }

    fn change<R: Record>(&mut self, id: &str, record: Option<Arc<R>>) {
        debug_assert!(
            self.guards.contains(&R::lock(id)) || R::lock(id) == Lock::task(&GrantId::new(self.now, &self.seed, None)),
            "{:?} is written without its lock",
            R::key(id)
        );
        self.changes.records.insert(R::key(id), record.map(|record| record as _));
    }

    fn read<R: Record>(&mut self, id: &str, lock: Option<Lock>) -> Option<Arc<R>> {
        let key = R::key(id);
        let record: Arc<dyn Any + Send + Sync> = match self.changes.records.get(&key) {
            Some(changed) => changed.clone()?,
            None => {
                self.guards
                    .extend(lock.filter(|_| cfg!(debug_assertions)).into_iter().flat_map(|it| [it, R::lock(id)]));
                self.source.read(key, lock, |doc| Ok(Arc::new(decode::<R>(doc)?)))?
            }
        };
        let note_unreadable = |other: Arc<dyn Any + Send + Sync>| {
            self.unreadable = self.unreadable.take().or(other.downcast().ok());
        };
        record.downcast().map_err(note_unreadable).ok()
    }
}
