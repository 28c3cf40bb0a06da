//! A bare axum server, which is this executable run again: the floor, and the service behind the gateway.

use std::env;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use crate::measure::{Measurement, Target};
use crate::options::Load;
use crate::process::{Process, READY_PATH, free_address};
use crate::request::{Endpoint, Expected, content_type};

pub const SERVICE_PATH: &str = "/comments";
pub const SERVICE_ANSWER: &str = r#"{"posted":true}"#;
const FLOOR_PATH: &str = "/verify";

/// Both processes derive the same key, which protects nothing.
fn floor_key() -> Result<Ed25519KeyPair> {
    Ok(Ed25519KeyPair::from_seed_unchecked(&[1; 32])?)
}

#[tokio::main]
pub async fn serve(address: SocketAddr) -> Result<()> {
    let key = ParsedPublicKey::new(&ED25519, floor_key()?.public_key())?;
    let router = Router::new()
        .route(READY_PATH, get(async || ()))
        .route(FLOOR_PATH, post(verify))
        .route(SERVICE_PATH, post(async |_: Bytes| json_answer(SERVICE_ANSWER)))
        .with_state(Arc::new(key));
    let listener = tokio::net::TcpListener::bind(address).await?;
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).await?)
}

async fn verify(
    State(key): State<Arc<ParsedPublicKey>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse, StatusCode> {
    headers
        .get("signature")
        .and_then(|signature| key.verify_sig(&body, &BASE64_STANDARD.decode(signature).ok()?).ok())
        .map(|()| json_answer(r#"{"active":true}"#))
        .ok_or(StatusCode::UNAUTHORIZED)
}

fn json_answer(body: &'static str) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], body)
}

pub async fn start() -> Result<Process> {
    let address = free_address()?;
    let mut command = Command::new(env::current_exe().context("could not find this executable")?);
    Process::start(command.arg(format!("--serve-bare={address}")), address, READY_PATH).await
}

/// The least that a signed request can cost: HTTP, and one Ed25519 check.
pub async fn measure_floor(load: Load) -> Result<Measurement> {
    let (server, key) = (start().await?, floor_key()?);
    let endpoint = Endpoint::post(server.address, FLOOR_PATH);
    let signed = || {
        let body = json!({"resource_server": "tools", "access_token": agnap::random::id()}).to_string();
        let mut headers = content_type("application/json");
        headers.insert("signature", BASE64_STANDARD.encode(key.sign(body.as_bytes())).try_into()?);
        Ok(vec![endpoint.request(&headers, body.as_bytes(), Expected::ACTIVE)?])
    };
    Target::alone(&server).measure(load, signed).await
}
