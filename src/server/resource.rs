//! The routes that resource servers call (RFC 9767, with reserve and settle).

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};

use super::App;
use super::error::{ApiError, ByResourceServer, error_object};
use super::gnap::JWKS_ROUTE;
use super::http::{Signed, json, no_content};
use crate::protocol::{
    RESOURCE_DISCOVERY_PATH, RegisteredSet, ReserveResult, ReserveResults, ResourceDiscovery, TokenFormat,
};
use crate::service::Service;

const INTROSPECT: &str = "/gnap/introspect";
const REGISTER: &str = "/gnap/register";
const RESERVE: &str = "/gnap/reserve";
const RESERVE_MANY: &str = "/gnap/reserve-many";
pub const SETTLE: &str = "/gnap/settle";
const OPERATIONS: &str = "/gnap/operations";

pub fn routes(base: &str) -> Router<Arc<Service>> {
    Router::new()
        .route(RESOURCE_DISCOVERY_PATH, get(discover))
        .route(&format!("{base}{INTROSPECT}"), post(introspect))
        .route(&format!("{base}{REGISTER}"), post(register_set))
        .route(&format!("{base}{RESERVE}"), post(reserve))
        .route(&format!("{base}{RESERVE_MANY}"), post(reserve_many))
        .route(&format!("{base}{SETTLE}"), post(settle))
        .route(&format!("{base}{OPERATIONS}"), post(describe_operations))
}

/// RFC 9767 §3.1.
async fn discover(State(service): App) -> Response {
    let url = &service.settings.public_url;
    json(&ResourceDiscovery {
        grant_request_endpoint: service.settings.grant_endpoint(),
        introspection_endpoint: url.join(INTROSPECT),
        resource_registration_endpoint: Some(url.join(REGISTER)),
        token_formats_supported: TokenFormat::ALL.map(|format| format.name().to_owned()).into(),
        reservation_endpoint: url.join(RESERVE),
        batch_reservation_endpoint: Some(url.join(RESERVE_MANY)),
        settlement_endpoint: url.join(SETTLE),
        operations_endpoint: url.join(OPERATIONS),
        jwks_uri: url.join(JWKS_ROUTE),
        key_proofs_supported: service.settings.proof_names(),
    })
}

async fn introspect(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    Ok(match service.introspect(&signed.request()).await? {
        Some(token) => json(&token),
        None => json(&serde_json::json!({"active": false})),
    })
}

async fn register_set(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    let introspection_endpoint = Some(service.settings.public_url.join(INTROSPECT));
    Ok(json(&RegisteredSet { introspection_endpoint, ..service.register_set(&signed.request()).await? }))
}

async fn reserve(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    Ok(json(&service.reserve(&signed.request()).await?))
}

async fn reserve_many(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    let result = |decided| match decided {
        Ok(decision) => ReserveResult::Answer(decision),
        Err(error) => ReserveResult::Error(error_object::<ByResourceServer>(error)),
    };
    Ok(json(&ReserveResults {
        results: service.reserve_many(&signed.request()).await?.into_iter().map(result).collect(),
    }))
}

async fn settle(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    Ok(json(&service.settle(&signed.request()).await?))
}

async fn describe_operations(State(service): App, signed: Signed) -> Result<Response, ApiError<ByResourceServer>> {
    service.describe_operations(&signed.request()).await?;
    Ok(no_content())
}
