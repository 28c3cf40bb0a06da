//! Parsed records, each with the stamp of the row that it came from.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter, sync};

use crate::domain::txn::{AnyRecord, Key, Table, Unreadable};

const IN_USE_BYTES: u64 = 24 << 20;
const MAX_REPORTED: usize = 10_000;
const RECENT_BYTES: u64 = 4 << 20;
/// Parsed JSON takes about this many times its text.
const EXPANSION: usize = 4;
/// An ordinary pattern uses a small part of what it could, so the worst case has this many times the capacity.
const HIDDEN_ALLOWANCE: usize = 8;

#[derive(Clone)]
pub struct Stored {
    pub stamp: i64,
    pub record: Arc<dyn AnyRecord>,
    weight: u64,
}

impl Stored {
    pub fn new(stamp: i64, record: Arc<dyn AnyRecord>, json_len: usize) -> Self {
        Self { stamp, weight: (256 + EXPANSION * json_len + record.heap_bytes() / HIDDEN_ALLOWANCE) as u64, record }
    }
}

/// No row has stamp 0.
pub fn stamp_of(stored: Option<&Stored>) -> i64 {
    stored.map_or(0, |stored| stored.stamp)
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Stored> for BySize {
    fn weight(&self, _: &Key, stored: &Stored) -> u64 {
        stored.weight
    }
}

type Shelf = sync::Cache<Key, Stored, BySize>;

/// `hot_share` of it is kept for what is read again.
fn shelf(bytes: u64, hot_share: f64) -> Shelf {
    // One shard, since a record larger than its shard would never be kept.
    let options = OptionsBuilder::new()
        .estimated_items_capacity(1024)
        .weight_capacity(bytes)
        .hot_allocation(hot_share)
        .shards(1)
        .build();
    Shelf::with_options(options.expect("the options are constants"), BySize, Default::default(), Default::default())
}

/// Much that is written is never read. Held among the rest, it would spread the heap, and slow every allocation.
///
/// Marks are not kept: nearly every one is read once, and is absent then. A reservation is read to be settled, and no more.
pub struct Cache {
    in_use: Shelf,
    recent: Shelf,
    /// The unreadable records that the log has named. They are not cached, so one that is mended works at once.
    reported: Mutex<HashSet<Key>>,
}

impl Cache {
    pub fn new() -> Self {
        Self { in_use: shelf(IN_USE_BYTES, 0.97), recent: shelf(RECENT_BYTES, 0.5), reported: Mutex::default() }
    }

    pub fn get(&self, key: &Key) -> Option<Stored> {
        match key.table {
            Table::OneTime => None,
            Table::Reservations => self.recent.peek(key),
            _ => self.in_use.get(key).or_else(|| {
                let (key, stored) = self.recent.remove(key)?;
                self.in_use.insert(key, stored.clone());
                Some(stored)
            }),
        }
    }

    pub fn loaded(&self, key: &Key, stored: Stored) {
        match key.table {
            Table::OneTime => {}
            Table::Reservations => self.recent.insert(key.clone(), stored),
            _ => self.in_use.insert(key.clone(), stored),
        }
    }

    pub fn written(&self, key: &Key, stored: Stored) {
        match key.table {
            Table::OneTime => {}
            Table::Reservations if self.recent.remove(key).is_some() => {}
            _ if self.in_use.contains_key(key) => self.in_use.insert(key.clone(), stored),
            _ => self.recent.insert(key.clone(), stored),
        }
    }

    pub fn report_unreadable(&self, key: &Key, record: &Unreadable) {
        self.forget(key);
        let mut reported = self.reported.lock();
        if reported.len() < MAX_REPORTED && reported.insert(key.clone()) {
            tracing::error!(
                table = crate::store::sql::rows::table_name(key.table),
                id = record.id,
                cause = record.cause,
                "a stored record is unreadable, and what depends on it is refused"
            );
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
