//! The stored forms of interrupts and their threads. Unlike other forms, these write empty members too.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::codec::{self, stored_as, stored_as_serialized, stored_in_full, stored_names};
use crate::authority::Right;
use crate::domain::interrupt::consent::{Choice, ConsentRef, ConsentVerdict, Permission};
use crate::domain::interrupt::{Answered, Rating, UnknownCall};
use crate::domain::{GrantId, HeldApproval, Interrupt, Question, ShownRequest, Thread};
use crate::protocol::{DelegationPolicy, Timestamp};

stored_in_full! {
    Thread { open: Vec<String>, consents: Vec<ConsentRef>, rating: Option<Rating>, purge_at as "forget_at": Timestamp }
    ConsentRef { record_id: String, seq: u64, granted: bool }
    Rating { valence: Option<Number>, at: Timestamp }
    Interrupt {
        id: String,
        owner: String,
        thread: GrantId,
        question as "subject": Question,
        posed_at: Timestamp,
        expires_at: Timestamp,
        purge_at as "forget_at": Timestamp,
        answered: Option<Answered>,
    }
    Answered { payload_digest: Option<String>, events: Vec<Value> }
    ShownRequest {
        revision: u64,
        policy_version: String,
        policy_hash: String,
        permissions: Vec<Permission>,
        is_ask: bool,
        delegation: Option<DelegationPolicy>,
        expires_at: Timestamp,
    }
    Permission { claim_id: String, item: usize, name: String }
    HeldApproval { request as "consent": ShownRequest, choice: Choice, prompt: String, challenge_hash: String }
    Choice {
        verdict as "stance": ConsentVerdict,
        disputed: BTreeSet<String>,
        access: Option<Vec<Right>>,
        delegation: Option<DelegationPolicy>,
        interrupt: String,
    }
    UnknownCall { resource_server: String, reservation: String, description as "call": String }
}

stored_names! {
    ConsentVerdict { Accepted = "accepted", Rejected = "rejected", Conditional = "conditional" }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Question", rename_all = "lowercase", deny_unknown_fields)]
enum StoredQuestion {
    Consent(#[serde(with = "codec")] ShownRequest),
    Challenge(#[serde(with = "codec")] Box<HeldApproval>),
    Rating {},
    Suspension {
        rule: String,
    },
    #[serde(rename = "custody")]
    UnknownOutcome(#[serde(with = "codec")] UnknownCall),
}

stored_as!(Question => StoredQuestion);
stored_as_serialized!(Number, Value);
