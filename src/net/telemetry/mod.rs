//! Logs, metrics and traces of the requests that a listener serves. They learn a route's pattern, never a path.

pub mod metrics;
pub mod observer;
mod traces;

/// A request that is over.
struct Finished<'a> {
    id: &'a str,
    method: &'static str,
    /// Empty if it was shed, or matched none.
    route: &'a str,
    status: u16,
    took: std::time::Duration,
}
