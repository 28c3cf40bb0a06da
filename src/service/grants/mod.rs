//! What a client does with a grant and its tokens.

pub mod client;
pub mod client_key;
pub mod derivation;
pub mod held_polls;
pub mod identity;
pub mod jwt;
pub mod open_payments;
pub mod tokens;
pub mod wakeups;
