//! Abhyasa, delivery: a call whose outcome is unknown stays counted until its owner says what became of it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::authority::visible;
use crate::domain::error::Error;
use crate::domain::ledger::reservation::Reservation;
use crate::protocol::{Outcome, Reconcile, ReservationView};
use crate::server::agui::engine::{Asking, Interrupt, Question, Reply, Schema, Subject, Thread, Turn};
use crate::server::agui::snapshot::Situation;
use crate::server::agui::wire;

pub const URI: &str = "https://ravikiran438.github.io/abhyasa-protocol/v1";

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(json!({
        "type": "object",
        "properties": {
            "status": {
                "description": "applied: it took effect. declined: it did not. deferred: not known yet.",
                "enum": ["applied", "declined", "deferred"],
            },
        },
        "required": ["status"],
        "additionalProperties": false,
    }))
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custody {
    resource_server: String,
    reservation: String,
    /// The call, in words.
    call: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Applied,
    Declined,
    Deferred,
}

impl Custody {
    fn of(call: &ReservationView) -> Self {
        let words = format!("{} {} at {}", call.operation, call.preview, call.reserved_at);
        Self {
            resource_server: call.resource_server.clone(),
            reservation: call.id.clone(),
            call: visible(&words).into(),
        }
    }

    fn obligation_id(&self) -> String {
        Reservation::id(&self.resource_server, &self.reservation)
    }
}

pub fn state(situation: &Situation) -> Value {
    let obligation = |call: &ReservationView| {
        json!({
            "obligation_id": Custody::of(call).obligation_id(), "target": call.resource_server, "grant": call.grant,
            "operation": call.operation, "preview": call.preview, "reserved_at": call.reserved_at,
        })
    };
    json!({"obligations": situation.unknown.iter().map(obligation).collect::<Vec<_>>()})
}

pub fn due(situation: &Situation) -> impl Iterator<Item = Subject> {
    situation.unknown.iter().map(Custody::of).map(Subject::Custody)
}

impl Question for Custody {
    fn uri(&self) -> &'static str {
        URI
    }

    fn schema(&self) -> &'static Schema {
        &SCHEMA
    }

    fn stands(&self, situation: &Situation, _thread: &Thread) -> bool {
        situation.unknown.iter().any(|call| Self::of(call) == *self)
    }

    fn ask(&self, _interrupt: &Interrupt, _situation: &Situation) -> Asking {
        Asking {
            reason: "confirmation",
            message: format!("Nobody knows whether this call took effect, so it stays counted. Did it?\n{}", self.call),
            record: "CustodyAck",
            governance: json!({"obligation_id": self.obligation_id(), "target": self.resource_server}),
            tool_call: None,
        }
    }

    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Payload {
            status: Status,
        }
        let Payload { status } = reply.read()?;
        let outcome = match status {
            Status::Applied => Some(Outcome::Used),
            Status::Declined => Some(Outcome::Released),
            Status::Deferred => None,
        };
        if let Some(outcome) = outcome {
            let resource_server = Some(self.resource_server.clone());
            turn.desk.reconcile(&self.reservation, &Reconcile { outcome, resource_server })?;
        }
        let record = json!({
            "obligation_id": self.obligation_id(), "target": self.resource_server, "status": status,
            "acked_at": turn.now().to_string(),
        });
        turn.emit(wire::record(URI, "CustodyAck", record));
        Ok(())
    }
}
