//! A task's audit log as what its agents did, newest first.

use serde_json::Value;

use crate::domain::Error;
use crate::protocol::TimelineQuery;
use crate::protocol::audit::{Entry, Event};
use crate::server::console::TimeTag;
use crate::server::text::{client_name, sentence, shortened, title_of};
use crate::service::audit::activity::MAX_TIMELINE_PAGE;
use crate::service::{ActingOwner, OperationLabels, Service};

const PAGE: usize = 25;
/// How many entries a page reads. Most calls leave two, of which one is shown.
const ENTRIES_READ: usize = 4 * PAGE;
const MAX_VALUE_CHARS: usize = 120;

pub struct TimelineItem {
    pub seq: u64,
    pub at: TimeTag,
    pub grant: String,
    pub client: String,
    /// A class of the stylesheet.
    pub tone: &'static str,
    pub label: &'static str,
    pub subject: Option<String>,
    pub note: Option<String>,
    pub arguments: Vec<(String, String)>,
}

pub struct TimelinePage {
    pub shown: Vec<TimelineItem>,
    /// The `before` of the page of earlier ones.
    pub earlier: Option<u64>,
}

/// Returns an entry's tone, label and explanation. Tokens, and calls that ended as expected, are not shown.
fn words(entry: &Entry) -> Option<(&'static str, &'static str, &'static str)> {
    Some(match (entry.event, entry.detail.what.as_str()) {
        (Event::Reservation, _) => ("approved", "Allowed", ""),
        (Event::Denial, "insufficient_access") => ("denied", "Blocked", "Not within what was approved."),
        (Event::Denial, "ceiling_reached") => ("denied", "Blocked", "A limit is used up."),
        (Event::Denial, "duplicate_call") => ("denied", "Blocked", "It repeats an earlier call."),
        (Event::Denial, "invalid_token") => ("denied", "Blocked", "Its access had ended."),
        (Event::Denial, _) => ("denied", "Blocked", "It asked for access that it cannot have."),
        (Event::Settlement, "unknown") => ("pending", "Unknown", "Nobody knows whether this call took effect."),
        (Event::Settlement, "released") => ("", "Did not run", "It is not counted."),
        (Event::Settlement, _) if entry.actor.starts_with("owner:") => ("", "Did run", ""),
        (Event::Request, "modification") => ("", "Asked", "For a change to its access."),
        (Event::Request, "child") => ("", "Asked", "For access as a sub-agent."),
        (Event::Request, "ask") => ("", "Asked", "For something extra."),
        (Event::Request, _) => ("", "Asked", "For access."),
        (Event::Decision, "approved") if entry.actor.starts_with("owner:") => ("", "Approved", "By you."),
        (Event::Decision, "approved") if entry.actor.starts_with("rule:") => ("", "Approved", "By a standing rule."),
        (Event::Decision, "approved") => ("", "Approved", "Within what you had already allowed."),
        (Event::Decision, "always") => ("", "Remembered", ""),
        (Event::Decision, "unanswered") => ("", "Lapsed", "The request was not answered in time."),
        (Event::Decision, "abandoned") => ("", "Left open", ""),
        (Event::Decision, _) => ("", "Denied", ""),
        (Event::Revocation, "token") => return None,
        (Event::Revocation, "revoked") => ("", "Revoked", ""),
        (Event::Revocation, _) => ("", "Ended", ""),
        _ => return None,
    })
}

/// Returns a call's arguments by name or, if the log has only their start, that text.
pub fn arguments(preview: &str) -> Vec<(String, String)> {
    let Ok(Value::Object(members)) = serde_json::from_str(preview) else {
        return vec![("arguments".into(), shortened(preview, 2 * MAX_VALUE_CHARS))];
    };
    let text =
        |value: &Value| shortened(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), MAX_VALUE_CHARS);
    members.iter().map(|(name, value)| (shortened(name, MAX_VALUE_CHARS), text(value))).collect()
}

/// Returns one page. It reads a bounded part of the log, so a page of blocked calls may be short and not be the last.
pub async fn page(
    service: &Service,
    acting: &ActingOwner,
    labels: &OperationLabels,
    grant: &str,
    before: Option<u64>,
    only_blocked: bool,
) -> Result<TimelinePage, Error> {
    let limit = Some(if only_blocked { MAX_TIMELINE_PAGE } else { ENTRIES_READ });
    let entries = service.timeline(acting, grant, &TimelineQuery { after: None, before, limit }).await?.entries;
    let wanted = entries.iter().rev().filter(|entry| !only_blocked || entry.event == Event::Denial);
    let shown: Vec<_> = wanted.filter_map(|entry| Some((entry, words(entry)?))).take(PAGE).collect();
    let oldest = shown.get(PAGE - 1).map(|(entry, _)| *entry).or(entries.first());
    let ids: Vec<_> = shown.iter().map(|(entry, _)| entry.grant.as_str()).collect();
    let names = service.client_names(acting, &ids).await?;
    let item = |(entry, (tone, label, explanation)): (&Entry, (_, _, &str))| {
        let (detail, is_call) = (&entry.detail, matches!(entry.event, Event::Reservation | Event::Denial));
        let reason = detail.reason.as_deref().map(|reason| sentence(&shortened(reason, 400)));
        let preview = detail.preview.as_deref().filter(|_| is_call && detail.operation.is_some());
        TimelineItem {
            seq: entry.seq,
            at: TimeTag(entry.at.clone()),
            client: client_name(names.get(&entry.grant).map(String::as_str)),
            grant: entry.grant.clone(),
            tone,
            label,
            subject: detail.operation.as_deref().map(|operation| title_of(labels, operation)),
            note: reason.or((!explanation.is_empty()).then(|| explanation.to_owned())),
            arguments: preview.map(arguments).unwrap_or_default(),
        }
    };
    Ok(TimelinePage {
        earlier: oldest.map(|entry| entry.seq).filter(|seq| *seq > 1),
        shown: shown.into_iter().map(item).collect(),
    })
}
