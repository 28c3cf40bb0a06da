//! The face for calls with a GNAP key proof: `/operations`, and the public `/catalog`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http_body_util::BodyExt;

use crate::client::call::{Operations, PublicCatalog};
use crate::client::layer::{Effect, Refusal, RefusalCode, read_body, read_call};
use crate::clock;
use crate::gateway::Gateway;

pub(super) fn routes(gateway: &Gateway) -> Router<Arc<Gateway>> {
    let base = gateway.public_url.path();
    Router::new()
        .route(&format!("{base}/catalog"), get(catalog))
        .route(&format!("{base}/operations"), get(list))
        .route(&format!("{base}/operations/{{name}}"), post(call))
}

pub(super) async fn not_found(State(gateway): State<Arc<Gateway>>) -> Response {
    let operations = gateway.public_url.join("/operations");
    let description = format!("this gateway serves GET {operations} and POST {operations}/{{name}}");
    answer::<()>(&gateway, Err(Refusal::new(RefusalCode::NotFound, description)))
}

async fn catalog(State(gateway): State<Arc<Gateway>>) -> Response {
    let operations = gateway.public_catalog.then(|| gateway.pipeline.catalog.listing_of(|_| true));
    answer(&gateway, Ok(Json(PublicCatalog { grant_endpoint: gateway.server.grant_endpoint().clone(), operations })))
}

async fn list(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let listing = async {
        let token = gateway.pipeline.guard.inspect(&request, &read_body(body).await?).await?;
        let operations = gateway.pipeline.catalog.listing(&token.access, clock::now());
        Ok(Json(Operations { operations, access: token.access.clone(), remaining: token.remaining.clone() }))
    };
    answer(&gateway, listing.await)
}

async fn call(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (mut request, body) = request.into_parts();
    let result = async {
        let (caller, content) = gateway.pipeline.guard.identify(&mut request, body).await?;
        let result = gateway.pipeline.call(caller, move || read_call(&request, &content)).await?;
        // This face answers with one JSON document, so it reads a stream to its end.
        let result = result.collect().await.map_err(|cause| Refusal::operation_failed(Effect::Unknown, cause))?;
        Ok(([(CONTENT_TYPE, "application/json")], [br#"{"result":"#, &result.to_bytes()[..], b"}"].concat()))
    };
    answer(&gateway, result.await)
}

fn answer<T: IntoResponse>(gateway: &Gateway, result: Result<T, Refusal>) -> Response {
    match result {
        Ok(body) => ([(CACHE_CONTROL, "no-store")], body).into_response(),
        Err(refusal) => {
            tracing::debug!(code = %refusal.code, "refused");
            gateway.pipeline.guard.response(&refusal).into_response()
        }
    }
}
