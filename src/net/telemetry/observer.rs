//! Reporting each request to the log, the metrics and the traces.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{ConnectInfo, MatchedPath};
use http::Request;
use tokio::task::JoinSet;
use tracing::Level;

use super::Finished;
use super::metrics::{Collector, Metrics};
use super::traces::Tracer;
use crate::net::context::{self, Context};
use crate::net::load::Load;
use crate::net::trace_parent::TraceParent;

/// The `tracing` target of the line that each request gets.
pub(crate) const REQUEST_LOG: &str = "agnap::requests";
/// The status with which proxies, too, log a request whose caller left before the answer.
const CALLER_LEFT: u16 = 499;
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub(crate) struct Observer {
    metrics: Option<Arc<Metrics>>,
    tracer: Option<Tracer>,
    /// Ends the metrics' listener when it is dropped.
    _tasks: JoinSet<io::Result<()>>,
}

impl Observer {
    /// Starts what is switched on. `None` if nothing is, so that requests pay for none of this.
    pub async fn start(
        service: Option<&str>,
        metrics_listen: Option<SocketAddr>,
        collector: Option<Collector>,
        load: &Arc<Load>,
    ) -> io::Result<Option<Arc<Self>>> {
        let (mut tasks, mut metrics) = (JoinSet::new(), None);
        if let Some(address) = metrics_listen {
            metrics.insert(Metrics::new(load.clone(), collector)).clone().serve(address, &mut tasks).await?;
        }
        let tracer = service.map(Tracer::from_environment).transpose().map_err(io::Error::other)?.flatten();
        let is_logged = service.is_some() && tracing::enabled!(target: REQUEST_LOG, Level::INFO);
        let is_on = is_logged || metrics.is_some() || tracer.is_some();
        Ok(is_on.then(|| Arc::new(Self { metrics, tracer, _tasks: tasks })))
    }

    /// Has the router record the pattern of the route that each request matches.
    pub fn recording_routes(router: Router) -> Router {
        router.layer(tower::util::MapRequestLayer::new(|request: axum::extract::Request| {
            if let Some(route) = request.extensions().get::<MatchedPath>() {
                context::with(|context| context.route.set(route.as_str().to_owned()));
            }
            request
        }))
    }

    pub fn begin<B>(self: &Arc<Self>, request: &Request<B>) -> Box<Observation> {
        let header = request.headers().get(context::TRACE_PARENT).filter(|_| self.tracer.is_some());
        let parent = header.and_then(|header| TraceParent::parse(header.to_str().ok()?));
        Box::new(Observation {
            observer: self.clone(),
            method: METHODS.into_iter().find(|known| request.method().as_str() == *known).unwrap_or("_OTHER"),
            peer: request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()),
            started: Instant::now(),
            parent,
            trace: self.tracer.as_ref().map(|tracer| tracer.span_under(parent)),
            context: None,
            status: CALLER_LEFT,
        })
    }

    pub async fn flush(&self) {
        if let Some(tracer) = &self.tracer {
            tracer.flush().await;
        }
    }
}

/// Reports its request when it is dropped, answered or not.
pub(crate) struct Observation {
    observer: Arc<Observer>,
    method: &'static str,
    peer: Option<IpAddr>,
    started: Instant,
    parent: Option<TraceParent>,
    pub trace: Option<TraceParent>,
    pub context: Option<Arc<Context>>,
    pub status: u16,
}

impl Drop for Observation {
    fn drop(&mut self) {
        let Some(context) = &self.context else { return };
        let finished = Finished {
            id: context.id.to_str().unwrap_or_default(),
            method: self.method,
            route: context.route.get().map_or("", String::as_str),
            status: self.status,
            took: self.started.elapsed(),
        };
        tracing::info!(
            target: REQUEST_LOG,
            request_id = finished.id,
            trace_id = self.trace.map(|span| format!("{:032x}", span.trace)),
            method = finished.method,
            route = finished.route,
            status = finished.status,
            duration_us = finished.took.as_micros() as u64,
            peer = self.peer.map(tracing::field::display),
            "request"
        );
        if let Some(metrics) = &self.observer.metrics {
            metrics.count(&finished);
        }
        if let Some((tracer, span)) = self.observer.tracer.as_ref().zip(self.trace) {
            tracer.record(span, self.parent, &finished);
        }
    }
}
