//! What a decision sees of the store: typed records by id.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserializer, Serializer};

use super::directory::{Directory, Owner, OwnerRef};
use super::ids::{GrantId, Seed};
use super::settings::Settings;
use crate::domain::error::{Cause, Error};
use crate::protocol::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// Single-use values.
    OneTime,
    Reservations,
    Grants,
    Counters,
    /// The directory, accounts, sessions, and all else that calls do not write.
    Misc,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub table: Table,
    pub id: String,
}

/// Orders the writers of some records. Two names may share a lock, which costs only waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock(pub i64);

impl Lock {
    /// The number is part of the stored format, since all instances must agree on it: a class that orders the locks
    /// as decisions mostly come to need them, then the name's FNV-1a hash.
    pub fn new(table: Table, name: &str) -> Self {
        let class: i64 = match table {
            Table::OneTime => 0,
            Table::Reservations => 1,
            Table::Grants => 2,
            Table::Counters => 3,
            Table::Misc => 4,
        };
        let hash = name
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
        Self((class << 56) | (hash >> 8).cast_signed())
    }

    /// Guards a whole tree: its grants, their counters and its audit chain.
    pub fn tree(grant_id: &str) -> Self {
        Self::new(Table::Grants, GrantId::root_of(grant_id))
    }
}

/// What lists and housekeeping find a record by.
#[derive(Default)]
pub struct Columns {
    pub owner: Option<String>,
    pub parent: Option<String>,
    pub state: Option<String>,
    /// When housekeeping next looks at a grant or a reservation, or deletes any other record.
    pub due_at: Option<Timestamp>,
}

/// A value with a stored form. `store::format` declares the forms, so no change to a type here changes what is stored.
pub trait Stored: Sized {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;

    /// The value of a member that is left out, if one may be.
    fn when_missing() -> Option<Self> {
        None
    }

    fn is_left_out(&self) -> bool {
        false
    }
}

pub trait Record: Stored + Send + Sync + 'static {
    const TABLE: Table;
    /// Keeps the kinds of record in one table apart.
    const PREFIX: &'static str = "";

    fn columns(&self) -> Columns {
        Columns::default()
    }

    fn lock(id: &str) -> Lock {
        Lock::new(Self::TABLE, id)
    }

    /// The most memory that the record can come to hold beyond what its JSON suggests.
    fn heap_bytes(&self) -> usize {
        0
    }

    fn key(id: &str) -> Key {
        Key { table: Self::TABLE, id: [Self::PREFIX, id].concat() }
    }
}

/// A [`Record`] of any type.
pub trait AnyRecord: Any + Send + Sync {
    fn encode(&self) -> serde_json::Result<String>;
    fn index_columns(&self) -> Columns;
    fn heap_bytes(&self) -> usize;
}

impl<R: Record> AnyRecord for R {
    fn encode(&self) -> serde_json::Result<String> {
        let mut doc = Vec::with_capacity(256);
        self.store(&mut serde_json::Serializer::new(&mut doc))?;
        String::from_utf8(doc).map_err(serde::ser::Error::custom)
    }

    fn index_columns(&self) -> Columns {
        self.columns()
    }

    fn heap_bytes(&self) -> usize {
        Record::heap_bytes(self)
    }
}

/// Stands for a row that this release cannot read whole. A decision that meets one fails, and so never overwrites it.
#[derive(Debug)]
pub struct Unreadable {
    pub id: String,
    pub cause: String,
}

impl AnyRecord for Unreadable {
    fn encode(&self) -> serde_json::Result<String> {
        Err(serde::ser::Error::custom(&self.cause))
    }

    fn index_columns(&self) -> Columns {
        Columns::default()
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

pub fn decode<R: Stored>(doc: &[u8]) -> serde_json::Result<R> {
    let mut deserializer = serde_json::Deserializer::from_slice(doc);
    let record = R::load(&mut deserializer)?;
    deserializer.end().map(|()| record)
}

pub type Decode = fn(&[u8]) -> serde_json::Result<Arc<dyn AnyRecord>>;

/// Gives its best guess of a record, and notes that the guess needs checking.
pub trait RecordReader {
    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>>;

    /// Has the time that this decision takes counted against `payer`. Says whether that payer may go on.
    fn bill(&mut self, _payer: Lock) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct AuditRow {
    pub root: String,
    pub seq: u64,
    pub line: String,
}

/// What a decision wants stored. `None` deletes.
#[derive(Clone, Default)]
pub struct Changes {
    pub records: HashMap<Key, Option<Arc<dyn AnyRecord>>>,
    pub audit: Vec<AuditRow>,
}

pub struct Txn<'a> {
    pub now: Timestamp,
    pub settings: &'a Settings,
    /// The same in every run of one decision.
    pub seed: Seed,
    source: &'a mut dyn RecordReader,
    changes: Changes,
    unreadable: Option<Arc<Unreadable>>,
}

impl<'a> Txn<'a> {
    pub fn new(source: &'a mut dyn RecordReader, settings: &'a Settings, now: Timestamp, seed: Seed) -> Self {
        Self { now, settings, seed, source, changes: Changes::default(), unreadable: None }
    }

    /// Reads a record that nobody else changes until this decision is stored.
    pub fn get_for_update<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, Some(R::lock(id)))
    }

    /// Takes the lock of a record that this transaction is about to write.
    pub fn lock<R: Record>(&mut self, id: &str) {
        self.get_for_update::<R>(id);
    }

    /// Reads a record that is only ever changed together with this grant's tree.
    pub fn get_under_tree_lock<R: Record>(&mut self, id: &str, grant: &GrantId) -> Option<Arc<R>> {
        self.read(id, Some(Lock::tree(grant)))
    }

    /// Reads a record as it was at some moment during this decision. Not for one that the decision changes.
    pub fn get<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, None)
    }

    /// Makes a tree or a rule answer for the time that this decision takes. What ends authority is never billed.
    pub fn charge_cpu(&mut self, payer: Lock) -> Result<(), Error> {
        let description = "this task's recent requests were very costly to check: wait, and use simpler patterns";
        if self.source.bill(payer) { Ok(()) } else { Err(Error::new(Cause::RateLimited, description)) }
    }

    pub fn directory(&mut self) -> Arc<Directory> {
        self.get("").unwrap_or_default()
    }

    /// The owner of this name, disabled or not.
    pub fn owner_named(&mut self, name: &str) -> Option<Arc<Owner>> {
        self.get(Some(name).filter(|name| !name.contains(char::is_control))?)
    }

    /// This very owner, unless they were removed or disabled since.
    pub fn owner(&mut self, owner: &OwnerRef) -> Option<Arc<Owner>> {
        self.get::<Owner>(&owner.name).filter(|found| found.since == owner.since)
    }

    pub fn put<R: Record>(&mut self, id: &str, record: impl Into<Arc<R>>) {
        let record: Arc<R> = record.into();
        self.changes.records.insert(R::key(id), Some(record));
    }

    /// Changes a record that is made if it is absent. It is copied once, however often this decision changes it.
    pub fn update<R: Record + Clone + Default, T>(&mut self, id: &str, change: impl FnOnce(&mut R) -> T) -> T {
        let mut record = self.get_for_update::<R>(id).unwrap_or_default();
        let slot = self.changes.records.entry(R::key(id)).or_default();
        *slot = None;
        let result = change(Arc::make_mut(&mut record));
        *slot = Some(record);
        result
    }

    pub fn delete<R: Record>(&mut self, id: &str) {
        self.changes.records.insert(R::key(id), None);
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

    pub fn savepoint(&self) -> Changes {
        self.changes.clone()
    }

    /// Forgets every change since the savepoint.
    pub fn roll_back(&mut self, savepoint: Changes) {
        self.changes = savepoint;
    }

    /// The first unreadable record that the decision met. The store then fails the decision, whatever it gave.
    pub fn unreadable(&self) -> Option<&Unreadable> {
        self.unreadable.as_deref()
    }

    /// Runs a part of the decision that only reads. `None` if it met an unreadable record, which then fails nothing.
    pub fn if_readable<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let earlier = self.unreadable.take();
        let value = read(self);
        std::mem::replace(&mut self.unreadable, earlier).is_none().then_some(value)
    }

    /// Decides each item. One that meets an unreadable record gives `None` and changes nothing, and the others go on.
    pub fn each<I, T>(&mut self, items: &[I], decide: impl Fn(&mut Self, &I) -> T) -> Vec<Option<T>> {
        let start = self.savepoint();
        // A savepoint copies all changes so far, so each item gets its own only if one is needed.
        if let Some(all) = self.if_readable(|txn| items.iter().map(|item| Some(decide(txn, item))).collect()) {
            return all;
        }
        self.roll_back(start);
        let alone = |item| {
            let before = self.savepoint();
            self.if_readable(|txn| decide(txn, item)).or_else(|| {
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

    fn read<R: Record>(&mut self, id: &str, lock: Option<Lock>) -> Option<Arc<R>> {
        let key = R::key(id);
        let record: Arc<dyn Any + Send + Sync> = match self.changes.records.get(&key) {
            Some(changed) => changed.clone()?,
            None => self.source.read(key, lock, |doc| Ok(Arc::new(decode::<R>(doc)?)))?,
        };
        let note_unreadable = |other: Arc<dyn Any + Send + Sync>| {
            self.unreadable = self.unreadable.take().or(other.downcast().ok());
        };
        record.downcast().map_err(note_unreadable).ok()
    }
}
