//! The pages on which owners sign in, decide on requests and watch their tasks.

mod access;
mod accounts;
mod assets;
mod consent;
mod fields;
mod page;
mod rules;
mod tasks;
mod widgets;

use std::sync::Arc;

use axum::Router;

use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    assets::routes().merge(accounts::routes()).merge(consent::routes()).merge(tasks::routes()).merge(rules::routes())
}
