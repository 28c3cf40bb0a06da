//! `POST /owner/agui`: an owner's decisions inside any AG-UI 1.0 front end. `spec/agui.md` states the binding.
//!
//! `service::interrupts` keeps the interrupts and applies answers. Each of [`protocols`] says what it shows and asks.

mod a2ui;
mod credential;
mod policy;
mod protocols;
mod run;
mod snapshot;
mod wire;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::ACCESS_CONTROL_ALLOW_ORIGIN;
use axum::response::{IntoResponse, Response};
use axum::routing::post;

use super::error::{ApiError, ByOwner};
use super::http::{App, Routes};
use crate::domain::Cause;
use crate::service::Service;
pub use wire::ROUTE;

pub fn routes() -> Routes {
    Routes::new().route(ROUTE, post(serve).options(credential::preflight))
}

async fn serve(State(service): App, request: Request) -> Response {
    let by_token = credential::bearer_token(request.headers()).is_some();
    let mut response = respond(&service, request).await.into_response();
    if by_token {
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    }
    response
}

/// Bad credentials and unreadable input get an HTTP error. Every later failure is a `RUN_ERROR`.
async fn respond(service: &Service, request: Request) -> Result<Response, ApiError<ByOwner>> {
    let (acting, body) = credential::authenticate(service, request).await?;
    let input = wire::Input::parse(&body)?;
    let events = match run::run(service, &acting, &input).await {
        Ok(events) => events,
        // A signature that was used before shows only once the run tries to spend it.
        Err(error) if error.cause == Cause::Unauthenticated => return Err(error.into()),
        Err(error) => vec![wire::run_error(&error)],
    };
    Ok(wire::stream(&input, events, service.clock.now()))
}
