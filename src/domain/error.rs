//! Why a use case failed. Each face maps the cause to its own wire form, once.

use std::fmt::Display;

use crate::protocol::{MessageError, shortened};

/// The kind of a failure. Control flow tests this, and never a wire code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The input is malformed, or breaks a rule.
    Invalid,
    TooLarge,
    /// The sender is unknown, or its proof is bad, stale or already used.
    Unauthenticated,
    /// The interaction that the client offers or finishes does not fit its request.
    Interaction,
    /// A token flag cannot be granted.
    Flag,
    /// No such token is managed by this management token.
    UnknownToken,
    /// The token was revoked, or its grant no longer holds its access.
    NotRotatable,
    /// The token may not move to another key.
    KeyNotRotatable,
    /// The grant is over, or the continuation token is not its latest.
    NotContinuable,
    DeniedByOwner,
    /// Policy does not allow the request.
    Denied,
    /// The client named another user than the grant's owner.
    UnknownUser,
    /// A poll came before its wait was over.
    TooFast,
    /// A limit on attempts, on waiting requests or on CPU time is reached.
    RateLimited,
    /// A resource server named access that it does not serve.
    NotServed,
    NotFound,
    /// What the owner acted on has changed, or is already decided.
    Conflict,
    /// The approval needs an answer to a challenge. The description is the prompt.
    ChallengeRequired,
    /// The server could not answer, and the request may be sent again.
    Unavailable,
}

/// A failure, with a description that says what happened and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{description}")]
pub struct Error {
    pub cause: Cause,
    pub description: String,
}

impl Error {
    pub fn new(cause: Cause, description: impl Display) -> Self {
        Self { cause, description: shortened(description) }
    }

    pub fn invalid(description: impl Display) -> Self {
        Self::new(Cause::Invalid, description)
    }

    pub fn too_large(description: impl Display) -> Self {
        Self::new(Cause::TooLarge, description)
    }

    pub fn conflict(description: impl Display) -> Self {
        Self::new(Cause::Conflict, description)
    }

    pub fn denied(description: impl Display) -> Self {
        Self::new(Cause::Denied, description)
    }

    pub fn unauthenticated(description: impl Display) -> Self {
        Self::new(Cause::Unauthenticated, description)
    }
}

impl From<MessageError> for Error {
    fn from(error: MessageError) -> Self {
        match error {
            MessageError::Invalid(description) => Self::invalid(description),
            MessageError::TooLarge(description) => Self::too_large(description),
        }
    }
}
