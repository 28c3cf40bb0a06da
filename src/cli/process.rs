//! Setting up the process: its log, and its limit on open files.

use std::fmt;
use std::io::{self, IsTerminal};

use anyhow::{anyhow, bail};
use serde_json::{Map, Value};
use time::format_description::well_known::Rfc3339;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::clock;
use crate::net::context;
use crate::net::telemetry::observer::REQUEST_LOG;

const DEFAULT_FILTER: &str = "warn,agnap=info";

pub fn log_to_stderr() -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    match log_format().as_str() {
        "" | "text" => {
            log.fmt_fields(TextFields).with_env_filter(filter(&format!("{DEFAULT_FILTER},{REQUEST_LOG}=off"))?).init()
        }
        "json" => log.event_format(JsonLines).with_env_filter(filter(DEFAULT_FILTER)?).init(),
        _ => bail!("AGNAP_LOG_FORMAT: it must be `text` or `json`"),
    }
    Ok(())
}

/// The log's filter. rmcp is off unless named, since it quotes URLs and answers, which may hold a credential.
fn filter(default: &str) -> anyhow::Result<EnvFilter> {
    let chosen = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let directives = chosen.as_deref().unwrap_or(default);
    EnvFilter::try_new(format!("rmcp=off,{directives}")).map_err(|error| anyhow!("RUST_LOG: {error}"))
}

fn log_format() -> String {
    std::env::var("AGNAP_LOG_FORMAT").unwrap_or_default()
}

/// Prints a remark of a long-running process, whose standard error may have to be JSON throughout.
pub fn announce(text: String) {
    if log_format() == "json" { tracing::info!("{text}") } else { super::terminal::remark(text) }
}

/// Raises the limit on open files. A shell's usual 1,024 would run out long before the limit on connections.
pub fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        const WANTED: u64 = 65_536;
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(WANTED).min(WANTED)));
        if let Err(error) = setrlimit(Resource::Nofile, limit) {
            tracing::warn!(%error, "the limit on open files could not be raised");
        }
        // A quarter each for a server and a gateway. The rest is for spare connections, services and the database.
        let affordable = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files / 4).ok());
        if let Some(affordable) = affordable.and_then(std::num::NonZeroUsize::new) {
            _ = crate::net::load::AFFORDABLE_CONNECTIONS.set(affordable);
        }
    }
}

fn request_id() -> Option<String> {
    context::with(|context| context.id.to_str().unwrap_or_default().to_owned())
}

struct TextFields;

impl<'w> FormatFields<'w> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        DefaultFields::new().format_fields(writer.by_ref(), fields)?;
        request_id().map_or(Ok(()), |id| write!(writer, " request_id={id:?}"))
    }
}

struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut line = Members(Map::new());
        event.record(&mut line);
        line.set("time", clock::now().format(&Rfc3339).ok());
        line.set("level", event.metadata().level().as_str());
        line.set("target", event.metadata().target());
        if let Some(id) = request_id() {
            line.set("request_id", id);
        }
        writeln!(writer, "{}", Value::Object(line.0))
    }
}

struct Members(Map<String, Value>);

impl Members {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Members {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }
}
