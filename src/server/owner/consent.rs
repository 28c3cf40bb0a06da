//! The page of one grant, where its owner approves, denies or revokes it, and the ways to reach that page.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::browser::{Frame, Page, Submitted, Visit, see_other};
use super::wording::{self, Action, Row, client_name};
use crate::authority::visible;
use crate::grant::identity::Disclosure;
use crate::grant::model::Grant;
use crate::protocol::{Decision, DelegationMode, GnapError, GrantKind, GrantState, GrantView, Usage, Verdict};
use crate::server::http::status_of;
use crate::service::Service;
use crate::service::owner::Review;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/interact/{id}/{link}", get(follow_link).post(decide_by_link))
        .route("/code", get(show_code).post(enter_code))
        .route("/owner/grants/{id}", get(show_grant).post(decide_from_inbox))
        .route("/owner/grants/{id}/revoke", post(revoke))
}

#[derive(Template)]
#[template(path = "grant.html")]
struct GrantPage<'a> {
    frame: Frame,
    route: &'a str,
    grant: &'a GrantView,
    client: String,
    client_uri: Option<String>,
    /// From the root down to the parent: id and name.
    lineage: Vec<(String, String)>,
    actions: Vec<Action>,
    usage: &'a [Usage],
    children: Vec<Row>,
    default_lifetime: String,
    expires: String,
    /// Where the browser goes after the decision (RFC 9635 §2.5.2).
    callback: Option<String>,
    came_by_link: bool,
    disclosure: &'a Disclosure,
}

impl GrantPage<'_> {
    fn is_pending(&self) -> bool {
        self.grant.state == GrantState::Pending
    }

    fn can_approve(&self) -> bool {
        !self.disclosure.wrong_user && self.actions.iter().all(|action| action.resource_server.is_some())
    }
}

fn grant_page(visit: &Visit, review: &Review, came_by_link: bool) -> Response {
    let Review { line, view, already_held, served, disclosure } = review;
    let grant = line.grant();
    let named = |above: &Grant| (above.id.to_string(), client_name(above.display.name.as_deref()));
    let page = GrantPage {
        frame: visit.frame(),
        route: &visit.route,
        grant: view,
        client: client_name(view.client.name.as_deref()),
        client_uri: grant.display.uri.as_deref().map(|uri| visible(uri).into_owned()),
        lineage: line.grants().take(grant.ancestors.len()).map(named).collect(),
        actions: view
            .access
            .iter()
            .zip(already_held)
            .flat_map(|(right, held)| wording::actions(right, served, *held))
            .collect(),
        usage: view.usage.as_deref().unwrap_or_default(),
        children: view.children.iter().flatten().map(Row::from).collect(),
        default_lifetime: wording::span(visit.service.settings.grant_lifetime),
        expires: wording::minute(&view.expires_at),
        // Parsed, as the browser will read it: a look-alike host shows in Punycode.
        callback: grant
            .undecided()
            .and_then(|pending| Some(url::Url::parse(&pending.callback()?.request.uri).ok()?.into())),
        came_by_link,
        disclosure,
    };
    visit.render(StatusCode::OK, &page)
}

/// A dead link gets an error page, and never a redirect (RFC 9635 §4.1.1).
async fn follow_link(visit: Visit, Path((id, link)): Path<(String, String)>) -> Page {
    visit.service.check_link(&id, &link).await.map_err(|error| visit.failure(&error))?;
    let review = visit.service.follow_link(visit.owner()?, &id, &link).await.map_err(|error| visit.failure(&error))?;
    Ok(grant_page(&visit, &review, true))
}

async fn show_grant(visit: Visit, Path(id): Path<String>) -> Page {
    let review = visit.service.review(visit.owner()?, &id).await.map_err(|error| visit.failure(&error))?;
    Ok(grant_page(&visit, &review, false))
}

#[derive(Deserialize)]
struct DecisionForm {
    decision: Verdict,
    revision: u64,
}

async fn decide(form: Submitted<DecisionForm>, id: &str, link: Option<String>) -> Page {
    let Submitted { visit, fields, .. } = form;
    let decision = Decision::new(fields.decision, fields.revision);
    Ok(match visit.service.decide(visit.owner()?, id, decision, link).await.map_err(|error| visit.failure(&error))? {
        Some(callback) => see_other(callback.as_str()),
        None if fields.decision == Verdict::Approve => visit.notice(
            "Approved",
            "You can return to the agent now. You can revoke its access from your inbox at any time.",
        ),
        None => visit.notice("Denied", "The agent is told that you said no. You can return to it now."),
    })
}

async fn decide_by_link(Path((id, link)): Path<(String, String)>, form: Submitted<DecisionForm>) -> Page {
    decide(form, &id, Some(link)).await
}

async fn decide_from_inbox(Path(id): Path<String>, form: Submitted<DecisionForm>) -> Page {
    decide(form, &id, None).await
}

async fn revoke(Path(id): Path<String>, Submitted { visit, .. }: Submitted<IgnoredAny>) -> Page {
    let owner = visit.owner().map_err(|_| visit.redirect("/owner"))?;
    visit.service.revoke(owner, &id).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.redirect(&format!("/owner/grants/{id}")))
}

#[derive(Template)]
#[template(path = "code.html")]
struct CodePage {
    frame: Frame,
    error: Option<String>,
}

#[derive(Deserialize)]
struct CodeForm {
    code: String,
}

fn code_page(visit: &Visit, error: Option<&GnapError>) -> Response {
    let page = CodePage { frame: visit.frame(), error: error.map(|error| wording::sentence(&error.description)) };
    visit.render(error.map_or(StatusCode::OK, |error| status_of(error.code)), &page)
}

async fn show_code(visit: Visit) -> Page {
    visit.owner()?;
    Ok(code_page(&visit, None))
}

async fn enter_code(Submitted { visit, fields, .. }: Submitted<CodeForm>) -> Page {
    let link =
        visit.service.enter_code(visit.owner()?, fields.code).await.map_err(|error| code_page(&visit, Some(&error)))?;
    Ok(see_other(&link))
}
