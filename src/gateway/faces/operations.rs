//! The gateway's HTTP interface, and the way of one call through it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::authority::Call;
use crate::client::call::{Operations, PublicCatalog};
use crate::client::layer::{Effect, Ending, Refusal, RefusalCode, VerifiedCaller, read_body, read_call};
use crate::clock;
use crate::gateway::Gateway;
use crate::gateway::connectors::Prepared;
use crate::gateway::pipeline::catalog::Entry;
use crate::net::context;
use crate::protocol;

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let operations = format!("{}/operations", gateway.public_url.path());
    Router::new()
        .route(&format!("{}/catalog", gateway.public_url.path()), get(catalog))
        .route(&operations, get(list))
        .route(&format!("{operations}/{{name}}"), post(call))
        .route("/health/live", get(|| async { "ok" }))
        .route("/health/ready", get(|| async { "ok" }))
        .fallback(not_found)
        .method_not_allowed_fallback(not_found)
        .with_state(gateway)
}

async fn not_found(State(gateway): State<Arc<Gateway>>) -> Response {
    let operations = gateway.public_url.join("/operations");
    let description = format!("this gateway serves GET {operations} and POST {operations}/{{name}}");
    gateway.answer::<()>(Err(Refusal::new(RefusalCode::NotFound, description)))
}

async fn catalog(State(gateway): State<Arc<Gateway>>) -> Response {
    let operations = gateway.public_catalog.then(|| gateway.catalog.listing_of(|_| true));
    gateway.answer(Ok(PublicCatalog { grant_endpoint: gateway.server.grant_endpoint().clone(), operations }))
}

async fn list(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let listing = async {
        let token = gateway.guard.inspect(&request, &read_body(body).await?).await?;
        Ok(Operations {
            operations: gateway.catalog.listing(&token.access, clock::now()),
            access: token.access.clone(),
            remaining: token.remaining.clone(),
        })
    };
    gateway.answer(listing.await)
}

async fn call(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let result = async {
        let body = read_body(body).await?;
        let (gateway, mut running) = (Arc::clone(&gateway), gateway.running.subscribe());
        // In a task of its own, so that an agent that hangs up cancels neither the call nor its settlement.
        let task = tokio::spawn(context::carry(async move {
            tokio::select! {
                biased;
                result = gateway.run(request, body) => result,
                _ = running.changed() => Err(Refusal::operation_failed(Effect::Unknown, "the gateway is stopping")),
            }
        }));
        task.await.unwrap_or_else(|_| Err(Refusal::operation_failed(Effect::Unknown, "the gateway failed")))
    };
    gateway.answer(result.await.map(|result| BTreeMap::from([("result", result)])))
}

impl Gateway {
    fn answer<T: Serialize>(&self, result: Result<T, Refusal>) -> Response {
        match result {
            Ok(body) => ([(CACHE_CONTROL, "no-store")], Json(body)).into_response(),
            Err(refusal) => {
                tracing::debug!(code = %refusal.code, "refused");
                self.guard.response(&refusal).into_response()
            }
        }
    }

    async fn run(&self, request: Parts, body: Bytes) -> Result<Box<RawValue>, Refusal> {
        let caller = self.guard.identify(&request, &body).await?;
        let mut found = None;
        let checked = {
            let (found, content) = (&mut found, caller.unwrapped());
            caller.parse(|| {
                let call = read_call(&request, content.as_ref().unwrap_or(&body))?;
                let entry: &Entry = Option::insert(found, self.catalog.get(&call.operation)?);
                prepare(entry, call, &caller).map(|(call, prepared)| (call, &entry.operation, prepared))
            })
        };
        drop((request, body));
        let (call, operation, prepared) = match checked {
            Ok(checked) => checked,
            Err(refusal) => return Err(self.guard.refuse(caller, refusal).await),
        };
        let mut reserved = self.guard.reserve_as(caller, call, operation.effect).await?;
        let arguments = reserved.take_arguments().expect("a new reservation has no clone");

        let started = Instant::now();
        let sent = prepared.send(&reserved, arguments).await;
        let failed = sent.as_ref().err().map(|failure| failure.ending(operation, reserved.amount_reserved()));
        let ending = reserved.conclude(failed.unwrap_or(Ending::Succeeded)).await;

        let (name, reservation) = (&reserved.call().operation, reserved.resumes().unwrap_or(reserved.reservation()));
        match ending {
            Ending::Unknown => {
                tracing::warn!(operation = name, reservation, "the outcome is unknown until it is reconciled")
            }
            _ => {
                tracing::debug!(operation = name, reservation, outcome = ?ending.outcome(), elapsed = ?started.elapsed(), "called")
            }
        }
        sent.map_err(|failure| {
            let effect = match ending {
                Ending::Refused => Effect::None,
                Ending::Unknown => Effect::Unknown,
                Ending::Succeeded | Ending::Declined | Ending::Failed => Effect::Failed,
            };
            let mut refusal = Refusal::operation_failed(effect, failure.description);
            refusal.idempotent = effect == Effect::Unknown && operation.effect == protocol::Effect::IdempotentWrite;
            refusal.result = failure.result;
            refusal.service_status = failure.service_status;
            refusal
        })
    }
}

/// Everything that the gateway can decide alone.
fn prepare<'a>(
    entry: &'a Entry,
    mut call: Call,
    caller: &VerifiedCaller,
) -> Result<(Call, Box<dyn Prepared + 'a>), Refusal> {
    if entry.policy.is_off() {
        entry.policy.check(&mut call)?;
    }
    call.arguments = entry.operation.schema.validate(call.arguments)?;
    let prepared = entry.operation.tool.prepare(&mut call, caller)?;
    entry.policy.check(&mut call)?;
    Ok((call, prepared))
}
