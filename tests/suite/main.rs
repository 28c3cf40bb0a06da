//! Every integration test, as one binary with a module per topic.

#![allow(clippy::unwrap_used)]

mod accounts;
mod agent;
mod agui;
mod authority;
mod cli;
mod client;
mod clients;
mod connector;
mod console;
mod containers;
mod demo;
mod examples;
mod faults;
mod formats;
mod gateway;
mod interop;
mod keys;
mod main_job;
mod manual;
#[cfg(unix)]
mod operation;
mod proof;
mod rfc;
mod server;
mod spec;
mod support;
mod tree;
