//! The files in spec/ that describe the server as a whole.

mod conformance;
mod layers;
mod openapi;
mod requirements;
mod responses;
