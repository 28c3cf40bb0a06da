//! Every integration test, as one binary with a module per topic.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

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
mod proof;
mod rfc;
mod server;
#[cfg(unix)]
mod serving;
mod spec;
mod support;
mod tree;
