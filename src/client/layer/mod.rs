//! What a resource server does before and after a call: verify the key proof, reserve, and settle.
//!
//! [`Guard`] holds the checks. The gateway calls it step by step, and [`GuardLayer`] wraps it as a tower layer for a
//! service that protects itself.

mod guard;
mod incoming;
mod refusal;
mod reserved;
mod reserver;
mod service;
mod settler;

pub use guard::{Caller, Guard};
pub use incoming::{MAX_CALL_BYTES, read_body, read_call};
pub use refusal::{Effect, Refusal, RefusalCode};
pub use reserved::{ReservedCall, outcome_of};
pub use service::{GuardLayer, Guarded};
