//! What HTTP says of a call: by its method what a repeat would do, and by its status how it ended.

use http::{Method, StatusCode};

use crate::protocol::{Effect, Outcome};

/// The effect that a method implies (RFC 9110 §9.2).
pub(crate) fn effect_of(method: &Method) -> Effect {
    match *method {
        Method::GET | Method::HEAD => Effect::Read,
        Method::PUT | Method::DELETE => Effect::IdempotentWrite,
        _ => Effect::Write,
    }
}

/// How one attempt at a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    /// Nothing ran.
    Refused,
    /// Nothing was spent, but the attempt counts as a call, as a declined card does.
    Declined,
    /// It ran and failed.
    Failed,
    Unknown,
}

impl Ending {
    /// The ending that an HTTP status stands for. `counted` are the operator's further statuses that count as a call.
    pub fn of(status: u16, counted: &[u16]) -> Self {
        match status {
            // A 303 points to the result of a request that was carried out (RFC 9110 §15.4.4).
            200..300 | 303 => Self::Succeeded,
            400..500 if status == 402 || counted.contains(&status) => Self::Declined,
            // A time-out, a conflict and a closed connection may each follow a change.
            408 | 409 | 499 => Self::Unknown,
            400..500 => Self::Refused,
            _ => Self::Unknown,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Succeeded | Self::Declined | Self::Failed => Outcome::Used,
            Self::Refused => Outcome::Released,
            Self::Unknown => Outcome::Unknown,
        }
    }
}

/// What an HTTP status says of a call's effect.
pub fn outcome_of(status: StatusCode) -> Outcome {
    Ending::of(status.as_u16(), &[]).outcome()
}
