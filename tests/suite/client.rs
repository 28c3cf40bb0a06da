//! The library's clients against a scripted server, for the answers that a healthy one does not give.

use std::collections::VecDeque;
use std::sync::Arc;

use agnap::authority::{Right, parse_access};
use agnap::client::{Agent, ClientError, Grant, ResourceServer, Signer};
use agnap::proof::{Algorithm, BoundKey, PrivateKey, SignedRequest, digest};
use agnap::protocol::{ErrorCode, Finish, GrantRequest, HashMethod};
use axum::body::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

/// In place of a status: the connection is closed without an answer.
const HANG_UP: u16 = 0;

struct Received {
    method: Method,
    uri: String,
    headers: HeaderMap,
    body: Bytes,
}

struct Script {
    origin: String,
    key: PrivateKey,
    answers: Arc<Mutex<VecDeque<(u16, Value)>>>,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Script {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let script = Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            key: PrivateKey::generate(Algorithm::Ed25519).unwrap(),
            answers: Arc::default(),
            received: Arc::default(),
        };
        let (origin, answers, received) = (script.origin.clone(), script.answers.clone(), script.received.clone());
        let answer = move |method, uri: Uri, headers, body| async move {
            received.lock().push(Received { method, uri: format!("{origin}{uri}"), headers, body });
            let (status, body) = answers.lock().pop_front().expect("a request beyond the script");
            if status == HANG_UP {
                std::panic::resume_unwind(Box::new(()));
            }
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], body.to_string())
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        script
    }

    fn then(&self, status: u16, body: Value) -> &Self {
        self.answers.lock().push_back((status, body));
        self
    }

    fn url(&self, path: &str) -> url::Url {
        format!("{}{path}", self.origin).parse().unwrap()
    }

    fn agent(&self) -> Agent {
        Agent::new(self.url("/gnap"), self.key.clone())
    }

    fn continuation(&self, token: &str) -> Value {
        json!({"uri": self.url("/continue"), "access_token": {"value": token}, "wait": 0})
    }

    fn issued(&self, token: &str, expires_in: i64) -> Value {
        let manage = json!({"uri": self.url("/token"), "access_token": {"value": format!("manage-{token}")}});
        let token = json!({"value": token, "access": ["read"], "expires_in": expires_in, "manage": manage});
        json!({"access_token": token, "continue": self.continuation("approved"), "delegation_ref": "ref"})
    }

    /// The token of each request so far, all of which must be validly signed.
    fn tokens(&self) -> Vec<String> {
        let token = |Received { method, uri, headers, body }: &Received| {
            let request = SignedRequest::new(method, uri, headers, body);
            let key = BoundKey::httpsig(self.key.public().clone());
            assert!(request.verify(&key, OffsetDateTime::now_utc(), Duration::HOUR).unwrap().has_nonce());
            request.gnap_token().unwrap().unwrap_or("none").to_owned()
        };
        self.received.lock().iter().map(token).collect()
    }
}

fn read() -> Vec<Right> {
    parse_access(&json!(["read"])).unwrap()
}

#[tokio::test]
async fn a_wait_rides_out_too_fast_and_a_lost_connection() {
    let script = Script::start().await;
    script
        .then(200, json!({"continue": script.continuation("c1"), "interact": {"redirect": "https://as.example/i"}}))
        .then(400, json!({"error": "too_fast", "continue": script.continuation("c2")}))
        .then(HANG_UP, Value::Null)
        .then(200, script.issued("t1", 600));
    let agent = script.agent();
    let mut grant = agent.request(read()).await.unwrap();
    assert_eq!(grant.link(), Some("https://as.example/i"));
    agent.wait(&mut grant).await.unwrap();

    assert_eq!(agent.live_token(&mut grant).await.unwrap().value.expose(), "t1");
    assert_eq!(script.tokens(), ["none", "c1", "c2", "c2"]);
    assert!(script.received.lock()[1..].iter().all(|poll| poll.headers["prefer"] == "wait=25" && poll.body.is_empty()));
}

#[tokio::test]
async fn a_refused_modification_leaves_the_grant_its_token_and_a_continuation() {
    let script = Script::start().await;
    let refusal = json!({"code": "user_denied", "description": "no\n\u{1b}[2J"});
    script
        .then(200, script.issued("t1", 600))
        .then(200, json!({"continue": script.continuation("c2")}))
        .then(403, json!({"error": refusal, "continue": script.continuation("c3")}))
        .then(204, Value::Null);
    let agent = script.agent();
    let mut grant = agent.request(read()).await.unwrap();
    agent.modify(&mut grant, read()).await.unwrap();
    let error = agent.wait(&mut grant).await.unwrap_err();

    assert_eq!(error.code(), Some(ErrorCode::UserDenied));
    assert!(!error.to_string().contains(char::is_control), "{error}");
    assert!(!grant.is_pending() && grant.token().is_some());
    agent.cancel(&grant).await.unwrap();
    assert_eq!(script.tokens(), ["none", "approved", "c2", "c3"]);
}

#[tokio::test]
async fn a_callback_is_used_only_with_the_right_hash() {
    let script = Script::start().await;
    script
        .then(200, json!({"continue": script.continuation("c1"), "interact": {"finish": "theirs"}}))
        .then(200, script.issued("t1", 600));
    let (agent, mut request) = (script.agent(), GrantRequest::interactive(read()));
    let (method, uri) = ("redirect".into(), "https://client.example/back".into());
    request.interact.as_mut().unwrap().finish =
        Some(Finish { method, uri, nonce: "ours".into(), hash_method: HashMethod::Sha256 });
    let mut grant = agent.request_with(request).await.unwrap();
    let hash = digest(format!("ours\ntheirs\nreference\n{}/gnap", script.origin).as_bytes());

    assert!(matches!(agent.wait(&mut grant).await, Err(ClientError::State(_))));
    assert!(matches!(agent.finish(&mut grant, "injected", &hash).await, Err(ClientError::InteractionHash)));
    agent.finish(&mut grant, "reference", &hash).await.unwrap();
    assert!(!grant.is_pending());
    assert_eq!(script.tokens(), ["none", "c1"]);
    assert_eq!(script.received.lock()[1].body, r#"{"interact_ref":"reference"}"#);
}

#[tokio::test]
async fn a_stored_grant_rotates_its_expired_token_once() {
    let script = Script::start().await;
    script.then(200, script.issued("t1", 0)).then(200, script.issued("t2", 600));
    let agent = script.agent();
    let stored = serde_json::to_string(&agent.request(read()).await.unwrap()).unwrap();
    let mut grant: Grant = serde_json::from_str(&stored).unwrap();
    for _ in 0..2 {
        assert_eq!(agent.live_token(&mut grant).await.unwrap().value.expose(), "t2");
    }
    assert_eq!(script.tokens(), ["none", "manage-t1"]);
    assert!(!format!("{grant:?}").contains("t2"));
}

#[tokio::test]
async fn answers_are_bounded_and_redirects_are_not_followed() {
    let script = Script::start().await;
    script.then(200, json!("x".repeat(98))).then(200, json!("x".repeat(99))).then(307, Value::Null);
    let signer = Signer::new(script.key.clone());
    let get = || signer.request(Method::GET, script.url("/a?b=c#d")).response_limit(100).fetch::<Value>();

    get().await.unwrap();
    assert!(matches!(get().await, Err(ClientError::TooLarge { limit: 100, .. })));
    assert!(matches!(get().await, Err(ClientError::Status { status: StatusCode::TEMPORARY_REDIRECT, .. })));
    assert_eq!(script.tokens().len(), 3);
}

#[tokio::test]
async fn a_resource_server_discovers_until_it_succeeds_and_then_no_more() {
    let script = Script::start().await;
    let discovery = |grant_endpoint| {
        let other = script.url("/other");
        json!({
            "grant_request_endpoint": script.url(grant_endpoint), "introspection_endpoint": script.url("/introspect"),
            "reservation_endpoint": other, "settlement_endpoint": other, "operations_endpoint": other, "jwks_uri": other,
        })
    };
    script.then(503, Value::Null).then(200, discovery("/tenant/gnap")).then(200, discovery("/gnap"));
    script.then(200, json!({"active": false})).then(200, json!({"active": true}));
    let server = ResourceServer::new(script.url("/gnap"), "tools".into(), script.key.clone());

    assert!(server.introspect("t", None).await.unwrap_err().is_transient());
    assert!(server.introspect("t", None).await.unwrap_err().to_string().contains("/tenant/gnap"));
    assert!(server.introspect("t", None).await.unwrap().is_none());
    assert!(matches!(server.introspect("t", None).await, Err(ClientError::InvalidResponse { .. })));
    assert_eq!(script.received.lock()[4].uri, script.url("/introspect").as_str());
}
