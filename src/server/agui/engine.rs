//! Interrupts: posing them, and applying each answer at most once.
//!
//! An answer's effect, its records and the mark that it was given are one transaction (B-6). A run's answers share
//! that transaction, so a run that fails changes nothing.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::Duration;

use super::protocols::{challenge, consent, rating, unknown_outcomes};
use super::snapshot::Situation;
use super::wire::{self, Event, ResumeEntry, Status};
use crate::authority::{Right, json as strict, parse_access};
use crate::domain::error::Error;
use crate::domain::ids::GrantId;
use crate::domain::txn::{Columns, Lock, Record, Table};
use crate::proof::digest;
use crate::protocol::Timestamp;
use crate::service::owner::txn::OwnerTxn;

/// What one protocol asks of the owner.
pub trait Question {
    fn uri(&self) -> &'static str;
    fn schema(&self) -> &'static Schema;
    fn expires_at(&self, now: Timestamp) -> Timestamp {
        now + Duration::days(1)
    }
    /// Whether there is still anything to answer.
    fn stands(&self, situation: &Situation, thread: &Thread) -> bool;
    fn ask(&self, interrupt: &Interrupt, situation: &Situation) -> Asking;
    /// Applies an answer that fits the schema.
    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error>;
    /// Abandoning decides nothing (B-3). This is only for taking note of it.
    fn abandon(&self, _turn: &mut Turn) {}
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Consent(consent::Consent),
    Challenge(Box<challenge::Challenge>),
    Rating(rating::Rating),
    Suspension(rating::Suspension),
    Custody(unknown_outcomes::Custody),
}

impl Subject {
    fn question(&self) -> &dyn Question {
        match self {
            Self::Consent(question) => question,
            Self::Challenge(question) => &**question,
            Self::Rating(question) => question,
            Self::Suspension(question) => question,
            Self::Custody(question) => question,
        }
    }

    /// A challenge stands in for the consent that it holds back.
    fn covers(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Challenge(held), Self::Consent(consent)) if held.consent == *consent)
    }
}

pub struct Asking {
    pub reason: &'static str,
    pub message: String,
    /// The record that the answer becomes, and its other members of `metadata.governance`.
    pub record: &'static str,
    pub governance: Value,
    /// The name and arguments of the call that waits.
    pub tool_call: Option<(String, Value)>,
}

/// A `responseSchema`. What is sent is what answers are checked against.
pub struct Schema {
    source: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    pub fn new(source: Value) -> Self {
        Self { validator: jsonschema::validator_for(&source).expect("our own schemas are valid"), source }
    }

    pub fn check(&self, payload: &Value) -> Result<(), Error> {
        self.validator.validate(payload).map_err(|error| {
            let place = error.instance_path();
            Error::invalid(format!("payload{place} does not fit the `responseSchema`: {error}"))
        })
    }
}

/// By its id, which is random.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interrupt {
    pub id: String,
    owner: String,
    thread: GrantId,
    pub subject: Subject,
    pub posed_at: Timestamp,
    pub expires_at: Timestamp,
    forget_at: Timestamp,
    answered: Option<Answered>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Answered {
    /// Missing if it was abandoned.
    payload_digest: Option<String>,
    events: Vec<Event>,
}

crate::store::format::stored_as_serialized!(Interrupt, Thread);

impl Record for Interrupt {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "interrupt/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.forget_at), ..Columns::default() }
    }
}

impl Interrupt {
    /// The events that must come before it, and its entry in `RUN_FINISHED`.
    pub fn announce(&self, situation: &Situation) -> (Vec<Event>, Value) {
        let question = self.subject.question();
        let Asking { reason, message, record, governance, tool_call } = question.ask(self, situation);
        let entry = json!({
            "id": self.id, "reason": reason, "message": message, "toolCallId": tool_call.as_ref().map(|_| &self.id),
            "responseSchema": question.schema().source, "expiresAt": self.expires_at.to_string(),
            "metadata": wire::governance(question.uri(), record, governance),
        });
        let call = tool_call.iter().flat_map(|(name, arguments)| wire::tool_call(&self.id, name, arguments));
        (call.collect(), wire::compact(entry))
    }
}

/// By its grant's id.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Thread {
    /// The interrupts that its latest run ended with.
    open: Vec<String>,
    pub consents: Vec<consent::Given>,
    pub rating: Option<rating::Rated>,
    forget_at: Timestamp,
}

impl Record for Thread {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "thread/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.forget_at), ..Columns::default() }
    }

    fn lock(id: &str) -> Lock {
        Lock::tree(id)
    }
}

/// A resume entry, with its costly parts read before the transaction.
pub struct Answer {
    interrupt: String,
    protocol: Option<Value>,
    /// Missing for `cancelled`.
    reply: Option<Reply>,
}

pub struct Reply {
    payload: Value,
    digest: String,
    /// The payload's `access`.
    pub access: Option<Vec<Right>>,
}

impl Reply {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(&self.payload).map_err(Error::invalid)
    }
}

impl TryFrom<&ResumeEntry> for Answer {
    type Error = Error;

    fn try_from(entry: &ResumeEntry) -> Result<Self, Error> {
        let reply = || {
            let payload =
                entry.payload.as_deref().map(|raw| wire::read("payload", raw)).transpose()?.unwrap_or_default();
            let access = payload.get("access").map(parse_access).transpose().map_err(Error::invalid)?;
            Ok::<_, Error>(Reply { digest: digest(strict::canonical(&payload).as_bytes()), access, payload })
        };
        Ok(Self {
            interrupt: entry.interrupt_id.clone(),
            protocol: entry.metadata.as_ref().and_then(|metadata| metadata.pointer("/governance/uri")).cloned(),
            reply: (entry.status == Status::Resolved).then(reply).transpose()?,
        })
    }
}

/// One thread, within one transaction.
pub struct Turn<'d, 'a, 't> {
    pub desk: &'d mut OwnerTxn<'a, 't>,
    pub grant: &'d GrantId,
    pub thread: Thread,
    /// The interrupt that is being answered.
    pub answering: Option<Arc<Interrupt>>,
    events: Vec<Event>,
    as_loaded: Thread,
    posed: usize,
}

/// Another owner's interrupt is as good as missing.
fn find(desk: &mut OwnerTxn, id: &str) -> Option<Arc<Interrupt>> {
    let thread = desk.txn.get::<Interrupt>(id).filter(|found| found.owner == desk.owner.storage_key())?.thread.clone();
    desk.txn.get_under_tree_lock(id, &thread)
}

/// The interrupt that an answer is for, or the warning that AG-UI asks for in place of an error.
fn addressed(desk: &mut OwnerTxn, thread: &str, answer: &Answer) -> Result<Result<Arc<Interrupt>, Event>, Error> {
    let id = &answer.interrupt;
    let Some(interrupt) = find(desk, id) else {
        return Ok(Err(wire::notice("unknown_interrupt", id, "There is no such interrupt, so nothing was done.")));
    };
    if *interrupt.thread != *thread {
        return Err(Error::invalid(format!("interrupt `{id}` belongs to another thread")));
    }
    let uri = interrupt.subject.question().uri();
    if answer.protocol.as_ref().is_some_and(|named| named != uri) {
        return Err(Error::invalid(format!("interrupt `{id}` belongs to another protocol: {uri}")));
    }
    Ok(Ok(interrupt))
}

/// For a thread that is no grant's, and so has no interrupts.
pub fn turn_away(desk: &mut OwnerTxn, thread: &str, answers: &[Answer]) -> Result<Vec<Event>, Error> {
    answers.iter().filter_map(|answer| addressed(desk, thread, answer).map(Result::err).transpose()).collect()
}

impl<'d, 'a, 't> Turn<'d, 'a, 't> {
    pub fn begin(desk: &'d mut OwnerTxn<'a, 't>, grant: &'d GrantId) -> Result<Self, Error> {
        desk.chain(grant)?;
        let thread = desk.txn.get_for_update::<Thread>(grant).map(Arc::unwrap_or_clone).unwrap_or_default();
        Ok(Self { desk, grant, as_loaded: thread.clone(), thread, answering: None, events: Vec::new(), posed: 0 })
    }

    /// Stores the thread, and gives it with the events of this turn.
    pub fn end(mut self) -> Result<(Thread, Vec<Event>), Error> {
        if self.thread != self.as_loaded {
            let grant_ends = self.desk.chain(self.grant)?.grant().expires_at();
            self.thread.forget_at = grant_ends.max(self.now()) + self.desk.txn.settings.retention;
            self.desk.txn.put(self.grant, self.thread.clone());
        }
        Ok((self.thread, self.events))
    }

    pub fn now(&self) -> Timestamp {
        self.desk.txn.now
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Says why the answer yields no record.
    pub fn remark(&mut self, code: &str, message: &str) {
        let notice = self.answering.as_ref().map(|interrupt| wire::notice(code, &interrupt.id, message));
        self.events.extend(notice);
    }

    pub fn pose(&mut self, subject: Subject) -> Arc<Interrupt> {
        self.posed += 1;
        let expires_at = subject.question().expires_at(self.now());
        let interrupt = Arc::new(Interrupt {
            id: self.desk.txn.seed.text(&format!("interrupt {}", self.posed)),
            owner: self.desk.owner.storage_key(),
            thread: self.grant.clone(),
            subject,
            posed_at: self.now(),
            expires_at,
            forget_at: expires_at + self.desk.txn.settings.retention,
            answered: None,
        });
        self.desk.txn.put_new::<Interrupt>(&interrupt.id, interrupt.clone());
        self.thread.open.push(interrupt.id.clone());
        interrupt
    }

    /// Gives the subject of the interrupt, unless there is no such interrupt.
    pub fn answer(&mut self, answer: &Answer) -> Result<Option<Subject>, Error> {
        let interrupt = match addressed(self.desk, self.grant, answer)? {
            Ok(interrupt) => interrupt,
            Err(warning) => {
                self.emit(warning);
                return Ok(None);
            }
        };
        self.answering = Some(interrupt.clone());
        let payload_digest = answer.reply.as_ref().map(|reply| reply.digest.clone());
        match &interrupt.answered {
            None => self.apply(&interrupt, answer.reply.as_ref())?,
            Some(earlier) if earlier.payload_digest == payload_digest => self.events.extend(earlier.events.clone()),
            // A client cannot go on until it has covered each interrupt, so a cancel is never refused.
            Some(_) if payload_digest.is_none() => self.remark("already_answered", "The earlier answer stands."),
            Some(_) => {
                return Err(Error::conflict("this interrupt already has another answer: cancel it, and run again"));
            }
        }
        self.answering = None;
        Ok(Some(interrupt.subject.clone()))
    }

    fn apply(&mut self, interrupt: &Interrupt, reply: Option<&Reply>) -> Result<(), Error> {
        let (question, first_event) = (interrupt.subject.question(), self.events.len());
        let was_open = self.thread.open.contains(&interrupt.id);
        self.thread.open.retain(|id| *id != interrupt.id);
        match reply {
            None => {
                self.remark("abandoned", "Nothing was decided.");
                question.abandon(self);
            }
            Some(_) if self.now() >= interrupt.expires_at => {
                return Err(Error::conflict("this interrupt has expired: cancel it, and run again"));
            }
            Some(_) if !was_open => {
                return Err(Error::conflict("this interrupt was overtaken: cancel it, and run again"));
            }
            Some(reply) => question.schema().check(&reply.payload).and_then(|()| question.resolve(self, reply))?,
        }
        let events = self.events.iter().skip(first_event).cloned().collect();
        let answered = Some(Answered { payload_digest: reply.map(|reply| reply.digest.clone()), events });
        self.desk.txn.put(&interrupt.id, Interrupt { answered, ..interrupt.clone() });
        Ok(())
    }

    /// The interrupts that this run ends with. An open one keeps its id, so a reload or a gap in `resume` asks again.
    ///
    /// A run that has just `answered` takes up nothing else, so that a client which cancels all comes to an end (B-2).
    pub fn outstanding(&mut self, situation: &Situation, answered: &[Subject]) -> Vec<Arc<Interrupt>> {
        let unanswered = std::mem::take(&mut self.thread.open);
        let mut open: Vec<_> = unanswered.iter().filter_map(|id| find(self.desk, id)).collect();
        open.retain(|one| self.now() < one.expires_at && one.subject.question().stands(situation, &self.thread));
        self.thread.open = open.iter().map(|interrupt| interrupt.id.clone()).collect();

        // One that lapsed without an answer must not pass for settled.
        if answered.is_empty() || open.len() < unanswered.len() {
            let due = consent::due(situation).into_iter().chain(unknown_outcomes::due(situation));
            for subject in due.chain(rating::due(situation, &self.thread)) {
                if !open.iter().map(|one| &one.subject).chain(answered).any(|other| other.covers(&subject)) {
                    open.push(self.pose(subject));
                }
            }
        }
        open
    }
}
