//! The parts that several pages share: times, usage bars, and a grant as a row of a list.

use askama::Template;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::authority::{Right, visible};
use crate::domain::GrantChain;
use crate::protocol::{DelegationMode, GrantKind, GrantState, GrantView, Timestamp, Usage};
use crate::server::text::{client_name, minute, summary, title_of};
use crate::service::OperationLabels;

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

/// Each delegation mode with its value in a form, its name, and what it means.
pub const DELEGATION_MODES: [(DelegationMode, &str, &str, &str); 3] = [
    (DelegationMode::None, "none", "Not allowed", "It cannot pass any of this on."),
    (DelegationMode::Manual, "manual", "Ask me each time", "You decide on each sub-agent."),
    (DelegationMode::Automatic, "automatic", "Allowed", "They get no more than this, and share its limits."),
];

/// Returns the id and the client's name of each grant from the root down to the parent.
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
