//! Abhyasa, delivery: a call whose outcome is unknown stays counted until its owner says what became of it.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::domain::Reservation;
use crate::domain::interrupt::UnknownCall;
use crate::protocol::{Outcome, ReservationView, Timestamp};
use crate::server::agui::wire::{Event, Prompt, Schema, name_of, named};
use crate::service::interrupts::commands::InterruptReply;

pub const URI: &str = "https://ravikiran438.github.io/abhyasa-protocol/v1";
const STATUSES: [(&str, Option<Outcome>); 3] =
    [("applied", Some(Outcome::Used)), ("declined", Some(Outcome::Released)), ("deferred", None)];

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let source = json!({
        "type": "object",
        "properties": {
            "status": {
                "description": "applied: it took effect. declined: it did not. deferred: not known yet.",
                "enum": STATUSES.map(|(name, _)| name),
            },
        },
        "required": ["status"],
        "additionalProperties": false,
    });
    Schema::new(URI, "CustodyAck", source, |payload| {
        named(STATUSES, &payload["status"]).map(InterruptReply::UnknownOutcome)
    })
});

pub fn state(unknown: &[ReservationView]) -> Value {
    let obligation = |call: &ReservationView| {
        json!({
            "obligation_id": Reservation::id(&call.resource_server, &call.id), "target": call.resource_server,
            "grant": call.grant, "operation": call.operation, "preview": call.preview, "reserved_at": call.reserved_at,
        })
    };
    json!({"obligations": unknown.iter().map(obligation).collect::<Vec<_>>()})
}

pub fn prompt(UnknownCall { resource_server, reservation, description }: &UnknownCall) -> Prompt {
    let message = format!("Nobody knows whether this call took effect, so it stays counted. Did it?\n{description}");
    let governance = json!({"obligation_id": Reservation::id(resource_server, reservation), "target": resource_server});
    Prompt { reason: "confirmation", message, governance, tool_call: None }
}

pub fn record(call: &UnknownCall, outcome: Option<Outcome>, now: Timestamp) -> Event {
    let mut record = prompt(call).governance;
    record["status"] = json!(name_of(STATUSES, outcome));
    record["acked_at"] = json!(now.to_string());
    SCHEMA.record(record)
}
