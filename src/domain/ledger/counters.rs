//! The counters of a grant, rule or resource server, and the figures of a task.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use crate::domain::{GrantId, Lock, Record, Table, Txn};
use crate::protocol::Timestamp;

/// The counters of one grant, rule or resource server.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// The counters, by budget and meter.
    pub counters: BTreeMap<String, Counter>,
    /// Roots only: the task's figures.
    pub task: Option<TaskStats>,
}

#[derive(Clone, Debug, Default)]
pub struct TaskStats {
    /// The length of the audit chain, and the digest of its last chain.
    pub entries: u64,
    pub head: Option<String>,
    /// How many grants are below the root.
    pub descendants: u64,
    /// How many calls have an outcome that is unknown.
    pub unknown: u64,
    pub abuse_signals: AbuseSignals,
    /// How many reservations are unsettled, by the second of their deadline.
    pub unsettled: BTreeMap<i64, u64>,
    pub denials: Option<CountedDenials>,
}

impl TaskStats {
    pub fn count_unsettled(&mut self, deadline: Timestamp, change: i64) {
        let count = self.unsettled.entry(deadline.seconds()).or_default();
        *count = count.saturating_add_signed(change);
        self.unsettled.retain(|_, count| *count > 0);
    }

    pub fn has_counted_denials(&self) -> bool {
        self.denials.as_ref().is_some_and(|denials| !denials.counted.is_empty())
    }

    pub fn may_have_overdue(&self, now: Timestamp) -> bool {
        self.unsettled.first_key_value().is_some_and(|(deadline, _)| *deadline <= now.seconds())
    }
}

/// The denials of one task that are counted, and not yet in its log.
#[derive(Clone, Debug, Default)]
pub struct CountedDenials {
    /// When the log takes a whole burst again.
    pub bucket_full_at: Timestamp,
    pub counted: Vec<DenialCount>,
}

/// How many denials of one kind were counted.
#[derive(Clone, Debug)]
pub struct DenialCount {
    pub grant: GrantId,
    pub what: String,
    pub operation: Option<String>,
    pub count: u64,
}

/// Signs that something in a task misbehaves. They are shown to its owner, and decide nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AbuseSignals {
    /// Calls that were denied.
    pub denials: u64,
    /// Those among them that repeated an earlier call.
    pub replays: u64,
    /// Calls to this server with one of the task's tokens and a bad or reused signature.
    pub failed_proofs: u64,
}

impl Record for Counters {
    const TABLE: Table = Table::Counters;

    fn lock(id: &str) -> Lock {
        if id.contains(':') { Lock::new(Table::Counters, id) } else { Lock::task(id) }
    }
}

/// Changes the figures of this grant's task.
pub fn update_task<T>(txn: &mut Txn, grant: &GrantId, change: impl FnOnce(&mut TaskStats) -> T) -> T {
    txn.update(grant.root(), |counters: &mut Counters| change(counters.task.get_or_insert_default()))
}

pub fn task_stats(txn: &mut Txn, grant: &GrantId) -> TaskStats {
    txn.get_for_update::<Counters>(grant.root()).and_then(|counters| counters.task.clone()).unwrap_or_default()
}

/// The start of a window, in seconds since 1970 (0 for no window), and what was spent in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter(pub i64, pub Decimal);
