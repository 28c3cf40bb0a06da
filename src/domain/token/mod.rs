//! Access tokens: requesting, issuing, managing, deriving and introspecting them.

pub mod derivation;
pub mod introspection;
pub mod issue;
pub mod jwt;
pub mod management;
pub mod model;
pub mod request;
