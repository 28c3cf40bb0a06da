//! Every integration test, as one binary with a module per topic.

#![allow(clippy::unwrap_used)]

mod proof;
