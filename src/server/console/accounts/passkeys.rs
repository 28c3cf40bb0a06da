//! The pages on which a browser's authenticator makes a passkey, or signs in with one.

use askama::Template;
use axum::response::Response;
use axum::routing::post;
use serde::Deserialize;

use super::own::conclude_change;
use super::sign_in::conclude;
use crate::server::console::{Layout, Page, PageRequest, Routes, Submitted};
use crate::service::accounts::passkeys::PasskeyOptions;

pub fn routes() -> Routes {
    Routes::new()
        .route("/sign-in/passkey", post(begin_sign_in))
        .route("/sign-in/passkey/finish", post(sign_in))
        .route("/owner/account/passkey", post(begin_adding))
        .route("/owner/account/passkey/finish", post(add))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PasskeyForm {
    next: String,
    label: String,
    handle: String,
    answer: String,
}

#[derive(Template)]
#[template(path = "accounts/passkey.html")]
struct PasskeyPage<'a> {
    layout: Layout,
    is_new: bool,
    form: &'a PasskeyForm,
    options: PasskeyOptions,
}

fn passkey_page(request: &PageRequest, form: &PasskeyForm, options: PasskeyOptions, is_new: bool) -> Response {
    request.page(|layout| PasskeyPage { layout, is_new, form, options })
}

async fn begin_sign_in(form: Submitted<PasskeyForm>) -> Response {
    match form.request.service.begin_passkey_sign_in(&form.browser()).await {
        Ok(options) => passkey_page(&form.request, &form.fields, options, false),
        Err(error) => conclude(&form.request, &form.fields.next, "", Err(error)),
    }
}

async fn sign_in(form: Submitted<PasskeyForm>) -> Response {
    let PasskeyForm { next, handle, answer, .. } = &form.fields;
    conclude(&form.request, next, "", form.request.service.sign_in_with_passkey(form.browser(), handle, answer).await)
}

async fn begin_adding(form: Submitted<PasskeyForm>) -> Page {
    match form.request.service.begin_adding_passkey(form.request.session()?, &form.browser()).await {
        Ok(options) => Ok(passkey_page(&form.request, &form.fields, options, true)),
        Err(error) => conclude_change(&form.request, "", Err(error)).await,
    }
}

async fn add(form: Submitted<PasskeyForm>) -> Page {
    let (request, PasskeyForm { label, handle, answer, .. }) = (&form.request, &form.fields);
    let added = request.service.add_passkey(request.session()?, &form.browser(), handle, answer, label).await;
    conclude_change(request, "passkey", added).await
}
