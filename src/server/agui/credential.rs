//! Who may run a thread: an owner's key, an owner's session, or a token that an owner made for a front end.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    AUTHORIZATION,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::de::IgnoredAny;

use crate::domain::error::{Cause, Error};
use crate::server::console::page::Submitted;
use crate::server::error::{ApiError, ByOwner};
use crate::server::http::Signed;
use crate::service::Service;
use crate::service::owner::ActingOwner;

/// These two carry what the hidden fields of a form do.
const CSRF_HEADER: &str = "agnap-csrf";
const ORIGIN_KEY_HEADER: &str = "agnap-origin-key";

/// Any origin may send a token. With `*` a browser sends no cookie, and a session's two headers are not allowed.
pub async fn preflight() -> impl IntoResponse {
    let headers = [
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (ACCESS_CONTROL_ALLOW_METHODS, "POST"),
        (ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type"),
        (ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, headers)
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A request is judged by one credential, so a bad token never falls back on a cookie.
pub async fn authenticate(service: &Arc<Service>, request: Request) -> Result<(ActingOwner, Bytes), ApiError<ByOwner>> {
    let signed = Signed::read(request, service).await?;
    let headers = &signed.parts.headers;
    let acting = if let Some(token) = bearer_token(headers) {
        service.owner_by_front_end_token(token).await?
    } else if headers.contains_key(CSRF_HEADER) {
        by_session(service, &signed.parts).await?
    } else if headers.contains_key("signature") {
        service.owner_by_signature(&signed.request()).await?
    } else {
        let description = "send a front end's token as `Authorization: Bearer`, sign with an owner's key, \
                           or send an owner's session cookie with `Agnap-CSRF` and `Agnap-Origin-Key`";
        return Err(Error::new(Cause::Unauthenticated, description).into());
    };
    Ok((acting, signed.body))
}

/// Presents the headers as an empty form, so that a run passes exactly the checks that every form does.
async fn by_session(service: &Arc<Service>, parts: &Parts) -> Result<ActingOwner, Error> {
    let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let form = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("csrf", header(CSRF_HEADER)), ("origin_key", header(ORIGIN_KEY_HEADER))])
        .finish();
    let submitted =
        Submitted::<IgnoredAny>::from_request(Request::from_parts(parts.clone(), Body::from(form)), service);
    match submitted.await.and_then(|form| form.request.owner().cloned()) {
        Ok(acting) => Ok(acting),
        Err(page) if page.status().is_server_error() => {
            Err(Error::new(Cause::Unavailable, "the session could not be checked: try again"))
        }
        Err(_) => Err(Error::new(
            Cause::Unauthenticated,
            "a session needs its cookie, `Agnap-CSRF` and `Agnap-Origin-Key`, from a page of this server's own origin",
        )),
    }
}
