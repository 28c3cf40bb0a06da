//! Logs, metrics and traces of the requests that a listener serves.

#[cfg(any(feature = "gateway", feature = "server"))]
pub mod metrics;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod observer;
pub mod trace_parent;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod traces;
