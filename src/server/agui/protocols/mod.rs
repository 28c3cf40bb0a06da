//! The six governance protocols, and which of them carries each question and each effect.

pub mod challenge;
pub mod consent;
pub mod posture;
pub mod rating;
pub mod receipts;
pub mod unknown_outcomes;

use serde_json::{Value, json};

use super::snapshot::ThreadSnapshot;
use super::wire::{self, Event, Prompt, ResumeEntry, Schema, Status};
use crate::authority::json as strict;
use crate::domain::{Error, Interrupt, Question, Settings};
use crate::proof::digest;
use crate::protocol::Timestamp;
use crate::service::interrupts::commands::{AnswerEffect, NoEffect, Resolution, ResumeInput};

fn schema(question: &Question) -> &'static Schema {
    match question {
        Question::Consent(_) => &consent::SCHEMA,
        Question::Challenge(_) => &challenge::SCHEMA,
        Question::Rating {} => &rating::RATING,
        Question::Suspension { .. } => &rating::SUSPENSION,
        Question::UnknownOutcome(_) => &unknown_outcomes::SCHEMA,
    }
}

/// Returns the events that must come before an interrupt, and its entry in `RUN_FINISHED`.
pub fn announce(interrupt: &Interrupt, snapshot: &ThreadSnapshot) -> (Vec<Event>, Value) {
    let Prompt { reason, message, governance, tool_call } = match &interrupt.question {
        Question::Consent(request) => consent::prompt(request, snapshot),
        Question::Challenge(held) => challenge::prompt(interrupt, held),
        Question::Rating {} => rating::prompt(&interrupt.thread),
        Question::Suspension { rule } => rating::suspension_prompt(rule),
        Question::UnknownOutcome(call) => unknown_outcomes::prompt(call),
    };
    let (id, schema) = (&interrupt.id, schema(&interrupt.question));
    let entry = json!({
        "id": id, "reason": reason, "message": message, "toolCallId": tool_call.as_ref().map(|_| id),
        "responseSchema": schema.source, "expiresAt": interrupt.expires_at.to_string(),
        "metadata": wire::governance(schema.uri, schema.record, governance),
    });
    let call = tool_call.iter().flat_map(|(name, arguments)| wire::tool_call(id, name, arguments));
    (call.collect(), wire::compact(entry))
}

/// Reads a resume entry as the answer to its interrupt, which may be unknown.
pub fn read_entry(entry: &ResumeEntry, interrupt: Option<&Interrupt>) -> Result<ResumeInput, Error> {
    let (id, schema) = (&entry.interrupt_id, interrupt.map(|interrupt| schema(&interrupt.question)));
    let named = entry.metadata.as_ref().and_then(|metadata| metadata.pointer("/governance/uri"));
    if let Some(uri) = schema.map(|schema| schema.uri).filter(|uri| named.is_some_and(|named| named != uri)) {
        return Err(Error::invalid(format!("interrupt `{id}` belongs to another protocol: {uri}")));
    }
    let resolution = || {
        let payload = entry.payload.as_deref().map(|raw| wire::read("payload", raw)).transpose()?.unwrap_or_default();
        let schema = schema.ok_or_else(|| Error::invalid("there is no such interrupt"));
        let reply = schema.and_then(|schema| schema.read(&payload));
        Ok::<_, Error>(Resolution { digest: digest(strict::canonical(&payload).as_bytes()), reply })
    };
    let resolution = (entry.status == Status::Resolved).then(resolution).transpose()?;
    Ok(ResumeInput { interrupt: id.clone(), resolution })
}

/// Returns the event that tells what an answer did: a protocol's record, or a notice.
pub fn render(effect: AnswerEffect, settings: &Settings, now: Timestamp) -> Event {
    match effect {
        AnswerEffect::Decided(record) => consent::record(&record, settings, now),
        AnswerEffect::ChallengeAnswered { interrupt, held, response_hash, passed } => {
            challenge::record(interrupt, held, response_hash, passed)
        }
        AnswerEffect::Rated { task, valence, at } => rating::record(task, valence, at),
        AnswerEffect::SuspensionDecided { rule, suspended } => rating::suspension_record(rule, suspended, now),
        AnswerEffect::OutcomeGiven { call, outcome } => unknown_outcomes::record(call, outcome, now),
        AnswerEffect::Nothing { interrupt, why } => notice(interrupt, why),
    }
}

pub fn notice(interrupt: &str, why: NoEffect) -> Event {
    let (code, message) = match why {
        NoEffect::UnknownInterrupt => ("unknown_interrupt", "There is no such interrupt, so nothing was done."),
        NoEffect::AlreadyAnswered => ("already_answered", "The earlier answer stands."),
        NoEffect::Abandoned => ("abandoned", "Nothing was decided."),
        NoEffect::NotRated => ("not_rated", "The task stays without a rating."),
    };
    let value = json!({"code": code, "interrupt_id": interrupt, "message": message});
    json!({"type": "CUSTOM", "name": "agnap.notice", "value": value})
}
