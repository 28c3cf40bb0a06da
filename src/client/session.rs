//! How a call ends when a session makes it for an agent, and asks the owner for what it lacks.

use std::fmt::Display;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ClientError;
use super::call::CallError;
use super::layer::{Effect, Refusal, RefusalCode};
use crate::authority::{Call, json};
use crate::proof::sha256;
use crate::protocol::{ErrorCode, ReservationState};

pub const REQUEST_ACCESS: &str = "agnap.request_access";
pub const STATUS: &str = "agnap.status";
pub const DELEGATE: &str = "agnap.delegate";
/// An unlisted operation, which succeeds once the access that the session was started with is approved.
pub const START: &str = "agnap.start";

/// Whether a session answers this operation itself.
pub fn is_own(operation: &str) -> bool {
    [REQUEST_ACCESS, STATUS, DELEGATE, START].contains(&operation)
}

pub type SessionResult<T = CallOutput> = Result<T, SessionError>;

/// A call's result.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallOutput {
    pub result: Value,
    /// The grant that it was charged to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// Whether it is the answer to an earlier call, which this one repeated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
}

/// What makes two calls the same, as the server judges it.
#[derive(Clone, PartialEq)]
pub struct CallIdentity {
    digest: [u8; 32],
    key: Option<String>,
}

impl CallIdentity {
    pub fn new(call: &Call, key: Option<&str>) -> Self {
        let spelled = json::canonical_by_value(&json!([call.operation, call.arguments]));
        Self { digest: sha256(spelled.as_bytes()), key: key.map(str::to_owned) }
    }

    pub fn repeats(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest && (self.key.is_none() || self.key == earlier.key)
    }
}

/// Whether the call ran, so that making it again would be a second call.
pub fn has_run(answer: &SessionResult) -> bool {
    let ran = |it: &Refusal| it.effect == Some(Effect::Failed) || it.state == Some(ReservationState::Used);
    answer.as_ref().err().is_none_or(|error| error.refusal().is_some_and(ran))
}

/// Marks an answer as that of an earlier call.
pub fn as_repeated(answer: SessionResult) -> SessionResult {
    let repeated = has_run(&answer);
    match answer {
        Err(SessionError::Refused { refusal, .. }) => Err(SessionError::Refused { refusal, repeated }),
        answer => answer.map(|output| CallOutput { repeated, ..output }),
    }
}

/// Why a call gave no result, in words that a model can act on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SessionError {
    #[error(
        "This needs the owner's approval, and nothing has run. Show the user this link: {link}\n\
         Then repeat the call with the same arguments: it waits for the decision, and runs once approved."
    )]
    Pending { link: String },
    #[error("The owner refused this. Do not try to reach the same end another way.")]
    Denied,
    #[error(
        "This session's grant has ended: it was revoked or cancelled, or it expired. \
         No more calls can be made until the user starts a new session."
    )]
    Ended,
    #[error("this endpoint belongs to another session")]
    WrongSession,
    #[error("{0}")]
    TooManyPending(String),
    #[error("{0}")]
    TooManySessions(String),
    #[error("{0}")]
    Unavailable(String),
    /// A request for a grant failed.
    #[error("{description}")]
    Gnap { status: StatusCode, code: ErrorCode, description: String },
    /// The call itself was refused or failed. With `repeated`, that was an earlier call, which this one repeated.
    #[error("{}", refusal.description)]
    Refused { refusal: Refusal, repeated: bool },
}

impl SessionError {
    pub fn invalid(description: impl Display) -> Self {
        Refusal::invalid_request(description).into()
    }

    pub fn unavailable(description: impl Display) -> Self {
        Self::Unavailable(description.to_string())
    }

    pub fn unknown_operation(name: &str) -> Self {
        Refusal::new(RefusalCode::UnknownOperation, format!("the gateway has no operation {name:?}")).into()
    }

    /// The error of a call that may have reached its service.
    pub fn unknown_outcome(cause: impl Display) -> Self {
        Refusal::operation_failed(Effect::Unknown, cause).into()
    }

    /// Where the owner decides, if that is what the call waits for.
    pub fn approval_link(&self) -> Option<&str> {
        if let Self::Pending { link } = self { Some(link) } else { None }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let Self::Refused { refusal, .. } = self { Some(refusal) } else { None }
    }

    /// The status and the `code` that stand for it on the wire.
    pub fn wire_code(&self) -> (StatusCode, String) {
        match self {
            Self::Pending { .. } => (StatusCode::FORBIDDEN, "approval_pending".into()),
            Self::Denied => (StatusCode::FORBIDDEN, "user_denied".into()),
            Self::Ended => (StatusCode::UNAUTHORIZED, "grant_ended".into()),
            Self::WrongSession => (StatusCode::FORBIDDEN, "wrong_session".into()),
            Self::TooManyPending(_) => (StatusCode::TOO_MANY_REQUESTS, "too_many_pending".into()),
            Self::TooManySessions(_) => (StatusCode::TOO_MANY_REQUESTS, "too_many_sessions".into()),
            Self::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable".into()),
            Self::Gnap { status, code, .. } => (*status, code.to_string()),
            Self::Refused { refusal, .. } => (refusal.status(), refusal.code.to_string()),
        }
    }

    /// The `error` member of an answer.
    pub fn to_json(&self) -> Value {
        let own = || json!({"code": self.wire_code().1, "description": self.to_string()});
        let mut error = self.refusal().map_or_else(own, |refusal| json!(refusal));
        match self {
            Self::Pending { link } => error["approval_uri"] = json!(link),
            Self::Refused { repeated: true, .. } => error["repeated"] = json!(true),
            _ => {}
        }
        error
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(status: StatusCode, error: &Value) -> Self {
        use SessionError::*;
        let text = |name| error[name].as_str().unwrap_or_default().to_owned();
        let described = [TooManyPending, TooManySessions, Unavailable].map(|variant| variant(text("description")));
        let mut own =
            [Pending { link: text("approval_uri") }, Denied, Ended, WrongSession].into_iter().chain(described);
        own.find(|own| error["code"] == own.wire_code().1).unwrap_or_else(|| match Refusal::deserialize(error) {
            Ok(refusal) if refusal.code != RefusalCode::Unrecognized => {
                Refused { refusal: refusal.with_status(status), repeated: error["repeated"] == true }
            }
            _ => {
                let code = ErrorCode::deserialize(&error["code"]).unwrap_or(ErrorCode::Unrecognized);
                Gnap { status, code, description: text("description") }
            }
        })
    }
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused { refusal, repeated: false }
    }
}

impl From<CallError> for SessionError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::Client(error @ ClientError::Status { .. }) => {
                Self::Unavailable(format!("{error}; check that --gateway is the gateway's public_url"))
            }
            CallError::Client(error) => error.into(),
        }
    }
}

impl From<ClientError> for SessionError {
    fn from(error: ClientError) -> Self {
        match (&error, error.code()) {
            (ClientError::Transport { origin, error }, _) if error.is_connect() => Self::Unavailable(format!(
                "agnap is not running at {origin}, so nothing ran. The user can start it, in the folder of its \
                 configuration, with: agnap serve --config agnap.toml --gateway gateway.toml"
            )),
            (_, Some(ErrorCode::UserDenied)) => Self::Denied,
            (&ClientError::Gnap { status, .. }, Some(code)) => {
                Self::Gnap { status, code, description: error.to_string() }
            }
            _ => Self::unavailable(error),
        }
    }
}
