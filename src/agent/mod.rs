//! What runs beside an agent that cannot sign: the MCP front, the local broker and its sandbox.
//!
//! A [`Session`] holds the key and the grants. [`mcp`] and the HTTP endpoint are two ways in to it.

mod endpoint;
#[cfg(target_os = "linux")]
mod processes;
pub mod provider;
pub mod sandbox;
pub mod session;
pub mod stop;
pub mod supervise;

pub use provider::{Joined, Provider, SESSION_VARIABLE};
pub use session::{Runtime, Session};
