//! The page of a grant at work: what it has spent, the agents below it, and what they did.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Deserialize;

use super::timeline::{self, TimelinePage};
use crate::domain::GrantId;
use crate::protocol::{GrantKind, GrantState, GrantView};
use crate::server::console::access::{Actions, Change};
use crate::server::console::widgets::{self, Bar, DELEGATION_MODES, Row};
use crate::server::console::{Fields, Layout, OrFailure, Page, PageRequest, Routes, Submitted, TimeTag};
use crate::server::http::download;
use crate::server::text;
use crate::service::{GrantDetails, GrantNode, OperationLabels};

/// How many usage bars each grant below the page's own shows.
const BARS_OF_NODE: usize = 2;

pub fn routes() -> Routes {
    Routes::new()
        .route("/owner/grants/{id}/activity", get(show_activity))
        .route("/owner/grants/{id}/audit", get(download_audit))
        .route("/owner/grants/{id}/revoke", post(revoke))
}

#[derive(Deserialize)]
pub struct Paging {
    /// The cursor in the grants below.
    after: Option<String>,
    /// The cursor in the timeline.
    before: Option<u64>,
    #[serde(default)]
    blocked: bool,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    layout: Layout,
    grant: &'a GrantView,
    row: Row,
    lineage: Vec<(String, String)>,
    /// Why it is over.
    ending: Option<String>,
    ends: TimeTag,
    bars: Vec<Bar>,
    actions: Actions,
    fields: Fields,
    nodes: Vec<NodeItem<'a>>,
    older_nodes: Option<String>,
    timeline: TimelinePage,
    paging: Paging,
}

#[derive(Template)]
#[template(path = "grant_node.html")]
struct NodeItem<'a> {
    layout: &'a Layout,
    /// The grant whose page this is on.
    page: &'a str,
    row: Row,
    bars: Vec<Bar>,
    children: Vec<NodeItem<'a>>,
    has_more: bool,
}

impl askama::filters::HtmlSafe for NodeItem<'_> {}

fn is_live(state: GrantState) -> bool {
    matches!(state, GrantState::Pending | GrantState::Approved)
}

fn bars_of(grant: &GrantView, labels: &OperationLabels) -> Vec<Bar> {
    let held = grant.approved_access.as_ref().unwrap_or(&grant.access);
    let usage = grant.usage.as_deref().filter(|_| is_live(grant.state));
    widgets::bars(usage.unwrap_or_default(), held, labels)
}

impl<'a> NodeItem<'a> {
    fn new(node: &GrantNode, layout: &'a Layout, page: &'a str, labels: &OperationLabels) -> Self {
        let bars = widgets::fullest(bars_of(&node.grant, labels), BARS_OF_NODE);
        let children = node.children.iter().map(|child| Self::new(child, layout, page, labels)).collect();
        Self { layout, page, row: Row::new(&node.grant, labels), bars, children, has_more: node.has_more }
    }
}

pub async fn page(request: &PageRequest, details: &GrantDetails, paging: Paging) -> Page {
    let (service, owner) = (&request.service, request.owner()?);
    let (grant, node_layout) = (&details.view, request.layout());
    let labels = service.operation_labels(owner).await.or_failure(request)?;
    let (below, timeline) = tokio::try_join!(
        service.descendants(owner, &grant.id, paging.after.clone()),
        timeline::page(service, owner, &labels, &grant.id, paging.before, paging.blocked),
    )
    .or_failure(request)?;
    Ok(request.page(|layout| TaskPage {
        grant,
        row: Row::new(grant, &labels),
        lineage: widgets::lineage(&details.chain),
        ending: details.chain.end_reason().map(|ending| text::sentence(ending.reason)),
        ends: TimeTag(grant.expires_at.clone()),
        bars: bars_of(grant, &labels),
        actions: Actions::new(grant.approved_access.as_ref().unwrap_or(&grant.access), &labels),
        fields: Fields::default(),
        nodes: below.nodes.iter().map(|node| NodeItem::new(node, &node_layout, &grant.id, &labels)).collect(),
        older_nodes: below.next,
        timeline,
        paging,
        layout,
    }))
}

async fn show_activity(request: PageRequest, Path(id): Path<String>, Query(paging): Query<Paging>) -> Page {
    let details = request.service.grant_details(request.owner()?, &id).await.or_failure(&request)?;
    page(&request, &details, paging).await
}

async fn download_audit(request: PageRequest, Path(id): Path<String>) -> Page {
    let export = request.service.export_audit(request.owner()?, &id).await.or_failure(&request)?;
    let file = format!("attachment; filename=\"agnap-{}.jsonl\"", GrantId::root_of(&id));
    Ok(([(CONTENT_DISPOSITION, file)], download(export, request.service)).into_response())
}

#[derive(Deserialize)]
struct RevokeForm {
    /// The grant whose page the button was on.
    page: Option<String>,
}

async fn revoke(Path(id): Path<String>, Submitted { request, fields, .. }: Submitted<RevokeForm>) -> Page {
    let owner = request.owner().map_err(|_| request.redirect("/owner"))?;
    request.service.revoke(owner, &id).await.or_failure(&request)?;
    Ok(match fields.page.as_deref().and_then(GrantId::parse) {
        Some(page) => request.redirect(&format!("/owner/grants/{page}/activity#agents")),
        None => request.redirect(&format!("/owner/grants/{id}")),
    })
}
