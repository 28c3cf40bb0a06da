//! `agnap mcp` and `agnap run`, as processes.

mod official_client;
#[cfg(target_os = "linux")]
mod old_kernels;
mod repeats;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod sandbox;
mod session;
mod stage;
#[cfg(target_os = "linux")]
mod tools;
mod whole_chain;
