//! How a client's call fails.

use http::StatusCode;

use crate::authority::visible;
use crate::net::outbound::root_cause;
use crate::proof::ProofError;
use crate::proof::jws::JwsError;
use crate::protocol::{Continue, ErrorCode, GnapError};

/// Why a call failed. The text is one line, holds no token, and is safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server refused. With a `continuation`, the grant goes on (RFC 9635 §3.6).
    #[error("the server refused ({}): {}", error.code, visible(&error.description))]
    Gnap { status: StatusCode, error: GnapError, continuation: Option<Box<Continue>> },
    /// No whole answer came. Unless `error.is_connect()`, the request may still have taken effect.
    #[error("no answer from {origin}: {}", root_cause(error))]
    Transport { origin: String, error: reqwest::Error },
    /// A failure without a GNAP error, such as a proxy's.
    #[error("{url} answered {status}, without a GNAP error")]
    Status { url: String, status: StatusCode },
    #[error("the answer from {url} cannot be used: {}", visible(cause))]
    InvalidResponse { url: String, cause: String },
    #[error("the answer from {url} is larger than {limit} bytes")]
    TooLarge { url: String, limit: usize },
    #[error("cannot call {}: {cause}", visible(url))]
    InvalidUrl { url: String, cause: String },
    #[error("the request cannot be sent: {0}")]
    InvalidRequest(String),
    #[error("the callback's hash does not belong to this request, so its interact_ref was not used (RFC 9635 §4.2.3)")]
    InteractionHash,
    #[error("the challenge is not followed: {0} (RFC 9635 §9.1)")]
    Challenge(&'static str),
    /// The grant or token is in no state for this call.
    #[error("{0}")]
    State(&'static str),
    #[error(transparent)]
    Proof(#[from] ProofError),
    #[error(transparent)]
    Jws(#[from] JwsError),
}

impl ClientError {
    /// The code of the server's refusal.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Gnap { error, .. } => Some(error.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed a little later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Transport { error, .. } => !error.is_builder(),
            Self::Gnap { error, .. } if error.code == ErrorCode::TooFast => true,
            Self::Gnap { status, .. } | Self::Status { status, .. } => {
                status.is_server_error()
                    || matches!(*status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
            }
            _ => false,
        }
    }

    pub(super) fn transport(url: &url::Url, error: reqwest::Error) -> Self {
        Self::Transport { origin: url.origin().ascii_serialization(), error: error.without_url() }
    }
}
