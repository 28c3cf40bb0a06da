//! Phala, welfare: the owner rates a finished task, and may then suspend the rule that allowed a bad one.

use std::sync::LazyLock;

use serde_json::{Number, Value, json};

use crate::domain::interrupt::{Rating, record_id};
use crate::domain::{Error, GrantId};
use crate::protocol::Timestamp;
use crate::server::agui::wire::{Event, Prompt, Schema, compact};
use crate::service::interrupts::commands::InterruptReply;

pub const URI: &str = "https://ravikiran438.github.io/phala-protocol/v1";

pub static RATING: LazyLock<Schema> = LazyLock::new(|| {
    let source = json!({
        "type": "object",
        "properties": {"valence": {"type": "number", "minimum": -1, "maximum": 1}, "refused": {"const": true}},
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": false,
    });
    Schema::new(URI, "SatisfactionRecord", source, |payload| {
        Ok(InterruptReply::Rating(payload["valence"].as_number().cloned()))
    })
});

pub static SUSPENSION: LazyLock<Schema> = LazyLock::new(|| {
    let source = json!({
        "type": "object",
        "properties": {"suspend": {"type": "boolean"}},
        "required": ["suspend"],
        "additionalProperties": false,
    });
    Schema::new(URI, "RuleSuspension", source, |payload| Ok(InterruptReply::Suspension(payload["suspend"] == true)))
});

/// Reads the valence of a rating that comes unprompted, in `forwardedProps`.
pub fn read_unprompted(payload: Value) -> Result<Option<Number>, Error> {
    RATING.read(&payload).map(|_| payload["valence"].as_number().cloned())
}

pub fn state(rating: Option<&Rating>) -> Value {
    let labels = [(-1.0, "Harmful"), (-0.5, "Poor"), (0.0, "Neutral"), (0.5, "Good"), (1.0, "Excellent")];
    compact(json!({
        "scale": {
            "min": -1, "max": 1, "bad_below": 0,
            "labels": labels.map(|(valence, label)| json!({"valence": valence, "label": label})),
        },
        "valence": rating.and_then(|rating| rating.valence.as_ref()),
    }))
}

pub fn prompt(task: &GrantId) -> Prompt {
    let message = "This task has ended. How did it go, from -1 (harmful) to 1 (excellent)?".to_owned();
    Prompt { reason: "input_required", message, governance: json!({"outcome_event_id": task}), tool_call: None }
}

pub fn record(task: &GrantId, valence: &Number, at: Timestamp) -> Event {
    RATING.record(json!({
        "id": record_id(at, &format!("rating {task}")), "outcome_event_id": task, "valence": valence,
        "source": "explicit", "signal_components": {"explicit_rating": valence}, "recorded_at": at.to_string(),
        "confidence": 1,
    }))
}

pub fn suspension_prompt(rule: &str) -> Prompt {
    let message = format!("Your standing rule {rule} allowed this task without asking you. Suspend it?");
    Prompt { reason: "confirmation", message, governance: json!({"rule": rule}), tool_call: None }
}

pub fn suspension_record(rule: &str, suspended: bool, now: Timestamp) -> Event {
    SUSPENSION.record(json!({"rule": rule, "suspended": suspended, "decided_at": now.to_string()}))
}
