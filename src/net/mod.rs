//! The network, in both directions: listeners, their limits and telemetry, and outbound HTTP.

pub mod context;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod listen;
pub mod load;
pub mod outbound;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod telemetry;
mod trace_parent;
