//! Phala, welfare: the owner rates a finished task, and may then suspend the rule that allowed a bad one.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use crate::domain::allowance::node::NodeSource;
use crate::domain::error::Error;
use crate::domain::grant::chain::GrantChain;
use crate::protocol::{GrantKind, Timestamp};
use crate::server::agui::engine::{Asking, Interrupt, Question, Reply, Schema, Subject, Thread, Turn};
use crate::server::agui::snapshot::Situation;
use crate::server::agui::wire::{self, compact};

pub const URI: &str = "https://ravikiran438.github.io/phala-protocol/v1";

static RATING: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(json!({
        "type": "object",
        "properties": {"valence": {"type": "number", "minimum": -1, "maximum": 1}, "refused": {"const": true}},
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": false,
    }))
});

static SUSPENSION: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(json!({
        "type": "object",
        "properties": {"suspend": {"type": "boolean"}},
        "required": ["suspend"],
        "additionalProperties": false,
    }))
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rating {}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suspension {
    rule: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rated {
    /// Missing if the owner would rather not say.
    valence: Option<Number>,
    at: Timestamp,
}

#[derive(Deserialize)]
struct Payload {
    valence: Option<Number>,
}

pub fn state(thread: Option<&Thread>) -> Value {
    let labels = [(-1.0, "Harmful"), (-0.5, "Poor"), (0.0, "Neutral"), (0.5, "Good"), (1.0, "Excellent")];
    compact(json!({
        "scale": {
            "min": -1, "max": 1, "bad_below": 0,
            "labels": labels.map(|(valence, label)| json!({"valence": valence, "label": label})),
        },
        "valence": thread.and_then(|thread| thread.rating.as_ref()?.valence.as_ref()),
    }))
}

/// A task is a root grant that was approved.
fn is_finished(line: &GrantChain) -> bool {
    line.grant().kind() == GrantKind::Root && line.grant().was_approved() && line.end_reason().is_some()
}

/// The rule that issued some of the task's access, while it still issues any.
fn rule_at_work(line: &GrantChain) -> Option<&str> {
    let issued = line.grant().nodes().iter().any(|node| matches!(node.source, NodeSource::Rule(_)));
    line.rule().filter(|_| issued && !line.rule_is_suspended()).map(|rule| rule.name.as_str())
}

pub fn due(situation: &Situation, thread: &Thread) -> Option<Subject> {
    Rating {}.stands(situation, thread).then_some(Subject::Rating(Rating {}))
}

/// A rating that nobody asked for, from `forwardedProps`.
pub fn volunteer(turn: &mut Turn, payload: &Value) -> Result<(), Error> {
    RATING.check(payload)?;
    rate(turn, Payload::deserialize(payload).map_err(Error::invalid)?)
}

/// A task has one rating. The same one again gives the same record, and offers nothing again.
fn rate(turn: &mut Turn, Payload { valence }: Payload) -> Result<(), Error> {
    let line = turn.desk.chain(turn.grant)?;
    if !is_finished(&line) {
        return Err(Error::conflict("only a task that was approved and has ended can be rated, on its root's thread"));
    }
    let value = valence.as_ref().and_then(Number::as_f64);
    match turn.thread.rating.as_ref().and_then(|earlier| earlier.valence.as_ref()) {
        Some(earlier) if earlier.as_f64() != value => {
            return Err(Error::conflict(format!("the task is already rated {earlier}")));
        }
        Some(_) => {}
        None => {
            turn.thread.rating = Some(Rated { valence, at: turn.now() });
            if let Some(rule) = rule_at_work(&line).filter(|_| value.is_some_and(|value| value < 0.0)) {
                turn.pose(Subject::Suspension(Suspension { rule: rule.to_owned() }));
            }
        }
    }
    let Some(Rated { valence: Some(valence), at }) = turn.thread.rating.clone() else {
        turn.remark("not_rated", "The task stays without a rating.");
        return Ok(());
    };
    let record = json!({
        "id": wire::uuid(at, &format!("rating {}", turn.grant)), "outcome_event_id": turn.grant, "valence": valence,
        "source": "explicit", "signal_components": {"explicit_rating": valence}, "recorded_at": at.to_string(),
        "confidence": 1,
    });
    turn.emit(wire::record(URI, "SatisfactionRecord", record));
    Ok(())
}

impl Question for Rating {
    fn uri(&self) -> &'static str {
        URI
    }

    fn schema(&self) -> &'static Schema {
        &RATING
    }

    fn stands(&self, situation: &Situation, thread: &Thread) -> bool {
        thread.rating.is_none() && is_finished(&situation.details.chain)
    }

    fn ask(&self, _interrupt: &Interrupt, situation: &Situation) -> Asking {
        Asking {
            reason: "input_required",
            message: "This task has ended. How did it go, from -1 (harmful) to 1 (excellent)?".to_owned(),
            record: "SatisfactionRecord",
            governance: json!({"outcome_event_id": situation.details.view.id}),
            tool_call: None,
        }
    }

    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error> {
        rate(turn, reply.read()?)
    }
}

impl Question for Suspension {
    fn uri(&self) -> &'static str {
        URI
    }

    fn schema(&self) -> &'static Schema {
        &SUSPENSION
    }

    fn stands(&self, situation: &Situation, _thread: &Thread) -> bool {
        rule_at_work(&situation.details.chain) == Some(&self.rule)
    }

    fn ask(&self, _interrupt: &Interrupt, _situation: &Situation) -> Asking {
        Asking {
            reason: "confirmation",
            message: format!("Your standing rule {} allowed this task without asking you. Suspend it?", self.rule),
            record: "RuleSuspension",
            governance: json!({"rule": self.rule}),
            tool_call: None,
        }
    }

    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Payload {
            suspend: bool,
        }
        let Payload { suspend } = reply.read()?;
        if suspend {
            // A later rule of the same name is another rule.
            if turn.desk.chain(turn.grant)?.rule().is_none() {
                return Err(Error::conflict("the rule is gone: cancel this interrupt"));
            }
            turn.desk.suspend_rule(&self.rule)?;
        }
        let record = json!({"rule": self.rule, "suspended": suspend, "decided_at": turn.now().to_string()});
        turn.emit(wire::record(URI, "RuleSuspension", record));
        Ok(())
    }
}
