//! Interrupts, which are the questions put to an owner's front end, and the thread that holds those about one grant.

pub mod consent;

use serde_json::{Number, Value};
use time::Duration;

use crate::authority::visible;
use crate::domain::{Columns, GrantChain, GrantId, Lock, NodeSource, Record, Table};
use crate::proof::{hex, sha256};
use crate::protocol::{GrantKind, ReservationView, Timestamp};
use consent::{ConsentRef, HeldApproval, ShownRequest};

/// One question to an owner, stored by its random id.
#[derive(Clone)]
pub struct Interrupt {
    pub id: String,
    pub owner: String,
    pub thread: GrantId,
    pub question: Question,
    pub posed_at: Timestamp,
    pub expires_at: Timestamp,
    pub purge_at: Timestamp,
    pub answered: Option<Answered>,
}

record!(Interrupt, Misc, "interrupt/", |interrupt| { due_at: Some(interrupt.purge_at) });

/// What is kept of an answer, so that a retry gets the same response.
#[derive(Clone)]
pub struct Answered {
    /// `None` if the interrupt was cancelled.
    pub payload_digest: Option<String>,
    /// The response, as the face rendered it. Nothing here looks inside.
    pub events: Vec<Value>,
}

/// What an interrupt asks.
#[derive(Clone, PartialEq)]
pub enum Question {
    /// Whether to approve a request.
    Consent(ShownRequest),
    /// The challenge that a risky approval waits for.
    Challenge(Box<HeldApproval>),
    /// How a finished task went.
    Rating {},
    /// Whether to suspend the rule that allowed a badly rated task.
    Suspension { rule: String },
    /// Whether a call took effect.
    UnknownOutcome(UnknownCall),
}

impl Question {
    /// Returns every question that can be answered while the grant is as `chain` shows it.
    pub fn applicable(chain: &GrantChain, request: Option<ShownRequest>, unknown: &[ReservationView]) -> Vec<Self> {
        let calls = unknown.iter().map(UnknownCall::of).map(Self::UnknownOutcome);
        let rating = is_finished_task(chain).then_some(Self::Rating {});
        let suspension = issuing_rule(chain).map(|rule| Self::Suspension { rule: rule.to_owned() });
        request.map(Self::Consent).into_iter().chain(calls).chain(rating).chain(suspension).collect()
    }

    /// Whether asking this also asks `other`. A challenge stands in for the consent that it holds back.
    pub fn covers(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Challenge(held), Self::Consent(shown)) if held.request == *shown)
    }

    /// Returns the deadline for an answer. A challenge lasts as long as its request, so that nobody is hurried.
    pub fn expires_at(&self, now: Timestamp) -> Timestamp {
        self.request().map_or(now + Duration::DAY, |request| request.expires_at)
    }

    /// Returns the request that an answer would decide, if any.
    pub fn request(&self) -> Option<&ShownRequest> {
        match self {
            Self::Consent(request) => Some(request),
            Self::Challenge(held) => Some(&held.request),
            _ => None,
        }
    }
}

/// A call whose outcome is unknown.
#[derive(Clone, PartialEq)]
pub struct UnknownCall {
    pub resource_server: String,
    pub reservation: String,
    pub description: String,
}

impl UnknownCall {
    fn of(call: &ReservationView) -> Self {
        let description = visible(&format!("{} {} at {}", call.operation, call.preview, call.reserved_at)).into();
        Self { resource_server: call.resource_server.clone(), reservation: call.id.clone(), description }
    }
}

/// What an owner has been asked and has answered about one grant, stored by the grant's id.
#[derive(Clone, Default, PartialEq)]
pub struct Thread {
    /// The ids of the interrupts that its latest run ended with.
    pub open: Vec<String>,
    pub consents: Vec<ConsentRef>,
    pub rating: Option<Rating>,
    pub purge_at: Timestamp,
}

impl Record for Thread {
    const TABLE: Table = Table::Misc;
    const PREFIX: &'static str = "thread/";

    fn columns(&self) -> Columns {
        Columns { due_at: Some(self.purge_at), ..Columns::default() }
    }

    fn lock(id: &str) -> Lock {
        Lock::task(id)
    }
}

#[derive(Clone, PartialEq)]
pub struct Rating {
    /// From -1 to 1, or `None` if the owner would rather not say.
    pub valence: Option<Number>,
    pub at: Timestamp,
}

/// Whether the grant is a root that was approved and has ended.
pub fn is_finished_task(chain: &GrantChain) -> bool {
    chain.grant().kind() == GrantKind::Root && chain.grant().was_approved() && chain.end_reason().is_some()
}

/// Returns the name of the rule that issued some of the grant's access, unless it is gone or suspended.
pub fn issuing_rule(chain: &GrantChain) -> Option<&str> {
    let issued = chain.grant().nodes().iter().any(|node| matches!(node.source, NodeSource::Rule(_)));
    chain.rule().filter(|_| issued && !chain.rule_is_suspended()).map(|rule| rule.name.as_str())
}

/// Returns a UUIDv7 (RFC 9562 §5.7) whose random bits come from `name`, so that a record keeps its id when sent again.
pub fn record_id(at: Timestamp, name: &str) -> String {
    let [a, b, c, d, e, f, g, h, i, j, ..] = sha256(name.as_bytes());
    let (millis, node) = (at.millis().max(0), hex(&[e, f, g, h, i, j]));
    let (version, variant) = (hex(&[0x70 | (a & 0x0f), b]), hex(&[0x80 | (c & 0x3f), d]));
    format!("{:08x}-{:04x}-{version}-{variant}-{node}", millis >> 16, millis & 0xffff)
}
