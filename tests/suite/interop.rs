//! Signatures across implementations, against npm's `http-message-signatures` (tests/peers/httpsig.js).

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use agnap::proof::{Algorithm, PrivateKey, sign_request};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::support::{Database, Draft, Held, World, new_key};

fn npm(command: &str, input: &Value) -> Value {
    node("httpsig.js", command, input)
}

/// Runs a script of tests/peers, with JSON in and out.
pub fn node(script: &str, command: &str, input: &Value) -> Value {
    let mut node = Command::new("node")
        .current_dir(std::env::var("AGNAP_TEST_PEERS").expect("tests/run sets AGNAP_TEST_PEERS"))
        .args([script, command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    node.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    let output = node.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn describe(method: &Method, url: &str, headers: &HeaderMap, body: &[u8]) -> Value {
    let headers: BTreeMap<_, _> =
        headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    json!({"method": method.as_str(), "url": url, "headers": headers, "body": str::from_utf8(body).unwrap()})
}

fn signed_by_npm(draft: Draft, key: &Value, digest: &str) -> Draft {
    let request = describe(&draft.method, &draft.url, &draft.headers, &draft.body);
    let headers = npm("sign", &json!({"jwk": key["private"], "digest": digest, "request": request}));
    headers.as_object().unwrap().iter().fold(draft, |draft, (name, value)| draft.header(name, value.as_str().unwrap()))
}

/// A grant's whole life. Between them its requests have content, a token, and both.
async fn live_a_grant(world: &World, key: &Value, proof: Value) {
    let sign = |draft| signed_by_npm(draft, key, proof["content-digest-alg"].as_str().unwrap_or("sha-256"));
    let client = json!({"key": {"proof": proof, "jwk": key["public"]}, "display": {"name": "Zoë"}});
    let body = json!({"client": client, "access_token": {"access": ["read", "write"]}});
    let request = sign(world.draft(Method::POST, "/gnap").json(&body));

    let tampered = request.clone().bytes(body.to_string().replace("Zoë", "Eve"));
    tampered.send().await.refused("invalid_client");
    // Only the response is used: npm does all the signing.
    let mut grant = Held { key: new_key(), response: request.send().await.ok() };
    assert_eq!(world.introspect("tools", grant.token()).await["key"], client["key"]);

    let narrower = json!({"access_token": {"access": ["read"]}});
    grant.response = sign(grant.continuation(world, Method::PATCH).json(&narrower)).send().await.ok();
    grant.response["access_token"] =
        sign(grant.management(world, Method::POST)).send().await.ok()["access_token"].take();
    assert_eq!(world.introspect("tools", grant.token()).await["access"], json!(["read"]));

    sign(grant.continuation(world, Method::DELETE)).send().await.ok();
    assert!(!world.is_active(grant.token()).await);
}

async fn accepts_signatures_by(alg: &str) {
    let key = npm("generate", &json!({"alg": alg}));
    let mut world = World::stopped(Database::Sqlite).await;
    world.write_config(&format!("{}{}", World::PARTIES, World::rule(&json!(["read", "write"]))));
    world.write("bot.pub.jwk", &key["public"].to_string());
    world.start().await.unwrap();

    live_a_grant(&world, &key, json!("httpsig")).await;
    // The object form needs a name from RFC 9421's registry, which has none for PS256.
    if alg != "PS256" {
        for digest in ["sha-256", "sha-512"] {
            let proof = json!({"method": "httpsig", "alg": key["httpsig_alg"], "content-digest-alg": digest});
            live_a_grant(&world, &key, proof).await;
        }
    }
}

macro_rules! accepts_npm_signatures {
    ($($name:ident: $alg:literal),*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs npm peers; run tests/run"]
        async fn $name() {
            accepts_signatures_by($alg).await;
        }
    )*};
}

accepts_npm_signatures! {
    we_accept_eddsa: "EdDSA",
    we_accept_ed25519: "Ed25519",
    we_accept_es256: "ES256",
    we_accept_es384: "ES384",
    we_accept_rs256: "RS256",
    we_accept_ps256: "PS256",
    we_accept_ps512: "PS512"
}

#[test]
#[ignore = "needs npm peers; run tests/run"]
fn npm_verifies_our_signatures() {
    let url = "https://as.example:8443/gnap/continue/a%20b?x=1";
    for algorithm in Algorithm::ALL {
        let key = PrivateKey::generate(algorithm).unwrap();
        for (method, body) in [(Method::POST, r#"{"name": "Zoë"}"#), (Method::DELETE, "")] {
            let mut headers = HeaderMap::from_iter([(AUTHORIZATION, "GNAP token".parse().unwrap())]);
            let now = OffsetDateTime::now_utc();
            sign_request(&key, &method, url, &mut headers, body.as_bytes(), now, Some("nonce")).unwrap();
            let mut input = json!({"jwk": key.public(), "request": describe(&method, url, &headers, body.as_bytes())});
            assert_eq!(npm("verify", &input), true, "{algorithm} {method}");

            input["request"]["headers"]["authorization"] = "GNAP another".into();
            assert_eq!(npm("verify", &input), false, "{algorithm} {method} with another token");
        }
    }
}
