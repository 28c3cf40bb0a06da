//! The ways into the gateway. A face authenticates its caller and turns a request into a call.

pub mod operations;
