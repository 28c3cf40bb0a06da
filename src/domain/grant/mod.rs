//! A grant from its request to its end (RFC 9635 §1.5).

pub mod chain;
pub mod continuation;
pub mod decision;
pub mod ending;
pub mod model;
pub mod outcome;
pub mod policy;
pub mod request;
pub mod revision;
pub mod state;
pub mod statements;
pub mod undecided;
pub mod view;
