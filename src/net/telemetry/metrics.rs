//! Prometheus metrics, in the text format 0.0.4, on a listener of their own.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::observer::Finished;
use crate::net::load::{Load, Overload};

/// In seconds.
const BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, f64::INFINITY];

/// A name without its prefix, a description and a value.
pub(crate) type Gauge = (&'static str, &'static str, usize);
pub(crate) type Gauges = Arc<dyn Fn() -> Vec<Gauge> + Send + Sync>;
type Served = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

pub(crate) struct Metrics {
    load: Arc<Load>,
    gauges: Option<Gauges>,
    /// By route and method. Both come from fixed sets, so no caller can add a series.
    routes: Mutex<BTreeMap<(String, &'static str), Series>>,
}

#[derive(Clone, Default)]
struct Series {
    by_status: BTreeMap<u16, u64>,
    at_most: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Metrics {
    pub fn new(load: Arc<Load>, gauges: Option<Gauges>) -> Self {
        Self { load, gauges, routes: Mutex::default() }
    }

    /// Takes the address now, and gives what serves it.
    pub async fn listen(self: Arc<Self>, address: SocketAddr) -> io::Result<Served> {
        let listener = (TcpListener::bind(address).await)
            .map_err(|error| io::Error::other(format!("cannot listen on {address} (`metrics_listen`): {error}")))?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let page = move || std::future::ready(([(CONTENT_TYPE, "text/plain; version=0.0.4")], self.to_string()));
        Ok(Box::pin(axum::serve(listener, Router::new().route("/metrics", get(page))).into_future()))
    }

    pub fn count(&self, request: &Finished) {
        let (key, seconds) = ((request.route.to_owned(), request.method), request.took.as_secs_f64());
        let mut routes = self.routes.lock();
        let series = routes.entry(key).or_default();
        *series.by_status.entry(request.status).or_default() += 1;
        series.seconds += seconds;
        series.at_most.iter_mut().zip(BUCKETS).for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    }
}

fn head(page: &mut fmt::Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(page, "# HELP agnap_{name} {help}\n# TYPE agnap_{name} {kind}")
}

impl fmt::Display for Metrics {
    fn fmt(&self, page: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes = self.routes.lock().clone();
        let labelled =
            || routes.iter().map(|((route, method), series)| (format!("method={method:?},route={route:?}"), series));
        head(page, "requests_total", "counter", "Requests that are over.")?;
        for (labels, series) in labelled() {
            for (status, count) in &series.by_status {
                writeln!(page, "agnap_requests_total{{{labels},status=\"{status}\"}} {count}")?;
            }
        }
        head(page, "request_duration_seconds", "histogram", "From a request's headers to those of its answer.")?;
        for (labels, Series { at_most: at_most @ [.., count], seconds, .. }) in labelled() {
            for (count, bound) in at_most.iter().zip(BUCKETS) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                writeln!(page, "agnap_request_duration_seconds_bucket{{{labels},le=\"{bound}\"}} {count}")?;
            }
            writeln!(page, "agnap_request_duration_seconds_sum{{{labels}}} {seconds}")?;
            writeln!(page, "agnap_request_duration_seconds_count{{{labels}}} {count}")?;
        }
        head(page, "shed_total", "counter", "Requests and connections that a limit refused or ended.")?;
        for (overload, limit) in Overload::ALL {
            writeln!(page, "agnap_shed_total{{limit=\"{limit}\"}} {}", self.load.shed_counter(overload).load(Relaxed))?;
        }
        let own = [
            ("connections", "Open connections.", self.load.connections.load(Relaxed)),
            ("requests_in_flight", "Requests that have no answer yet.", self.load.requests.load(Relaxed)),
            ("body_bytes", "Counted bytes of the bodies of requests in flight.", self.load.body_bytes.load(Relaxed)),
        ];
        for (name, help, value) in own.into_iter().chain(self.gauges.iter().flat_map(|gauges| gauges())) {
            head(page, name, "gauge", help)?;
            writeln!(page, "agnap_{name} {value}")?;
        }
        Ok(())
    }
}
