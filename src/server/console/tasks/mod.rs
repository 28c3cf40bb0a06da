//! An owner's lists: the inbox, all tasks, and the calls whose outcome is unknown. Also the button that stops them all.

pub mod task;
pub mod timeline;

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fields::Fields;
use super::page::{Layout, Page, PageRequest, Submitted};
use super::widgets::{Row, TimeTag, client_name, state_words, title_of};
use crate::domain::error::Error;
use crate::protocol::{GrantList, GrantQuery, GrantState, Outcome, Reconcile, ReservationView};
use crate::service::Service;
use crate::service::audit::activity::OperationLabels;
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

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/", get(async |request: PageRequest| request.redirect("/owner")))
        .route("/owner", get(inbox))
        .route("/owner/grants", get(list))
        .route("/owner/outcomes", get(show_outcomes).post(reconcile))
        .route("/owner/stop", get(show_stop).post(stop))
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
    let (waiting, active, unknown, labels, entry) = tokio::try_join!(
        service.grants(owner, &pending),
        service.grants(owner, &approved),
        service.unknown_outcomes(owner, ""),
        service.operation_labels(owner),
        service.own_record(owner),
    )
    .map_err(|error| request.failure(&error))?;
    let page = InboxPage {
        layout: request.layout(),
        waiting: Rows::new(waiting, &labels),
        active: Rows::new(active, &labels),
        has_unknown_outcomes: !unknown.reservations.is_empty(),
        suspended_rules: entry.rules.values().filter(|rule| rule.suspended).count(),
    };
    Ok(request.render(StatusCode::OK, &page))
}

#[derive(Template)]
#[template(path = "grants.html")]
struct ListPage {
    layout: Layout,
    /// Empty for any.
    state: String,
    /// Sub-agents and extra actions too.
    all: bool,
    is_first: bool,
    list: Rows,
}

async fn list(request: PageRequest, Query(fields): Query<Fields>) -> Page {
    let (service, owner, fail) = (&request.service, request.owner()?, |error| request.failure(&error));
    let query = GrantQuery {
        state: fields.choice("state").map_err(fail)?,
        roots: fields.text("kind") != "all",
        after: fields.choice("after").map_err(fail)?,
        limit: Some(LIST_ROWS),
        ..GrantQuery::default()
    };
    let (list, labels) =
        tokio::try_join!(service.grants(owner, &query), service.operation_labels(owner)).map_err(fail)?;
    let page = ListPage {
        layout: request.layout(),
        state: query.state.map(|state| state.to_string()).unwrap_or_default(),
        all: !query.roots,
        is_first: query.after.is_none(),
        list: Rows::new(list, &labels),
    };
    Ok(request.render(StatusCode::OK, &page))
}

#[derive(Template)]
#[template(path = "outcomes.html")]
struct OutcomesPage {
    layout: Layout,
    calls: Vec<UnknownCall>,
    next: Option<String>,
}

struct UnknownCall {
    title: String,
    client: String,
    at: TimeTag,
    arguments: Vec<(String, String)>,
    reservation: ReservationView,
}

async fn show_outcomes(request: PageRequest, Query(fields): Query<Fields>) -> Page {
    let (service, owner, fail) = (&request.service, request.owner()?, |error| request.failure(&error));
    let unknown = service.unknown_outcomes(owner, fields.text("after")).await.map_err(fail)?;
    let grants: Vec<_> = unknown.reservations.iter().map(|call| call.grant.as_str()).collect();
    let (names, labels) =
        tokio::try_join!(service.client_names(owner, &grants), service.operation_labels(owner)).map_err(fail)?;
    let call = |reservation: ReservationView| UnknownCall {
        title: title_of(&labels, &reservation.operation),
        client: client_name(names.get(&reservation.grant).map(String::as_str)),
        at: TimeTag(reservation.reserved_at.clone()),
        arguments: arguments(&reservation.preview),
        reservation,
    };
    let calls = unknown.reservations.into_iter().map(call).collect();
    Ok(request.render(StatusCode::OK, &OutcomesPage { layout: request.layout(), calls, next: unknown.next }))
}

#[derive(Deserialize)]
struct OutcomeForm {
    reservation: String,
    resource_server: String,
    outcome: Outcome,
}

async fn reconcile(Submitted { request, fields, .. }: Submitted<OutcomeForm>) -> Page {
    let outcome = Reconcile { outcome: fields.outcome, resource_server: Some(fields.resource_server) };
    let settled = request.service.reconcile(request.owner()?, fields.reservation, outcome).await;
    settled.map_err(|error: Error| request.failure(&error))?;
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
    Ok(request.render(StatusCode::OK, &StopPage { layout: request.layout(), suspended: None }))
}

async fn stop(Submitted { request, .. }: Submitted<IgnoredAny>) -> Page {
    let stopped = request.service.stop_everything(request.owner()?).await.map_err(|error| request.failure(&error))?;
    Ok(request
        .render(StatusCode::OK, &StopPage { layout: request.layout(), suspended: Some(stopped.suspended_rules.len()) }))
}
