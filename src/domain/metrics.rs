//! Counting what was decided, for `/metrics`. A transaction may run several times, so its counts are among its
//! changes, and the store adds them up only once it has committed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::protocol::audit::{Detail, Event};

/// A counter with one label, which takes only these `values`.
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub label: &'static str,
    values: &'static [&'static str],
}

const MAX_VALUES: usize = 5;
const METRICS: [Metric; 5] = [
    Metric {
        name: "grant_requests",
        help: "Requests that were issued or left to an owner",
        label: "kind",
        values: &["grant", "child", "ask", "modification"],
    },
    Metric {
        name: "grant_decisions",
        help: "What became of those requests",
        label: "outcome",
        values: &["automatic", "approved", "denied", "unknown_user", "unanswered"],
    },
    Metric {
        name: "reserve_decisions",
        help: "Calls that were decided",
        label: "decision",
        values: &["allow", "deny"],
    },
    Metric {
        name: "denials",
        help: "Calls and grant requests that policy denied",
        label: "cause",
        values: &["invalid_token", "insufficient_access", "ceiling_reached", "duplicate_call", "request_denied"],
    },
    Metric { name: "settlements", help: "How calls ended", label: "outcome", values: &["used", "released", "unknown"] },
];

/// One value of one metric, by their positions.
#[derive(Clone, Copy)]
pub struct Series(usize, usize);

impl Series {
    pub fn find(name: &str, value: &str) -> Option<Self> {
        let metric = METRICS.iter().position(|metric| metric.name == name)?;
        Some(Self(metric, METRICS[metric].values.iter().position(|known| *known == value)?))
    }
}

/// Adds the series in which an event counts. An entry that sums up earlier denials counts in none.
pub(super) fn count(series: &mut Vec<Series>, event: Event, actor: &str, detail: &Detail) {
    let what = detail.what.as_str();
    let counted: &[_] = match event {
        Event::Request => &[("grant_requests", what)],
        Event::Decision if what == "approved" && !actor.starts_with("owner:") => &[("grant_decisions", "automatic")],
        Event::Decision => &[("grant_decisions", what)],
        Event::Reservation => &[("reserve_decisions", "allow")],
        Event::Denial if detail.count.is_some() => &[],
        Event::Denial if what == "request_denied" => &[("denials", what)],
        Event::Denial => &[("denials", what), ("reserve_decisions", "deny")],
        Event::Settlement => &[("settlements", what)],
        Event::Issue | Event::Revocation | Event::Change => &[],
    };
    series.extend(counted.iter().filter_map(|(name, value)| Series::find(name, value)));
}

/// The counts of one instance since it started.
#[derive(Default)]
pub struct Totals([[AtomicU64; MAX_VALUES]; METRICS.len()]);

impl Totals {
    pub fn add(&self, counted: impl IntoIterator<Item = Series>) {
        counted.into_iter().for_each(|Series(metric, value)| _ = self.0[metric][value].fetch_add(1, Relaxed));
    }

    /// Each metric, with the count for each of its values.
    pub fn read(&self) -> impl Iterator<Item = (&Metric, Vec<(&'static str, u64)>)> {
        METRICS.iter().zip(&self.0).map(|(metric, counts)| {
            (metric, metric.values.iter().zip(counts).map(|(value, count)| (*value, count.load(Relaxed))).collect())
        })
    }
}
