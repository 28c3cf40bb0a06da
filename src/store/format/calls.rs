//! The stored forms of reservations, counters and single-use values.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::codec::{self, stored_as, stored_in_full, stored_names, stored_newtypes, stored_objects};
use crate::authority::{Right, Window};
use crate::domain::directory::OperationDescriptions;
use crate::domain::ledger::repeats::OpenCalls;
use crate::domain::ledger::{AbuseSignals, Charge, CountedDenials, Counter, Counters, DenialCount, Meter, TaskStats};
use crate::domain::{ChargedCall, GrantId, OneTimeValue, Reservation};
use crate::protocol::{CallDenial, DenialCode, OperationInfo, ReservationState, Timestamp};

stored_objects! {
    Reservation {
        content_digest: String,
        made_by: Vec<String>,
        state: ReservationState,
        due_at: Option<Timestamp>,
        denial: Option<CallDenial>,
        call: Option<ChargedCall>,
        resumes: Option<String>,
    }
    CallDenial {
        code: DenialCode,
        description: String,
        required_access: Option<Vec<Right>>,
        state: Option<ReservationState>,
        approval_uri: Option<String>,
    }
    ChargedCall {
        grant: GrantId,
        owner: String,
        operation: String,
        preview: String,
        arguments_digest: String,
        at: Timestamp,
        charge: Charge,
        counted_as: Vec<String>,
        is_exclusive: bool,
        is_idempotent: bool,
        resends: Option<u32>,
    }
    Charge { meters: Vec<Meter>, counters: BTreeMap<String, Vec<(u32, usize)>> }
    Meter { key: String, is_amount: bool, per: Option<Window>, window: i64, cost: Decimal }
    OpenCalls { running: u64, unknown: u64, latest: String }
    Counters { counters: BTreeMap<String, Counter>, task as "tree": Option<TaskStats> }
    TaskStats {
        entries: u64,
        head: Option<String>,
        descendants: u64,
        unknown: u64,
        abuse_signals as "posture": AbuseSignals,
        unsettled: BTreeMap<i64, u64>,
        denials as "refusals": Option<CountedDenials>,
    }
    CountedDenials { bucket_full_at as "rested_at": Timestamp, counted: Vec<DenialCount> }
    DenialCount { grant: GrantId, what: String, operation: Option<String>, count: u64 }
    OperationInfo { name: String, title: Option<String>, read_only: bool }
}

stored_names! {
    ReservationState {
        Reserved = "reserved", Used = "used", Released = "released",
        Unknown = "unknown", Denied = "denied", NotFound = "not_found",
    }
    DenialCode {
        InvalidToken = "invalid_token", InsufficientAccess = "insufficient_access",
        CeilingReached = "ceiling_reached", DuplicateCall = "duplicate_call",
    }
    Window { Minute = "minute", Hour = "hour", Day = "day", Month = "month" }
}

stored_in_full! { AbuseSignals { denials: u64, replays: u64, failed_proofs: u64 } | default }
stored_newtypes! { OperationDescriptions(BTreeMap<String, OperationInfo>) }

#[derive(Serialize, Deserialize)]
#[serde(remote = "OneTimeValue", deny_unknown_fields)]
struct StoredOneTimeValue {
    #[serde(rename = "holder", default, skip_serializing_if = "String::is_empty")]
    belongs_to: String,
    until: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Counter")]
struct StoredCounter(#[serde(with = "codec")] i64, #[serde(with = "codec")] Decimal);

stored_as!(OneTimeValue => StoredOneTimeValue, Counter => StoredCounter);
