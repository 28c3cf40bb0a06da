//! The ways into the gateway. A face authenticates its caller, turns a request into a call for the pipeline, and puts
//! the outcome on its wire. It decides nothing.

mod operations;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use super::Gateway;

pub(super) fn router(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .merge(operations::routes(&gateway))
        .route("/health/live", get(|| async { "ok" }))
        .route("/health/ready", get(|| async { "ok" }))
        .fallback(operations::not_found)
        .method_not_allowed_fallback(operations::not_found)
        .with_state(gateway)
}
