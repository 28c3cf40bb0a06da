//! A service on loopback that records what reaches it.

use std::sync::Arc;

use axum::Router;
use axum::body::{Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Received {
    /// Such as `GET /issues?state=open`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

type Reply = Arc<dyn Fn(&Received) -> Response + Send + Sync>;

#[derive(Clone)]
pub struct Recorder {
    pub url: String,
    received: watch::Sender<Vec<Received>>,
    reply: Arc<Mutex<Reply>>,
    holding: watch::Sender<bool>,
}

impl Recorder {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let recorder = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            received: watch::Sender::default(),
            reply: Arc::new(Mutex::new(Arc::new(|_| axum::Json(json!({"ok": true})).into_response()))),
            holding: watch::Sender::default(),
        };
        let router = Router::new().fallback(record).with_state(recorder.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        recorder
    }

    pub fn reply<R: IntoResponse>(&self, reply: impl Fn(&Received) -> R + Send + Sync + 'static) {
        *self.reply.lock() = Arc::new(move |received| reply(received).into_response());
    }

    pub fn reply_status(&self, status: u16) {
        self.reply(move |_| (StatusCode::from_u16(status).unwrap(), "the service's own words"));
    }

    /// While it holds, requests are recorded and not answered.
    pub fn hold(&self, holding: bool) {
        self.holding.send_replace(holding);
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.borrow().clone()
    }

    pub fn last(&self) -> Received {
        self.received().pop().expect("nothing arrived")
    }

    pub fn lines(&self) -> Vec<String> {
        self.received().into_iter().map(|received| received.line).collect()
    }

    pub fn count(&self) -> usize {
        self.received.borrow().len()
    }

    pub async fn arrival(&self, count: usize) {
        self.received.subscribe().wait_for(|received| received.len() >= count).await.unwrap();
    }
}

async fn record(State(recorder): State<Recorder>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let received = Received { line: format!("{} {}", parts.method, parts.uri), headers: parts.headers, body };
    recorder.received.send_modify(|all| all.push(received.clone()));
    recorder.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
    let reply = recorder.reply.lock().clone();
    reply(&received)
}
