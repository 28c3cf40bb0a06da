//! The administrators' routes of the owner API.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::routing::{get, post, put};

use super::{ApiResult, OwnerCall};
use crate::protocol::ServedOwners;
use crate::server::error::{ApiError, ByOwner};
use crate::server::http::{App, Routes, Segments, download, json, no_content};
use crate::service::{AdminActor, Service};

pub fn routes() -> Routes {
    Routes::new()
        .route("/admin/owners", get(list_owners).post(invite))
        .route("/admin/owners/{name}", get(show_owner).patch(change_owner).delete(remove_owner))
        .route("/admin/owners/{name}/recovery", post(recover))
        .route("/admin/owners/{name}/stop", post(stop_owner))
        .route("/admin/changes", get(export_changes))
        .route("/admin/resource-servers", get(list_servers))
        .route("/admin/resource-servers/{id}", get(show_server).put(put_server).delete(remove_server))
        .route("/admin/resource-servers/{id}/owners", put(set_served_owners))
}

/// An administrator's request. Any other is denied before its content is read, and each change checks again.
struct AdminCall(OwnerCall);

impl FromRequest<Arc<Service>> for AdminCall {
    type Rejection = ApiError<ByOwner>;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, ApiError<ByOwner>> {
        let call = OwnerCall::from_request(request, service).await?;
        service.check_administrator(&call.acting).await?;
        Ok(Self(call))
    }
}

impl AdminCall {
    fn actor(&self) -> AdminActor<'_> {
        AdminActor::Owner(&self.0.acting)
    }
}

async fn list_owners(State(service): App, call: AdminCall) -> ApiResult {
    Ok(json(&service.owners(call.actor()).await?))
}

async fn invite(State(service): App, call: AdminCall) -> ApiResult {
    Ok(json(&service.invite_owner(call.actor(), call.0.content()?).await?))
}

async fn show_owner(State(service): App, Segments(name): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.owner_view(call.actor(), &name).await?))
}

async fn change_owner(State(service): App, Segments(name): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.change_owner(call.actor(), name, call.0.content()?).await?))
}

async fn remove_owner(State(service): App, Segments(name): Segments<String>, call: AdminCall) -> ApiResult {
    service.remove_owner(call.actor(), name).await?;
    Ok(no_content())
}

async fn recover(State(service): App, Segments(name): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.recover_owner(call.actor(), name).await?))
}

async fn stop_owner(State(service): App, Segments(name): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.stop_owner(call.actor(), name).await?))
}

async fn export_changes(State(service): App, call: AdminCall) -> ApiResult {
    Ok(download(service.export_changes(call.actor()).await?, service))
}

async fn list_servers(State(service): App, call: AdminCall) -> ApiResult {
    Ok(json(&service.resource_servers(call.actor()).await?))
}

async fn show_server(State(service): App, Segments(id): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.resource_server_view(call.actor(), &id).await?))
}

async fn put_server(State(service): App, Segments(id): Segments<String>, call: AdminCall) -> ApiResult {
    Ok(json(&service.put_resource_server(call.actor(), id, call.0.content()?, true).await?))
}

async fn remove_server(State(service): App, Segments(id): Segments<String>, call: AdminCall) -> ApiResult {
    service.remove_resource_server(call.actor(), id).await?;
    Ok(no_content())
}

async fn set_served_owners(State(service): App, Segments(id): Segments<String>, call: AdminCall) -> ApiResult {
    let ServedOwners { owners } = call.0.content()?;
    Ok(json(&service.set_served_owners(call.actor(), id, owners).await?))
}
