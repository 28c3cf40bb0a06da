//! Signing in and out, and the one-time page that makes the first owner.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::browser::{Frame, Page, Submitted, Visit};
use super::wording::sentence;
use crate::protocol::{ErrorCode, GnapError, Secret};
use crate::server::http::status_of;
use crate::service::Service;
use crate::service::accounts::{Credentials, MIN_PASSWORD_CHARS};

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/sign-in", get(show_sign_in).post(sign_in))
        .route("/sign-out", post(sign_out))
        .route("/setup/{link}", get(show_setup).post(create_first_owner))
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    frame: Frame,
    /// The first owner is being made.
    is_setup: bool,
    min_password_chars: usize,
    route: &'a str,
    next: &'a str,
    username: &'a str,
    error: Option<String>,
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

fn form_page(visit: &Visit, next: &str, username: &str, error: Option<&GnapError>) -> Response {
    let page = SignInPage {
        frame: visit.frame(),
        is_setup: visit.route.starts_with("/setup/"),
        min_password_chars: MIN_PASSWORD_CHARS,
        route: &visit.route,
        next,
        username,
        error: error.map(|error| sentence(&error.description)),
    };
    visit.render(error.map_or(StatusCode::OK, |error| status_of(error.code)), &page)
}

impl Submitted<SignInForm> {
    fn credentials(&self) -> Credentials {
        Credentials {
            name: self.fields.username.trim().to_owned(),
            password: self.fields.password.clone(),
            origin_key: self.origin_key.clone(),
        }
    }

    fn conclude(&self, session: Result<Secret, GnapError>) -> Response {
        let (visit, SignInForm { username, next, .. }) = (&self.visit, &self.fields);
        // `next` is only ever a path below our own URL, so that it cannot send an owner to another site.
        let is_route = next.starts_with('/') && next.chars().all(|c| c.is_ascii_alphanumeric() || "/_-".contains(c));
        match session {
            Ok(cookie) => visit.with_cookie(visit.redirect(if is_route { next } else { "/owner" }), &cookie),
            Err(error) if error.code == ErrorCode::NotFound => visit.failure(&error),
            Err(error) => form_page(visit, next, username, Some(&error)),
        }
    }
}

async fn show_sign_in(visit: Visit, Query(Next { next }): Query<Next>) -> Response {
    form_page(&visit, &next, "", None)
}

async fn sign_in(form: Submitted<SignInForm>) -> Response {
    form.conclude(form.visit.service.sign_in(form.credentials(), form.visit.peer).await)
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
    form.conclude(form.visit.service.create_first_owner(link, form.credentials()).await)
}
