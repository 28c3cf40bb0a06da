//! What a resource server does before and after a call: verify the key proof, reserve, and settle.
//!
//! [`Guard`] holds the checks, and `run` takes a call through them. The gateway's pipeline is one user of that, and
//! [`GuardLayer`], a tower layer for a service that protects itself, is the other.

mod ending;
mod guard;
mod incoming;
mod key_proof;
mod refusal;
mod reserved;
mod reserver;
mod run;
mod settler;
mod tower_layer;

pub use ending::outcome_of;
pub use guard::{Guard, VerifiedCaller};
pub use incoming::{MAX_CALL_BYTES, read_body, read_call};
pub(crate) use key_proof::CALL_NONCE;
pub use refusal::{Effect, Refusal, RefusalCode};
pub use reserved::ReservedCall;
pub use run::SettlingBody;
pub use tower_layer::{GuardLayer, Guarded};
#[cfg(feature = "gateway")]
pub(crate) use {ending::Ending, ending::effect_of, reserved::Arguments, run::Execution};

/// How long the authorization server may take to answer.
const SERVER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
