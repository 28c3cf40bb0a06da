//! A grant in the words of a page. What a client wrote has its invisible characters spelled out.

use askama::Template;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::authority::{Right, quoted, visible};
use crate::domain::grant::chain::GrantChain;
use crate::protocol::{DelegationMode, GrantKind, GrantState, GrantView, Timestamp, Usage};
use crate::service::audit::activity::OperationLabels;

/// A client's name is its own word, and may not crowd out ours.
const MAX_NAME_CHARS: usize = 80;
pub const UNKNOWN_CLIENT: &str =
    "You have no standing rule for this agent. Approve only if you started it yourself, just now.";

/// An error's description as a sentence.
pub fn sentence(description: &str) -> String {
    let description = visible(description);
    let mut letters = description.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain((!description.ends_with('.')).then_some('.')).collect()
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    visible(&cut(text, max_chars)).into_owned()
}

fn cut(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).chain(text.chars().nth(max_chars).map(|_| '…')).collect()
}

/// For plain text, where nothing else sets a client's name apart from our words.
pub fn quoted_name(name: &str) -> String {
    quoted(&cut(name, MAX_NAME_CHARS)).to_string()
}

/// Nothing that the owner has set up or approved before vouches for this request.
pub fn is_unknown(view: &GrantView) -> bool {
    view.rule.is_none() && view.kind == GrantKind::Root && view.approved_access.is_none()
}

pub fn client_name(name: Option<&str>) -> String {
    name.filter(|name| !name.trim().is_empty())
        .map_or("An unnamed agent".into(), |name| shortened(name, MAX_NAME_CHARS))
}

/// An RFC 3339 time in UTC, to the minute.
pub fn minute(time: &str) -> String {
    format!("{} UTC", time.get(..16).unwrap_or(time).replace('T', " "))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn span(duration: time::Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let seconds = duration.whole_seconds();
    let (size, unit) = units.into_iter().find(|(size, _)| seconds % size == 0).unwrap_or((1, "second"));
    counted((seconds / size).unsigned_abs() as usize, unit)
}

/// An RFC 3339 time in UTC, which the page's script puts into the reader's own zone.
#[derive(Template)]
#[template(source = r#"<time datetime="{{ self.0 }}">{{ self::minute(self.0.as_str()) }}</time>"#, ext = "html")]
pub struct TimeTag(pub String);

impl askama::filters::HtmlSafe for TimeTag {}

impl TimeTag {
    pub fn of(time: OffsetDateTime) -> Self {
        Self(time.format(&Rfc3339).unwrap_or_default())
    }

    pub fn at(time: Timestamp) -> Self {
        Self(time.to_string())
    }
}

/// What an operation's resource server calls it, or else its name.
pub fn title_of(labels: &OperationLabels, operation: &str) -> String {
    visible(labels.info(operation).and_then(|info| info.title.as_deref()).unwrap_or(operation)).into_owned()
}

/// The first few actions, by title.
pub fn summary(access: &[Right], labels: &OperationLabels) -> String {
    const NAMED: usize = 3;
    let mut names = access.iter().flat_map(Right::action_names);
    let title = |name| shortened(&title_of(labels, name), MAX_NAME_CHARS);
    let mut summary: Vec<_> = names.by_ref().take(NAMED).map(title).collect();
    summary.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
    if summary.is_empty() { "Know who you are".into() } else { summary.join(", ") }
}

pub fn state_words(state: GrantState) -> &'static str {
    match state {
        GrantState::Pending => "waiting for you",
        GrantState::Approved => "active",
        GrantState::Denied => "denied",
        GrantState::Revoked => "revoked",
        GrantState::Cancelled => "ended by the agent",
        GrantState::Expired => "expired",
    }
}

/// Each mode with its value in a form, its name, and what it means.
pub const DELEGATION_MODES: [(DelegationMode, &str, &str, &str); 3] = [
    (DelegationMode::None, "none", "Not allowed", "It cannot pass any of this on."),
    (DelegationMode::Manual, "manual", "Ask me each time", "You decide on each sub-agent."),
    (DelegationMode::Automatic, "automatic", "Allowed", "They get no more than this, and share its limits."),
];

/// From the root down to the parent: id and name.
pub fn lineage(chain: &GrantChain) -> Vec<(String, String)> {
    let above = chain.grants().take(chain.grant().ancestors.len());
    above.map(|grant| (grant.id.to_string(), client_name(grant.display.name.as_deref()))).collect()
}

/// How much of one ceiling is spent.
pub struct Bar {
    pub label: String,
    pub words: String,
    pub percent: u8,
    pub is_full: bool,
}

pub fn bars(usage: &[Usage], access: &[Right], labels: &OperationLabels) -> Vec<Bar> {
    let bar = |usage: &Usage| {
        let counts_calls = access.iter().any(|right| right.names_operation(&usage.key));
        let (operation, unit) = match usage.key.rsplit_once('.').filter(|_| !counts_calls) {
            Some((operation, argument)) => (operation, usage.currency.as_deref().unwrap_or(argument)),
            None => (usage.key.as_str(), if usage.limit == 1.into() { "time" } else { "times" }),
        };
        let window = usage.per.map(|per| format!(" this {}", per.name())).unwrap_or_default();
        let share = usage.used.checked_div(usage.limit).and_then(|share| share.checked_mul(100.into()));
        Bar {
            label: title_of(labels, operation),
            words: format!("{} of {} {}{window}", usage.used, usage.limit, visible(unit)),
            percent: share.and_then(|share| u8::try_from(share.ceil()).ok()).map_or(100, |share| share.min(100)),
            is_full: usage.left.is_zero(),
        }
    };
    usage.iter().map(bar).collect()
}

pub fn fullest(mut bars: Vec<Bar>, count: usize) -> Vec<Bar> {
    bars.sort_by_key(|bar| std::cmp::Reverse(bar.percent));
    bars.truncate(count);
    bars
}

/// A grant in a list.
pub struct Row {
    pub id: String,
    pub client: String,
    pub verified: bool,
    pub what: String,
    pub state: GrantState,
    pub state_words: &'static str,
    pub role: &'static str,
    pub created: TimeTag,
}

impl Row {
    pub fn new(grant: &GrantView, labels: &OperationLabels) -> Self {
        Self {
            id: grant.id.clone(),
            client: client_name(grant.client.name.as_deref()),
            verified: grant.client.verified,
            what: summary(&grant.access, labels),
            state: grant.state,
            state_words: state_words(grant.state),
            role: match grant.kind {
                _ if grant.approved_access.is_some() => "Change of access",
                GrantKind::Root => "Task",
                GrantKind::Child => "Sub-agent",
                GrantKind::Ask => "Extra action",
            },
            created: TimeTag(grant.created_at.clone()),
        }
    }
}
