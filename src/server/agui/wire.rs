//! AG-UI 1.0 on the wire: `RunAgentInput` in, server-sent events out.

use std::collections::HashSet;
use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::authority::json as strict;
use crate::domain::error::Error;
use crate::proof::sha256;
use crate::protocol::Timestamp;
use crate::random;
use crate::server::error::{ByOwner, error_object};

const MAX_ID_BYTES: usize = 256;
const MAX_RESUME_ENTRIES: usize = 64;
const MAX_WAIT_SECONDS: u64 = 30;

/// `state`, `tools`, `context` and the content of `messages` are the client's own, and are never read (B-4).
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub thread_id: String,
    pub run_id: String,
    #[serde(rename = "messages")]
    _messages: Vec<IgnoredAny>,
    forwarded_props: Option<Box<RawValue>>,
    resume: Option<Vec<ResumeEntry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResumeEntry {
    pub interrupt_id: String,
    pub status: Status,
    pub payload: Option<Box<RawValue>>,
    pub metadata: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Resolved,
    Cancelled,
}

/// `forwardedProps.agnap`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub a2ui: bool,
    pub a2ui_catalog_id: Option<String>,
    /// The `cursor` of an earlier run: only what the log has gained since is sent.
    pub after: Option<u64>,
    /// With `after`: how long to wait for the log to gain anything.
    pub wait_seconds: u64,
}

impl Input {
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let input: Self = serde_json::from_slice(body)
            .map_err(|error| Error::invalid(format!("the content is not a RunAgentInput: {error}")))?;
        let interrupts = input.resume().iter().map(|entry| &entry.interrupt_id);
        let is_id = |id: &String| (1..=MAX_ID_BYTES).contains(&id.len()) && !id.contains(char::is_control);
        if ![&input.thread_id, &input.run_id].into_iter().chain(interrupts.clone()).all(is_id) {
            return Err(Error::invalid(format!(
                "`threadId`, `runId` and `interruptId` take 1 to {MAX_ID_BYTES} bytes, with no control characters"
            )));
        }
        let count = input.resume().len();
        if count > MAX_RESUME_ENTRIES || interrupts.collect::<HashSet<_>>().len() < count {
            return Err(Error::invalid(format!(
                "`resume` takes {MAX_RESUME_ENTRIES} entries at most, each for another interrupt"
            )));
        }
        Ok(input)
    }

    pub fn resume(&self) -> &[ResumeEntry] {
        self.resume.as_deref().unwrap_or_default()
    }

    /// `forwardedProps` may be any JSON, and other software adds members of its own.
    pub fn forwarded(&self, name: &str) -> Result<Option<Value>, Error> {
        let props = self.forwarded_props.as_deref().map(|raw| read("forwardedProps", raw)).transpose()?;
        Ok(props.and_then(|mut props| props.get_mut(name).map(Value::take)).filter(|member| !member.is_null()))
    }

    pub fn options(&self) -> Result<Options, Error> {
        let given = self.forwarded("agnap")?.map(serde_path_to_error::deserialize::<_, Options>).transpose();
        let refusal = |why: String| Error::invalid(format!("forwardedProps.agnap: {why}"));
        match given.map_err(|error| refusal(error.to_string()))?.unwrap_or_default() {
            Options { wait_seconds: 1.., after: None, .. } => Err(refusal("`wait_seconds` needs `after`".into())),
            options if options.wait_seconds > MAX_WAIT_SECONDS => {
                Err(refusal(format!("`wait_seconds` may be {MAX_WAIT_SECONDS} at most")))
            }
            options => Ok(options),
        }
    }
}

/// Refuses a repeated key, which two parsers could read in two ways.
pub fn read(name: &str, raw: &RawValue) -> Result<Value, Error> {
    strict::parse(raw.get().as_bytes()).map_err(|error| Error::invalid(format!("{name}: {error}")))
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Event(Value);

/// The object without its `null` members, which AG-UI clients refuse and ACAP leaves out.
pub fn compact(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    object
}

/// `metadata`, which says what protocol a message belongs to (B-1).
pub fn governance(uri: &str, kind: &str, more: Value) -> Value {
    let mut members = if let Value::Object(members) = compact(more) { members } else { Default::default() };
    members.extend([("uri".to_owned(), uri.into()), ("type".to_owned(), kind.into())]);
    json!({ "governance": members })
}

/// One of a protocol's records.
pub fn record(uri: &str, kind: &str, fields: Value) -> Event {
    let mut value = compact(fields);
    value.as_object_mut().map(|members| members.insert("type".to_owned(), kind.into()));
    Event(json!({"type": "CUSTOM", "name": uri, "value": value, "metadata": governance(uri, kind, json!({}))}))
}

/// What became of a resume entry that yields no record.
pub fn notice(code: &str, interrupt: &str, message: &str) -> Event {
    let value = json!({"code": code, "interrupt_id": interrupt, "message": message});
    Event(json!({"type": "CUSTOM", "name": "agnap.notice", "value": value}))
}

pub fn state(snapshot: Value) -> Event {
    Event(json!({"type": "STATE_SNAPSHOT", "snapshot": snapshot}))
}

pub fn activity(id: &str, kind: &str, content: Value, metadata: Value) -> Event {
    Event(json!({
        "type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": kind, "content": content, "replace": true,
        "metadata": metadata,
    }))
}

/// For a client that shows nothing but messages. It may render Markdown, so no agent's text goes in.
pub fn text(message: &str) -> [Event; 3] {
    let id = random::id();
    [
        json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}),
        json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": message}),
        json!({"type": "TEXT_MESSAGE_END", "messageId": id}),
    ]
    .map(Event)
}

pub fn tool_call(id: &str, name: &str, arguments: &Value) -> [Event; 3] {
    [
        json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name}),
        json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}),
        json!({"type": "TOOL_CALL_END", "toolCallId": id}),
    ]
    .map(Event)
}

pub fn run_finished(input: &Input, interrupts: Vec<Value>) -> Event {
    let outcome = match interrupts.is_empty() {
        true => json!({"type": "success"}),
        false => json!({"type": "interrupt", "interrupts": interrupts}),
    };
    Event(json!({"type": "RUN_FINISHED", "threadId": input.thread_id, "runId": input.run_id, "outcome": outcome}))
}

pub fn run_error(error: &Error) -> Event {
    let error = error_object::<ByOwner>(error.clone());
    Event(json!({"type": "RUN_ERROR", "message": error.description, "code": error.code}))
}

/// Every run opens with `RUN_STARTED`. Frames end in bare line feeds, since `HttpAgent` reads no others.
pub fn stream(input: &Input, events: Vec<Event>, now: Timestamp) -> Response {
    let started =
        json!({"type": "RUN_STARTED", "threadId": input.thread_id, "runId": input.run_id, "protocolVersion": "1.0"});
    let frame = move |Event(mut event)| {
        event.as_object_mut().map(|members| members.insert("timestamp".to_owned(), now.millis().into()));
        Ok::<_, Infallible>(format!("data: {event}\n\n"))
    };
    let frames = futures_util::stream::iter([Event(started)].into_iter().chain(events).map(frame));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(frames)).into_response()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A UUIDv7 (RFC 9562 §5.7) whose random bits come from `name`, so that a record has the same id each time it is sent.
pub fn uuid(at: Timestamp, name: &str) -> String {
    let [a, b, c, d, e, f, g, h, i, j, ..] = sha256(name.as_bytes());
    let (millis, node) = (at.millis().max(0), hex(&[e, f, g, h, i, j]));
    let (version, variant) = (hex(&[0x70 | (a & 0x0f), b]), hex(&[0x80 | (c & 0x3f), d]));
    format!("{:08x}-{:04x}-{version}-{variant}-{node}", millis >> 16, millis & 0xffff)
}
