//! An owner's lists: the inbox, all tasks, and the calls whose outcome is unknown. Also the button that stops them all.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::browser::{Frame, Page, Submitted, Visit};
use super::fields::Fields;
use super::text::{Moment, Row, client_name, state_words, title_of};
use super::timeline::arguments;
use crate::domain::error::Error;
use crate::protocol::{GrantList, GrantQuery, GrantState, Outcome, Reconcile, ReservationView};
use crate::service::Service;
use crate::service::audit::activity::OperationLabels;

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
        .route("/", get(async |visit: Visit| visit.redirect("/owner")))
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
    fn new(list: GrantList, glossary: &OperationLabels) -> Self {
        Self { rows: list.grants.iter().map(|grant| Row::new(grant, glossary)).collect(), next: list.next }
    }
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    frame: Frame,
    waiting: Rows,
    active: Rows,
    has_unknown_outcomes: bool,
    suspended_rules: usize,
}

async fn inbox(visit: Visit) -> Page {
    let (service, owner) = (&visit.service, visit.owner()?);
    let query = |state, roots| GrantQuery { state: Some(state), roots, limit: Some(INBOX_ROWS), ..Default::default() };
    let (pending, approved) = (query(GrantState::Pending, false), query(GrantState::Approved, true));
    let (waiting, active, unknown, glossary, entry) = tokio::try_join!(
        service.grants(owner, &pending),
        service.grants(owner, &approved),
        service.unknown_outcomes(owner, ""),
        service.glossary(owner),
        service.own_entry(owner),
    )
    .map_err(|error| visit.failure(&error))?;
    let page = InboxPage {
        frame: visit.frame(),
        waiting: Rows::new(waiting, &glossary),
        active: Rows::new(active, &glossary),
        has_unknown_outcomes: !unknown.reservations.is_empty(),
        suspended_rules: entry.rules.values().filter(|rule| rule.suspended).count(),
    };
    Ok(visit.render(StatusCode::OK, &page))
}

#[derive(Template)]
#[template(path = "grants.html")]
struct ListPage {
    frame: Frame,
    /// Empty for any.
    state: String,
    /// Sub-agents and extra actions too.
    all: bool,
    is_first: bool,
    list: Rows,
}

async fn list(visit: Visit, Query(fields): Query<Fields>) -> Page {
    let (service, owner, fail) = (&visit.service, visit.owner()?, |error| visit.failure(&error));
    let query = GrantQuery {
        state: fields.choice("state").map_err(fail)?,
        roots: fields.text("kind") != "all",
        after: fields.choice("after").map_err(fail)?,
        limit: Some(LIST_ROWS),
        ..GrantQuery::default()
    };
    let (list, glossary) = tokio::try_join!(service.grants(owner, &query), service.glossary(owner)).map_err(fail)?;
    let page = ListPage {
        frame: visit.frame(),
        state: query.state.map(|state| state.to_string()).unwrap_or_default(),
        all: !query.roots,
        is_first: query.after.is_none(),
        list: Rows::new(list, &glossary),
    };
    Ok(visit.render(StatusCode::OK, &page))
}

#[derive(Template)]
#[template(path = "outcomes.html")]
struct OutcomesPage {
    frame: Frame,
    calls: Vec<UnknownCall>,
    next: Option<String>,
}

struct UnknownCall {
    title: String,
    client: String,
    at: Moment,
    arguments: Vec<(String, String)>,
    reservation: ReservationView,
}

async fn show_outcomes(visit: Visit, Query(fields): Query<Fields>) -> Page {
    let (service, owner, fail) = (&visit.service, visit.owner()?, |error| visit.failure(&error));
    let unknown = service.unknown_outcomes(owner, fields.text("after")).await.map_err(fail)?;
    let grants: Vec<_> = unknown.reservations.iter().map(|call| call.grant.as_str()).collect();
    let (names, glossary) =
        tokio::try_join!(service.client_names(owner, &grants), service.glossary(owner)).map_err(fail)?;
    let call = |reservation: ReservationView| UnknownCall {
        title: title_of(&glossary, &reservation.operation),
        client: client_name(names.get(&reservation.grant).map(String::as_str)),
        at: Moment(reservation.reserved_at.clone()),
        arguments: arguments(&reservation.preview),
        reservation,
    };
    let calls = unknown.reservations.into_iter().map(call).collect();
    Ok(visit.render(StatusCode::OK, &OutcomesPage { frame: visit.frame(), calls, next: unknown.next }))
}

#[derive(Deserialize)]
struct OutcomeForm {
    reservation: String,
    resource_server: String,
    outcome: Outcome,
}

async fn reconcile(Submitted { visit, fields, .. }: Submitted<OutcomeForm>) -> Page {
    let outcome = Reconcile { outcome: fields.outcome, resource_server: Some(fields.resource_server) };
    let settled = visit.service.reconcile(visit.owner()?, fields.reservation, outcome).await;
    settled.map_err(|error: Error| visit.failure(&error))?;
    Ok(visit.redirect("/owner/outcomes"))
}

#[derive(Template)]
#[template(path = "stop.html")]
struct StopPage {
    frame: Frame,
    /// How many rules the stop has suspended, once it is done.
    suspended: Option<usize>,
}

async fn show_stop(visit: Visit) -> Page {
    visit.owner()?;
    Ok(visit.render(StatusCode::OK, &StopPage { frame: visit.frame(), suspended: None }))
}

async fn stop(Submitted { visit, .. }: Submitted<IgnoredAny>) -> Page {
    let stopped = visit.service.stop_everything(visit.owner()?).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.render(StatusCode::OK, &StopPage { frame: visit.frame(), suspended: Some(stopped.suspended_rules.len()) }))
}
