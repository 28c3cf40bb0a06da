//! What every page shares: the session cookie, the checks on a form, and security headers.

use std::net::IpAddr;
use std::sync::Arc;

use askama::Template;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::domain::Error;
use crate::domain::directory::account::SESSION_LIFETIME;
use crate::protocol::Secret;
use crate::random;
use crate::server::error::status_of;
use crate::server::http::{MAX_BODY_BYTES, peer_of};
use crate::server::session::{cookie_name, csrf_token, is_from_own_page, sent_cookie};
use crate::server::text::sentence;
use crate::service::{ActingOwner, Browser, Cookies, Service, SignedIn};

/// The policy of every page. It has no `form-action`, since browsers apply that to the redirect to a callback too.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
     base-uri 'none'; frame-ancestors 'none'";

/// The suffix of the cookie that marks a browser which has signed in before.
const KNOWN_AS: &str = "-browser";
/// The longest that browsers keep a cookie.
const KNOWN_FOR: time::Duration = time::Duration::days(400);

/// What the layout and the forms of a page need.
pub struct Layout {
    /// The public URL's path.
    pub base: String,
    pub owner: Option<String>,
    pub is_admin: bool,
    /// Whether the owner signed in recently enough to change credentials.
    pub is_recent: bool,
    pub csrf: String,
    /// The page's own route, to which its form goes and a sign-in comes back.
    pub route: String,
    pub error: Option<String>,
}

/// A browser's request, signed in or not. Each browser has a cookie, which a sign-in replaces.
pub struct PageRequest {
    pub service: Arc<Service>,
    peer: IpAddr,
    /// The route that was asked for, below the public URL.
    pub route: String,
    pub cookie: Secret,
    cookie_is_new: bool,
    known_as: Option<Secret>,
    session: Option<SignedIn>,
}

/// A page, or the page that takes its place.
pub type Page = Result<Response, Response>;

#[derive(Template)]
#[template(path = "message.html")]
struct Message<'a> {
    layout: Layout,
    heading: &'a str,
    text: &'a str,
}

impl FromRequestParts<Arc<Service>> for PageRequest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Response> {
        let name = cookie_name(&service.settings.public_url);
        let (known_as, sent) =
            (sent_cookie(&parts.headers, &[name, KNOWN_AS].concat()), sent_cookie(&parts.headers, name));
        let mut request = Self {
            service: service.clone(),
            peer: peer_of(parts),
            route: parts.uri.path().to_owned(),
            cookie_is_new: sent.is_none(),
            cookie: sent.unwrap_or_else(|| Secret::new(random::id())),
            known_as,
            session: None,
        };
        if !request.cookie_is_new {
            request.session = service.session(request.cookie.expose()).await.or_failure(&request)?;
        }
        Ok(request)
    }
}

impl PageRequest {
    pub fn layout(&self) -> Layout {
        Layout {
            base: self.service.settings.public_url.path().to_owned(),
            owner: self.session.as_ref().map(|session| session.acting.name().to_owned()),
            is_admin: self.session.as_ref().is_some_and(|session| session.is_admin),
            is_recent: self.session.as_ref().is_some_and(|session| session.is_recent),
            csrf: csrf_token(&self.cookie),
            route: self.route.clone(),
            error: None,
        }
    }

    /// Returns the signed-in owner, or else a redirect to sign in and come back to this page.
    pub fn owner(&self) -> Result<&ActingOwner, Response> {
        self.session().map(|session| &session.acting)
    }

    pub fn session(&self) -> Result<&SignedIn, Response> {
        self.session.as_ref().ok_or_else(|| {
            let next: String = url::form_urlencoded::byte_serialize(self.route.as_bytes()).collect();
            self.redirect(&format!("/sign-in?next={next}"))
        })
    }

    /// Renders the page that `build` makes of the layout.
    pub fn page<T: Template>(&self, build: impl FnOnce(Layout) -> T) -> Response {
        self.form(&self.route, None, build)
    }

    /// Renders the page at `route`, with the message and the status of the error that its form met, if any.
    pub fn form<T: Template>(&self, route: &str, error: Option<&Error>, build: impl FnOnce(Layout) -> T) -> Response {
        let status = error.map_or(StatusCode::OK, |error| status_of(error.cause));
        let error = error.map(|error| sentence(&error.description));
        let mut response = match build(Layout { route: route.to_owned(), error, ..self.layout() }).render() {
            Ok(html) => (status, Html(html)).into_response(),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
        };
        protect(response.headers_mut());
        if self.cookie_is_new { self.with_cookie(response, "", &self.cookie, SESSION_LIFETIME) } else { response }
    }

    pub fn notice(&self, heading: &str, text: &str) -> Response {
        self.page(|layout| Message { layout, heading, text })
    }

    pub fn failure(&self, error: &Error) -> Response {
        self.form(&self.route, Some(error), |layout| Message { layout, heading: "That did not work", text: "" })
    }

    pub fn redirect(&self, route: &str) -> Response {
        see_other(&self.service.settings.public_url.join(route))
    }

    /// Adds the cookies of a sign-in.
    pub fn signed_in(&self, response: Response, cookies: &Cookies) -> Response {
        let response = self.with_cookie(response, "", &cookies.session, SESSION_LIFETIME);
        self.with_cookie(response, KNOWN_AS, &cookies.known_as, KNOWN_FOR)
    }

    fn with_cookie(&self, mut response: Response, suffix: &str, value: &Secret, lifetime: time::Duration) -> Response {
        let url = &self.service.settings.public_url;
        let cookie = Cookie::build(([cookie_name(url), suffix].concat(), value.expose()))
            .path(if url.path().is_empty() { "/" } else { url.path() })
            .max_age(lifetime)
            .http_only(true)
            .secure(url.is_https())
            .same_site(SameSite::Lax);
        if let Ok(value) = cookie.to_string().parse() {
            response.headers_mut().append(header::SET_COOKIE, value);
        }
        response
    }
}

pub trait OrFailure<T> {
    /// Turns an error into the page that shows it.
    fn or_failure(self, request: &PageRequest) -> Result<T, Response>;
}

impl<T> OrFailure<T> for Result<T, Error> {
    fn or_failure(self, request: &PageRequest) -> Result<T, Response> {
        self.map_err(|error| request.failure(&error))
    }
}

/// Redirects, always with 303, so that a browser never sends a form on to a client (RFC 9635 §11.19).
pub fn see_other(uri: &str) -> Response {
    let mut response = Redirect::to(uri).into_response();
    protect(response.headers_mut());
    response
}

fn protect(headers: &mut HeaderMap) {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// A form that one of our own pages sent.
pub struct Submitted<T> {
    pub request: PageRequest,
    pub fields: T,
    origin_key: Option<String>,
    user_agent: String,
}

impl<T> Submitted<T> {
    pub fn browser(&self) -> Browser {
        Browser {
            cookie: self.request.cookie.clone(),
            origin_key: self.origin_key.clone(),
            known_as: self.request.known_as.clone(),
            peer: self.request.peer,
            user_agent: self.user_agent.clone(),
        }
    }
}

/// The hidden fields of every form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CsrfFields {
    csrf: String,
    origin_key: String,
}

impl<T: DeserializeOwned> FromRequest<Arc<Service>> for Submitted<T> {
    type Rejection = Response;

    async fn from_request(http: Request, service: &Arc<Service>) -> Result<Self, Response> {
        let (mut parts, body) = http.into_parts();
        let request = PageRequest::from_request_parts(&mut parts, service).await?;
        let too_large = |_| request.failure(&Error::too_large("the form is too large"));
        let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(too_large)?;
        let CsrfFields { csrf, origin_key } = serde_urlencoded::from_bytes(&body).unwrap_or_default();
        let origin_key = Some(origin_key).filter(|key| !key.is_empty());
        if !is_from_own_page(&parts.headers, &service.settings.public_url, &request.cookie, &csrf) {
            let text = "This form is stale, or came from another site. Go back, reload the page and try again.";
            return Err(request.failure(&Error::denied(text)));
        }
        let signs_in_or_out = ["/sign-in", "/sign-out", "/join/"].iter().any(|start| request.route.starts_with(start));
        if !signs_in_or_out && request.session.as_ref().is_some_and(|session| !session.accepts(origin_key.as_deref())) {
            let text = "This browser is not the one that signed in. Sign out, and sign in again.";
            return Err(request.failure(&Error::denied(text)));
        }
        let fields = serde_urlencoded::from_bytes(&body).map_err(|error| request.failure(&Error::invalid(error)))?;
        let user_agent =
            parts.headers.get(header::USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(Self { request, fields, origin_key, user_agent: user_agent.to_owned() })
    }
}
