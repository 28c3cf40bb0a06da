//! The pages on which owners sign in, decide on requests and watch their tasks.

mod access;
mod accounts;
mod consent;
mod fields;
mod page;
mod rules;
mod tasks;
mod widgets;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

pub use super::http::Routes;
pub use fields::Fields;
pub use page::{Layout, OrFailure, Page, PageRequest, Submitted};
pub use widgets::TimeTag;

pub fn routes() -> Routes {
    assets().merge(accounts::routes()).merge(consent::routes()).merge(tasks::routes()).merge(rules::routes())
}

/// Serves the pages' stylesheets, scripts and icon, which are part of the binary.
fn assets() -> Routes {
    let asset = |media_type: &'static str, content: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "max-age=300")], content) })
    };
    Routes::new()
        .route("/assets/agnap.css", asset("text/css", include_str!("../../../templates/assets/agnap.css")))
        .route("/assets/accounts.css", asset("text/css", include_str!("../../../templates/assets/accounts.css")))
        .route("/assets/agnap.js", asset("text/javascript", include_str!("../../../templates/assets/agnap.js")))
        .route("/assets/sign-in.js", asset("text/javascript", include_str!("../../../templates/assets/sign-in.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../../templates/assets/icon.svg")))
}
