//! What the server itself knows of a thread's grant. Every event and question of a run comes from this (B-4).

use serde_json::{Value, json};

use super::policy::{Action, Policy};
use super::wire::compact;
use crate::authority::visible;
use crate::domain::ledger::TaskStats;
use crate::domain::{Error, GrantId, PendingRequest};
use crate::protocol::audit::Entry;
use crate::protocol::{GrantKind, GrantState, GrantView, ReservationView, TimelineQuery};
use crate::server::text::{client_name, quoted_name, warnings};
use crate::service::{ActingOwner, GrantDetails, OperationLabels, Service};

const MAX_UNKNOWN_OUTCOMES: usize = 20;
const FIRST_ENTRIES: usize = 100;
const LATER_ENTRIES: usize = 500;

pub struct ThreadSnapshot {
    pub details: GrantDetails,
    labels: OperationLabels,
    /// The grant's page in the console.
    pub page: String,
    /// `None` for access that is too large to carry.
    pub policy: Option<Policy>,
    /// The consent page's warnings, while the request waits.
    warnings: Vec<String>,
    pub stats: TaskStats,
    pub unknown: Vec<ReservationView>,
    pub log: Vec<Entry>,
    /// How far into the task's log this run has read.
    pub cursor: u64,
}

/// Whether a thread tells of this grant. A root's thread tells of its whole task.
fn concerns(thread: &str, grant: &str) -> bool {
    grant == thread || GrantId::root_of(grant) == thread
}

async fn unknown_outcomes(service: &Service, acting: &ActingOwner, id: &str) -> Result<Vec<ReservationView>, Error> {
    let (mut found, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next.filter(|_| found.len() < MAX_UNKNOWN_OUTCOMES) {
        let page = service.unknown_outcomes(acting, &after).await?;
        found.extend(page.reservations.into_iter().filter(|call| concerns(id, &call.grant)));
        next = page.next;
    }
    found.truncate(MAX_UNKNOWN_OUTCOMES);
    Ok(found)
}

impl ThreadSnapshot {
    pub async fn read(
        service: &Service,
        acting: &ActingOwner,
        id: &GrantId,
        after: Option<u64>,
    ) -> Result<Self, Error> {
        let limit = Some(if after.is_some() { LATER_ENTRIES } else { FIRST_ENTRIES });
        // The log is read first, so that what it gains meanwhile lies beyond the cursor.
        let timeline = service.timeline(acting, id, &TimelineQuery { after, before: None, limit }).await?;
        let (details, stats) =
            (service.grant_details_with_children(acting, id).await?, service.task_stats(acting, id).await?);
        let (labels, page) = (service.operation_labels(acting).await?, service.settings.owner_page_uri(id));
        let policy = Policy::of(&details, &labels, &page, &service.settings.grant_endpoint());
        let is_asked = policy.is_some() && details.view.state == GrantState::Pending;
        Ok(Self {
            policy,
            warnings: if is_asked { warnings(&details, &labels, service.settings.grant_lifetime) } else { Vec::new() },
            unknown: if stats.unknown > 0 { unknown_outcomes(service, acting, id).await? } else { Vec::new() },
            cursor: timeline.entries.last().map_or(timeline.length, |entry| entry.seq),
            log: timeline.entries.into_iter().filter(|entry| concerns(id, &entry.grant)).collect(),
            details,
            labels,
            page,
            stats,
        })
    }

    pub fn pending(&self) -> Option<&PendingRequest> {
        self.details.chain.grant().undecided().filter(|_| self.details.view.state == GrantState::Pending)
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.policy.iter().flat_map(|policy| &policy.actions)
    }

    pub fn headline(&self) -> String {
        let view = &self.details.view;
        let name = view.client.name.as_deref().filter(|name| !name.trim().is_empty());
        let who = name.map_or("An unnamed agent".to_owned(), |name| format!("{} (its own word)", quoted_name(name)));
        match (view.state, view.kind) {
            (GrantState::Pending, _) if view.approved_access.is_some() => format!("{who} asks to change its access"),
            (GrantState::Pending, GrantKind::Root) => format!("{who} asks for access"),
            (GrantState::Pending, GrantKind::Child) => {
                format!("{who}, a sub-agent, asks for part of its parent's access")
            }
            (GrantState::Pending, GrantKind::Ask) => format!("{who} asks for more than its task allows"),
            (state, _) => format!("The grant of {who} is {state}"),
        }
    }

    /// Returns what the owner should know beside the access itself.
    pub fn cautions(&self) -> Vec<String> {
        let GrantDetails { view, disclosure, .. } = &self.details;
        let unserved = view.access.iter().filter(|_| self.pending().is_some()).find_map(|right| {
            right.action_names().find(|name| self.labels.server(name, right.is_operation()).is_none())
        });
        let cautions = [
            disclosure.wrong_user.then(|| "It expects somebody else to answer, so you cannot approve.".to_owned()),
            unserved.map(|name| format!("No resource server of yours serves {name}, so that cannot be approved.")),
            disclosure.derived_by.as_ref().map(|id| format!("The resource server {id} asks for this, for its caller.")),
            disclosure.pushed_to.as_ref().map(|origin| format!("The server tells {origin} that you have answered.")),
        ];
        let cautions = cautions.into_iter().flatten().map(|caution| visible(&caution).into_owned());
        self.warnings.iter().cloned().chain(cautions).collect()
    }

    /// Returns one line on how things stand. It holds nothing that an agent wrote.
    pub fn status(&self) -> String {
        let Self { details: GrantDetails { view, .. }, page, .. } = self;
        match self.pending() {
            Some(pending) if pending.needs_link() => {
                "This request is decided only through the agent's own link.".into()
            }
            Some(_) if self.policy.is_none() => format!("This request is too large to show here. Decide it at {page}"),
            Some(_) => "The request waits for your decision.".into(),
            None => format!("The grant is {}.", view.state),
        }
    }

    /// Returns the state's `agnap` member.
    pub fn state(&self) -> Value {
        let view = &self.details.view;
        let action = |Action { permission, title, terms, already_held }: &Action| json!({"claim_id": permission.claim_id, "title": title, "terms": terms, "already_held": already_held});
        compact(json!({
            "grant": brief(view),
            "page": self.page,
            "headline": self.headline(),
            "cautions": self.cautions(),
            "actions": self.policy.as_ref().map(|policy| Vec::from_iter(policy.actions.iter().map(action))),
            "delegation": self.policy.as_ref().map(|policy| &policy.delegation),
            "usage": self.policy.as_ref().and(view.usage.as_ref()),
            "children": view.children.iter().flatten().map(brief).collect::<Vec<_>>(),
            "cursor": self.cursor,
        }))
    }
}

/// Returns a grant without its access. Clients send the state back, so an agent must not be able to bloat it.
pub fn brief(view: &GrantView) -> Value {
    compact(json!({
        "id": view.id, "state": view.state, "kind": view.kind, "revision": view.revision,
        "thumbprint": view.client.thumbprint, "name": view.client.name.as_deref().map(|name| client_name(Some(name))),
        "parent": view.parent, "rule": view.rule, "created_at": view.created_at, "expires_at": view.expires_at,
    }))
}
