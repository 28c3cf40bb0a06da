//! An owner's first page, and the page for the key that signs their API calls.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;

use super::browser::{Frame, Page, Submitted, Visit};
use super::wording::Row;
use crate::authority::json;
use crate::proof::PublicKey;
use crate::protocol::{GnapError, GrantQuery, GrantState};
use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/", get(async |visit: Visit| visit.redirect("/owner")))
        .route("/owner", get(inbox))
        .route("/owner/key", get(show_key).post(set_key))
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    frame: Frame,
    waiting: Vec<Row>,
    active: Vec<Row>,
}

async fn rows(visit: &Visit, state: GrantState) -> Result<Vec<Row>, axum::response::Response> {
    let list = visit.service.grants(visit.owner()?, &GrantQuery { state: Some(state), ..GrantQuery::default() }).await;
    Ok(list.map_err(|error| visit.failure(&error))?.grants.iter().map(Row::from).collect())
}

async fn inbox(visit: Visit) -> Page {
    let (waiting, active) = (rows(&visit, GrantState::Pending).await?, rows(&visit, GrantState::Approved).await?);
    Ok(visit.render(StatusCode::OK, &InboxPage { frame: visit.frame(), waiting, active }))
}

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage {
    frame: Frame,
    thumbprint: Option<String>,
    is_declared: bool,
}

async fn show_key(visit: Visit) -> Page {
    let name = visit.owner()?.name();
    let directory = visit.service.directory().await.map_err(|error| visit.failure(&error))?;
    let owner = directory.owners.get(name).cloned().unwrap_or_default();
    let thumbprint = owner.key.map(|key| key.thumbprint().to_owned());
    Ok(visit.render(StatusCode::OK, &KeyPage { frame: visit.frame(), thumbprint, is_declared: owner.key_declared }))
}

#[derive(Deserialize)]
struct KeyForm {
    /// Left out to remove the key.
    jwk: Option<String>,
}

async fn set_key(Submitted { visit, fields, .. }: Submitted<KeyForm>) -> Page {
    let owner = visit.owner()?;
    let parse = |text: String| {
        let jwk = json::parse(text.as_bytes()).map_err(GnapError::invalid_request)?;
        PublicKey::from_jwk(&jwk).map_err(GnapError::invalid_request)
    };
    let key = fields.jwk.map(parse).transpose().map_err(|error| visit.failure(&error))?;
    visit.service.set_owner_key(owner, key).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.redirect("/owner/key"))
}
