//! Signing in by password or through a provider, signing out, and the one-time pages that set a first password.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::browser::{Frame, Page, Submitted, Visit, form_status, see_other};
use super::text::sentence;
use crate::domain::error::{Cause, Error};
use crate::protocol::Secret;
use crate::service::Service;
use crate::service::accounts::passwords::{Credentials, MIN_PASSWORD_CHARS};
use crate::service::accounts::sessions::Cookies;
use crate::service::accounts::sso::CALLBACK_ROUTE;

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/sign-in", get(show_sign_in).post(sign_in))
        .route("/sign-in/oidc", post(go_to_provider))
        .route(CALLBACK_ROUTE, get(return_from_provider).post(sign_in_through_provider))
        .route("/sign-out", post(sign_out))
        .route("/setup/{link}", get(show_setup).post(create_first_owner))
        .route("/join/{link}", get(show_invitation).post(accept_invitation))
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    SignIn,
    FirstOwner,
    Invitation,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    frame: Frame,
    purpose: Purpose,
    min_password_chars: usize,
    offers_passkeys: bool,
    provider: Option<&'a str>,
    /// Where the password form goes.
    route: &'a str,
    next: &'a str,
    username: &'a str,
    error: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Next {
    #[serde(default)]
    pub next: String,
}

#[derive(Deserialize)]
struct SignInForm {
    username: String,
    password: Secret,
    #[serde(default)]
    next: String,
}

pub(super) fn form_page(visit: &Visit, next: &str, username: &str, error: Option<&Error>) -> Response {
    let (purpose, route) = match visit.route.as_str() {
        route if route.starts_with("/setup/") => (Purpose::FirstOwner, route),
        route if route.starts_with("/join/") => (Purpose::Invitation, route),
        _ => (Purpose::SignIn, "/sign-in"),
    };
    let page = SignInPage {
        frame: visit.frame(),
        purpose,
        min_password_chars: MIN_PASSWORD_CHARS,
        offers_passkeys: visit.service.offers_passkeys(),
        provider: visit.service.provider.as_ref().map(|provider| provider.name.as_str()),
        route,
        next,
        username,
        error: error.map(|error| sentence(&error.description)),
    };
    visit.render(form_status(error), &page)
}

/// `next` is only ever a path below our own URL, so that it cannot send an owner to another site.
fn own_route(next: &str) -> &str {
    let is_plain = next.len() <= 512 && next.chars().all(|c| c.is_ascii_alphanumeric() || "/_-.@+".contains(c));
    if next.starts_with('/') && is_plain && !next.contains("/..") && !next.contains("//") { next } else { "/owner" }
}

/// Goes on to `next` with the new session's cookie, or shows the form again.
pub(super) fn conclude(visit: &Visit, next: &str, username: &str, session: Result<Cookies, Error>) -> Response {
    match session {
        Ok(cookies) => visit.signed_in(visit.redirect(own_route(next)), &cookies),
        Err(error) if error.cause == Cause::NotFound => visit.failure(&error),
        Err(error) => form_page(visit, next, username, Some(&error)),
    }
}

impl Submitted<SignInForm> {
    fn credentials(&self) -> Credentials {
        Credentials { name: self.fields.username.trim().to_owned(), password: self.fields.password.clone() }
    }

    fn conclude(&self, session: Result<Cookies, Error>) -> Response {
        conclude(&self.visit, &self.fields.next, &self.fields.username, session)
    }
}

async fn show_sign_in(visit: Visit, Query(Next { next }): Query<Next>) -> Response {
    let known = visit.session().ok().filter(|session| !session.is_through_provider());
    form_page(&visit, &next, known.map_or("", |session| session.acting.name()), None)
}

async fn sign_in(form: Submitted<SignInForm>) -> Response {
    form.conclude(form.visit.service.sign_in(form.credentials(), form.browser()).await)
}

async fn sign_out(Submitted { visit, .. }: Submitted<IgnoredAny>) -> Page {
    visit.service.sign_out(visit.cookie().expose()).await.map_err(|error| visit.failure(&error))?;
    Ok(visit.redirect("/sign-in"))
}

async fn show_setup(visit: Visit, Path(link): Path<String>) -> Page {
    visit.service.check_setup_link(&link).await.map_err(|error| visit.failure(&error))?;
    Ok(form_page(&visit, "", "", None))
}

async fn create_first_owner(Path(link): Path<String>, form: Submitted<SignInForm>) -> Response {
    form.conclude(form.visit.service.create_first_owner(link, form.credentials(), form.browser()).await)
}

async fn show_invitation(visit: Visit, Path(link): Path<String>) -> Page {
    let name = visit.service.check_invitation(&link).await.map_err(|error| visit.failure(&error))?;
    Ok(form_page(&visit, "", &name, None))
}

async fn accept_invitation(Path(link): Path<String>, form: Submitted<SignInForm>) -> Response {
    form.conclude(form.visit.service.accept_invitation(link, form.fields.password.clone(), form.browser()).await)
}

async fn go_to_provider(form: Submitted<Next>) -> Response {
    let (visit, next) = (&form.visit, own_route(&form.fields.next));
    match visit.service.begin_sso(&form.browser(), next.to_owned(), visit.session().is_ok()).await {
        Ok(url) => see_other(url.as_str()),
        Err(error) => conclude(visit, next, "", Err(error)),
    }
}

/// OpenID Connect Core 1.0 §3.1.2.5. An error response has no `code`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Callback {
    code: String,
    state: String,
    error: String,
}

#[derive(Template)]
#[template(path = "accounts/returned.html")]
struct ReturnedPage {
    frame: Frame,
    callback: Callback,
}

/// Only a form can show the origin key, so the provider's redirect gets a page that sends one.
async fn return_from_provider(visit: Visit, Query(callback): Query<Callback>) -> Response {
    if callback.code.is_empty() {
        // Anybody can link here, so the page repeats nothing of the query.
        tracing::info!(error = ?callback.error.get(..64).unwrap_or(&callback.error), "the provider signed nobody in");
        return conclude(&visit, "", "", Err(Error::denied("The provider did not sign you in.")));
    }
    visit.render(StatusCode::OK, &ReturnedPage { frame: visit.frame(), callback })
}

async fn sign_in_through_provider(form: Submitted<Callback>) -> Response {
    match form.visit.service.finish_sso(form.browser(), &form.fields.state, &form.fields.code).await {
        Ok((cookie, next)) => conclude(&form.visit, &next, "", Ok(cookie)),
        Err(error) => conclude(&form.visit, "", "", Err(error)),
    }
}
