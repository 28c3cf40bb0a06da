//! ACAP, consent: a request is a policy that its owner accepts, narrows or rejects.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::challenge;
use crate::authority::Right;
use crate::domain::error::{Cause, Error};
use crate::domain::ledger;
use crate::proof::base64url;
use crate::protocol::{
    Decision, DelegationMode, DelegationPolicy, GrantKind, GrantState, MAX_DELEGATION_DEPTH, Timestamp, Verdict,
};
use crate::server::agui::engine::{Asking, Interrupt, Question, Reply, Schema, Subject, Thread, Turn};
use crate::server::agui::narrowing::{Permission, claims_outside, within_ask, without};
use crate::server::agui::policy::{CLOSED_WORLD, DELEGATION};
use crate::server::agui::snapshot::Situation;
use crate::server::agui::wire::{self, compact};

pub const URI: &str = "https://ravikiran438.github.io/agent-consent-protocol/v1";
const CONSENTS_KEPT: usize = 64;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(json!({
        "type": "object",
        "properties": {
            "decision": {"enum": ["accepted", "rejected", "conditional"]},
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
    }))
});

/// One revision of a request, as it was shown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consent {
    revision: u64,
    policy_version: String,
    policy_hash: String,
    permissions: Vec<Permission>,
    is_ask: bool,
    /// Of a root, whose approval fixes it.
    delegation: Option<DelegationPolicy>,
    pub expires_at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stance {
    Accepted,
    Rejected,
    Conditional,
}

#[derive(Deserialize)]
struct Payload {
    decision: Stance,
    policy_hash: String,
    disputed_claim_ids: Option<BTreeSet<String>>,
    delegation: Option<DelegationChange>,
}

#[derive(Deserialize)]
struct DelegationChange {
    mode: DelegationMode,
    max_depth: Option<u8>,
}

/// The owner's answer, ready to apply.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    stance: Stance,
    disputed: BTreeSet<String>,
    access: Option<Vec<Right>>,
    delegation: Option<DelegationPolicy>,
    /// The id of the consent interrupt, from which the record's is made.
    interrupt: String,
}

/// A ConsentRecord of the thread, and how long the tree's log was when it was made.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Given {
    pub record_id: String,
    pub seq: u64,
    pub granted: bool,
}

pub fn state(situation: &Situation) -> Option<Value> {
    let policy = situation.policy.as_ref()?;
    Some(json!({
        "type": "PolicyDocument", "policy_version": policy.version, "policy_hash": policy.hash,
        "document": policy.document,
    }))
}

pub fn awaited(situation: &Situation) -> Option<Consent> {
    let (pending, policy) =
        situation.pending().filter(|pending| !pending.needs_link()).zip(situation.policy.as_ref())?;
    let permissions = policy.actions.iter().map(|action| Permission {
        claim_id: action.claim_id.clone(),
        item: action.item,
        name: action.name.clone(),
    });
    Some(Consent {
        revision: situation.details.view.revision,
        policy_version: policy.version.clone(),
        policy_hash: policy.hash.clone(),
        permissions: permissions.collect(),
        is_ask: situation.details.view.kind == GrantKind::Ask,
        delegation: (situation.details.view.kind == GrantKind::Root).then_some(situation.details.view.delegation),
        expires_at: pending.expires_at,
    })
}

pub fn due(situation: &Situation) -> Option<Subject> {
    awaited(situation).map(Subject::Consent)
}

impl Question for Consent {
    fn uri(&self) -> &'static str {
        URI
    }

    fn schema(&self) -> &'static Schema {
        &SCHEMA
    }

    fn expires_at(&self, _now: Timestamp) -> Timestamp {
        self.expires_at
    }

    fn stands(&self, situation: &Situation, _thread: &Thread) -> bool {
        awaited(situation).as_ref() == Some(self)
    }

    fn ask(&self, _interrupt: &Interrupt, situation: &Situation) -> Asking {
        let actions =
            situation.policy.iter().flat_map(|policy| &policy.actions).map(|action| match &action.terms[..] {
                [] => format!("- {}", action.title),
                terms => format!("- {}: {}", action.title, terms.join("; ")),
            });
        let delegation = situation.policy.iter().filter(|_| !self.is_ask).map(|policy| policy.delegation.clone());
        let lines =
            [situation.headline() + ":"].into_iter().chain(actions).chain(delegation).chain(situation.cautions());
        let call = self.permissions.first().filter(|_| self.is_ask);
        Asking {
            reason: if call.is_some() { "tool_call" } else { "confirmation" },
            message: lines.collect::<Vec<_>>().join("\n"),
            record: "ConsentRecord",
            governance: json!({"policy_version": self.policy_version, "policy_hash": self.policy_hash}),
            tool_call: call.map(|first| (first.name.clone(), json!({"access": situation.details.view.access}))),
        }
    }

    fn resolve(&self, turn: &mut Turn, reply: &Reply) -> Result<(), Error> {
        let choice = self.choice(turn, reply)?;
        match self.conclude(turn, &choice, None) {
            Err(error) if error.cause == Cause::ChallengeRequired => {
                challenge::hold(turn, self, choice, error.description)
            }
            outcome => outcome,
        }
    }

    fn abandon(&self, turn: &mut Turn) {
        if self.requested(turn).is_ok() {
            turn.desk.note(turn.grant, "abandoned", format!("revision {} stays pending", self.revision));
        }
    }
}

impl Consent {
    fn requested(&self, turn: &mut Turn) -> Result<Vec<Right>, Error> {
        let line = turn.desk.chain(turn.grant)?;
        match (line.state(), line.grant().undecided()) {
            (GrantState::Pending, Some(pending)) if line.grant().revision == self.revision => {
                Ok(pending.tokens.items().cloned().collect())
            }
            (GrantState::Pending, _) => {
                Err(Error::conflict("the request has changed: cancel this interrupt, and run again"))
            }
            (state, _) => {
                Err(Error::conflict(format!("the grant is {state}, and nothing waits: cancel this interrupt")))
            }
        }
    }

    fn choice(&self, turn: &mut Turn, reply: &Reply) -> Result<Choice, Error> {
        let Payload { decision: stance, policy_hash, disputed_claim_ids, delegation } = reply.read()?;
        if policy_hash != self.policy_hash {
            return Err(Error::conflict("`policy_hash` is not that of the policy which this interrupt is about"));
        }
        let requested = self.requested(turn)?;
        let names_delegation = delegation.is_some();
        let delegation = self.delegation_after(stance, delegation)?;
        let (disputed, access) = match (stance, disputed_claim_ids, &reply.access) {
            (Stance::Conditional, None, None) if names_delegation => (BTreeSet::new(), None),
            (Stance::Accepted, None, None) => (BTreeSet::new(), None),
            (Stance::Rejected, None, None) => (claims_outside(&self.permissions, &[]), None),
            (Stance::Conditional, Some(disputed), None) => {
                let kept = without(&self.permissions, &requested, &disputed)?;
                (disputed, Some(kept))
            }
            (Stance::Conditional, None, Some(access)) => {
                let given = if self.is_ask { within_ask(&requested, access)? } else { access.clone() };
                (claims_outside(&self.permissions, access), Some(given))
            }
            _ => {
                let description = "`conditional` takes `delegation`, one of `disputed_claim_ids` and `access`, or both; no other decision does";
                return Err(Error::invalid(description));
            }
        };
        let interrupt = turn.answering.as_ref().map(|interrupt| interrupt.id.clone()).unwrap_or_default();
        Ok(Choice { stance, disputed, access, delegation, interrupt })
    }

    /// The policy that was shown, unless a conditional answer changes it.
    fn delegation_after(
        &self,
        stance: Stance,
        change: Option<DelegationChange>,
    ) -> Result<Option<DelegationPolicy>, Error> {
        let chosen = match (self.delegation, change) {
            (shown, None) => shown,
            (Some(shown), Some(DelegationChange { mode, max_depth })) => {
                Some(DelegationPolicy { mode, max_depth: max_depth.unwrap_or(shown.max_depth) })
            }
            (None, Some(_)) => {
                return Err(Error::invalid("`delegation` is set on the root, for its whole tree"));
            }
        };
        if chosen != self.delegation && stance != Stance::Conditional {
            return Err(Error::invalid("a `delegation` other than the policy's needs `conditional`"));
        }
        Ok(chosen.filter(|_| stance != Stance::Rejected))
    }

    /// Decides the grant, and makes the ConsentRecord.
    pub fn conclude(&self, turn: &mut Turn, choice: &Choice, response: Option<String>) -> Result<(), Error> {
        let granted = choice.stance != Stance::Rejected;
        let decision = Decision {
            access: choice.access.clone(),
            delegation: choice.delegation,
            challenge_response: response,
            ..Decision::new(if granted { Verdict::Approve } else { Verdict::Deny }, self.revision)
        };
        turn.desk.decide(turn.grant, &decision)?;

        let line = turn.desk.chain(turn.grant)?;
        let (grant, record_id) = (line.grant(), wire::uuid(turn.now(), &choice.interrupt));
        let claim_ids: BTreeSet<_> = self.permissions.iter().map(|permission| permission.claim_id.as_str()).collect();
        let parsed_claims = claim_ids.into_iter().chain([DELEGATION, CLOSED_WORLD]).map(|id| {
            let disputed = choice.disputed.contains(id);
            let reason = disputed.then_some("The owner refused it.");
            compact(json!({"claim_id": id, "understood": true, "disputed": disputed, "dispute_reason": reason}))
        });
        let in_force = granted && grant.state.request().is_none();
        let record = json!({
            "record_id": record_id,
            "prev_record_id": turn.thread.consents.last().map(|given| &given.record_id),
            "caller_agent_id": format!("did:jwk:{}", base64url(json!(grant.key.key()).to_string().as_bytes())),
            "callee_agent_id": turn.desk.txn.settings.grant_endpoint(),
            "principal_id": turn.desk.owner.name,
            "policy_version": self.policy_version,
            "policy_hash": self.policy_hash,
            "parsed_claims": parsed_claims.collect::<Vec<_>>(),
            "decision": choice.stance,
            "accepted_at": turn.now().to_string(),
            "valid_until": if in_force { grant.expires_at().to_string() } else { "on_version_bump".to_owned() },
            "access": choice.access,
            "delegation": choice.delegation,
        });
        turn.emit(wire::record(URI, "ConsentRecord", record));
        let seq = ledger::task_stats(turn.desk.txn, turn.grant).entries;
        let consents = &mut turn.thread.consents;
        consents.push(Given { record_id, seq, granted });
        consents.drain(..consents.len().saturating_sub(CONSENTS_KEPT));
        Ok(())
    }
}
