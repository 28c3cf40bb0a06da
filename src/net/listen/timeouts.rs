//! How long a peer may take. Only time spent waiting for the peer counts, so a long poll or a quiet stream is safe.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

/// The `[timeouts]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    pub handshake_seconds: NonZeroU32,
    /// The time for the headers of a connection's first request.
    pub header_seconds: NonZeroU32,
    /// The time for the whole body of a request.
    pub body_seconds: NonZeroU32,
    /// The time for the peer to take what it was sent, and to send the headers of its next request.
    pub idle_seconds: NonZeroU32,
    /// The time for requests and calls in flight to finish, once the process is told to stop.
    pub shutdown_seconds: NonZeroU32,
}

impl Default for Timeouts {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Self {
            handshake_seconds: positive(10),
            header_seconds: positive(10),
            body_seconds: positive(30),
            // Longer than clients and proxies commonly keep a connection, so that they close first and lose no request.
            idle_seconds: positive(120),
            // Longer than a gateway waits for a service by default, since a call that is cut off has an unknown outcome.
            shutdown_seconds: positive(60),
        }
    }
}

impl Timeouts {
    pub(crate) fn shutdown(&self) -> Duration {
        seconds(self.shutdown_seconds)
    }
}

pub(super) fn seconds(number: NonZeroU32) -> Duration {
    Duration::from_secs(number.get().into())
}
