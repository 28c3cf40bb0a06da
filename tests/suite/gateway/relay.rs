//! Stands between a gateway and the real server, to count the gateway's requests and to lose some.

use std::collections::HashMap;
use std::sync::Arc;

use agnap::client::{ResourceServer, Signer};
use agnap::proof::PrivateKey;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Request,
    Answer,
}

#[derive(Clone)]
pub struct Relay {
    pub grant_endpoint: String,
    signer: Signer,
    endpoints: Arc<Value>,
    losses: Arc<Mutex<HashMap<String, Loss>>>,
    seen: Arc<Mutex<Vec<(String, Value, bool)>>>,
}

impl Relay {
    /// It signs again with the gateway's `key`, since a signature names its target.
    pub async fn start(grant_endpoint: url::Url, key: PrivateKey) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let real = ResourceServer::new(grant_endpoint, "tools".to_owned(), key.clone()).discover().await.unwrap();
        let relay = Self {
            grant_endpoint: format!("{url}/gnap"),
            signer: Signer::new(key),
            endpoints: Arc::new(json!(real)),
            losses: Arc::default(),
            seen: Arc::default(),
        };
        let mut discovery = json!(real);
        discovery["grant_request_endpoint"] = json!(relay.grant_endpoint);
        for endpoint in ["introspection", "reservation", "batch_reservation", "settlement", "operations"] {
            discovery[format!("{endpoint}_endpoint")] = json!(format!("{url}/{endpoint}"));
        }
        let router = Router::new()
            .route("/.well-known/gnap-as-rs", get(|| async { Json(discovery) }))
            .route("/{endpoint}", post(forward))
            .with_state(relay.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        relay
    }

    pub fn lose(&self, endpoint: &str, loss: Loss) {
        self.losses.lock().insert(endpoint.to_owned(), loss);
    }

    pub fn mend(&self) {
        self.losses.lock().clear();
    }

    pub fn attempts(&self, endpoint: &str) -> usize {
        self.seen.lock().iter().filter(|(name, ..)| name == endpoint).count()
    }

    /// The requests that the server accepted.
    pub fn delivered(&self, endpoint: &str) -> Vec<Value> {
        let seen = self.seen.lock();
        seen.iter()
            .filter(|(name, _, accepted)| name == endpoint && *accepted)
            .map(|(_, body, _)| body.clone())
            .collect()
    }

    /// Every outcome that the server was told, in order.
    pub fn outcomes(&self) -> Vec<String> {
        let batches = self.delivered("settlement");
        let settlements = batches.iter().flat_map(|batch| batch["settlements"].as_array().unwrap());
        settlements.map(|settlement| settlement["outcome"].as_str().unwrap().to_owned()).collect()
    }
}

async fn forward(State(relay): State<Relay>, Path(endpoint): Path<String>, body: Bytes) -> Response {
    let loss = relay.losses.lock().get(&endpoint).copied();
    let mut answer = None;
    if loss != Some(Loss::Request) {
        let url = relay.endpoints[format!("{endpoint}_endpoint")].as_str().unwrap().parse().unwrap();
        answer = relay.signer.request(Method::POST, url).body("application/json", body.to_vec()).send().await.ok();
    }
    let accepted = answer.as_ref().is_some_and(|answer| answer.status.is_success());
    relay.seen.lock().push((endpoint, serde_json::from_slice(&body).unwrap(), accepted));
    match answer.filter(|_| loss.is_none()) {
        Some(answer) => (answer.status, answer.body).into_response(),
        None => StatusCode::BAD_GATEWAY.into_response(),
    }
}
