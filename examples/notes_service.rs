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
use serde_json::{Value, json};

/// By owner and name.
type Notes = Arc<Mutex<HashMap<(String, String), String>>>;
type Answer = Result<Json<Value>, (StatusCode, Json<Value>)>;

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
        .layer(GuardLayer::new(guard))
        .with_state(Notes::default())
}

async fn read(State(notes): State<Notes>, Extension(reserved): Extension<ReservedCall>) -> Answer {
    let key = (reserved.owner().to_owned(), text(&reserved, "name")?);
    Ok(Json(json!({ "result": notes.lock().get(&key) })))
}

async fn write(State(notes): State<Notes>, Extension(reserved): Extension<ReservedCall>) -> Answer {
    let key = (reserved.owner().to_owned(), text(&reserved, "name")?);
    notes.lock().insert(key, text(&reserved, "text")?);
    Ok(Json(json!({ "result": null })))
}

/// The layer releases a call that ends in a 400, so the mistake costs the agent nothing.
fn text(reserved: &ReservedCall, argument: &str) -> Result<String, (StatusCode, Json<Value>)> {
    reserved.call().arguments.get(argument).and_then(Value::as_str).map(str::to_owned).ok_or_else(|| {
        let error = json!({ "code": "invalid_request", "description": format!("`{argument}` must be a string") });
        (StatusCode::BAD_REQUEST, Json(json!({ "error": error })))
    })
}
