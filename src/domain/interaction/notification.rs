//! What an owner has been notified of.

use std::collections::BTreeSet;

use time::Duration;

use crate::protocol::Timestamp;

const KEPT_FOR: Duration = Duration::days(7);

/// The notifications to one owner at one address.
#[derive(Clone, Default)]
pub struct DeliveryState {
    /// The requests that were notified, each as its grant's id and revision.
    pub requests: BTreeSet<String>,
    /// When the next delivery may start: at the end of a lease or a back-off, or once the rate limit allows one.
    pub not_before: Timestamp,
    pub failures: u32,
    /// When the rate limit is wholly restored.
    pub bucket_full_at: Timestamp,
}

record!(DeliveryState, Misc, "told/", |state| { due_at: Some(state.not_before + KEPT_FOR) });
