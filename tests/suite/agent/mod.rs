//! `agnap mcp` and `agnap run`, as processes.

mod official_client;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod sandbox;
mod session;
mod stage;
mod whole_chain;
