//! Reserve and settle: how a resource server spends a task's allowance.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{GnapError, RefOr, ResourceServerKey, Secret};
use crate::authority::Right;

/// The longest `reservation`, `proof_id` or `idempotency_key`, in characters.
pub const MAX_OPAQUE_ID_CHARS: usize = 128;
/// The most reservations in one request.
pub const MAX_RESERVATIONS: usize = 64;
/// The most settlements in one request.
pub const MAX_SETTLEMENTS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reserve {
    pub resource_server: RefOr<ResourceServerKey>,
    pub access_token: Secret,
    /// A random id, chosen by the resource server. One that starts with the time costs less to store.
    pub reservation: String,
    /// A digest of what the agent signed.
    pub proof_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The agent had to send a key, in place of a signature's nonce. So the key does not mark the call as separate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub key_is_nonce: bool,
    pub operation: String,
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// What the call does. Without it, the call is refused only while the outcome of the same call in the same task is
    /// unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

/// What it would do to run a call twice, which decides when the server refuses a repeat of it.
///
/// A repeat is a call of the same owner at the same resource server, with the same operation and arguments, and with
/// the same idempotency key or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// It changes nothing, so no repeat is refused.
    Read,
    /// A repeat is refused while the call is running or its outcome is unknown.
    Write,
    /// A repeat is refused while the call is running. If its outcome is unknown, a repeat resumes its reservation.
    IdempotentWrite,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "decision", rename_all = "lowercase")]
pub enum ReserveDecision {
    Allow {
        /// The call counts against a ceiling on an amount.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        amount_reserved: bool,
        /// The earlier reservation, of unknown outcome, that this call sends again. Nothing more was charged.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        resumes: Option<String>,
    },
    Deny(CallDenial),
}

/// Several reservations under one signature. Each is decided by itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ReserveMany")]
pub struct ReserveMany<Request = Reserve> {
    pub resource_server: RefOr<ResourceServerKey>,
    /// Each names the same resource server, by its id.
    pub reservations: Vec<Request>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReserveResults {
    /// The results, in the order of the request's `reservations`.
    pub results: Vec<ReserveResult>,
}

/// What the reservation would have got in a request of its own.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReserveResult {
    Answer(ReserveDecision),
    Error(GnapError),
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallDenial {
    pub code: DenialCode,
    pub description: String,
    /// What to ask for, to make this very call.
    pub required_access: Option<Vec<Right>>,
    /// The state of the call that this one repeats.
    pub state: Option<ReservationState>,
    /// The page where the owner says how the earlier call ended.
    pub approval_uri: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DenialCode {
    InvalidToken,
    InsufficientAccess,
    CeilingReached,
    DuplicateCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReservationState {
    Reserved,
    Used,
    Released,
    /// Still counted, until the resource server or the owner reconciles it.
    Unknown,
    /// The call was refused, and nothing was charged.
    Denied,
    NotFound,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    pub resource_server: RefOr<ResourceServerKey>,
    pub settlements: Vec<Settlement>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settlement {
    pub reservation: String,
    pub outcome: Outcome,
    /// With `used`: by `operation.argument`, the decimal amount really spent, at most what was reserved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Used,
    Released,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Settled {
    pub settlements: Vec<SettlementState>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SettlementState {
    pub reservation: String,
    pub state: ReservationState,
}
