//! What the server does in the background.

pub mod cleanup;
pub mod notify;
pub mod push;
pub mod rollback;
