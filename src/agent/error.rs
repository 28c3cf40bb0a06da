//! Why a call gave no result, in words that a model can act on.

use std::fmt::Display;

use http::StatusCode;
use serde_json::{Map, Value};

use crate::client::ClientError;
use crate::client::call::CallError;
use crate::client::layer::{Effect, Refusal};
use crate::protocol::ErrorCode;

const PENDING: &str = "approval_pending";

/// The `error` member of an answer: a gateway's refusal, or one of the session's own.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.description())]
pub struct SessionError {
    pub status: StatusCode,
    pub members: Map<String, Value>,
}

impl SessionError {
    pub fn new(status: StatusCode, code: impl Display, description: impl Display) -> Self {
        Self { status, members: Map::new() }.with("code", code.to_string()).with("description", description.to_string())
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.to_owned(), value.into());
        self
    }

    pub fn invalid(description: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", description)
    }

    pub fn forbidden(code: &str, description: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, code, description)
    }

    pub fn unavailable(description: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", description)
    }

    pub fn unknown_operation(name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "unknown_operation", format!("the gateway has no operation {name:?}"))
    }

    pub fn pending(link: &str) -> Self {
        let description = format!(
            "This needs the owner's approval, and nothing has run. Show the user this link: {link}\n\
             Then repeat the call with the same arguments: it waits for the decision, and runs once approved."
        );
        Self::forbidden(PENDING, description).with("approval_uri", link)
    }

    pub fn denied() -> Self {
        Self::forbidden("user_denied", "The owner refused this. Do not try to reach the same end another way.")
    }

    pub fn ended() -> Self {
        let description = "This session's grant has ended: it was revoked or cancelled, or it expired. \
                           No more calls can be made until the user starts a new session.";
        Self::new(StatusCode::UNAUTHORIZED, "grant_ended", description)
    }

    /// For a request to the gateway.
    pub fn of_gateway(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::Client(error @ ClientError::Status { .. }) => {
                Self::unavailable(format!("{error}; check that --gateway is the gateway's public_url"))
            }
            CallError::Client(error) => error.into(),
        }
    }

    /// For a call that may have reached its service.
    pub fn of_call(error: CallError) -> Self {
        match error {
            CallError::Client(_) if error.effect() == Effect::Unknown => {
                Refusal::operation_failed(Effect::Unknown, error).into()
            }
            error => Self::of_gateway(error),
        }
    }

    pub fn code(&self) -> &str {
        self.text("code").unwrap_or_default()
    }

    pub fn description(&self) -> &str {
        self.text("description").unwrap_or_default()
    }

    /// Where the owner decides, if that is what the call waits for.
    pub fn approval_link(&self) -> Option<&str> {
        self.text("approval_uri").filter(|_| self.code() == PENDING)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.members.get(name)?.as_str()
    }
}

fn never_left(error: &ClientError) -> bool {
    matches!(error, ClientError::Transport { error, .. } if error.is_connect())
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> Self {
        match serde_json::to_value(&refusal) {
            Ok(Value::Object(members)) => Self { status: refusal.status(), members },
            _ => Self::new(refusal.status(), refusal.code, refusal.description),
        }
    }
}

impl From<ClientError> for SessionError {
    fn from(error: ClientError) -> Self {
        match (&error, error.code()) {
            (ClientError::Transport { origin, .. }, _) if never_left(&error) => Self::unavailable(format!(
                "agnap is not running at {origin}, so nothing ran. The user can start it, in the folder of its \
                 configuration, with: agnap serve --config agnap.toml --gateway gateway.toml"
            )),
            (_, Some(ErrorCode::UserDenied)) => Self::denied(),
            (ClientError::Gnap { status, .. }, Some(code)) => Self::new(*status, code, error),
            _ => Self::unavailable(error),
        }
    }
}
