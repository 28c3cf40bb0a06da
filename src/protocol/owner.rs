//! The owner API, under `<public_url>/owner/api`.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `GET grants?state=&parent=&roots=&after=&limit=` | | [`GrantList`], newest first |
//! | `GET grants/{id}` | | [`GrantView`], with usage and children |
//! | `POST grants/{id}/decision` | [`Decision`] | [`GrantView`] |
//! | `DELETE grants/{id}` | | 204 |
//! | `GET grants/{id}/audit` | | the task's log as JSON Lines: see [`super::audit`] |
//! | `GET grants/{id}/timeline?after=&before=&limit=` | | [`Timeline`] |
//! | `GET reservations?after=` | | [`UnknownOutcomes`] |
//! | `POST reservations/{id}` | [`Reconcile`] | [`super::SettlementState`] |

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use super::{Challenge, DelegationPolicy, Outcome, Usage};
use crate::authority::Right;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GrantState {
    /// A request, or a modification of an approved grant, waits for the owner.
    Pending,
    Approved,
    Denied,
    Revoked,
    /// Ended by its own client.
    Cancelled,
    Expired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GrantKind {
    Root,
    Child,
    Ask,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantQuery {
    pub state: Option<GrantState>,
    /// Only the children and asks of this grant.
    pub parent: Option<String>,
    /// Only the grants at the top of a task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub roots: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// 100 by default, and 500 at most.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantList {
    pub grants: Vec<GrantView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: String,
    pub state: GrantState,
    /// 1 for the first request. Each modification adds one.
    pub revision: u64,
    pub kind: GrantKind,
    pub client: ClientView,
    /// What is requested while the grant is pending, and otherwise what it holds.
    pub access: Vec<Right>,
    /// While a modification is pending: what the grant holds meanwhile.
    pub approved_access: Option<Vec<Right>>,
    /// On a single pending grant only: each item of `access` with the limits that it would inherit.
    pub effective_access: Option<Vec<Right>>,
    /// Beside that, for each item: the grant holds it already, and it gets no new budget.
    pub already_held: Option<Vec<bool>>,
    /// On a single pending ask: what a [`Scope`] other than `once` approves, unless the decision has `access`.
    pub wider_access: Option<Vec<Right>>,
    pub parent: Option<String>,
    pub root: String,
    /// The standing rule of the task's client.
    pub rule: Option<String>,
    pub delegation: DelegationPolicy,
    /// A time, as in RFC 3339.
    pub created_at: String,
    pub expires_at: String,
    /// On a single grant only: what it has spent. `item` counts in what the grant holds.
    pub usage: Option<Vec<Usage>>,
    /// On a single grant only: its newest 100 children and asks. List by `parent` for more.
    pub children: Option<Vec<GrantView>>,
    /// On a single pending grant only: what its owner must answer to approve it as it stands.
    pub challenge: Option<Challenge>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClientView {
    pub thumbprint: String,
    pub name: Option<String>,
    /// The operator registered this name for the key. Any other name is the client's own word.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verified: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Approve,
    Deny,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub decision: Verdict,
    /// The revision that the owner saw.
    pub revision: u64,
    /// Less than was requested. On an ask it may be more, of the same operations.
    #[serde(default, deserialize_with = "access::optional")]
    pub access: Option<Vec<Right>>,
    /// The delegation policy of the task. Only a root grant takes one.
    pub delegation: Option<DelegationPolicy>,
    /// The answer to the grant's `challenge`.
    pub challenge_response: Option<String>,
    /// The whole grant ends after this long, if it would last longer.
    pub lifetime_seconds: Option<NonZeroU32>,
    /// How far the approval of an ask reaches.
    #[serde(default)]
    pub scope: Scope,
}

/// How far the approval of an ask reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// What was asked for.
    #[default]
    Once,
    /// The same operation in the same folder or repository, for the rest of the task.
    Task,
    /// That too, and in later tasks by a standing rule.
    Always,
}

impl Decision {
    pub fn new(decision: Verdict, revision: u64) -> Self {
        Self {
            decision,
            revision,
            access: None,
            delegation: None,
            challenge_response: None,
            lifetime_seconds: None,
            scope: Scope::Once,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {
    /// `used` or `released`.
    pub outcome: Outcome,
    /// Needed only when two resource servers chose the same reservation id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_server: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnknownOutcomes {
    pub reservations: Vec<ReservationView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReservationView {
    pub id: String,
    pub resource_server: String,
    pub grant: String,
    pub operation: String,
    /// The start of the arguments, as JSON text.
    pub preview: String,
    /// A time, as in RFC 3339.
    pub reserved_at: String,
}

/// Which page of the audit log to give. With neither `after` nor `before`, the latest entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimelineQuery {
    /// The entries that follow this `seq`.
    pub after: Option<u64>,
    /// The entries that lead up to this `seq`.
    pub before: Option<u64>,
    /// 100 by default, and 2,000 at most.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    /// Oldest first.
    pub entries: Vec<super::audit::Entry>,
    /// The `seq` of the task's latest entry.
    pub length: u64,
}
