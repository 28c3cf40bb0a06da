//! The network, in both directions: listeners, their limits and telemetry, and outbound HTTP and OAuth.

pub mod context;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod listen;
pub mod load;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod oauth_client;
pub mod outbound;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod telemetry;
mod trace_parent;
