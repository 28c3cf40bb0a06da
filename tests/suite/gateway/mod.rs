//! The gateway, judged by what a recording service behind it receives.

mod batches;
mod calls;
mod commands;
mod config;
mod credentials;
mod layer;
mod neighbours;
mod openapi;
mod outcomes;
pub mod recorder;
mod redaction;
mod relay;
mod repeats;
pub mod rig;
mod urls;
