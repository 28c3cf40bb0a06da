//! A GNAP (RFC 9635, RFC 9767) authorization server and gateway that give an AI agent a grant, not a credential.

#[cfg(feature = "cli")]
mod agent;
#[cfg(any(feature = "gateway", feature = "server"))]
#[cfg_attr(not(feature = "gateway"), allow(dead_code))]
mod argument_names;
pub mod authority;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "gateway")]
pub mod gateway;
pub mod proof;
pub mod protocol;

#[cfg(feature = "cli")]
mod defaults;
pub mod files;
pub mod public_url;
pub mod random;
#[cfg(feature = "cli")]
mod scratch;

#[cfg(any(feature = "client", feature = "server"))]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
mod backoff;
#[cfg_attr(not(feature = "server"), allow(dead_code))]
mod clock;
#[cfg(feature = "server")]
mod domain;
#[cfg(feature = "gateway")]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command line serves MCP"))]
mod mcp;
#[cfg(any(feature = "client", feature = "server"))]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
mod net;
#[cfg(feature = "server")]
mod rate_limit;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "server")]
mod store;
#[cfg(any(feature = "gateway", feature = "server"))]
pub use net::listen;
