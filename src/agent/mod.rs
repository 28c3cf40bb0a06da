//! What runs beside an agent that cannot sign: the MCP front, the local broker and its sandbox.
//!
//! A [`Session`] holds the key and the grants. [`mcp`] and the HTTP endpoint are two ways in to it.

mod endpoint;
pub mod mcp;
#[cfg(target_os = "linux")]
mod processes;
mod provider;
pub mod sandbox;
mod session;
mod stop;
pub mod supervise;
mod tool_names;

pub use provider::{Joined, Provider, SESSION_VARIABLE};
pub use session::{Runtime, Session};
