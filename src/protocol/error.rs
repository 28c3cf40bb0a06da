//! Errors, as every API of the server writes them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Continue;

/// Descriptions quote the request, so they are cut to this many bytes.
const MAX_DESCRIPTION_BYTES: usize = 1500;

/// The error codes of RFC 9635 §3.6, of RFC 9767 §3.5 and of the owner API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    InvalidClient,
    InvalidInteraction,
    InvalidFlag,
    InvalidRotation,
    KeyRotationNotSupported,
    InvalidContinuation,
    UserDenied,
    RequestDenied,
    UnknownUser,
    UnknownInteraction,
    TooFast,
    TooManyAttempts,
    InvalidResourceServer,
    InvalidAccess,
    /// The request is not signed by an owner's key.
    InvalidOwner,
    NotFound,
    /// The owner decided on something that has changed or is already decided.
    Conflict,
    /// The approval needs a `challenge_response`. The description is the prompt.
    ChallengeRequired,
    /// The server could not answer, and the request may be sent again.
    TemporarilyUnavailable,
    #[serde(other)]
    #[schemars(skip)]
    Unrecognized,
}

/// The object form of an error (RFC 9635 §3.6).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{code}: {description}")]
pub struct GnapError {
    pub code: ErrorCode,
    #[serde(default)]
    pub description: String,
}

impl GnapError {
    pub fn new(code: ErrorCode, description: impl fmt::Display) -> Self {
        Self { code, description: shortened(description) }
    }
}

/// A description, cut to the length that an error may have.
pub(crate) fn shortened(description: impl fmt::Display) -> String {
    let mut description = description.to_string();
    if description.len() > MAX_DESCRIPTION_BYTES {
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        description.push('…');
    }
    description
}

/// The body of an error response. With `continue`, the grant goes on (RFC 9635 §3.6).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorResponse {
    pub error: GnapError,
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Continue>,
}
