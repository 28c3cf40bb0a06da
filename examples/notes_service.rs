//! A Rust service that protects itself with the tower layer, with no gateway in front.
//!
//! In a folder set up by `agnap init`, in place of `agnap gateway`: `cargo run --example notes_service -- tools.jwk`

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use agnap::client::ResourceServer;
use agnap::client::layer::{Guard, GuardLayer, ReservedCall};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Extension, Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// By owner and name.
type Notes = Arc<Mutex<HashMap<(String, String), String>>>;
type Answer = Result<Json<Value>, (StatusCode, Json<Value>)>;

// An argument that was checked and then ignored would make the call another than the one allowed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Write {
    name: String,
    text: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let key_file = std::env::args().nth(1).ok_or("usage: notes_service KEY_FILE")?;
    let key = agnap::files::read_private_key(key_file.as_ref())?;
    let server = ResourceServer::new("http://localhost:4400/gnap".parse()?, "tools".to_owned(), key);
    let guard = Guard::new(server, "http://localhost:4401".parse()?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:4401").await?;
    agnap::listen::serve(listener, router(guard.clone()), agnap::listen::shutdown_signal()).await?;
    guard.flush(Duration::from_secs(10)).await;
    Ok(())
}

pub fn router(guard: Guard) -> Router {
    Router::new()
        .route("/operations/notes.read", post(read))
        .route("/operations/notes.write", post(write))
        .layer(GuardLayer::new(guard).read_only(["notes.read"]).idempotent(["notes.write"]))
        .with_state(Notes::default())
}

async fn read(State(notes): State<Notes>, Extension(reserved): Extension<ReservedCall>) -> Answer {
    let Read { name } = arguments(&reserved)?;
    Ok(Json(json!({ "result": notes.lock().get(&(reserved.owner().to_owned(), name)) })))
}

async fn write(State(notes): State<Notes>, Extension(reserved): Extension<ReservedCall>) -> Answer {
    let Write { name, text } = arguments(&reserved)?;
    notes.lock().insert((reserved.owner().to_owned(), name), text);
    Ok(Json(json!({ "result": null })))
}

/// The layer releases a call that ends in a 400, so the mistake costs the agent nothing.
fn arguments<T: DeserializeOwned>(reserved: &ReservedCall) -> Result<T, (StatusCode, Json<Value>)> {
    serde_json::from_value(reserved.call().arguments.clone().into()).map_err(|cause| {
        let error = json!({ "code": "invalid_request", "description": cause.to_string() });
        (StatusCode::BAD_REQUEST, Json(json!({ "error": error })))
    })
}
