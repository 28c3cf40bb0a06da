//! What a face passes in when a front end answers, and what it gets back.

use serde_json::{Number, Value};

use crate::domain::interrupt::UnknownCall;
use crate::domain::interrupt::consent::{Choice, ConsentReply};
use crate::domain::{Error, Grant, GrantId, HeldApproval, Interrupt, Settings, ShownRequest};
use crate::protocol::{Outcome, Timestamp};

/// A front end's answer to one interrupt.
pub struct ResumeInput {
    pub interrupt: String,
    /// `None` cancels the interrupt.
    pub resolution: Option<Resolution>,
}

pub struct Resolution {
    /// The digest of the payload, by which a retry is known.
    pub digest: String,
    /// What the payload says. An error counts only if the interrupt is still open.
    pub reply: Result<InterruptReply, Error>,
}

/// The reply to each kind of question. `None` declines to say.
pub enum InterruptReply {
    Consent(ConsentReply),
    Challenge(Option<String>),
    Rating(Option<Number>),
    Suspension(bool),
    UnknownOutcome(Option<Outcome>),
}

/// What an answer did.
pub enum AnswerEffect<'a> {
    Decided(ConsentRecord<'a>),
    ChallengeAnswered { interrupt: &'a Interrupt, held: &'a HeldApproval, response_hash: &'a str, passed: bool },
    Rated { task: &'a GrantId, valence: &'a Number, at: Timestamp },
    SuspensionDecided { rule: &'a str, suspended: bool },
    OutcomeGiven { call: &'a UnknownCall, outcome: Option<Outcome> },
    Nothing { interrupt: &'a str, why: NoEffect },
}

/// Why an answer did nothing.
pub enum NoEffect {
    UnknownInterrupt,
    AlreadyAnswered,
    Abandoned,
    NotRated,
}

/// An owner's decision on a request that a front end showed.
pub struct ConsentRecord<'a> {
    pub id: &'a str,
    /// The id of the thread's record before it.
    pub previous: Option<&'a str>,
    pub owner: &'a str,
    pub grant: &'a Grant,
    pub request: &'a ShownRequest,
    pub choice: &'a Choice,
    /// When the approved access ends, if it is in force already.
    pub valid_until: Option<Timestamp>,
}

/// Renders an effect as the face's event. The transaction calls it, since a retry must get the same events.
pub type Render = fn(AnswerEffect, &Settings, Timestamp) -> Value;
