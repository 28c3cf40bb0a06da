//! The one source of the time.

use std::sync::Arc;

use time::OffsetDateTime;

use crate::protocol::Timestamp;

/// The system's time. The server asks its [`Clock`] instead.
#[expect(clippy::disallowed_methods, reason = "this is the one place that reads the system's clock")]
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc()
}

/// Where a server gets the time from.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn system() -> Self {
        Self::new(|| now().into())
    }

    /// A clock of your own, such as one that a test moves.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn now(&self) -> Timestamp {
        (self.0)()
    }
}
