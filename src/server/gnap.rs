//! The routes that clients call (RFC 9635).

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use axum::routing::{get, post};

use super::App;
use super::error::ApiError;
use super::http::{Segments, Signed, json, no_content, peer_of};
use crate::protocol::{Discovery, ID_TOKEN_FORMAT, SUB_ID_FORMATS, preferred_wait};
use crate::service::Service;
use crate::service::grants::client::Continuing;

pub const JWKS_ROUTE: &str = "/gnap/jwks";

pub fn routes(base: &str) -> Router<Arc<Service>> {
    Router::new()
        .route(&format!("{base}/gnap"), post(request_grant).options(discover))
        .route(
            &format!("{base}/gnap/continue/{{grant}}"),
            post(continue_grant).patch(continue_grant).delete(continue_grant),
        )
        .route(&format!("{base}/gnap/token/{{grant}}/{{token}}"), post(rotate_token).delete(revoke_token))
        .route(&format!("{base}{JWKS_ROUTE}"), get(jwks))
}

/// RFC 9635 §9.
async fn discover(State(service): App) -> Response {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    json(&Discovery {
        grant_request_endpoint: service.settings.grant_endpoint(),
        interaction_start_modes_supported: names(&["redirect", "app", "user_code", "user_code_uri"]),
        interaction_finish_methods_supported: names(&["redirect", "push"]),
        sub_id_formats_supported: names(&SUB_ID_FORMATS),
        assertion_formats_supported: names(&[ID_TOKEN_FORMAT]),
        key_proofs_supported: service.settings.proof_names(),
        key_rotation_supported: true,
        jwks_uri: service.settings.public_url.join(JWKS_ROUTE),
    })
}

async fn jwks(State(service): App) -> Result<Response, ApiError> {
    Ok(json(&service.jwks().await?))
}

async fn request_grant(State(service): App, signed: Signed) -> Result<Response, ApiError> {
    Ok(json(&service.request_grant(&signed.request(), peer_of(&signed.parts)).await?))
}

async fn continue_grant(
    State(service): App,
    Segments(grant): Segments<String>,
    signed: Signed,
) -> Result<Response, ApiError> {
    let continuing = match signed.parts.method {
        Method::PATCH => Continuing::Modify,
        Method::DELETE => Continuing::Cancel,
        _ => Continuing::Post { hold: preferred_wait(&signed.parts.headers) },
    };
    let response = service.continue_grant(&signed.request(), peer_of(&signed.parts), &grant, continuing).await?;
    Ok(if signed.parts.method == Method::DELETE { no_content() } else { json(&response) })
}

async fn rotate_token(
    State(service): App,
    Segments((grant, token)): Segments<(String, String)>,
    signed: Signed,
) -> Result<Response, ApiError> {
    Ok(json(&service.rotate_token(&signed.request(), &grant, &token).await?))
}

async fn revoke_token(
    State(service): App,
    Segments((grant, token)): Segments<(String, String)>,
    signed: Signed,
) -> Result<Response, ApiError> {
    service.revoke_token(&signed.request(), &grant, &token).await?;
    Ok(no_content())
}

impl From<crate::domain::grant::outcome::GrantError> for ApiError {
    fn from(error: crate::domain::grant::outcome::GrantError) -> Self {
        Self::continuing(error.error, error.continuation)
    }
}
