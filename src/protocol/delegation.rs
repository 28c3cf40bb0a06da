//! The signed statements behind a child grant, and the policy that governs a task.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use crate::authority::Right;

pub const ASSERTION_TYPE: &str = "agnap-delegation+jwt";
pub const ATTESTATION_TYPE: &str = "agnap-runtime+jwt";
pub const RECEIPT_TYPE: &str = "agnap-receipt+jwt";
/// How far ahead the `exp` of an assertion or attestation may lie.
pub const MAX_STATEMENT_SECONDS: i64 = 300;
pub const MAX_DELEGATION_DEPTH: u8 = 32;

/// A parent's offer of part of its access to one child key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssertionClaims {
    pub parent_ref: String,
    pub child_key_thumbprint: String,
    #[serde(deserialize_with = "access::required")]
    pub access: Vec<Right>,
    /// The grant endpoint.
    pub aud: String,
    pub iat: i64,
    pub exp: i64,
    pub jti: String,
}

/// A trusted runtime's word that it started a session with this key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttestationClaims {
    pub iss: String,
    /// The grant endpoint.
    pub aud: String,
    pub runtime_ref: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_runtime_ref: Option<String>,
    pub key_thumbprint: String,
    /// Always `start`.
    pub event: String,
    pub event_id: String,
    pub iat: i64,
    pub exp: i64,
}

/// The server's word that it issued a child grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReceiptClaims {
    pub receipt_id: String,
    pub root_ref: String,
    pub parent_ref: String,
    pub child_ref: String,
    pub child_key_thumbprint: String,
    pub assertion_jti: String,
    pub access: Vec<Right>,
    pub depth: usize,
    pub iat: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DelegationMode {
    /// A contained child is issued at once.
    Automatic,
    /// The owner decides each child.
    #[default]
    Manual,
    None,
}

/// Set for a whole task by its owner or its standing rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DelegationPolicy {
    pub mode: DelegationMode,
    /// The root is at depth 0.
    #[serde(deserialize_with = "bounded_depth")]
    pub max_depth: u8,
}

impl Default for DelegationPolicy {
    fn default() -> Self {
        Self { mode: DelegationMode::default(), max_depth: 3 }
    }
}

fn bounded_depth<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    u8::try_from(u64::deserialize(deserializer)?)
        .ok()
        .filter(|depth| *depth <= MAX_DELEGATION_DEPTH)
        .ok_or_else(|| serde::de::Error::custom(format!("max_depth may be {MAX_DELEGATION_DEPTH} at most")))
}
