//! The pages on which owners sign in, decide on requests and watch their tasks.

pub mod account;
pub mod actions;
mod admin;
mod ask;
mod assets;
pub mod browser;
pub mod consent;
pub mod fields;
mod limit_controls;
mod lists;
#[cfg(feature = "passkeys")]
mod passkeys;
mod rules;
mod sign_in;
mod task;
pub mod text;
mod timeline;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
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
    pages
}
