//! The serial model: the committed transactions, run again one by one in the order of their commits, on a plain map.
//!
//! Each must give the answer and the rows that it gave in the engine. A read under a lock gets the map as it stands. A
//! read without one may get what `Txn::get` promises and no less: the map as it stood at one of the moments, since the
//! request arrived, at which its instance asked the database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::commands::{Answer, Command};
use crate::domain::Txn;
use crate::domain::error::Error;
use crate::domain::ids::Seed;
use crate::domain::settings::Settings;
use crate::domain::txn::{AnyRecord, Changes, Decode, Key, Lock, RecordReader};
use crate::proof::VerifiedKey;
use crate::protocol::Timestamp;

/// A point in the serial order: the number of transactions so far.
pub type Moment = usize;
pub type Outcome = Result<Answer, Error>;
/// The lines of all audit chains, by root and number.
pub type AuditLog = BTreeMap<(String, u64), String>;

/// One arrival of a signed request at an instance.
pub struct Request {
    pub id: usize,
    pub instance: usize,
    pub command: Command,
    pub nonce: String,
    pub proof: VerifiedKey,
    pub seed: Seed,
    pub arrived_at: Moment,
    /// How many validations its instance had made by then.
    pub earlier_validations: usize,
}

/// One run of a request in the engine.
pub struct Run {
    pub request: Arc<Request>,
    pub now: Timestamp,
    pub outcome: Outcome,
    pub changes: Changes,
}

impl Request {
    pub fn run(self: &Arc<Self>, txn: &mut Txn) -> Run {
        let outcome = self.command.run(txn, &self.proof);
        let changes = if outcome.is_ok() { txn.savepoint() } else { Changes::default() };
        Run { request: self.clone(), now: txn.now, outcome, changes }
    }
}

/// All that a run gave and changed, in a form that can be compared.
#[derive(Debug, PartialEq)]
struct Effects {
    outcome: Outcome,
    rows: BTreeMap<Key, Option<String>>,
    audit: AuditLog,
}

impl Run {
    fn effects(&self) -> Effects {
        let Changes { records, audit, .. } = &self.changes;
        Effects {
            outcome: self.outcome.clone(),
            rows: records.iter().map(|(key, row)| (key.clone(), row.as_ref().map(|it| it.encode().unwrap()))).collect(),
            audit: audit.iter().map(|row| ((row.root.clone(), row.seq), row.line.clone())).collect(),
        }
    }
}

struct Version {
    since: Moment,
    doc: Option<String>,
    /// Cleanup deleted it when its time was up, which takes no lock.
    has_expired: bool,
}

#[derive(Default)]
pub struct Model {
    pub now: Moment,
    history: BTreeMap<Key, Vec<Version>>,
    pub audit: AuditLog,
    /// By instance, the moments at which the database validated its reads.
    validations: BTreeMap<usize, Vec<Moment>>,
    /// By request.
    committed: BTreeMap<usize, Outcome>,
    /// The requests that were told that nothing was stored.
    failed: BTreeSet<usize>,
}

impl Model {
    pub fn validations(&mut self, instance: usize) -> &mut Vec<Moment> {
        self.validations.entry(instance).or_default()
    }

    pub fn row(&self, key: &Key) -> Option<&String> {
        self.row_at(key, self.now)
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Key, &String)> {
        self.history.keys().filter_map(|key| Some((key, self.row(key)?)))
    }

    fn row_at(&self, key: &Key, moment: Moment) -> Option<&String> {
        self.history.get(key)?.iter().rfind(|version| version.since <= moment)?.doc.as_ref()
    }

    /// Takes a committed run as the next in the serial order.
    pub fn commit(&mut self, run: &Run, settings: &Settings) {
        let id = run.request.id;
        assert!(!self.failed.contains(&id), "request {id} was committed after it was told that it had failed");
        assert!(self.committed.insert(id, run.outcome.clone()).is_none(), "request {id} was committed twice");
        let Effects { rows, audit, .. } = self.replay(run, settings, true);
        self.now += 1;
        for (key, doc) in rows {
            self.history.entry(key).or_default().push(Version { since: self.now, doc, has_expired: false });
        }
        self.audit.extend(audit);
    }

    pub fn check_look_up(&self, run: &Run, settings: &Settings) {
        self.replay(run, settings, false);
    }

    pub fn expire(&mut self, key: Key) {
        self.now += 1;
        self.history.entry(key).or_default().push(Version { since: self.now, doc: None, has_expired: true });
    }

    /// Checks that an acknowledged write is stored, with the outcome that its caller got.
    pub fn check_acknowledged(&self, id: usize, outcome: &Outcome) {
        assert_eq!(self.committed.get(&id), Some(outcome), "request {id} was acknowledged, but not committed so");
    }

    /// Checks, now and at each later commit, that a write which certainly failed is not stored.
    pub fn check_failed(&mut self, id: usize) {
        assert!(!self.committed.contains_key(&id), "request {id} was committed, but told that it had failed");
        self.failed.insert(id);
    }

    /// Runs a request again, with each choice of what it may have read, until one gives what the engine's run gave.
    fn replay(&self, run: &Run, settings: &Settings, is_write: bool) -> Effects {
        let (Run { request, now, .. }, in_engine) = (run, run.effects());
        let moments =
            self.validations.get(&request.instance).map_or(&[][..], |all| &all[request.earlier_validations..]);
        let (mut choices, mut first) = (Vec::new(), None);
        loop {
            let mut reader = Replay { model: self, moments, is_write, choices, chosen: BTreeMap::new() };
            let in_model = request.run(&mut Txn::new(&mut reader, settings, *now, request.seed)).effects();
            if in_model == in_engine {
                return in_model;
            }
            let first = first.get_or_insert(in_model);
            choices = reader.choices;
            while choices.pop_if(|choice| choice.taken + 1 == choice.among).is_some() {}
            let Some(choice) = choices.last_mut() else {
                panic!("request {} differs from the serial model\nengine: {in_engine:?}\nmodel: {first:?}", request.id);
            };
            choice.taken += 1;
        }
    }
}

struct Choice {
    taken: usize,
    among: usize,
}

/// The reads of one replay.
struct Replay<'a> {
    model: &'a Model,
    moments: &'a [Moment],
    is_write: bool,
    /// One for each entry of `chosen`, in the order of the reads. Those of the replay before are taken again.
    choices: Vec<Choice>,
    chosen: BTreeMap<Key, Option<&'a String>>,
}

impl RecordReader for Replay<'_> {
    fn read(&mut self, key: Key, lock: Option<Lock>, decode: Decode) -> Option<Arc<dyn AnyRecord>> {
        let Self { model, moments, is_write, .. } = *self;
        let has_expired = model.history.get(&key).and_then(|all| all.last()).is_some_and(|last| last.has_expired);
        let doc = if is_write && lock.is_some() && !has_expired {
            model.row(&key)
        } else if let Some(doc) = self.chosen.get(&key) {
            *doc
        } else {
            // A write also sees those before it in its own batch.
            let moments = is_write.then_some(&model.now).into_iter().chain(moments.iter().rev());
            let mut docs = Vec::from_iter(moments.map(|moment| model.row_at(&key, *moment)));
            docs.dedup();
            assert!(!docs.is_empty(), "a look-up was answered without asking the database");
            if self.choices.len() == self.chosen.len() {
                self.choices.push(Choice { taken: 0, among: docs.len() });
            }
            let doc = docs[self.choices[self.chosen.len()].taken];
            *self.chosen.entry(key).or_insert(doc)
        };
        Some(decode(doc?.as_bytes()).unwrap())
    }
}
