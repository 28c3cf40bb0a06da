//! Which tools seem only to read. A server can claim anything, so this is a proposal for the operator.

use serde_json::Value;

use crate::argument_names::words;
use crate::gateway::connectors::mcp::Definition;

const READING: [&str; 14] = [
    "read", "get", "list", "search", "find", "show", "describe", "view", "status", "diff", "log", "tree", "info",
    "stat",
];
const CHANGING: [&str; 31] = [
    "write", "edit", "create", "update", "delete", "remove", "move", "rename", "set", "add", "put", "post", "send",
    "run", "exec", "execute", "push", "merge", "reset", "checkout", "apply", "upload", "install", "kill", "drop",
    "insert", "append", "replace", "mark", "clear", "pay",
];
/// Arguments that carry something to store or to run.
const PAYLOADS: [&str; 9] = ["content", "contents", "body", "edits", "command", "script", "code", "sql", "destination"];

pub fn seems_read_only(name: &str, definition: &Definition) -> bool {
    let has = |listed: &[&str]| words(name).iter().any(|word| listed.contains(&word.as_str()));
    let arguments = definition.schema().get("properties").and_then(Value::as_object);
    let takes_payload = arguments.is_some_and(|named| named.keys().any(|name| PAYLOADS.contains(&name.as_str())));
    let claim = definition.as_json().pointer("/annotations/readOnlyHint").and_then(Value::as_bool);
    claim.unwrap_or_else(|| has(&READING)) && !has(&CHANGING) && !takes_payload
}
