//! What an owner has been notified of.

use std::collections::BTreeSet;

use time::Duration;

use crate::domain::txn::{Columns, Record, Table};
use crate::protocol::Timestamp;

const FORGOTTEN_AFTER: Duration = Duration::days(7);

/// What one owner has been told at one address.
#[derive(Clone, Default)]
pub struct DeliveryState {
    /// Each as its grant's id and revision.
    pub requests: BTreeSet<String>,
    /// While a delivery is under way, after one failed, or until the rate limit allows another.
    pub not_before: Timestamp,
    pub failures: u32,
    /// When the rate limit is wholly restored.
    pub rested_at: Timestamp,
}

impl Record for DeliveryState {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "told/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.not_before + FORGOTTEN_AFTER), ..Columns::default() }
    }
}
