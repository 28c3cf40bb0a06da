//! The network, in both directions: listeners, their limits and telemetry, and outbound HTTP.

pub mod context;
#[cfg(any(feature = "gateway", feature = "server"))]
pub mod listen;
pub mod load;
#[cfg(feature = "server")]
pub mod outbound;
pub mod telemetry;
