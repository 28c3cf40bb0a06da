//! What a resource server does before and after a call: verify the key proof, reserve, and settle.
//!
//! [`Guard`] holds the checks. The gateway calls it step by step, and [`GuardLayer`] wraps it as a tower layer for a
//! service that protects itself.

mod ending;
mod guard;
mod incoming;
mod refusal;
mod reserved;
mod reserver;
mod settler;
mod tower_layer;

pub use ending::outcome_of;
#[cfg(feature = "gateway")]
pub(crate) use ending::{Ending, effect_of};
pub(crate) use guard::CALL_NONCE;
pub use guard::{Guard, VerifiedCaller};
pub use incoming::{MAX_CALL_BYTES, read_body, read_call};
pub use refusal::{Effect, Refusal, RefusalCode};
#[cfg(feature = "gateway")]
pub(crate) use reserved::Arguments;
pub use reserved::ReservedCall;
pub use tower_layer::{GuardLayer, Guarded};
