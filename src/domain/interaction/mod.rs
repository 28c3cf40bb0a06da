//! Bringing an owner to a request, and telling the client of the decision (RFC 9635 §4).

pub mod claim;
pub mod confirmation;
pub mod identity;
pub mod model;
pub mod notification;
pub mod push;
pub mod start;

pub use claim::{dead_link, enter_code, follow_link, is_live_link};
