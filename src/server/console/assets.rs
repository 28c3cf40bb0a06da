//! The pages' stylesheets, scripts and icon, which are part of the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::service::Service;

pub fn routes() -> Router<Arc<Service>> {
    let asset = |media_type: &'static str, content: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, media_type), (CACHE_CONTROL, "max-age=300")], content) })
    };
    Router::new()
        .route("/assets/agnap.css", asset("text/css", include_str!("../../../templates/assets/agnap.css")))
        .route("/assets/accounts.css", asset("text/css", include_str!("../../../templates/assets/accounts.css")))
        .route("/assets/agnap.js", asset("text/javascript", include_str!("../../../templates/assets/agnap.js")))
        .route("/assets/sign-in.js", asset("text/javascript", include_str!("../../../templates/assets/sign-in.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../../templates/assets/icon.svg")))
}
