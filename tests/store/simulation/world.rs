//! All that outlasts a crash: the database's contents, the clocks, the checkers and the trace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use super::commands;
use super::model::{AuditLog, Model, Run};
use super::promises::Promises;
use super::scheduler::Time;
use crate::domain::settings::Settings;
use crate::domain::txn::{Key, Lock, Table};
use crate::protocol::Timestamp;
use crate::store::engine::backend::Writes;

const START: Timestamp = Timestamp::from_seconds(1_800_000_000);

/// A fault that is put in on purpose, to show that the simulation finds it. Each is what a mistake in the engine would
/// look like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// A grant that is in the cache is not validated.
    UnvalidatedRead,
    /// The counters of a rule are written without their lock.
    UnlockedCounters,
    /// A commit whose answer is lost is taken to have been rolled back, and so runs again.
    RetriedCommit,
}

pub struct Row {
    pub version: i64,
    pub doc: String,
    due_at: Option<Timestamp>,
}

/// An open transaction of the database.
#[derive(Default)]
pub struct Transaction {
    pub locks: BTreeSet<Lock>,
    pub writes: Option<Writes>,
    /// The runs that it would commit. Only the checkers look at them.
    pub runs: Vec<Run>,
    /// When it ends unless its connection sends more, and whether by a commit that is slow.
    pub ends_at: Duration,
    pub is_committing: bool,
}

pub struct World {
    pub rng: StdRng,
    pub time: Time,
    pub settings: Arc<Settings>,
    pub defect: Option<Defect>,
    /// The chance that a statement fails, or that its answer is lost.
    pub failure_rate: f64,
    /// How far all wall clocks have jumped, and by instance how far its own is ahead of the database's.
    pub jump: time::Duration,
    pub skews: BTreeMap<usize, time::Duration>,

    pub rows: BTreeMap<Key, Row>,
    audit: AuditLog,
    /// By connection.
    pub transactions: BTreeMap<usize, Transaction>,
    pub connections: usize,

    /// By instance, what its writer has run since it last spoke to the database.
    pub runs: BTreeMap<usize, Vec<Run>>,
    pub model: Model,
    pub promises: Promises,
    pub trace: Vec<String>,
    /// How often each kind of event has happened.
    pub counts: BTreeMap<&'static str, u64>,
}

impl World {
    pub fn new(rng: StdRng, time: Time, defect: Option<Defect>) -> Self {
        let (failure_rate, jump, skews, rows, audit, transactions, connections) = Default::default();
        let ((runs, model, promises, trace, counts), settings) = (Default::default(), Arc::new(commands::settings()));
        Self {
            rng,
            time,
            settings,
            defect,
            failure_rate,
            jump,
            skews,
            rows,
            audit,
            transactions,
            connections,
            runs,
            model,
            promises,
            trace,
            counts,
        }
    }

    pub fn log(&mut self, instance: usize, event: &'static str, detail: impl Display) {
        *self.counts.entry(event).or_default() += 1;
        self.trace.push(format!("{:>12.6} instance {instance}: {event} {detail}", self.time.now().as_secs_f64()));
    }

    /// A random length of time, most often a short one, of up to `millis` milliseconds.
    pub fn delay(&mut self, millis: u64) -> Duration {
        let longest = (millis * 1000) >> self.rng.random_range(0..6);
        Duration::from_micros(self.rng.random_range(1..=longest))
    }

    pub fn database_clock(&self) -> Timestamp {
        START + (self.jump + self.time.now())
    }

    pub fn clock_of(&self, instance: usize) -> Timestamp {
        self.database_clock() + self.skews.get(&instance).copied().unwrap_or_default()
    }

    /// The keys of a table's rows whose clean-up is due.
    pub fn due(&self, table: Table, now: Timestamp) -> Vec<Key> {
        let is_due = |(key, row): &(&Key, &Row)| key.table == table && row.due_at.is_some_and(|at| at <= now);
        self.rows.iter().filter(is_due).map(|(key, _)| key.clone()).collect()
    }

    /// Ends the transactions whose time is up.
    pub fn end_overdue_transactions(&mut self) {
        let now = self.time.now();
        let overdue = Vec::from_iter(self.transactions.extract_if(.., |_, open| open.ends_at <= now));
        overdue.into_iter().filter(|(_, open)| open.is_committing).for_each(|(_, open)| self.commit(open));
    }

    /// Stores a transaction's writes, and checks them against the serial model and the promises.
    pub fn commit(&mut self, Transaction { writes, runs, .. }: Transaction) {
        let Writes { version, rows, audit } = writes.expect("the engine writes before it commits");
        let mut keys = BTreeSet::new();
        for run in &runs {
            self.log(run.request.instance, "committed", format!("request {}: {:?}", run.request.id, run.outcome));
            self.model.commit(run, &self.settings);
            self.promises.commit(run, self.model.now);
            keys.extend(run.changes.records.keys().cloned());
        }
        for (key, row) in rows {
            keys.insert(key.clone());
            match row {
                Some((record, doc)) => {
                    self.rows.insert(key, Row { version, doc, due_at: record.index_columns().due_at })
                }
                None => self.rows.remove(&key),
            };
        }
        for row in audit {
            let earlier = self.audit.insert((row.root, row.seq), row.line);
            assert_eq!(earlier, None, "an audit entry was written twice");
        }
        for key in keys {
            assert_eq!(self.rows.get(&key).map(|row| &row.doc), self.model.row(&key), "{key:?} differs from the model");
        }
    }

    /// Checks the whole database, and ends the trace with its contents.
    pub fn check_final_state(&mut self) {
        assert!(self.transactions.is_empty(), "a transaction was left open");
        assert!(self.rows.iter().map(|(key, row)| (key, &row.doc)).eq(self.model.rows()), "the final rows differ");
        assert!(self.audit == self.model.audit, "the final audit log differs from the model's");
        self.promises.check_audit(&self.audit);
        self.trace.extend(self.rows.iter().map(|(key, row)| format!("{key:?} {}", row.doc)));
    }
}
