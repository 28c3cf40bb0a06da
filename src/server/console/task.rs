//! The page of a grant at work: what it has spent, the agents below it, and what they did.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use serde::Deserialize;

use super::actions::{Actions, Change};
use super::browser::{Frame, Page, Submitted, Visit};
use super::fields::Fields;
use super::text::{self, Bar, DELEGATION_MODES, Moment, Row};
use super::timeline::{Happenings, happenings};
use crate::domain::error::Error;
use crate::domain::ids::GrantId;
use crate::protocol::{GrantKind, GrantState, GrantView};
use crate::server::owner_api::audit_download;
use crate::service::Service;
use crate::service::audit::activity::{Branch, OperationLabels};
use crate::service::owner::GrantDetails;

/// The fullest ones, for a grant in the tree.
const BARS_OF_BRANCH: usize = 2;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/owner/grants/{id}/activity", get(show_activity))
        .route("/owner/grants/{id}/audit", get(download_audit))
        .route("/owner/grants/{id}/revoke", post(revoke))
}

#[derive(Deserialize)]
pub struct Paging {
    /// Of the tree.
    after: Option<String>,
    /// Of the timeline.
    before: Option<u64>,
    #[serde(default)]
    blocked: bool,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    frame: Frame,
    grant: &'a GrantView,
    row: Row,
    lineage: Vec<(String, String)>,
    /// Why it is over.
    ending: Option<String>,
    ends: Moment,
    bars: Vec<Bar>,
    actions: Actions,
    fields: Fields,
    branches: Vec<BranchItem<'a>>,
    older_branches: Option<String>,
    happenings: Happenings,
    paging: Paging,
}

#[derive(Template)]
#[template(path = "branch.html")]
struct BranchItem<'a> {
    frame: &'a Frame,
    /// The grant whose page this is on.
    page: &'a str,
    row: Row,
    bars: Vec<Bar>,
    children: Vec<BranchItem<'a>>,
    has_more: bool,
}

impl askama::filters::HtmlSafe for BranchItem<'_> {}

fn is_live(state: GrantState) -> bool {
    matches!(state, GrantState::Pending | GrantState::Approved)
}

fn bars_of(grant: &GrantView, glossary: &OperationLabels) -> Vec<Bar> {
    let held = grant.approved_access.as_ref().unwrap_or(&grant.access);
    let usage = grant.usage.as_deref().filter(|_| is_live(grant.state));
    text::bars(usage.unwrap_or_default(), held, glossary)
}

impl<'a> BranchItem<'a> {
    fn new(branch: &Branch, frame: &'a Frame, page: &'a str, glossary: &OperationLabels) -> Self {
        let bars = text::fullest(bars_of(&branch.grant, glossary), BARS_OF_BRANCH);
        let children = branch.children.iter().map(|child| Self::new(child, frame, page, glossary)).collect();
        Self { frame, page, row: Row::new(&branch.grant, glossary), bars, children, has_more: branch.has_more }
    }
}

pub async fn page(visit: &Visit, review: &GrantDetails, paging: Paging) -> Page {
    let (service, owner, fail) = (&visit.service, visit.owner()?, |error| visit.failure(&error));
    let (grant, frame) = (&review.view, visit.frame());
    let glossary = service.glossary(owner).await.map_err(fail)?;
    let (tree, happenings) = tokio::try_join!(
        service.branches(owner, &grant.id, paging.after.clone()),
        happenings(service, owner, &glossary, &grant.id, paging.before, paging.blocked),
    )
    .map_err(fail)?;
    let page = TaskPage {
        grant,
        row: Row::new(grant, &glossary),
        lineage: text::lineage(&review.chain),
        ending: review.chain.ending().map(|ending| text::sentence(ending.reason)),
        ends: Moment(grant.expires_at.clone()),
        bars: bars_of(grant, &glossary),
        actions: Actions::new(grant.approved_access.as_ref().unwrap_or(&grant.access), &glossary),
        fields: Fields::default(),
        branches: tree.branches.iter().map(|branch| BranchItem::new(branch, &frame, &grant.id, &glossary)).collect(),
        older_branches: tree.next,
        happenings,
        paging,
        frame: visit.frame(),
    };
    Ok(visit.render(StatusCode::OK, &page))
}

async fn show_activity(visit: Visit, Path(id): Path<String>, Query(paging): Query<Paging>) -> Page {
    let review = visit.service.review(visit.owner()?, &id).await.map_err(|error| visit.failure(&error))?;
    page(&visit, &review, paging).await
}

async fn download_audit(visit: Visit, Path(id): Path<String>) -> Page {
    let log =
        audit_download(visit.service.clone(), visit.owner()?, &id).await.map_err(|error| visit.failure(&error))?;
    let file = format!("attachment; filename=\"agnap-{}.jsonl\"", GrantId::root_of(&id));
    Ok(([(CONTENT_DISPOSITION, file)], log).into_response())
}

#[derive(Deserialize)]
struct RevokeForm {
    /// The grant whose page the button was on.
    page: Option<String>,
}

async fn revoke(Path(id): Path<String>, Submitted { visit, fields, .. }: Submitted<RevokeForm>) -> Page {
    let owner = visit.owner().map_err(|_| visit.redirect("/owner"))?;
    visit.service.revoke(owner, &id).await.map_err(|error: Error| visit.failure(&error))?;
    Ok(match fields.page.as_deref().and_then(GrantId::parse) {
        Some(page) => visit.redirect(&format!("/owner/grants/{page}/activity#agents")),
        None => visit.redirect(&format!("/owner/grants/{id}")),
    })
}
