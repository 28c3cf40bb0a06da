//! The session cookie and the defence against cross-site requests, which the console and AG-UI share.

use axum::http::header::{COOKIE, HeaderMap};
use cookie::Cookie;

use crate::proof::digest;
use crate::protocol::Secret;
use crate::public_url::PublicUrl;

/// Returns the name of the session cookie, with the strictest prefix that the public URL allows.
pub fn cookie_name(url: &PublicUrl) -> &'static str {
    match (url.is_https(), url.path()) {
        (true, "") => "__Host-agnap",
        (true, _) => "__Secure-agnap",
        (false, _) => "agnap",
    }
}

pub fn sent_cookie(headers: &HeaderMap, name: &str) -> Option<Secret> {
    let cookies = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok()).flat_map(Cookie::split_parse);
    let cookie = cookies.flatten().find(|cookie| cookie.name() == name && !cookie.value().is_empty())?;
    Some(Secret::new(cookie.value()))
}

/// Returns the CSRF token that our pages hold for the browser with this session cookie.
pub fn csrf_token(cookie: &Secret) -> String {
    digest(format!("csrf {}", cookie.expose()).as_bytes())
}

/// Whether a request came from one of our own pages, by its headers and its CSRF token.
pub fn is_from_own_page(headers: &HeaderMap, url: &PublicUrl, cookie: &Secret, csrf: &str) -> bool {
    let is = |name, allowed: [&str; 2]| headers.get(name).is_none_or(|value| allowed.iter().any(|ours| value == ours));
    // Under `no-referrer`, a browser gives the origin of our own forms as `null`.
    is("sec-fetch-site", ["same-origin", "none"])
        && is("origin", ["null", url.origin()])
        && digest(csrf.as_bytes()) == digest(csrf_token(cookie).as_bytes())
}
