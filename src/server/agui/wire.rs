//! AG-UI 1.0 on the wire: `RunAgentInput` in, server-sent events out.

use std::collections::HashSet;
use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::authority::json as strict;
use crate::domain::Error;
use crate::protocol::Timestamp;
use crate::random;
use crate::server::error::{ByOwner, error_object};
use crate::service::interrupts::commands::InterruptReply;

pub const ROUTE: &str = "/owner/agui";
const MAX_ID_BYTES: usize = 256;
const MAX_RESUME_ENTRIES: usize = 64;
const MAX_WAIT_SECONDS: u64 = 30;

/// A `RunAgentInput`. Its `state`, `tools`, `context` and the content of `messages` are never read (B-4).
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
    /// How long to wait for the log to grow beyond `after`.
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

    /// Returns one member of `forwardedProps`, which may be any JSON and to which other software adds.
    pub fn forwarded(&self, name: &str) -> Result<Option<Value>, Error> {
        let props = self.forwarded_props.as_deref().map(|raw| read("forwardedProps", raw)).transpose()?;
        Ok(props.and_then(|mut props| props.get_mut(name).map(Value::take)).filter(|member| !member.is_null()))
    }

    pub fn options(&self) -> Result<Options, Error> {
        let given = self.forwarded("agnap")?.map(serde_path_to_error::deserialize::<_, Options>).transpose();
        let invalid = |why: String| Error::invalid(format!("forwardedProps.agnap: {why}"));
        match given.map_err(|error| invalid(error.to_string()))?.unwrap_or_default() {
            Options { wait_seconds: 1.., after: None, .. } => Err(invalid("`wait_seconds` needs `after`".into())),
            options if options.wait_seconds > MAX_WAIT_SECONDS => {
                Err(invalid(format!("`wait_seconds` may be {MAX_WAIT_SECONDS} at most")))
            }
            options => Ok(options),
        }
    }
}

/// Parses JSON. A repeated key is an error, since two parsers could read it in two ways.
pub fn read(name: &str, raw: &RawValue) -> Result<Value, Error> {
    strict::parse(raw.get().as_bytes()).map_err(|error| Error::invalid(format!("{name}: {error}")))
}

pub type Event = Value;

/// One kind of interrupt: its protocol, the record that an answer becomes, and its `responseSchema`.
pub struct Schema {
    pub uri: &'static str,
    pub record: &'static str,
    pub source: Value,
    validator: jsonschema::Validator,
    reply: fn(&Value) -> Result<InterruptReply, Error>,
}

impl Schema {
    pub fn new(
        uri: &'static str,
        record: &'static str,
        source: Value,
        reply: fn(&Value) -> Result<InterruptReply, Error>,
    ) -> Self {
        let validator = jsonschema::validator_for(&source).expect("our own schemas are valid");
        Self { uri, record, source, validator, reply }
    }

    /// Checks a payload against the very schema that was sent, and reads it.
    pub fn read(&self, payload: &Value) -> Result<InterruptReply, Error> {
        self.validator.validate(payload).map_err(|error| {
            Error::invalid(format!("payload{} does not fit the `responseSchema`: {error}", error.instance_path()))
        })?;
        (self.reply)(payload)
    }

    pub fn record(&self, fields: Value) -> Event {
        record(self.uri, self.record, fields)
    }
}

/// What one interrupt says to the owner.
pub struct Prompt {
    pub reason: &'static str,
    pub message: String,
    /// Further members of `metadata.governance`.
    pub governance: Value,
    /// The name and arguments of the call that waits.
    pub tool_call: Option<(String, Value)>,
}

/// Returns the value that has this name in a protocol's table of names.
pub fn named<T>(table: [(&str, T); 3], name: &Value) -> Result<T, Error> {
    let found = table.into_iter().find(|(known, _)| name == known);
    found.map(|(_, value)| value).ok_or_else(|| Error::invalid(format!("{name} is not one of the choices")))
}

pub fn name_of<T: PartialEq>(table: [(&'static str, T); 3], value: T) -> Option<&'static str> {
    table.into_iter().find(|(_, known)| *known == value).map(|(name, _)| name)
}

/// Returns the object without its `null` members, which AG-UI clients refuse and ACAP leaves out.
pub fn compact(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    object
}

/// Returns the `metadata` that says what protocol a message belongs to (B-1).
pub fn governance(uri: &str, kind: &str, more: Value) -> Value {
    let mut members = if let Value::Object(members) = compact(more) { members } else { Default::default() };
    members.extend([("uri".to_owned(), uri.into()), ("type".to_owned(), kind.into())]);
    json!({ "governance": members })
}

/// Returns the event that carries one of a protocol's records.
pub fn record(uri: &str, kind: &str, fields: Value) -> Event {
    let mut value = compact(fields);
    value.as_object_mut().map(|members| members.insert("type".to_owned(), kind.into()));
    json!({"type": "CUSTOM", "name": uri, "value": value, "metadata": governance(uri, kind, json!({}))})
}

pub fn state(snapshot: Value) -> Event {
    json!({"type": "STATE_SNAPSHOT", "snapshot": snapshot})
}

pub fn activity(id: &str, kind: &str, content: Value, metadata: Value) -> Event {
    json!({
        "type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": kind, "content": content, "replace": true,
        "metadata": metadata,
    })
}

/// Returns a message, for a client that shows nothing else. It may render Markdown, so no agent's text goes in.
pub fn text(message: &str) -> [Event; 3] {
    let id = random::id();
    [
        json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}),
        json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": message}),
        json!({"type": "TEXT_MESSAGE_END", "messageId": id}),
    ]
}

pub fn tool_call(id: &str, name: &str, arguments: &Value) -> [Event; 3] {
    [
        json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name}),
        json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments.to_string()}),
        json!({"type": "TOOL_CALL_END", "toolCallId": id}),
    ]
}

pub fn run_finished(input: &Input, interrupts: Vec<Value>) -> Event {
    let outcome = match interrupts.is_empty() {
        true => json!({"type": "success"}),
        false => json!({"type": "interrupt", "interrupts": interrupts}),
    };
    json!({"type": "RUN_FINISHED", "threadId": input.thread_id, "runId": input.run_id, "outcome": outcome})
}

pub fn run_error(error: &Error) -> Event {
    let error = error_object::<ByOwner>(error.clone());
    json!({"type": "RUN_ERROR", "message": error.description, "code": error.code})
}

/// Streams the events after `RUN_STARTED`. Frames end in bare line feeds, since `HttpAgent` reads no others.
pub fn stream(input: &Input, events: Vec<Event>, now: Timestamp) -> Response {
    let started =
        json!({"type": "RUN_STARTED", "threadId": input.thread_id, "runId": input.run_id, "protocolVersion": "1.0"});
    let frame = move |mut event: Event| {
        event.as_object_mut().map(|members| members.insert("timestamp".to_owned(), now.millis().into()));
        Ok::<_, Infallible>(format!("data: {event}\n\n"))
    };
    let frames = futures_util::stream::iter([started].into_iter().chain(events).map(frame));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], Body::from_stream(frames)).into_response()
}
