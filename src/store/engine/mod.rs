//! Running transactions against the database: the cache, shared look-ups and group commit.

pub mod batch;
pub mod cache;
pub mod cpu_quota;
pub mod queue;
pub mod reader;
pub mod writer;
