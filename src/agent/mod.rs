//! What runs beside an agent that cannot sign: the MCP front, the local broker and its sandbox.
//!
//! A [`Session`] holds the key and the grants. [`mcp`] and the HTTP endpoint are two ways in to it.

mod endpoint;
pub mod error;
pub mod handle;
#[cfg(target_os = "linux")]
mod processes;
pub mod sandbox;
pub mod session;
pub mod supervise;

pub use handle::{RemoteSession, SESSION_VARIABLE, SessionHandle};
pub use session::{Runtime, Session};
