//! The one mapping from a failure's cause to its wire code and HTTP status.

use std::marker::PhantomData;

use axum::Json;
use axum::http::header::{CACHE_CONTROL, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::domain::{Cause, Error};
use crate::protocol::{Continue, ErrorCode, ErrorResponse, GnapError};

/// The caller of an API. Each has its own code and status for a bad proof.
pub trait Party {
    const UNAUTHENTICATED: (ErrorCode, StatusCode);
}

/// A client instance (RFC 9635 §3.6).
pub struct ByClient;

impl Party for ByClient {
    const UNAUTHENTICATED: (ErrorCode, StatusCode) = (ErrorCode::InvalidClient, StatusCode::UNAUTHORIZED);
}

/// A resource server (RFC 9767 §3.5).
pub struct ByResourceServer;

impl Party for ByResourceServer {
    const UNAUTHENTICATED: (ErrorCode, StatusCode) = (ErrorCode::InvalidResourceServer, StatusCode::BAD_REQUEST);
}

pub struct ByOwner;

impl Party for ByOwner {
    const UNAUTHENTICATED: (ErrorCode, StatusCode) = (ErrorCode::InvalidOwner, StatusCode::UNAUTHORIZED);
}

/// The code and status of a cause. RFC 9635 sets no status for its errors, and RFC 9767 §3.5 sets 400.
fn wire_form<P: Party>(cause: Cause) -> (ErrorCode, StatusCode) {
    match cause {
        Cause::Unauthenticated => P::UNAUTHENTICATED,
        Cause::Invalid | Cause::UnknownToken => (ErrorCode::InvalidRequest, StatusCode::BAD_REQUEST),
        Cause::TooLarge => (ErrorCode::InvalidRequest, StatusCode::PAYLOAD_TOO_LARGE),
        Cause::Interaction => (ErrorCode::InvalidInteraction, StatusCode::BAD_REQUEST),
        Cause::Flag => (ErrorCode::InvalidFlag, StatusCode::BAD_REQUEST),
        Cause::NotRotatable => (ErrorCode::InvalidRotation, StatusCode::BAD_REQUEST),
        Cause::KeyNotRotatable => (ErrorCode::KeyRotationNotSupported, StatusCode::BAD_REQUEST),
        Cause::NotContinuable => (ErrorCode::InvalidContinuation, StatusCode::BAD_REQUEST),
        Cause::DeniedByOwner => (ErrorCode::UserDenied, StatusCode::FORBIDDEN),
        Cause::Denied => (ErrorCode::RequestDenied, StatusCode::FORBIDDEN),
        Cause::UnknownUser => (ErrorCode::UnknownUser, StatusCode::BAD_REQUEST),
        Cause::TooFast => (ErrorCode::TooFast, StatusCode::TOO_MANY_REQUESTS),
        Cause::RateLimited => (ErrorCode::TooManyAttempts, StatusCode::TOO_MANY_REQUESTS),
        Cause::NotServed => (ErrorCode::InvalidAccess, StatusCode::BAD_REQUEST),
        Cause::NotFound => (ErrorCode::NotFound, StatusCode::NOT_FOUND),
        Cause::Conflict => (ErrorCode::Conflict, StatusCode::CONFLICT),
        Cause::ChallengeRequired => (ErrorCode::ChallengeRequired, StatusCode::BAD_REQUEST),
        Cause::Unavailable => (ErrorCode::TemporarilyUnavailable, StatusCode::SERVICE_UNAVAILABLE),
    }
}

/// The status of a page that shows this failure.
pub fn status_of(cause: Cause) -> StatusCode {
    wire_form::<ByOwner>(cause).1
}

/// The `error` member that this party gets.
pub fn error_object<P: Party>(error: Error) -> GnapError {
    GnapError { code: wire_form::<P>(error.cause).0, description: error.description }
}

/// Reports these causes as a failed rotation, as RFC 9635 §6.1 has it.
pub fn as_rotation_error(causes: &[Cause]) -> impl Fn(Error) -> Error {
    move |error| if causes.contains(&error.cause) { Error { cause: Cause::NotRotatable, ..error } } else { error }
}

/// A failure as a JSON API answers it.
pub struct ApiError<P = ByClient> {
    error: Error,
    continuation: Option<Box<Continue>>,
    party: PhantomData<fn() -> P>,
}

impl ApiError {
    /// An error after which the grant goes on, if there is a `continuation` (RFC 9635 §3.6).
    pub fn continuing(error: Error, continuation: Option<Continue>) -> Self {
        Self { continuation: continuation.map(Box::new), ..error.into() }
    }
}

impl<P, E: Into<Error>> From<E> for ApiError<P> {
    fn from(error: E) -> Self {
        Self { error: error.into(), continuation: None, party: PhantomData }
    }
}

impl<P: Party> IntoResponse for ApiError<P> {
    fn into_response(self) -> Response {
        let status = wire_form::<P>(self.error.cause).1;
        let body =
            ErrorResponse { error: error_object::<P>(self.error), continuation: self.continuation.map(|it| *it) };
        let mut response = (status, [(CACHE_CONTROL, "no-store")], Json(&body)).into_response();
        match status {
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("GNAP"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(RETRY_AFTER, body.continuation.map_or(1, |next| next.wait).into())
            }
            _ => None,
        };
        response
    }
}

pub async fn wrong_method(method: Method) -> impl IntoResponse {
    let error = Error::invalid(format!("this URI does not take {method}: see the `Allow` header"));
    (StatusCode::METHOD_NOT_ALLOWED, ApiError::<ByClient>::from(error))
}
