//! The pages on which a browser's authenticator makes a passkey, or signs in with one.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use serde::Deserialize;

use super::account::conclude_change;
use super::browser::{Frame, Page, Submitted, Visit};
use super::sign_in::conclude;
use crate::service::Service;
use crate::service::accounts::passkeys::Challenge;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/sign-in/passkey", post(begin_sign_in))
        .route("/sign-in/passkey/finish", post(sign_in))
        .route("/owner/account/passkey", post(begin_adding))
        .route("/owner/account/passkey/finish", post(add))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CeremonyForm {
    next: String,
    label: String,
    handle: String,
    answer: String,
}

#[derive(Template)]
#[template(path = "accounts/passkey.html")]
struct CeremonyPage<'a> {
    frame: Frame,
    is_new: bool,
    route: &'a str,
    form: &'a CeremonyForm,
    challenge: Challenge,
}

fn ceremony(visit: &Visit, form: &CeremonyForm, challenge: Challenge, is_new: bool) -> Response {
    visit.render(StatusCode::OK, &CeremonyPage { frame: visit.frame(), is_new, route: &visit.route, form, challenge })
}

async fn begin_sign_in(form: Submitted<CeremonyForm>) -> Response {
    match form.visit.service.begin_passkey_sign_in(&form.browser()).await {
        Ok(challenge) => ceremony(&form.visit, &form.fields, challenge, false),
        Err(error) => conclude(&form.visit, &form.fields.next, "", Err(error)),
    }
}

async fn sign_in(form: Submitted<CeremonyForm>) -> Response {
    let CeremonyForm { next, handle, answer, .. } = &form.fields;
    conclude(&form.visit, next, "", form.visit.service.sign_in_with_passkey(form.browser(), handle, answer).await)
}

async fn begin_adding(form: Submitted<CeremonyForm>) -> Page {
    match form.visit.service.begin_adding_passkey(form.visit.session()?, &form.browser()).await {
        Ok(challenge) => Ok(ceremony(&form.visit, &form.fields, challenge, true)),
        Err(error) => conclude_change(&form.visit, "", Err(error)).await,
    }
}

async fn add(form: Submitted<CeremonyForm>) -> Page {
    let (visit, CeremonyForm { label, handle, answer, .. }) = (&form.visit, &form.fields);
    let added = visit.service.add_passkey(visit.session()?, &form.browser(), handle, answer, label).await;
    conclude_change(visit, "passkey", added).await
}
