//! What a client does with a grant and its tokens. Signatures are checked here, outside the store's transactions.
//!
//! A request is first admitted, which proves its key. Only then does a face read its costly parts.

pub mod client;
pub mod continuation;
pub mod held_polls;
pub mod identity;
pub mod request;
mod sets;
pub mod signing;
pub mod tokens;
pub mod wakeups;
mod wallet;
