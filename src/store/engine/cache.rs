//! Parsed records, each with the version of the row that it came from.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter, sync};

use crate::authority::limits::without_limits;
use crate::domain::txn::Unreadable;
use crate::domain::{AnyRecord, Decode, Key, Table};

const IN_USE_BYTES: u64 = 24 << 20;
const RECENT_BYTES: u64 = 4 << 20;
const MAX_REPORTED: usize = 10_000;
/// Parsed JSON takes about this many times its text.
const EXPANSION: usize = 4;
/// One part in this many of a record's `heap_bytes` counts, since an ordinary pattern uses little of what it could.
const HEAP_DISCOUNT: usize = 8;

#[derive(Clone)]
pub struct Versioned {
    version: i64,
    pub record: Arc<dyn AnyRecord>,
    weight: u64,
}

impl Versioned {
    pub fn new(version: i64, record: Arc<dyn AnyRecord>, json_len: usize) -> Self {
        Self { version, weight: (256 + EXPANSION * json_len + record.heap_bytes() / HEAP_DISCOUNT) as u64, record }
    }
}

/// What a transaction was given for a key, and how to parse the row should that prove stale.
#[derive(Clone)]
pub struct CachedRead(Option<Versioned>, Decode);

impl CachedRead {
    /// The version that was read, or 0 if the record was taken to be absent.
    pub fn version(&self) -> i64 {
        self.0.as_ref().map_or(0, |found| found.version)
    }

    pub fn record(&self) -> Option<Arc<dyn AnyRecord>> {
        Some(self.0.as_ref()?.record.clone())
    }
}

pub type ReadSet = HashMap<Key, CachedRead>;
/// The key of a stale read, with the row's current version and document if it exists.
pub type StaleRow = (Key, Option<(i64, Vec<u8>)>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Versioned> for BySize {
    fn weight(&self, _: &Key, entry: &Versioned) -> u64 {
        entry.weight
    }
}

type Tier = sync::Cache<Key, Versioned, BySize>;

/// Makes a tier, of which `hot_share` is kept for what is read again.
fn tier(bytes: u64, hot_share: f64) -> Tier {
    // One shard, since a record larger than its shard would never be kept.
    let options = OptionsBuilder::new()
        .estimated_items_capacity(1024)
        .weight_capacity(bytes)
        .hot_allocation(hot_share)
        .shards(1)
        .build();
    Tier::with_options(options.expect("the options are constants"), BySize, Default::default(), Default::default())
}

/// The records in use and, apart from them, those that were only written. Many of those are never read, and among the
/// rest they would spread the heap and slow every allocation.
///
/// One-time values are not kept: nearly every one is read once, and is absent then. A reservation is kept until settled.
pub struct Cache {
    in_use: Tier,
    recent: Tier,
    /// The unreadable records that the log has named. They are not cached, so one that is mended works at once.
    reported: Mutex<HashSet<Key>>,
}

impl Cache {
    pub fn new() -> Self {
        Self { in_use: tier(IN_USE_BYTES, 0.97), recent: tier(RECENT_BYTES, 0.5), reported: Mutex::default() }
    }

    pub fn get(&self, key: &Key) -> Option<Versioned> {
        match key.table {
            Table::OneTime => None,
            Table::Reservations => self.recent.peek(key),
            _ => self.in_use.get(key).or_else(|| {
                let (key, entry) = self.recent.remove(key)?;
                self.in_use.insert(key, entry.clone());
                Some(entry)
            }),
        }
    }

    pub fn read(&self, key: &Key, decode: Decode) -> CachedRead {
        CachedRead(self.get(key), decode)
    }

    /// Replaces stale reads, and what is cached for them, with the current rows.
    pub fn refresh(&self, reads: &mut ReadSet, stale: Vec<StaleRow>) {
        for (key, row) in stale {
            let Some(CachedRead(found, decode)) = reads.get_mut(&key) else { continue };
            *found = row.map(|(version, doc)| self.parse(&key, version, &doc, *decode));
            if found.is_none() {
                self.forget(&key);
            }
        }
    }

    /// Parses a row. One that cannot be read becomes an [`Unreadable`], which fails only the transactions that read it.
    fn parse(&self, key: &Key, version: i64, doc: &[u8], decode: Decode) -> Versioned {
        let cause = match without_limits(|| decode(doc)).map(|record| Versioned::new(version, record, doc.len())) {
            Ok(entry) => {
                self.loaded(key, entry.clone());
                return entry;
            }
            Err(error) => error.to_string(),
        };
        self.forget(key);
        let (mut reported, table, id) = (self.reported.lock(), key.table.layout().name, key.id.clone());
        if reported.len() < MAX_REPORTED && reported.insert(key.clone()) {
            tracing::error!(table, id, cause, "a stored record is unreadable, and what depends on it is refused");
        }
        Versioned::new(version, Arc::new(Unreadable { id, cause }), 0)
    }

    pub fn loaded(&self, key: &Key, entry: Versioned) {
        match key.table {
            Table::OneTime => {}
            Table::Reservations => self.recent.insert(key.clone(), entry),
            _ => self.in_use.insert(key.clone(), entry),
        }
    }

    pub fn written(&self, key: &Key, entry: Versioned) {
        match key.table {
            Table::OneTime => {}
            Table::Reservations if self.recent.remove(key).is_some() => {}
            _ if self.in_use.contains_key(key) => self.in_use.insert(key.clone(), entry),
            _ => self.recent.insert(key.clone(), entry),
        }
    }

    pub fn unreadable_count(&self) -> usize {
        self.reported.lock().len()
    }

    pub fn forget(&self, key: &Key) {
        self.in_use.remove(key);
        self.recent.remove(key);
    }
}
