//! One OpenTelemetry span for each request, sent by OTLP over HTTP in its JSON encoding.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::Finished;
use crate::net::outbound::{OutboundError, Route, client_builder};
use crate::net::trace_parent::TraceParent;
use crate::{clock, random};

/// Past this many, spans are dropped, so that a slow collector delays no request.
const MAX_QUEUED_SPANS: usize = 2048;
const MAX_BATCH: usize = 512;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const SPAN_KIND_SERVER: u8 = 2;
const STATUS_CODE_ERROR: u8 = 2;

pub(super) struct Tracer {
    queue: mpsc::Sender<Message>,
    follows_parent: bool,
    ratio: f64,
}

enum Message {
    Span(Value),
    Flush(oneshot::Sender<()>),
}

struct Exporter {
    client: reqwest::Client,
    url: Url,
    resource: Value,
    delay: Duration,
}

impl Tracer {
    /// Starts the exporter. `None` unless the `OTEL_*` variables name a collector.
    pub fn from_environment(service: &str) -> Result<Option<Self>, String> {
        let is = |name, value| variable(name).is_some_and(|text| text.eq_ignore_ascii_case(value));
        let base = || Some(format!("{}/v1/traces", variable("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let Some(endpoint) = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(base) else { return Ok(None) };
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let sampler = variable("OTEL_TRACES_SAMPLER").unwrap_or_else(|| "parentbased_always_on".into());
        let ratio = match sampler.trim_start_matches("parentbased_") {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => number("OTEL_TRACES_SAMPLER_ARG", variable("OTEL_TRACES_SAMPLER_ARG"), 1.0)?,
            _ => return Err("OTEL_TRACES_SAMPLER: use [parentbased_]always_on, always_off or traceidratio".into()),
        };
        let (queue, messages) = mpsc::channel(MAX_QUEUED_SPANS);
        tokio::spawn(Exporter::new(&endpoint, service)?.serve(messages));
        Ok(Some(Self { queue, follows_parent: sampler.starts_with("parentbased_"), ratio }))
    }

    pub fn span_under(&self, parent: Option<TraceParent>) -> TraceParent {
        let trace = parent.map_or_else(|| u128::from_le_bytes(random::bytes()), |parent| parent.trace);
        // By the trace's id, so that gateway and server choose the same traces.
        let by_ratio = f64::from(trace as u32) < self.ratio * 2f64.powi(32);
        let sampled = parent.filter(|_| self.follows_parent).map_or(by_ratio, |parent| parent.sampled);
        TraceParent { trace, span: u64::from_le_bytes(random::bytes()), sampled }
    }

    pub fn record(&self, span: TraceParent, parent: Option<TraceParent>, request: &Finished) {
        let Some(Ok(permit)) = span.sampled.then(|| self.queue.try_reserve()) else { return };
        let end = clock::now();
        let mut attributes = vec![
            attribute("http.request.method", request.method),
            attribute("agnap.request_id", request.id),
            json!({"key": "http.response.status_code", "value": {"intValue": request.status.to_string()}}),
        ];
        attributes.extend((!request.route.is_empty()).then(|| attribute("http.route", request.route)));
        permit.send(Message::Span(json!({
            "traceId": format!("{:032x}", span.trace),
            "spanId": format!("{:016x}", span.span),
            "parentSpanId": parent.map(|parent| format!("{:016x}", parent.span)).unwrap_or_default(),
            "name": format!("{} {}", request.method, request.route).trim_end(),
            "kind": SPAN_KIND_SERVER,
            "startTimeUnixNano": (end - request.took).unix_timestamp_nanos().to_string(),
            "endTimeUnixNano": end.unix_timestamp_nanos().to_string(),
            "attributes": attributes,
            "status": {"code": if request.status >= 500 { STATUS_CODE_ERROR } else { 0 }},
        })));
    }

    pub async fn flush(&self) {
        let (sent, done) = oneshot::channel();
        let flushed = async {
            _ = self.queue.send(Message::Flush(sent)).await;
            _ = done.await;
        };
        _ = timeout(FLUSH_TIMEOUT, flushed).await;
    }
}

impl Exporter {
    fn new(endpoint: &str, service: &str) -> Result<Self, String> {
        let url = (Url::parse(endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme())))
            .ok_or("OTEL_EXPORTER_OTLP_ENDPOINT: it must start with http:// or https://")?;
        if exporter_variable("PROTOCOL").is_some_and(|protocol| !protocol.starts_with("http/")) {
            return Err("OTEL_EXPORTER_OTLP_PROTOCOL: use http/json, and the collector's HTTP port".into());
        }
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers: HeaderMap = (pairs(exporter_variable("HEADERS")))
            .and_then(|pairs| pairs.into_iter().map(header).collect())
            .ok_or("OTEL_EXPORTER_OTLP_HEADERS: write it as name=value,name=value")?;
        let mut resource = pairs(variable("OTEL_RESOURCE_ATTRIBUTES"))
            .ok_or("OTEL_RESOURCE_ATTRIBUTES: write it as name=value,name=value")?;
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        resource.entry("service.name".into()).or_insert_with(|| service.into());
        resource.entry("service.version".into()).or_insert_with(|| env!("CARGO_PKG_VERSION").into());
        let attributes: Vec<_> = resource.iter().map(|(key, value)| attribute(key, value)).collect();

        let timeout = number("OTEL_EXPORTER_OTLP_TIMEOUT", exporter_variable("TIMEOUT"), 10_000)?;
        let delay = number("OTEL_BSP_SCHEDULE_DELAY", variable("OTEL_BSP_SCHEDULE_DELAY"), 5000_u32)?;
        let client = client_builder(Route::without_proxy(&url)).default_headers(headers);
        let client = (client.timeout(Duration::from_millis(timeout)).build())
            .map_err(|error| format!("traces cannot be sent: {error}"))?;
        let (resource, delay) = (json!({"attributes": attributes}), Duration::from_millis(delay.into()));
        Ok(Self { client, url, resource, delay })
    }

    async fn serve(self, mut messages: mpsc::Receiver<Message>) {
        let mut was_failing = false;
        while let Some(first) = messages.recv().await {
            let (due, mut spans, mut next) = (Instant::now() + self.delay, Vec::new(), Some(first));
            while let Some(Message::Span(span)) = next {
                spans.push(span);
                next = match spans.len() < MAX_BATCH {
                    true => timeout_at(due, messages.recv()).await.ok().flatten(),
                    false => None,
                };
            }
            if !spans.is_empty() {
                let failure = self.send(spans).await.err().map(OutboundError::from);
                if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                    tracing::warn!(%error, "spans are dropped until the collector takes them again");
                }
                was_failing = failure.is_some();
            }
            if let Some(Message::Flush(sent)) = next {
                _ = sent.send(());
            }
        }
    }

    async fn send(&self, spans: Vec<Value>) -> reqwest::Result<()> {
        let scope_spans = json!([{"scope": {"name": "agnap"}, "spans": spans}]);
        let export = json!({"resourceSpans": [{"resource": self.resource, "scopeSpans": scope_spans}]});
        self.client.post(self.url.clone()).json(&export).send().await?.error_for_status().map(drop)
    }
}

fn attribute(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn number<T: FromStr>(name: &str, text: Option<String>, default: T) -> Result<T, String> {
    text.map_or(Ok(default), |text| text.trim().parse().map_err(|_| format!("{name}: it must be a number")))
}

fn pairs(list: Option<String>) -> Option<BTreeMap<String, String>> {
    let pair = |text: &str| {
        let (name, value) = text.split_once('=')?;
        Some((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    };
    list.unwrap_or_default().split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
}
