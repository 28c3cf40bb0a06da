//! The routes that owners call: a signed API, and pages.

mod actions;
mod api;
mod ask;
mod browser;
mod consent;
mod fields;
mod key;
mod knobs;
mod lists;
mod rules;
mod sign_in;
mod task;
mod timeline;
mod wording;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes(base: &str) -> Router<Arc<Service>> {
    let pages = browser::routes()
        .merge(sign_in::routes())
        .merge(consent::routes())
        .merge(key::routes())
        .merge(lists::routes())
        .merge(task::routes())
        .merge(rules::routes());
    let routes = pages.nest("/owner/api", api::routes());
    if base.is_empty() { routes } else { Router::new().nest(base, routes) }
}
