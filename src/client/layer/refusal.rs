//! The answer to a call that did not succeed.

use std::fmt;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde::{Deserialize, Serialize};

use crate::authority::Right;
use crate::protocol::{CallDenial, DenialCode, ReservationState, display_as_serialized};

/// The longest description. They quote the call or the service, so they are cut.
const MAX_DESCRIPTION_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalCode {
    InvalidRequest,
    InvalidToken,
    InvalidSignature,
    InsufficientAccess,
    CeilingReached,
    UnknownOperation,
    NotFound,
    DuplicateCall,
    OperationFailed,
    /// The authorization server could not be asked, and nothing ran.
    IntrospectionFailed,
    /// The resource server is overloaded, and nothing ran.
    TemporarilyUnavailable,
    #[serde(other)]
    Unrecognized,
}

/// What a failed call did at the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// Nothing, and it is not counted.
    None,
    /// It ran and failed, and is counted.
    Failed,
    /// It may have taken effect. It is counted, and a repeat does not run it a second time.
    Unknown,
}

/// The `error` member of an answer.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {description}")]
pub struct Refusal {
    pub code: RefusalCode,
    #[serde(default)]
    pub description: String,
    /// What to ask the owner for, to make this very call.
    pub required_access: Option<Vec<Right>>,
    /// The state of the call that this one repeats.
    pub state: Option<ReservationState>,
    /// The page where the owner says how that call ended.
    pub approval_uri: Option<String>,
    pub effect: Option<Effect>,
    /// With the effect `unknown`: the operation is idempotent, so the same call may be sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub idempotent: bool,
    /// The HTTP status that the service answered with.
    pub service_status: Option<u16>,
    /// The `CallToolResult` in which an MCP tool reported its error.
    pub result: Option<Box<serde_json::Value>>,
    #[serde(skip)]
    status: Option<StatusCode>,
}

impl Refusal {
    pub fn new(code: RefusalCode, description: impl fmt::Display) -> Self {
        let mut description = description.to_string();
        if description.len() > MAX_DESCRIPTION_BYTES {
            description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
            description.push('…');
        }
        Self {
            code,
            description,
            required_access: None,
            state: None,
            approval_uri: None,
            effect: None,
            idempotent: false,
            service_status: None,
            result: None,
            status: None,
        }
    }

    pub fn invalid_request(description: impl fmt::Display) -> Self {
        Self::new(RefusalCode::InvalidRequest, description)
    }

    pub fn operation_failed(effect: Effect, description: impl fmt::Display) -> Self {
        Self { effect: Some(effect), ..Self::new(RefusalCode::OperationFailed, description) }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.status.unwrap_or(match self.code {
            RefusalCode::InvalidRequest | RefusalCode::Unrecognized => StatusCode::BAD_REQUEST,
            RefusalCode::InvalidToken | RefusalCode::InvalidSignature => StatusCode::UNAUTHORIZED,
            RefusalCode::InsufficientAccess | RefusalCode::CeilingReached => StatusCode::FORBIDDEN,
            RefusalCode::UnknownOperation | RefusalCode::NotFound => StatusCode::NOT_FOUND,
            RefusalCode::DuplicateCall => StatusCode::CONFLICT,
            RefusalCode::OperationFailed => StatusCode::BAD_GATEWAY,
            RefusalCode::IntrospectionFailed | RefusalCode::TemporarilyUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        })
    }

    pub(super) fn to_response(&self, challenge: &HeaderValue) -> Response<Full<Bytes>> {
        #[derive(Serialize)]
        struct Body<'a> {
            error: &'a Refusal,
        }
        let body = serde_json::to_vec(&Body { error: self }).unwrap_or_default();
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if self.status() == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, challenge.clone());
        }
        if self.status() == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<CallDenial> for Refusal {
    fn from(denial: CallDenial) -> Self {
        let code = match denial.code {
            DenialCode::InvalidToken => RefusalCode::InvalidToken,
            DenialCode::InsufficientAccess => RefusalCode::InsufficientAccess,
            DenialCode::CeilingReached => RefusalCode::CeilingReached,
            DenialCode::DuplicateCall => RefusalCode::DuplicateCall,
        };
        let CallDenial { mut description, required_access, state, approval_uri, .. } = denial;
        if approval_uri.is_some() {
            description.push_str("\nA separate call with the same arguments needs an `Idempotency-Key` of its own.");
        }
        Self { required_access, state, approval_uri, ..Self::new(code, description) }
    }
}

display_as_serialized!(RefusalCode, Effect);
