//! The pages on which owners sign in, decide on requests and watch their tasks.

pub mod access;
pub mod accounts;
mod assets;
pub mod consent;
pub mod fields;
pub mod page;
mod rules;
mod tasks;
pub mod widgets;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    let pages = assets::routes()
        .merge(accounts::sign_in::routes())
        .merge(consent::routes())
        .merge(tasks::routes())
        .merge(tasks::task::routes())
        .merge(rules::routes())
        .merge(accounts::own::routes())
        .merge(accounts::governance::routes())
        .merge(accounts::admin::routes());
    #[cfg(feature = "passkeys")]
    let pages = pages.merge(accounts::passkeys::routes());
    pages
}
