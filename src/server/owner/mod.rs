//! The routes that owners call: a signed API, and pages.

mod api;
mod browser;
mod consent;
mod inbox;
mod sign_in;
mod wording;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes(base: &str) -> Router<Arc<Service>> {
    let pages = browser::routes().merge(sign_in::routes()).merge(consent::routes()).merge(inbox::routes());
    let routes = pages.nest("/owner/api", api::routes());
    if base.is_empty() { routes } else { Router::new().nest(base, routes) }
}
