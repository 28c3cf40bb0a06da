//! ACAP, consent: a request is a policy that its owner accepts, narrows or rejects, and each call adheres to it or not.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::authority::parse_access;
use crate::domain::interrupt::consent::{ConsentReply, ConsentVerdict};
use crate::domain::interrupt::record_id;
use crate::domain::{Error, Settings, ShownRequest, Thread};
use crate::proof::base64url;
use crate::protocol::audit::{self, Entry};
use crate::protocol::{DelegationMode, DenialCode, GrantKind, MAX_DELEGATION_DEPTH, Timestamp};
use crate::server::agui::policy::{CLOSED_WORLD, DELEGATION, Policy};
use crate::server::agui::snapshot::ThreadSnapshot;
use crate::server::agui::wire::{self, Event, Prompt, Schema, compact, name_of, named};
use crate::service::interrupts::commands::{ConsentRecord, InterruptReply};

pub const URI: &str = "https://ravikiran438.github.io/agent-consent-protocol/v1";
const VERDICTS: [(&str, ConsentVerdict); 3] = [
    ("accepted", ConsentVerdict::Accepted),
    ("rejected", ConsentVerdict::Rejected),
    ("conditional", ConsentVerdict::Conditional),
];

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let source = json!({
        "type": "object",
        "properties": {
            "decision": {"enum": VERDICTS.map(|(name, _)| name)},
            "policy_hash": {"type": "string", "pattern": "^sha256:[0-9a-f]{64}$"},
            "disputed_claim_ids": {
                "description": "With conditional: the permissions that are refused.",
                "type": "array", "items": {"type": "string"}, "minItems": 1,
            },
            "access": {
                "description": "With conditional: narrower GNAP access rights, in place of those requested.",
                "type": "array", "minItems": 1,
            },
            "delegation": {
                "description": "With conditional, for a root grant: how its agent may delegate.",
                "type": "object",
                "properties": {
                    "mode": {"enum": ["automatic", "manual", "none"]},
                    "max_depth": {"type": "integer", "minimum": 0, "maximum": MAX_DELEGATION_DEPTH},
                },
                "required": ["mode"],
                "additionalProperties": false,
            },
        },
        "required": ["decision", "policy_hash"],
        "additionalProperties": false,
    });
    Schema::new(URI, "ConsentRecord", source, read_reply)
});

#[derive(Deserialize)]
struct Payload {
    policy_hash: String,
    disputed_claim_ids: Option<BTreeSet<String>>,
    delegation: Option<DelegationChange>,
}

#[derive(Deserialize)]
struct DelegationChange {
    mode: DelegationMode,
    max_depth: Option<u8>,
}

fn read_reply(payload: &Value) -> Result<InterruptReply, Error> {
    let read: Payload = serde_path_to_error::deserialize(payload).map_err(Error::invalid)?;
    Ok(InterruptReply::Consent(ConsentReply {
        verdict: named(VERDICTS, &payload["decision"])?,
        policy_hash: read.policy_hash,
        disputed: read.disputed_claim_ids,
        access: payload.get("access").map(parse_access).transpose().map_err(Error::invalid)?,
        delegation: read.delegation.map(|change| (change.mode, change.max_depth)),
    }))
}

pub fn state(Policy { version, hash, document, .. }: &Policy) -> Value {
    json!({"type": "PolicyDocument", "policy_version": version, "policy_hash": hash, "document": document})
}

/// Returns the request that waits, if it can be decided here.
pub fn shown_request(snapshot: &ThreadSnapshot) -> Option<ShownRequest> {
    let (view, policy) = (&snapshot.details.view, snapshot.policy.as_ref()?);
    Some(ShownRequest {
        expires_at: snapshot.pending().filter(|pending| !pending.needs_link())?.expires_at,
        revision: view.revision,
        policy_version: policy.version.clone(),
        policy_hash: policy.hash.clone(),
        permissions: policy.actions.iter().map(|action| action.permission.clone()).collect(),
        is_ask: view.kind == GrantKind::Ask,
        delegation: (view.kind == GrantKind::Root).then_some(view.delegation),
    })
}

pub fn prompt(request: &ShownRequest, snapshot: &ThreadSnapshot) -> Prompt {
    let actions = snapshot.actions().map(|action| match &action.terms[..] {
        [] => format!("- {}", action.title),
        terms => format!("- {}: {}", action.title, terms.join("; ")),
    });
    let delegation = snapshot.policy.iter().filter(|_| !request.is_ask).map(|policy| policy.delegation.to_owned());
    let lines = [snapshot.headline() + ":"].into_iter().chain(actions).chain(delegation).chain(snapshot.cautions());
    let call = request.permissions.first().filter(|_| request.is_ask);
    Prompt {
        reason: if call.is_some() { "tool_call" } else { "confirmation" },
        message: lines.collect::<Vec<_>>().join("\n"),
        governance: json!({"policy_version": request.policy_version, "policy_hash": request.policy_hash}),
        tool_call: call.map(|first| (first.name.clone(), json!({"access": snapshot.details.view.access}))),
    }
}

pub fn record(record: &ConsentRecord, settings: &Settings, now: Timestamp) -> Event {
    let ConsentRecord { request, choice, grant, .. } = record;
    let claim_ids: BTreeSet<_> = request.permissions.iter().map(|permission| permission.claim_id.as_str()).collect();
    let parsed_claims = claim_ids.into_iter().chain([DELEGATION, CLOSED_WORLD]).map(|id| {
        let disputed = choice.disputed.contains(id);
        let reason = disputed.then_some("The owner refused it.");
        compact(json!({"claim_id": id, "understood": true, "disputed": disputed, "dispute_reason": reason}))
    });
    SCHEMA.record(json!({
        "record_id": record.id,
        "prev_record_id": record.previous,
        "caller_agent_id": format!("did:jwk:{}", base64url(json!(grant.key.key()).to_string().as_bytes())),
        "callee_agent_id": settings.grant_endpoint(),
        "principal_id": record.owner,
        "policy_version": request.policy_version,
        "policy_hash": request.policy_hash,
        "parsed_claims": parsed_claims.collect::<Vec<_>>(),
        "decision": name_of(VERDICTS, choice.verdict),
        "accepted_at": now.to_string(),
        "valid_until": record.valid_until.map_or("on_version_bump".to_owned(), |end| end.to_string()),
        "access": choice.access,
        "delegation": choice.delegation,
    }))
}

/// Returns the AdherenceEvent for a log entry, if that is of a call or an ask.
pub fn adherence_event(snapshot: &ThreadSnapshot, thread: &Thread, entry: &Entry) -> Option<Event> {
    let (grant, detail) = (snapshot.details.chain.grant(), &entry.detail);
    let (decision, reasoning) = match entry.event {
        audit::Event::Reservation => ("permit", "The grant covers this call, and has room for it.".to_owned()),
        audit::Event::Denial => ("deny", format!("The call was refused: {}.", detail.what)),
        audit::Event::Request if detail.what == "ask" => ("escalate", "The agent asks the owner for it.".to_owned()),
        _ => return None,
    };
    let is_uncovered =
        entry.event == audit::Event::Request || detail.what == DenialCode::InsufficientAccess.to_string();
    let mut permissions = snapshot.actions().map(|action| &action.permission).filter(|_| !is_uncovered);
    let (claim_id, clause) = match permissions.find(|permission| Some(&permission.name) == detail.operation.as_ref()) {
        Some(permission) => (permission.claim_id.as_str(), format!("access[{}]", permission.item)),
        // An approved ask, or an earlier revision, covers what the present policy does not name.
        None if entry.event == audit::Event::Reservation => ("other-grant", entry.grant.clone()),
        None => (CLOSED_WORLD, CLOSED_WORLD.to_owned()),
    };
    let consent = thread.consents.iter().rfind(|consent| consent.granted && consent.seq < entry.seq);
    let at = OffsetDateTime::parse(&entry.at, &Rfc3339).ok()?.into();
    let event = json!({
        "event_id": record_id(at, &format!("{} {}", grant.id.root(), entry.seq)),
        "consent_record_id": consent.map_or_else(|| record_id(grant.created_at, &grant.id), |it| it.record_id.clone()),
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
