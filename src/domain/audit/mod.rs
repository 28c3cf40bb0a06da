//! Appending to a hash chain.

pub mod denials;

use serde_json::{Map, Value};

use super::txn::AuditRow;
use crate::authority::{Right, json};
use crate::domain::{GrantId, TOKEN_PREFIX, Txn, ledger};
use crate::proof::digest;
use crate::protocol::Timestamp;
use crate::protocol::audit::Entry;
pub use crate::protocol::audit::{Detail, Event};

const MAX_PREVIEW_BYTES: usize = 512;
/// A preview leaves out the value of a member whose name ends in one of these.
const SECRET_NAMES: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "privatekey",
    "authorization",
    "cookie",
    "credential",
];

/// What the log keeps of access rights or arguments.
#[derive(Clone, Debug)]
pub struct AuditPreview {
    pub preview: String,
    pub digest: String,
}

impl AuditPreview {
    pub fn of(value: &Value) -> Self {
        let mut preview = String::new();
        write_preview(value, Order::Given, &mut preview);
        if preview.len() > MAX_PREVIEW_BYTES {
            preview.clear();
            write_preview(value, Order::ShortestFirst, &mut preview);
        }
        if preview.len() > MAX_PREVIEW_BYTES {
            preview.truncate(preview.floor_char_boundary(MAX_PREVIEW_BYTES));
            preview.push('…');
        }
        Self { preview, digest: digest(json::canonical(value).as_bytes()) }
    }

    pub fn of_access<'a>(access: impl Iterator<Item = &'a Right>) -> Self {
        Self::of(&serde_json::json!(access.collect::<Vec<_>>()))
    }

    pub fn detail(&self, what: &str) -> Detail {
        Detail { preview: Some(self.preview.clone()), digest: Some(self.digest.clone()), ..detail(what) }
    }
}

fn names_a_secret(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    SECRET_NAMES.iter().any(|secret| letters.trim_end_matches('s').ends_with(secret))
}

fn write_text(text: &str, out: &mut String) {
    let start = &text[..text.floor_char_boundary(MAX_PREVIEW_BYTES)];
    let shown = start.split_once(TOKEN_PREFIX).map_or(start.to_owned(), |(before, _)| format!("{before}[hidden]"));
    out.push_str(&Value::from(shown).to_string());
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Given,
    /// For a preview that is cut, so that an agent cannot push an amount out of it with a long text.
    ShortestFirst,
}

fn rough_length(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Number(number) => number.as_str().len(),
        Value::Array(_) | Value::Object(_) => MAX_PREVIEW_BYTES / 2,
        Value::Null | Value::Bool(_) => 0,
    }
}

fn write_members(members: &Map<String, Value>, order: Order, out: &mut String) {
    let mut members = Vec::from_iter(members);
    if order == Order::ShortestFirst {
        members.sort_by_key(|(name, value)| name.len() + rough_length(value));
    }
    out.push('{');
    for (index, (name, value)) in members.into_iter().enumerate() {
        if out.len() > MAX_PREVIEW_BYTES {
            return;
        }
        out.push_str(if index == 0 { "" } else { "," });
        write_text(name, out);
        out.push(':');
        if names_a_secret(name) && !value.is_number() {
            out.push_str("\"[hidden]\"")
        } else {
            write_preview(value, order, out)
        }
    }
    out.push('}');
}

/// Writes JSON until the preview is full.
fn write_preview(value: &Value, order: Order, out: &mut String) {
    match value {
        Value::String(text) => write_text(text, out),
        Value::Object(members) => write_members(members, order, out),
        Value::Array(elements) => {
            out.push('[');
            for (index, element) in elements.iter().enumerate() {
                if out.len() > MAX_PREVIEW_BYTES {
                    return;
                }
                out.push_str(if index == 0 { "" } else { "," });
                write_preview(element, order, out);
            }
            out.push(']');
        }
        scalar => out.push_str(&scalar.to_string()),
    }
}

/// The detail of an entry that says only what happened.
pub fn detail(what: &str) -> Detail {
    Detail { what: what.to_owned(), ..Detail::default() }
}

/// Adds an entry to the log of this grant's task, in the transaction of the change that it tells of.
pub fn record(txn: &mut Txn, grant: &GrantId, event: Event, actor: &str, detail: Detail) {
    txn.count(event, actor, &detail);
    let now = txn.now;
    let row = ledger::update_task(txn, grant, |task| {
        append((&mut task.entries, &mut task.head), (grant.root(), grant), now, event, actor, detail)
    });
    txn.append(row);
}

/// Makes the next entry of the chain `root`, and moves the chain's length and head on to it.
pub(super) fn append(
    (entries, head): (&mut u64, &mut Option<String>),
    (root, grant): (&str, &str),
    now: Timestamp,
    event: Event,
    actor: &str,
    detail: Detail,
) -> AuditRow {
    *entries += 1;
    let (seq, previous) = (*entries, head.take().unwrap_or_else(|| root.to_owned()));
    let entry =
        Entry { seq, previous, at: now.to_string(), grant: grant.to_owned(), event, actor: actor.to_owned(), detail };
    let line = serde_json::to_string(&entry).expect("an entry holds only text and integers");
    *head = Some(digest(line.as_bytes()));
    AuditRow { root: root.to_owned(), seq, line }
}
