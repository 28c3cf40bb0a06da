//! Signing in by password or through a provider, signing out, and the one-time pages that set a first password.

use askama::Template;
use axum::extract::{Path, Query};
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::domain::{Cause, Error};
use crate::protocol::Secret;
use crate::server::console::page::see_other;
use crate::server::console::{Layout, OrFailure, Page, PageRequest, Routes, Submitted};
use crate::service::Cookies;
use crate::service::accounts::passwords::{Credentials, MIN_PASSWORD_CHARS};
use crate::service::accounts::sso::CALLBACK_ROUTE;

pub fn routes() -> Routes {
    Routes::new()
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
    layout: Layout,
    purpose: Purpose,
    offers_passkeys: bool,
    provider: Option<&'a str>,
    next: &'a str,
    username: &'a str,
}

#[derive(Deserialize)]
struct Next {
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct SignInForm {
    username: String,
    password: Secret,
    #[serde(default)]
    next: String,
}

fn form_page(request: &PageRequest, next: &str, username: &str, error: Option<&Error>) -> Response {
    let (purpose, route) = match request.route.as_str() {
        route if route.starts_with("/setup/") => (Purpose::FirstOwner, route),
        route if route.starts_with("/join/") => (Purpose::Invitation, route),
        _ => (Purpose::SignIn, "/sign-in"),
    };
    let offers_passkeys = request.service.offers_passkeys();
    let provider = request.service.provider.as_ref().map(|provider| provider.name.as_str());
    request.form(route, error, |layout| SignInPage { layout, purpose, offers_passkeys, provider, next, username })
}

/// Returns `next` if it is a path below our own URL, so that it cannot send an owner to another site.
fn own_route(next: &str) -> &str {
    let is_plain = next.len() <= 512 && next.chars().all(|c| c.is_ascii_alphanumeric() || "/_-.@+".contains(c));
    if next.starts_with('/') && is_plain && !next.contains("/..") && !next.contains("//") { next } else { "/owner" }
}

/// Goes on to `next` with the new session's cookie, or shows the form again.
pub(crate) fn conclude(request: &PageRequest, next: &str, username: &str, session: Result<Cookies, Error>) -> Response {
    match session {
        Ok(cookies) => request.signed_in(request.redirect(own_route(next)), &cookies),
        Err(error) if error.cause == Cause::NotFound => request.failure(&error),
        Err(error) => form_page(request, next, username, Some(&error)),
    }
}

impl Submitted<SignInForm> {
    fn credentials(&self) -> Credentials {
        Credentials { name: self.fields.username.trim().to_owned(), password: self.fields.password.clone() }
    }

    fn conclude(&self, session: Result<Cookies, Error>) -> Response {
        conclude(&self.request, &self.fields.next, &self.fields.username, session)
    }
}

async fn show_sign_in(request: PageRequest, Query(Next { next }): Query<Next>) -> Response {
    let known = request.session().ok().filter(|session| !session.is_through_provider());
    form_page(&request, &next, known.map_or("", |session| session.acting.name()), None)
}

async fn sign_in(form: Submitted<SignInForm>) -> Response {
    form.conclude(form.request.service.sign_in(form.credentials(), form.browser()).await)
}

async fn sign_out(Submitted { request, .. }: Submitted<IgnoredAny>) -> Page {
    request.service.sign_out(request.cookie.expose()).await.or_failure(&request)?;
    Ok(request.redirect("/sign-in"))
}

async fn show_setup(request: PageRequest, Path(link): Path<String>) -> Page {
    request.service.check_setup_link(&link).await.or_failure(&request)?;
    Ok(form_page(&request, "", "", None))
}

async fn create_first_owner(Path(link): Path<String>, form: Submitted<SignInForm>) -> Response {
    form.conclude(form.request.service.create_first_owner(link, form.credentials(), form.browser()).await)
}

async fn show_invitation(request: PageRequest, Path(link): Path<String>) -> Page {
    let name = request.service.check_invitation(&link).await.or_failure(&request)?;
    Ok(form_page(&request, "", &name, None))
}

async fn accept_invitation(Path(link): Path<String>, form: Submitted<SignInForm>) -> Response {
    form.conclude(form.request.service.accept_invitation(link, form.fields.password.clone(), form.browser()).await)
}

async fn go_to_provider(form: Submitted<Next>) -> Response {
    let (request, next) = (&form.request, own_route(&form.fields.next));
    match request.service.begin_sso(&form.browser(), next.to_owned(), request.session().is_ok()).await {
        Ok(url) => see_other(url.as_str()),
        Err(error) => conclude(request, next, "", Err(error)),
    }
}

/// The provider's response (OpenID Connect Core 1.0 §3.1.2.5). An error has no `code`.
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
    layout: Layout,
    callback: Callback,
}

/// Answers the provider's redirect with a page that sends a form, since only a form can show the origin key.
async fn return_from_provider(request: PageRequest, Query(callback): Query<Callback>) -> Response {
    if callback.code.is_empty() {
        // Anybody can link here, so the page repeats nothing of the query.
        tracing::info!(error = ?callback.error.get(..64).unwrap_or(&callback.error), "the provider signed nobody in");
        return conclude(&request, "", "", Err(Error::denied("The provider did not sign you in.")));
    }
    request.page(|layout| ReturnedPage { layout, callback })
}

async fn sign_in_through_provider(form: Submitted<Callback>) -> Response {
    match form.request.service.finish_sso(form.browser(), &form.fields.state, &form.fields.code).await {
        Ok((cookie, next)) => conclude(&form.request, &next, "", Ok(cookie)),
        Err(error) => conclude(&form.request, "", "", Err(error)),
    }
}
