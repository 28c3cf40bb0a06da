//! The way of every call.

pub mod catalog;
pub mod policy;
pub mod schema;
