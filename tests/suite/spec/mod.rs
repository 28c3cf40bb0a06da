//! The files in spec/ that describe the server as a whole.

mod conformance;
mod openapi;
mod requirements;
mod responses;
