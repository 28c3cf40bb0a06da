//! An owner's lists: the inbox, all tasks, and the calls whose outcome is unknown. Also the button that stops them all.

pub mod task;
mod timeline;

use askama::Template;
use axum::extract::Query;
use axum::routing::get;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::widgets::{Row, state_words};
use super::{Fields, Layout, OrFailure, Page, PageRequest, Routes, Submitted, TimeTag};
use crate::protocol::{GrantList, GrantQuery, GrantState, Outcome, Reconcile, ReservationView};
use crate::server::text::{client_name, title_of};
use crate::service::OperationLabels;
use timeline::arguments;

const INBOX_ROWS: usize = 20;
const LIST_ROWS: usize = 50;
const STATES: [GrantState; 6] = [
    GrantState::Approved,
    GrantState::Pending,
    GrantState::Revoked,
    GrantState::Denied,
    GrantState::Cancelled,
    GrantState::Expired,
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/", get(async |request: PageRequest| request.redirect("/owner")))
        .route("/owner", get(inbox))
        .route("/owner/grants", get(list))
        .route("/owner/outcomes", get(show_outcomes).post(reconcile))
        .route("/owner/stop", get(show_stop).post(stop))
        .merge(task::routes())
}

struct Rows {
    rows: Vec<Row>,
    next: Option<String>,
}

impl Rows {
    fn new(list: GrantList, labels: &OperationLabels) -> Self {
        Self { rows: list.grants.iter().map(|grant| Row::new(grant, labels)).collect(), next: list.next }
    }
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    layout: Layout,
    waiting: Rows,
    active: Rows,
    has_unknown_outcomes: bool,
    suspended_rules: usize,
}

async fn inbox(request: PageRequest) -> Page {
    let (service, owner) = (&request.service, request.owner()?);
    let query = |state, roots| GrantQuery { state: Some(state), roots, limit: Some(INBOX_ROWS), ..Default::default() };
    let (pending, approved) = (query(GrantState::Pending, false), query(GrantState::Approved, true));
    let (waiting, active, unknown, labels, record) = tokio::try_join!(
        service.grants(owner, &pending),
        service.grants(owner, &approved),
        service.unknown_outcomes(owner, ""),
        service.operation_labels(owner),
        service.own_record(owner),
    )
    .or_failure(&request)?;
    Ok(request.page(|layout| InboxPage {
        layout,
        waiting: Rows::new(waiting, &labels),
        active: Rows::new(active, &labels),
        has_unknown_outcomes: !unknown.reservations.is_empty(),
        suspended_rules: record.rules.values().filter(|rule| rule.suspended).count(),
    }))
}

#[derive(Template)]
#[template(path = "grants.html")]
struct ListPage {
    layout: Layout,
    /// The state to filter by, or empty for any.
    state: String,
    /// Whether sub-agents and extra actions are listed too.
    all: bool,
    is_first: bool,
    list: Rows,
}

async fn list(request: PageRequest, Query(fields): Query<Fields>) -> Page {
    let (service, owner) = (&request.service, request.owner()?);
    let query = GrantQuery {
        state: fields.choice("state").or_failure(&request)?,
        roots: fields.text("kind") != "all",
        after: fields.choice("after").or_failure(&request)?,
        limit: Some(LIST_ROWS),
        ..GrantQuery::default()
    };
    let (list, labels) =
        tokio::try_join!(service.grants(owner, &query), service.operation_labels(owner)).or_failure(&request)?;
    Ok(request.page(|layout| ListPage {
        layout,
        state: query.state.map(|state| state.to_string()).unwrap_or_default(),
        all: !query.roots,
        is_first: query.after.is_none(),
        list: Rows::new(list, &labels),
    }))
}

#[derive(Template)]
#[template(path = "outcomes.html")]
struct OutcomesPage {
    layout: Layout,
    calls: Vec<CallRow>,
    next: Option<String>,
}

struct CallRow {
    title: String,
    client: String,
    at: TimeTag,
    arguments: Vec<(String, String)>,
    reservation: ReservationView,
}

async fn show_outcomes(request: PageRequest, Query(fields): Query<Fields>) -> Page {
    let (service, owner) = (&request.service, request.owner()?);
    let unknown = service.unknown_outcomes(owner, fields.text("after")).await.or_failure(&request)?;
    let grants: Vec<_> = unknown.reservations.iter().map(|call| call.grant.as_str()).collect();
    let (names, labels) =
        tokio::try_join!(service.client_names(owner, &grants), service.operation_labels(owner)).or_failure(&request)?;
    let call = |reservation: ReservationView| CallRow {
        title: title_of(&labels, &reservation.operation),
        client: client_name(names.get(&reservation.grant).map(String::as_str)),
        at: TimeTag(reservation.reserved_at.clone()),
        arguments: arguments(&reservation.preview),
        reservation,
    };
    let calls = unknown.reservations.into_iter().map(call).collect();
    Ok(request.page(|layout| OutcomesPage { layout, calls, next: unknown.next }))
}

#[derive(Deserialize)]
struct OutcomeForm {
    reservation: String,
    resource_server: String,
    outcome: Outcome,
}

async fn reconcile(Submitted { request, fields, .. }: Submitted<OutcomeForm>) -> Page {
    let outcome = Reconcile { outcome: fields.outcome, resource_server: Some(fields.resource_server) };
    request.service.reconcile(request.owner()?, fields.reservation, outcome).await.or_failure(&request)?;
    Ok(request.redirect("/owner/outcomes"))
}

#[derive(Template)]
#[template(path = "stop.html")]
struct StopPage {
    layout: Layout,
    /// How many rules the stop has suspended, once it is done.
    suspended: Option<usize>,
}

async fn show_stop(request: PageRequest) -> Page {
    request.owner()?;
    Ok(request.page(|layout| StopPage { layout, suspended: None }))
}

async fn stop(Submitted { request, .. }: Submitted<IgnoredAny>) -> Page {
    let stopped = request.service.stop_everything(request.owner()?).await.or_failure(&request)?;
    Ok(request.page(|layout| StopPage { layout, suspended: Some(stopped.suspended_rules.len()) }))
}
