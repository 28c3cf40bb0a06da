//! Running transactions against any [`backend`]: the cache, shared look-ups and group commit.

pub mod backend;
mod batch;
pub mod cache;
mod cpu_quota;
mod queue;
pub mod reader;
pub mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::clock::Clock;
use crate::domain::Settings;
use crate::domain::metrics::Totals;

/// What one instance's reader, its writer and their callers share.
pub struct Shared<B> {
    pub database: B,
    pub cache: cache::Cache,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub commits: AtomicU64,
    pub totals: Totals,
}

impl<B> Shared<B> {
    pub fn new(database: B, settings: Arc<Settings>, clock: Clock) -> Arc<Self> {
        let (commits, totals) = Default::default();
        Arc::new(Self { database, cache: cache::Cache::new(), settings, clock, commits, totals })
    }
}
