//! The ways out of the gateway. A connector turns a reserved call into a request, and decides nothing.
//!
//! Each has a `Config`, which is its table in `gateway.toml`, and a `load`, which adds its operations to the catalog.
//! `gateway::load` registers it.

pub mod http;
pub mod mcp;
