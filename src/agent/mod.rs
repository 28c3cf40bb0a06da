//! What runs beside an agent that cannot sign: its session, the local broker and the sandbox.
//!
//! A [`Session`] holds the key and the grants. [`crate::mcp`] and the HTTP endpoint are two ways in to it.

mod endpoint;
mod handle;
mod processes;
pub mod sandbox;
mod session;
pub mod supervise;

pub use handle::{RemoteSession, SessionHandle};
pub use session::{Runtime, Session};

/// The variable that holds the URL of the session's endpoint.
pub const SESSION_VARIABLE: &str = "AGNAP_SESSION";
