//! Prometheus metrics, in the text format 0.0.4, on a listener of their own.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Finished;
use crate::net::load::{Load, Overload};

const BUCKET_SECONDS: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];

/// Adds a program's own metrics to each scrape.
pub type Collector = Arc<dyn Fn(&mut Scrape) + Send + Sync>;

/// The answer to one scrape. Names get the prefix `agnap_`, and those of counters the suffix `_total`.
pub struct Scrape(Registry);

impl Scrape {
    pub fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    /// Adds a counter with one label. The label's values are constants, so no caller can add a series.
    pub fn counter(&mut self, name: &str, help: &str, label: &'static str, series: &[(&'static str, u64)]) {
        let family = Family::<_, Counter>::default();
        series.iter().for_each(|(value, count)| _ = family.get_or_create(&[(label, *value)]).inc_by(*count));
        self.0.register(name, help, family);
    }
}

/// The labels of a request. Both come from fixed sets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    method: &'static str,
    route: String,
}

type Status = [(&'static str, u16); 1];

pub(super) struct Metrics {
    requests: Family<(Labels, Status), Counter>,
    durations: Family<Labels, Histogram>,
    load: Arc<Load>,
    collector: Option<Collector>,
}

impl Metrics {
    pub fn new(load: Arc<Load>, collector: Option<Collector>) -> Arc<Self> {
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKET_SECONDS)) as fn() -> _);
        Arc::new(Self { requests: Family::default(), durations, load, collector })
    }

    /// Binds the address, and serves `/metrics` there in one of `tasks`.
    pub async fn serve(self: Arc<Self>, address: SocketAddr, tasks: &mut JoinSet<io::Result<()>>) -> io::Result<()> {
        let listener = (TcpListener::bind(address).await)
            .map_err(|error| io::Error::other(format!("cannot listen on {address} (`metrics_listen`): {error}")))?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let page = move || std::future::ready(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], self.scrape()));
        tasks.spawn(axum::serve(listener, Router::new().route("/metrics", get(page))).into_future());
        Ok(())
    }

    pub fn count(&self, request: &Finished) {
        let labels = Labels { method: request.method, route: request.route.to_owned() };
        self.durations.get_or_create(&labels).observe(request.took.as_secs_f64());
        self.requests.get_or_create(&(labels, [("status", request.status)])).inc();
    }

    fn scrape(&self) -> String {
        let (mut scrape, mut text) = (Scrape(Registry::with_prefix("agnap")), String::new());
        scrape.0.register("requests", "Requests that are over", self.requests.clone());
        scrape.0.register("request_duration_seconds", "Time to the headers of an answer", self.durations.clone());
        let shed = Overload::ALL.map(|(overload, key)| (key, self.load.limit(overload).shed.load(Relaxed)));
        scrape.counter("shed", "Requests and connections that a limit turned away or evicted", "limit", &shed);
        let Load { connections, requests, body_bytes, .. } = &*self.load;
        scrape.gauge("connections", "Open connections", connections.used());
        scrape.gauge("requests_in_flight", "Requests that have no answer yet", requests.used());
        scrape.gauge("body_bytes", "Counted bytes of the bodies of requests in flight", body_bytes.used());
        self.collector.iter().for_each(|collect| collect(&mut scrape));
        prometheus_text::encode(&mut text, &scrape.0).expect("writing to a string cannot fail");
        text
    }
}
