//! Records: their keys, their locks and their stored forms.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserializer, Serializer};

use crate::domain::GrantId;
use crate::protocol::Timestamp;

/// A table. Its number is the class of its locks, and so part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    OneTime = 0,
    Reservations = 1,
    Grants = 2,
    Counters = 3,
    /// The directory, accounts, sessions, and all else that calls do not write.
    Misc = 4,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub table: Table,
    pub id: String,
}

/// A lock, which orders the writers of some records. Two names may share a lock, which costs only waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock(pub i64);

impl Lock {
    /// The lock of this name. Its number is part of the stored format, since all instances must agree on it: a class
    /// that orders the locks as transactions mostly come to need them, then the name's FNV-1a hash.
    pub fn new(table: Table, name: &str) -> Self {
        let hash = name
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
        Self(((table as i64) << 56) | (hash >> 8).cast_signed())
    }

    /// The lock of a whole task: its grants, their counters and its audit chain.
    pub fn task(grant_id: &str) -> Self {
        Self::new(Table::Grants, GrantId::root_of(grant_id))
    }
}

/// What lists and cleanup find a record by.
#[derive(Default)]
pub struct Columns {
    pub owner: Option<String>,
    pub parent: Option<String>,
    pub state: Option<String>,
    /// When cleanup next looks at a grant or a reservation, or deletes any other record.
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
    /// The start of its ids, which keeps the kinds of record in one table apart.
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

/// A row that this release cannot read whole. A transaction that meets one fails, and so never overwrites it.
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
