//! What the JSON APIs share: reading a signed request, and writing answers and errors.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, OriginalUri, Path, Request};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::net::listen::LateBody;
use crate::proof::{SignedRequest, attached_content, is_attached_jws};
use crate::protocol::{ErrorCode, ErrorResponse, GnapError};
use crate::service::Service;

pub const MAX_BODY_BYTES: usize = 2 << 20;

/// A request whose signature the service has yet to check.
pub struct Signed {
    pub parts: Parts,
    target_uri: String,
    /// The content. With the proof `jws`, it is what `attached` holds.
    pub body: Bytes,
    attached: Option<Bytes>,
}

impl Signed {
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
}

pub fn peer_of(parts: &Parts) -> IpAddr {
    parts.extensions.get::<ConnectInfo<SocketAddr>>().map_or([0; 4].into(), |peer| peer.ip())
}

impl FromRequest<Arc<Service>> for Signed {
    type Rejection = ApiError;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, ApiError> {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|error| {
            if let Some(late) = LateBody::behind(&error) {
                return GnapError::invalid_request(late);
            }
            GnapError::too_large(format!(
                "the content must arrive whole, and may be {} MiB at most",
                MAX_BODY_BYTES >> 20
            ))
        })?;
        let media_type = parts.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_json = media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"));
        let (body, attached) = if body.is_empty() || is_json {
            (body, None)
        } else if is_attached_jws(&parts.headers) {
            (attached_content(&body).map_err(GnapError::invalid_request)?.into(), Some(body))
        } else {
            let description =
                "send the content as `Content-Type: application/json` or, with the proof `jws`, `application/jose`";
            return Err(GnapError::invalid_request(description).into());
        };
        let received = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        Ok(Self { target_uri: service.settings.public_url.target_uri(received), parts, body, attached })
    }
}

/// The variable segments of the path. Unlike [`Path`], it refuses in our own form.
pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(segments) = Path::from_request_parts(parts, state).await.map_err(GnapError::invalid_request)?;
        Ok(Self(segments))
    }
}

/// No answer may be cached (RFC 9635 §3).
pub fn json(body: &impl Serialize) -> Response {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    let mut bytes = Vec::with_capacity(1024);
    match serde_json::to_writer(&mut bytes, body) {
        Ok(()) => (headers, bytes).into_response(),
        Err(error) => ApiError::from(GnapError::new(ErrorCode::TemporarilyUnavailable, error)).into_response(),
    }
}

pub fn no_content() -> Response {
    (StatusCode::NO_CONTENT, [(CACHE_CONTROL, "no-store")]).into_response()
}

/// RFC 9635 sets no status for its errors. RFC 9767 §3.5 sets 400.
pub fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::InvalidClient | ErrorCode::InvalidOwner => StatusCode::UNAUTHORIZED,
        ErrorCode::UserDenied | ErrorCode::RequestDenied => StatusCode::FORBIDDEN,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::Conflict => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::TooFast | ErrorCode::TooManyAttempts => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::TemporarilyUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::BAD_REQUEST,
    }
}

pub struct ApiError(Box<ErrorResponse>);

impl<E: Into<ErrorResponse>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(Box::new(error.into()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = json(&self.0);
        *response.status_mut() = status_of(self.0.error.code);
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("GNAP"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(RETRY_AFTER, self.0.continuation.map_or(1, |next| next.wait).into())
            }
            _ => None,
        };
        response
    }
}

pub async fn wrong_method(method: Method) -> Response {
    let error = GnapError::invalid_request(format!("this URI does not take {method}: see the `Allow` header"));
    (StatusCode::METHOD_NOT_ALLOWED, json(&ErrorResponse::from(error))).into_response()
}
