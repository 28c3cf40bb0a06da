//! The routes that resource servers call (RFC 9767, with reserve and settle).

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{ApiError, ByResourceServer, error_object};
use super::gnap::JWKS_ROUTE;
use super::http::{App, Routes, Signed, json, no_content, parse_permit};
use crate::domain::{Error, ReserveInput, VerifiedResourceServer};
use crate::net::load::{ParsePermit, Weight};
use crate::protocol::{
    DescribeOperations, MAX_RESERVATIONS, Message, RESOURCE_DISCOVERY_PATH, RefOr, RegisteredSet, Reserve,
    ReserveDecision, ReserveResult, ReserveResults, ResourceDiscovery, ResourceServerKey, Settle, Settled, TokenFormat,
};
use crate::service::{AdmittedServer, Service};

const INTROSPECT: &str = "/gnap/introspect";
const REGISTER: &str = "/gnap/register";
const RESERVE: &str = "/gnap/reserve";
const RESERVE_MANY: &str = "/gnap/reserve-many";
pub const SETTLE: &str = "/gnap/settle";
const OPERATIONS: &str = "/gnap/operations";

type ResourceReply = Result<Response, ApiError<ByResourceServer>>;

pub fn routes(base: &str) -> Routes {
    Routes::new()
        .route(RESOURCE_DISCOVERY_PATH, get(discover))
        .route(&format!("{base}{INTROSPECT}"), post(introspect))
        .route(&format!("{base}{REGISTER}"), post(register_set))
        .route(&format!("{base}{RESERVE}"), post(reserve))
        .route(&format!("{base}{RESERVE_MANY}"), post(reserve_many))
        .route(&format!("{base}{SETTLE}"), post(settle))
        .route(&format!("{base}{OPERATIONS}"), post(describe_operations))
}

/// Answers discovery (RFC 9767 §3.1).
async fn discover(State(service): App) -> Response {
    let url = &service.settings.public_url;
    json(&ResourceDiscovery {
        grant_request_endpoint: service.settings.grant_endpoint(),
        introspection_endpoint: url.join(INTROSPECT),
        resource_registration_endpoint: Some(url.join(REGISTER)),
        token_formats_supported: TokenFormat::ALL.map(|format| format.name().to_owned()).into(),
        reservation_endpoint: url.join(RESERVE),
        batch_reservation_endpoint: Some(url.join(RESERVE_MANY)),
        settlement_endpoint: url.join(SETTLE),
        operations_endpoint: url.join(OPERATIONS),
        jwks_uri: url.join(JWKS_ROUTE),
        key_proofs_supported: service.settings.proof_names(),
    })
}

/// Checks a message's sender (RFC 9767 §3.2).
async fn authenticate<'a>(
    service: &Service,
    signed: &'a Signed,
) -> Result<(VerifiedResourceServer, Message<'a>), Error> {
    let message = Message::parse(&signed.body)?;
    let named = match message.member("resource_server")? {
        RefOr::Reference(id) => RefOr::Reference(id),
        RefOr::Value(ResourceServerKey { key }) => key,
    };
    Ok((service.verify_resource_server(&signed.request(), &named).await?, message))
}

/// Reads a message, once its sender is known. Also returns the room that the message takes.
async fn read<T: DeserializeOwned>(
    service: &Service,
    signed: &Signed,
) -> Result<(VerifiedResourceServer, T, ParsePermit), Error> {
    let (caller, message) = authenticate(service, signed).await?;
    let permit = parse_permit(service, Weight::of_all(message.texts())).await;
    Ok((caller, permit.weight.run(|| message.read())?, permit))
}

async fn introspect(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, request, _permit) = read(&service, &signed).await?;
    Ok(match service.introspect(&caller, request).await? {
        Some(token) => json(&token),
        None => json(&serde_json::json!({"active": false})),
    })
}

async fn register_set(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, request, _permit) = read(&service, &signed).await?;
    Ok(json(&RegisteredSet {
        instance_id: Some(caller.id.clone()),
        resource_reference: service.register_set(caller, request).await?,
        introspection_endpoint: Some(service.settings.public_url.join(INTROSPECT)),
    }))
}

async fn reserve(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, message) = authenticate(&service, &signed).await?;
    let request = split_arguments(message)?;
    Ok(json(&reserve_one(&service, &service.admit_reservations(caller)?, request).await?))
}

async fn reserve_many(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, mut message) = authenticate(&service, &signed).await?;
    let reservations = message.take_messages("reservations", MAX_RESERVATIONS)?;
    let reservations = reservations.into_iter().map(split_arguments).collect::<Result<Vec<_>, _>>()?;
    message.split_off("resource_server");
    if message.texts().next().is_some() {
        return Err(Error::invalid("the only members are `resource_server` and `reservations`").into());
    }
    if !reservations.iter().all(|(one, _)| matches!(&one.resource_server, RefOr::Reference(id) if *id == caller.id)) {
        return Err(Error::invalid("each of `reservations` needs the sender's id in `resource_server`").into());
    }
    let caller = service.admit_reservations(caller)?;
    let decided = join_all(reservations.into_iter().map(|request| reserve_one(&service, &caller, request))).await;
    let result = |decided| match decided {
        Ok(decision) => ReserveResult::Answer(decision),
        Err(error) => ReserveResult::Error(error_object::<ByResourceServer>(error)),
    };
    Ok(json(&ReserveResults { results: decided.into_iter().map(result).collect() }))
}

/// Reads a reserve request but for its arguments, which may be costly to read, and stay a message of their own.
fn split_arguments(mut message: Message) -> Result<(Reserve, Message), Error> {
    let arguments = message.split_off("arguments");
    message.check_small("beside `arguments`, a reservation")?;
    Ok((message.read()?, arguments))
}

/// Reads a call's arguments, and reserves it. Large ones are read only for a token that is live.
async fn reserve_one(
    service: &Service,
    caller: &AdmittedServer,
    (request, arguments): (Reserve, Message<'_>),
) -> Result<ReserveDecision, Error> {
    let weight = Weight::of_all(arguments.texts());
    if weight.is_large() && !service.is_live(caller, &request.access_token).await? {
        return service.reserve(caller, Arc::new(ReserveInput::new(request, None)?)).await;
    }
    let _permit = parse_permit(service, weight).await;
    let input = Arc::new(weight.run(|| match arguments.into_members()?.remove("arguments") {
        None => ReserveInput::new(request, Some(Default::default())),
        Some(Value::Object(members)) => ReserveInput::new(request, Some(members)),
        Some(_) => Err(Error::invalid("`arguments` must be an object")),
    })?);
    let decision = service.reserve(caller, input.clone()).await?;
    // No grant could hold a copy of huge arguments.
    Ok(weight.run(
        move || if weight.is_huge() { decision } else { input.with_required_access(decision, service.clock.now()) },
    ))
}

async fn settle(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, Settle { settlements, .. }, _permit) = read(&service, &signed).await?;
    Ok(json(&Settled { settlements: service.settle(caller, settlements).await? }))
}

async fn describe_operations(State(service): App, signed: Signed) -> ResourceReply {
    let (caller, DescribeOperations { operations, .. }, _permit) = read(&service, &signed).await?;
    service.describe_operations(caller, operations).await?;
    Ok(no_content())
}
