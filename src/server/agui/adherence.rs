//! ACAP's AdherenceEvents: how each call and each ask stood to the policy that its owner accepted.

use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::engine::Thread;
use super::policy::CLOSED_WORLD;
use super::protocols::consent::URI;
use super::snapshot::Situation;
use super::wire::{self, Event, compact};
use crate::protocol::DenialCode;
use crate::protocol::audit::{self, Entry};

/// The gateway's decisions, and each ask, from the tree's log.
pub fn events(situation: &Situation, thread: &Thread) -> Vec<Event> {
    situation.log.iter().filter_map(|entry| event_for(situation, thread, entry)).collect()
}

fn event_for(situation: &Situation, thread: &Thread, entry: &Entry) -> Option<Event> {
    let (grant, detail) = (situation.details.chain.grant(), &entry.detail);
    let (decision, reasoning) = match entry.event {
        audit::Event::Reservation => ("permit", "The grant covers this call, and has room for it.".to_owned()),
        audit::Event::Denial => ("deny", format!("The call was refused: {}.", detail.what)),
        audit::Event::Request if detail.what == "ask" => ("escalate", "The agent asks the owner for it.".to_owned()),
        _ => return None,
    };
    let is_uncovered = decision == "escalate" || detail.what == DenialCode::InsufficientAccess.to_string();
    let mut actions = situation.policy.iter().flat_map(|policy| &policy.actions);
    let permission = actions.find(|action| !is_uncovered && Some(&action.name) == detail.operation.as_ref());
    let (claim_id, clause) = match permission {
        Some(action) => (action.claim_id.as_str(), format!("access[{}]", action.item)),
        // An approved ask, or an earlier revision, covers what the present policy does not name.
        None if decision == "permit" => ("other-grant", entry.grant.clone()),
        None => (CLOSED_WORLD, CLOSED_WORLD.to_owned()),
    };
    let consent = thread.consents.iter().rfind(|given| given.granted && given.seq < entry.seq);
    let at = OffsetDateTime::parse(&entry.at, &Rfc3339).ok()?.into();
    let event = json!({
        "event_id": wire::uuid(at, &format!("{} {}", grant.id.root(), entry.seq)),
        "consent_record_id": consent.map_or_else(|| wire::uuid(grant.created_at, &grant.id), |given| given.record_id.clone()),
        "action": detail.operation.as_deref().unwrap_or("ask"),
        "clause_evaluated": clause,
        "claim_id": claim_id,
        "decision": decision,
        "reasoning": reasoning,
        "timestamp": entry.at,
        "context": compact(json!({
            "grant": entry.grant, "seq": entry.seq.to_string(), "code": detail.what, "reservation": detail.reservation,
            "preview": detail.preview,
        })),
    });
    Some(wire::record(URI, "AdherenceEvent", event))
}
