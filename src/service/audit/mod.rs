//! Reading and exporting the audit log of a task.

pub mod activity;
pub mod export;
