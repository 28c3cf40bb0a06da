//! The page for the key that signs an owner's API calls.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;

use super::browser::{Frame, Page, Submitted, Visit};
use crate::authority::json;
use crate::proof::PublicKey;
use crate::protocol::GnapError;
use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    Router::new().route("/owner/key", get(show_key).post(set_key))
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
