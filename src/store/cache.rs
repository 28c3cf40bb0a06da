//! Parsed records, each with the stamp of the row that it came from.

use std::sync::Arc;

use quick_cache::{OptionsBuilder, Weighter, sync};

use crate::grant::txn::{AnyRecord, Key, Table};

const CAPACITY_BYTES: u64 = 32 << 20;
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
        Self { stamp, weight: (256 + EXPANSION * json_len + record.extra_weight() / HIDDEN_ALLOWANCE) as u64, record }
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

pub struct Cache(sync::Cache<Key, Stored, BySize>);

impl Cache {
    pub fn new() -> Self {
        // One shard, since a record larger than its shard would never be kept.
        let options =
            (OptionsBuilder::new().estimated_items_capacity(8192).weight_capacity(CAPACITY_BYTES).shards(1).build())
                .expect("the options are constants");
        Self(sync::Cache::with_options(options, BySize, Default::default(), Default::default()))
    }

    /// Marks are not kept: nearly every one is read once, and is absent then.
    pub fn get(&self, key: &Key) -> Option<Stored> {
        if key.table == Table::Marks { None } else { self.0.get(key) }
    }

    pub fn set(&self, key: &Key, stored: Option<&Stored>) {
        match stored {
            _ if key.table == Table::Marks => {}
            Some(stored) => self.0.insert(key.clone(), stored.clone()),
            None => drop(self.0.remove(key)),
        }
    }
}
