//! What a decision sees of the store: typed records by id.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::directory::Directory;
use super::ids::{GrantId, Seed};
use super::settings::Settings;
use crate::protocol::{ErrorCode, GnapError, Timestamp};

/// In the order in which their locks are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// Single-use values.
    Marks,
    Reservations,
    Grants,
    Tallies,
    /// Everything of low volume: the directory, accounts, sessions.
    Registry,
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
    pub fn new(table: Table, name: &str) -> Self {
        // FNV-1a, since every instance and every release must agree on the number.
        let hash = name
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
        Self(((table as i64) << 56) | (hash >> 8).cast_signed())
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

pub trait Record: Serialize + DeserializeOwned + Send + Sync + 'static {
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
    fn hidden_bytes(&self) -> usize {
        0
    }

    fn key(id: &str) -> Key {
        Key { table: Self::TABLE, id: [Self::PREFIX, id].concat() }
    }
}

/// A [`Record`] of any type.
pub trait AnyRecord: Any + Send + Sync {
    fn encode(&self) -> serde_json::Result<String>;
    fn indexed_by(&self) -> Columns;
    fn extra_weight(&self) -> usize;
}

impl<R: Record> AnyRecord for R {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    fn indexed_by(&self) -> Columns {
        self.columns()
    }

    fn extra_weight(&self) -> usize {
        self.hidden_bytes()
    }
}

pub type Decode = fn(&str) -> serde_json::Result<Arc<dyn AnyRecord>>;

/// Gives its best guess of a record, and notes that the guess needs checking.
pub trait Source {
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
    source: &'a mut dyn Source,
    changes: Changes,
}

impl<'a> Txn<'a> {
    pub fn new(source: &'a mut dyn Source, settings: &'a Settings, now: Timestamp, seed: Seed) -> Self {
        Self { now, settings, seed, source, changes: Changes::default() }
    }

    /// Reads a record that nobody else changes until this decision is stored.
    pub fn get<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, Some(R::lock(id)))
    }

    /// Reads a record that is only ever changed together with this grant's tree.
    pub fn get_in_tree<R: Record>(&mut self, id: &str, grant: &GrantId) -> Option<Arc<R>> {
        self.read(id, Some(Lock::tree(grant)))
    }

    /// Reads a record as it was at some moment during this decision. Not for one that the decision changes.
    pub fn peek<R: Record>(&mut self, id: &str) -> Option<Arc<R>> {
        self.read(id, None)
    }

    /// Makes a tree or a rule answer for the time that this decision takes. What ends authority is never billed.
    pub fn bill(&mut self, payer: Lock) -> Result<(), GnapError> {
        let description = "this task's recent requests were very costly to check: wait, and use simpler patterns";
        if self.source.bill(payer) { Ok(()) } else { Err(GnapError::new(ErrorCode::TooManyAttempts, description)) }
    }

    pub fn directory(&mut self) -> Arc<Directory> {
        self.peek("").unwrap_or_default()
    }

    pub fn put<R: Record>(&mut self, id: &str, record: impl Into<Arc<R>>) {
        let record: Arc<R> = record.into();
        self.changes.records.insert(R::key(id), Some(record));
    }

    /// Changes a record that is made if it is absent. It is copied once, however often this decision changes it.
    pub fn update<R: Record + Clone + Default, T>(&mut self, id: &str, change: impl FnOnce(&mut R) -> T) -> T {
        let mut record = self.get::<R>(id).unwrap_or_default();
        let slot = self.changes.records.entry(R::key(id)).or_default();
        *slot = None;
        let result = change(Arc::make_mut(&mut record));
        *slot = Some(record);
        result
    }

    pub fn delete<R: Record>(&mut self, id: &str) {
        self.changes.records.insert(R::key(id), None);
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

    pub fn into_changes(self) -> Changes {
        self.changes
    }

    fn read<R: Record>(&mut self, id: &str, lock: Option<Lock>) -> Option<Arc<R>> {
        let key = R::key(id);
        let record: Arc<dyn Any + Send + Sync> = match self.changes.records.get(&key) {
            Some(changed) => changed.clone()?,
            None => self.source.read(key, lock, |json| Ok(Arc::new(serde_json::from_str::<R>(json)?)))?,
        };
        record.downcast().ok()
    }
}
