//! The optional parts of RFC 9635 and RFC 9767. Each test's comment lists the requirements that it shows.

mod derived;
mod discovery;
mod formats;
mod interaction;
mod library;
mod profiles;
mod push;
mod sets;
mod subject;
mod tokens;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use agnap::proof::{PrivateKey, digest};
use axum::Router;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{Database, Draft, FormBrowser, Held, Reply, WebPage, World};

const NONCE: &str = "VJLO6A4CATR0KRO";
/// Only a test that would otherwise hang waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The usual parties with passwords and addresses. `photos` is the last table, so more of its settings may follow.
fn parties() -> String {
    World::parties_with_passwords().replace("name = \"alice\"", "name = \"alice\"\nemail = \"alice@example.com\"")
}

/// With more settings for `photos`, and a rule that allows `access`.
async fn world_with(database: Database, photos: &str, access: &Value) -> World {
    World::with_config(database, &format!("{}\n{photos}\n{}", World::PARTIES, World::rule(access))).await
}

fn photo(actions: &[&str]) -> Value {
    json!({"type": "photo-api", "actions": actions})
}

/// A signed grant request of just these members and `client`.
fn request_of(world: &World, key: &PrivateKey, mut body: Value) -> Draft {
    body["client"] = json!({"key": {"proof": "httpsig", "jwk": key.public()}});
    world.draft(Method::POST, "/gnap").json(&body).signed(key)
}

async fn hold(world: &World, key: &PrivateKey, body: Value) -> Held {
    Held { key: key.clone(), response: request_of(world, key, body).send().await.ok() }
}

fn finish(method: &str, uri: &str) -> Value {
    json!({"method": method, "uri": uri, "nonce": NONCE})
}

fn hash_base(world: &World, grant: &Held, interact_ref: &str) -> String {
    let server_nonce = grant.response["interact"]["finish"].as_str().unwrap();
    format!("{NONCE}\n{server_nonce}\n{interact_ref}\n{}", world.grant_endpoint())
}

/// Checks a callback's SHA-256 hash, and continues with its reference.
async fn redeem(world: &World, grant: &mut Held, callback: &Value) -> Reply {
    let interact_ref = callback["interact_ref"].as_str().unwrap();
    assert_eq!(callback["hash"], digest(hash_base(world, grant, interact_ref).as_bytes()));
    grant.send(grant.continuation(world, Method::POST).json(&json!({"interact_ref": interact_ref}))).await
}

/// The query of the client's callback that the browser is sent to.
fn callback_of(page: &WebPage) -> Value {
    let location = page.reply.header("location").unwrap_or_else(|| panic!("no redirect: {page:?}"));
    url::Url::parse(location).unwrap().query_pairs().collect()
}

/// Opens the grant's link and decides. Gives the consent page and what follows it.
async fn decide_by_link(browser: &mut FormBrowser<'_>, grant: &Held, decision: &str) -> (WebPage, WebPage) {
    let consent = browser.open(grant.response["interact"]["redirect"].as_str().unwrap()).await;
    let after = browser.submit(&consent, &[("decision", decision)]).await;
    (consent, after)
}

async fn register(world: &World, server: &str, body: Value) -> Reply {
    world.as_server(server, "register", body).send().await
}

async fn reference_to(world: &World, server: &str, access: &Value) -> Value {
    register(world, server, json!({"access": access})).await.ok()["resource_reference"].take()
}

async fn jwks(world: &World) -> Value {
    world.draft(Method::GET, "/gnap/jwks").send().await.ok()
}

/// One part of a compact JWS or JWE, unverified.
fn part(compact: &str, position: usize) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(compact.split('.').nth(position).unwrap()).unwrap()).unwrap()
}

/// A client's push endpoint, on loopback.
struct Receiver {
    address: SocketAddr,
    pushes: mpsc::UnboundedReceiver<(Method, HeaderMap, Value)>,
    /// The next answers, each with its `Location`. After them, 200.
    answers: Arc<Mutex<VecDeque<(StatusCode, String)>>>,
}

impl Receiver {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (sender, pushes)) = (listener.local_addr().unwrap(), mpsc::unbounded_channel());
        let answers = Arc::<Mutex<VecDeque<(StatusCode, String)>>>::default();
        let script = answers.clone();
        let router = Router::new().fallback(async move |method: Method, headers: HeaderMap, body: String| {
            let (status, location) = script.lock().pop_front().unwrap_or_default();
            sender.send((method, headers, serde_json::from_str(&body).unwrap_or_default())).unwrap();
            (status, [("location", location)]).into_response()
        });
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { address, pushes, answers }
    }

    fn uri(&self) -> String {
        format!("http://{}/push", self.address)
    }

    /// The setting that lets the server call it, and nothing else on loopback.
    fn allowed(&self) -> String {
        format!("outbound_allow = [\"{}\"]\n", self.address)
    }

    async fn next(&mut self) -> Value {
        let (method, headers, body) = tokio::time::timeout(PATIENCE, self.pushes.recv()).await.unwrap().unwrap();
        assert_eq!((method, headers["content-type"].to_str().unwrap()), (Method::POST, "application/json"));
        body
    }
}
