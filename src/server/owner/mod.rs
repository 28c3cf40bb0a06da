//! The routes that owners call: a signed API, and pages.

mod account;
mod actions;
mod admin;
mod admin_api;
mod agui;
mod api;
mod ask;
mod assets;
mod browser;
mod consent;
mod fields;
mod knobs;
mod lists;
#[cfg(feature = "passkeys")]
mod passkeys;
mod rules;
mod sign_in;
mod task;
mod timeline;
mod wording;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes(base: &str) -> Router<Arc<Service>> {
    let pages = assets::routes()
        .merge(sign_in::routes())
        .merge(consent::routes())
        .merge(lists::routes())
        .merge(task::routes())
        .merge(rules::routes())
        .merge(account::routes())
        .merge(admin::routes());
    #[cfg(feature = "passkeys")]
    let pages = pages.merge(passkeys::routes());
    let routes = pages.merge(agui::routes()).nest("/owner/api", api::routes().merge(admin_api::routes()));
    if base.is_empty() { routes } else { Router::new().nest(base, routes) }
}
