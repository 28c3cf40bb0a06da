//! Who may run a thread: an owner's key, an owner's session, or a token that an owner made for a front end.

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    AUTHORIZATION,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;

use crate::domain::Error;
use crate::server::error::{ApiError, ByOwner};
use crate::server::http::Signed;
use crate::server::session;
use crate::service::{ActingOwner, Service};

/// The headers that carry what a form's hidden fields do.
const CSRF_HEADER: &str = "agnap-csrf";
const ORIGIN_KEY_HEADER: &str = "agnap-origin-key";

/// Lets any origin send a token. With `*` a browser sends no cookie, and a session's two headers are not allowed.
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

/// Returns the acting owner and the content. One credential is tried, so a bad token never falls back on a cookie.
pub async fn authenticate(service: &Service, request: Request) -> Result<(ActingOwner, Bytes), ApiError<ByOwner>> {
    let signed = Signed::read(request, service).await?;
    let headers = &signed.parts.headers;
    let acting = if let Some(token) = bearer_token(headers) {
        service.owner_by_front_end_token(token).await?
    } else if headers.contains_key(CSRF_HEADER) {
        by_session(service, headers).await?
    } else if headers.contains_key("signature") {
        service.owner_by_signature(&signed.request()).await?
    } else {
        let description = "send a front end's token as `Authorization: Bearer`, sign with an owner's key, \
                           or send an owner's session cookie with `Agnap-CSRF` and `Agnap-Origin-Key`";
        return Err(Error::unauthenticated(description).into());
    };
    Ok((acting, signed.body))
}

/// Returns the owner of a browser's session, after the checks that every form of the console passes.
async fn by_session(service: &Service, headers: &HeaderMap) -> Result<ActingOwner, Error> {
    let (url, header) = (&service.settings.public_url, |name| headers.get(name).and_then(|value| value.to_str().ok()));
    let cookie = session::sent_cookie(headers, session::cookie_name(url));
    if let Some(cookie) = cookie
        && session::is_from_own_page(headers, url, &cookie, header(CSRF_HEADER).unwrap_or_default())
        && let Some(signed_in) = service.session(cookie.expose()).await?
        && signed_in.accepts(header(ORIGIN_KEY_HEADER))
    {
        return Ok(signed_in.acting);
    }
    Err(Error::unauthenticated(
        "a session needs its cookie, `Agnap-CSRF` and `Agnap-Origin-Key`, from a page of this server's own origin",
    ))
}
