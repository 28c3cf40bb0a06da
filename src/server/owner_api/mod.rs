//! The owner API, whose requests an owner's key signs.

mod admin;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Query, Request, State};
use axum::response::Response;
use axum::routing::{delete, get, post};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::{ApiError, ByOwner};
use super::http::{App, Routes, Segments, Signed, download, json, no_content};
use crate::domain::Error;
use crate::protocol;
use crate::service::{ActingOwner, Service};

type ApiResult = Result<Response, ApiError<ByOwner>>;

pub fn routes() -> Routes {
    Routes::new()
        .route("/grants", get(list))
        .route("/grants/{id}", get(show).delete(revoke))
        .route("/grants/{id}/decision", post(decide))
        .route("/grants/{id}/audit", get(audit))
        .route("/grants/{id}/timeline", get(timeline))
        .route("/stop", post(stop_everything))
        .route("/rules", get(list_rules).post(create_rule))
        .route("/rules/{name}", get(show_rule).patch(change_rule).delete(remove_rule))
        .route("/reservations", get(unknown_outcomes))
        .route("/reservations/{id}", post(reconcile))
        .route("/threshold", get(thresholds).put(set_threshold))
        .route("/front-ends", get(front_ends).post(add_front_end))
        .route("/front-ends/{id}", delete(revoke_front_end))
        .merge(admin::routes())
}

/// A request that an owner's key has signed.
struct OwnerCall {
    acting: ActingOwner,
    uri: axum::http::Uri,
    body: Bytes,
}

impl FromRequest<Arc<Service>> for OwnerCall {
    type Rejection = ApiError<ByOwner>;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, ApiError<ByOwner>> {
        let signed = Signed::read(request, service).await?;
        let acting = service.owner_by_signature(&signed.request()).await?;
        Ok(Self { acting, uri: signed.parts.uri, body: signed.body })
    }
}

impl OwnerCall {
    fn content<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(protocol::parse(&self.body)?)
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Query::try_from_uri(&self.uri).map(|Query(query)| query).map_err(Error::invalid)
    }
}

async fn list(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.grants(&call.acting, &call.query()?).await?))
}

async fn show(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(json(&service.grant_details_with_children(&call.acting, &id).await?.view))
}

async fn decide(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    service.decide(&call.acting, &id, call.content()?, None).await?;
    Ok(json(&service.grant_details_with_children(&call.acting, &id).await?.view))
}

async fn revoke(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    service.revoke(&call.acting, &id).await?;
    Ok(no_content())
}

async fn audit(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(download(service.export_audit(&call.acting, &id).await?, service))
}

async fn unknown_outcomes(State(service): App, call: OwnerCall) -> ApiResult {
    #[derive(Deserialize)]
    struct Page {
        #[serde(default)]
        after: String,
    }
    Ok(json(&service.unknown_outcomes(&call.acting, &call.query::<Page>()?.after).await?))
}

async fn reconcile(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(json(&service.reconcile(&call.acting, id, call.content()?).await?))
}

async fn thresholds(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.thresholds(&call.acting).await?))
}

async fn set_threshold(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.set_threshold(&call.acting, call.content()?).await?))
}

async fn front_ends(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.front_end_tokens(&call.acting).await?))
}

async fn add_front_end(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.add_front_end_token(&call.acting, call.content()?).await?))
}

async fn revoke_front_end(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    service.revoke_front_end_token(&call.acting, id).await?;
    Ok(no_content())
}

async fn timeline(State(service): App, Segments(id): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(json(&service.timeline(&call.acting, &id, &call.query()?).await?))
}

async fn stop_everything(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.stop_everything(&call.acting).await?))
}

async fn list_rules(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.rules(&call.acting).await?))
}

async fn create_rule(State(service): App, call: OwnerCall) -> ApiResult {
    Ok(json(&service.create_rule(&call.acting, call.content()?).await?))
}

async fn show_rule(State(service): App, Segments(name): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(json(&service.rule(&call.acting, &name).await?))
}

async fn change_rule(State(service): App, Segments(name): Segments<String>, call: OwnerCall) -> ApiResult {
    Ok(json(&service.change_rule(&call.acting, &name, call.content()?).await?))
}

async fn remove_rule(State(service): App, Segments(name): Segments<String>, call: OwnerCall) -> ApiResult {
    service.remove_rule(&call.acting, &name).await?;
    Ok(no_content())
}
