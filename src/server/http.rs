//! What the JSON APIs share: reading a signed request, and writing an answer.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, OriginalUri, Path, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::ApiError;
use crate::domain::{Cause, Error};
use crate::net::listen::LateBody;
use crate::net::load::{ParsePermit, Weight};
use crate::proof::{SignedRequest, attached_content, is_attached_jws};
use crate::protocol::Secret;
use crate::service::{AuditExport, Service};

pub const MAX_BODY_BYTES: usize = 2 << 20;

/// The service, as a handler extracts it.
pub type App = State<Arc<Service>>;
/// The routes of a face.
pub type Routes = axum::Router<Arc<Service>>;
/// What a handler answers a client, in either dialect of GNAP.
pub type GnapReply = Result<Response, ApiError>;

/// A request whose signature the service has yet to check.
pub struct Signed {
    pub parts: Parts,
    target_uri: String,
    /// The content. With the proof `jws`, it is what `attached` holds.
    pub body: Bytes,
    attached: Option<Bytes>,
}

impl Signed {
    /// Reads the content, as JSON or as an attached JWS.
    pub async fn read(request: Request, service: &Service) -> Result<Self, Error> {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|error| {
            if let Some(late) = LateBody::behind(&error) {
                return Error::invalid(late);
            }
            Error::too_large(format!("the content must arrive whole, and may be {} MiB at most", MAX_BODY_BYTES >> 20))
        })?;
        let media_type = parts.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_json = media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"));
        let (body, attached) = if body.is_empty() || is_json {
            (body, None)
        } else if is_attached_jws(&parts.headers) {
            (attached_content(&body).map_err(Error::invalid)?.into(), Some(body))
        } else {
            let description =
                "send the content as `Content-Type: application/json` or, with the proof `jws`, `application/jose`";
            return Err(Error::invalid(description));
        };
        let received = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        Ok(Self { target_uri: service.settings.public_url.target_uri(received), parts, body, attached })
    }

    pub fn request(&self) -> SignedRequest<'_> {
        SignedRequest {
            method: &self.parts.method,
            target_uri: &self.target_uri,
            headers: &self.parts.headers,
            body: &self.body,
            attached: self.attached.as_deref(),
            certificate: self.parts.extensions.get(),
            tag_optional: false,
        }
    }

    /// The token in `Authorization`, which should be the value of `member`. A missing one fails with `cause`.
    pub fn token(&self, cause: Cause, member: &str) -> Result<Secret, Error> {
        let token = self.request().gnap_token().map_err(|error| Error::new(cause, error))?;
        token
            .map(Secret::new)
            .ok_or_else(|| Error::new(cause, format!("send `Authorization: GNAP <value of {member}>`")))
    }
}

/// Waits for room to parse a known sender's message. All senders wait in one queue.
pub async fn parse_permit(service: &Service, weight: Weight) -> ParsePermit {
    service.parse_budget.take("", weight).await
}

pub fn peer_of(parts: &Parts) -> IpAddr {
    parts.extensions.get::<ConnectInfo<SocketAddr>>().map_or([0; 4].into(), |peer| peer.ip())
}

impl FromRequest<Arc<Service>> for Signed {
    type Rejection = ApiError;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, ApiError> {
        Ok(Self::read(request, service).await?)
    }
}

/// The variable segments of the path. Unlike [`Path`], it refuses in our own form.
pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(segments) = Path::from_request_parts(parts, state).await.map_err(Error::invalid)?;
        Ok(Self(segments))
    }
}

/// A JSON answer, which may not be cached (RFC 9635 §3).
pub fn json(body: &impl Serialize) -> Response {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    let mut bytes = Vec::with_capacity(1024);
    match serde_json::to_writer(&mut bytes, body) {
        Ok(()) => (headers, bytes).into_response(),
        Err(error) => <ApiError>::from(Error::new(Cause::Unavailable, error)).into_response(),
    }
}

/// Streams an audit export as JSON Lines.
pub fn download(export: AuditExport, service: Arc<Service>) -> Response {
    let pages = futures_util::stream::try_unfold((service, export), async |(service, mut export)| {
        Ok::<_, Error>(service.next_audit_page(&mut export).await?.map(|page| (page, (service, export))))
    });
    ([(CONTENT_TYPE, "application/jsonl"), (CACHE_CONTROL, "no-store")], Body::from_stream(pages)).into_response()
}

pub fn no_content() -> Response {
    (StatusCode::NO_CONTENT, [(CACHE_CONTROL, "no-store")]).into_response()
}
