//! The routes of the Open Payments dialect, which exist only with `open_payments = true`.

use std::sync::Arc;

use axum::http::Method;
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};

use super::error::ApiError;
use super::http::{Segments, Signed, json, no_content, peer_of};
use crate::service::Service;
use crate::service::grants::client::Continuing;
use crate::service::grants::open_payments::{ManagedAt, OpenPayments, ROUTE};

type Dialect = Extension<Arc<OpenPayments>>;

pub fn routes(service: &Arc<Service>) -> Router<Arc<Service>> {
    let base = [service.settings.public_url.path(), ROUTE].concat();
    Router::new()
        .route(&base, post(request_grant))
        .route(&format!("{base}/continue/{{grant}}"), post(continue_grant).delete(continue_grant))
        .route(&format!("{base}/token/{{grant}}/{{number}}/{{sealed}}"), post(rotate_token).delete(revoke_token))
        .layer(Extension(Arc::new(OpenPayments::new(service.clone()))))
}

async fn request_grant(dialect: Dialect, signed: Signed) -> Result<Response, ApiError> {
    Ok(json(&dialect.request_grant(&signed.request(), peer_of(&signed.parts)).await?))
}

async fn continue_grant(
    dialect: Dialect,
    Segments(grant): Segments<String>,
    signed: Signed,
) -> Result<Response, ApiError> {
    let cancels = signed.parts.method == Method::DELETE;
    let continuing = if cancels { Continuing::Cancel } else { Continuing::Post { hold: None } };
    let response = dialect.continue_grant(&signed.request(), peer_of(&signed.parts), &grant, continuing).await?;
    Ok(if cancels { no_content() } else { json(&response) })
}

async fn rotate_token(
    dialect: Dialect,
    Segments(at): Segments<ManagedAt>,
    signed: Signed,
) -> Result<Response, ApiError> {
    Ok(json(&dialect.rotate_token(&signed.request(), at).await?))
}

async fn revoke_token(
    dialect: Dialect,
    Segments(at): Segments<ManagedAt>,
    signed: Signed,
) -> Result<Response, ApiError> {
    dialect.revoke_token(&signed.request(), at).await?;
    Ok(no_content())
}
