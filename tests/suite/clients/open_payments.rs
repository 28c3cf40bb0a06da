//! The Open Payments endpoint: npm's `@interledger/open-payments` works there, and nothing else is loosened.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use agnap::proof::{PrivateKey, sha256};
use aws_lc_rs::digest::{SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use serde_json::{Value, json};

use super::approve_at;
use crate::interop::node;
use crate::support::{Database, Draft, World, new_key, on_both, operation};

fn quote() -> Value {
    json!([{"type": "quote", "actions": ["create", "read"]}])
}

/// `bot` has a rule for quotes and for an operation. `settings` go first.
fn config(settings: &str) -> String {
    let types = r#"rights = ["read", "quote", "outgoing-payment""#;
    let parties = World::parties_with_passwords().replace(r#"rights = ["read""#, types);
    let rule = World::rule(&json!([quote()[0], operation("issues.list", json!({}), None), "read"]));
    format!("{settings}\n{parties}{rule}")
}

/// A wallet on loopback that publishes `key`, and counts its visits.
async fn wallet(key: &PrivateKey) -> (String, Arc<AtomicUsize>) {
    let (set, visits) = (json!({"keys": [new_key().public(), key.public()]}), Arc::new(AtomicUsize::new(0)));
    let counted = visits.clone();
    let serve = async move || {
        counted.fetch_add(1, Ordering::SeqCst);
        axum::Json(set)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}/shop", listener.local_addr().unwrap());
    let router = axum::Router::new().route("/shop/jwks.json", axum::routing::get(serve));
    tokio::spawn(async move { axum::serve(listener, router).await });
    (address, visits)
}

/// Signs with SHA-512 digests, as the dialect's clients do. They add no `parameters`.
fn sign(mut draft: Draft, key: &PrivateKey, parameters: &str) -> Draft {
    let mut covered = vec![("@method", draft.method.to_string()), ("@target-uri", draft.url.clone())];
    covered.extend(draft.headers.get("authorization").map(|token| ("authorization", token.to_str().unwrap().into())));
    if !draft.body.is_empty() {
        let value = format!("sha-512=:{}:", STANDARD.encode(digest(&SHA512, &draft.body)));
        draft = draft.header("content-digest", &value);
        covered.push(("content-digest", value));
    }
    let names: Vec<_> = covered.iter().map(|(name, _)| format!("\"{name}\"")).collect();
    let (kid, created) = (key.public().kid(), draft.now.unix_timestamp());
    let input = format!("({});keyid=\"{kid}\";created={created}{parameters}", names.join(" "));
    let lines: Vec<_> = covered.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect();
    let signature = key.sign(format!("{}\n\"@signature-params\": {input}", lines.join("\n")).as_bytes()).unwrap();
    draft
        .header("signature-input", &format!("sig1={input}"))
        .header("signature", &format!("sig1=:{}:", STANDARD.encode(signature)))
}

const TAGGED: &str = ";tag=\"gnap\"";

fn request(world: &World, client: Value, access: Value) -> Draft {
    world.draft(Method::POST, "/open-payments").json(&json!({"client": client, "access_token": {"access": access}}))
}

fn text<'a>(response: &'a Value, pointer: &str) -> &'a str {
    response.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no {pointer} in {response}"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs npm peers; run tests/run"]
async fn the_npm_client_lives_a_whole_grant() {
    let world =
        World::with_config(Database::Sqlite, &config("open_payments = true\noutbound_allow = [\"127.0.0.1/32\"]"))
            .await;
    let (key, endpoint) = (world.key("bot"), json!({"url": format!("{}/open-payments", world.url)}));
    let (address, visits) = wallet(&key).await;
    let sdk = |call: &str, args: Value| {
        node("open-payments.js", call, &json!({"jwk": key.to_jwk(), "wallet": address, "args": args}))
    };
    let continuing = |grant: &Value| json!({"url": grant["continue"]["uri"], "accessToken": grant["continue"]["access_token"]["value"]});
    let managing = |grant: &Value| json!([{"url": grant["access_token"]["manage"], "accessToken": grant["access_token"]["value"]}]);
    let is_active = async |grant: &Value| world.is_active(text(grant, "/access_token/value")).await;

    let limits = json!({"debitAmount": {"value": "500", "assetCode": "USD", "assetScale": 2}});
    let access = json!([{"type": "outgoing-payment", "actions": ["create"], "identifier": "https://wallet.example/alice", "limits": limits}]);
    let finish = json!({"method": "redirect", "uri": "https://shop.example/done", "nonce": "shop-nonce"});
    let pending = sdk(
        "grant.request",
        json!([endpoint, {"access_token": {"access": access}, "interact": {"start": ["redirect"], "finish": finish}}]),
    );
    let callback = approve_at(&world, text(&pending, "/interact/redirect")).await;
    let base = ["shop-nonce", text(&pending, "/interact/finish"), &callback["interact_ref"], text(&endpoint, "/url")];
    assert_eq!(callback["hash"], STANDARD.encode(sha256(base.join("\n").as_bytes())));

    let issued = sdk("grant.continue", json!([continuing(&pending), {"interact_ref": callback["interact_ref"]}]));
    assert_eq!(world.introspect("tools", text(&issued, "/access_token/value")).await["access"], access);
    let rotated = sdk("token.rotate", managing(&issued));
    assert_eq!((is_active(&issued).await, is_active(&rotated).await), (false, true));
    // The client sends no nonce, so within the same second this would be refused as a replay.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(sdk("token.rotate", managing(&issued)), json!({"refused": "invalid_rotation"}));
    assert_eq!(sdk("token.revoke", managing(&rotated)), Value::Null);
    assert!(!is_active(&rotated).await);

    let direct = sdk("grant.request", json!([endpoint, {"access_token": {"access": quote()}}, {"jwk": key.public()}]));
    assert!(is_active(&direct).await);
    assert_eq!(sdk("grant.cancel", json!([continuing(&direct)])), Value::Null);
    assert!(!is_active(&direct).await);
    assert_eq!(visits.load(Ordering::SeqCst), 1);
}

on_both! {
    async fn the_endpoint_is_off_by_default(database) {
        let world = World::with_config(database, &config("")).await;
        let key = world.key("bot");
        sign(request(&world, json!({"jwk": key.public()}), quote()), &key, "").send().await.refused("not_found");
    }

    async fn a_grant_made_in_the_dialect_gets_no_leniency_at_the_strict_routes(database) {
        let world = World::with_config(database, &config("open_payments = true")).await;
        let key = world.key("bot");
        let opening = sign(request(&world, json!({"jwk": key.public()}), quote()), &key, "");
        let grant = opening.send().await.ok();
        opening.send().await.refused("invalid_client");
        let (token, manage) = (text(&grant, "/access_token/value"), text(&grant, "/access_token/manage"));
        let (next, uri) = (text(&grant, "/continue/access_token/value"), text(&grant, "/continue/uri"));
        let (strict_manage, sealed) = manage.rsplit_once('/').unwrap();
        let strict = |method, uri: &str, token| world.draft(method, &uri.replace("/open-payments/", "/gnap/")).token(token);
        for credential in [token, sealed, next] {
            sign(strict(Method::POST, strict_manage, credential), &key, "").send().await.refused("invalid_client");
            sign(strict(Method::POST, strict_manage, credential), &key, TAGGED).send().await.refused("invalid_rotation");
            sign(strict(Method::DELETE, strict_manage, credential), &key, TAGGED).send().await.refused("invalid_request");
            sign(strict(Method::DELETE, uri, credential), &key, TAGGED).send().await.refused("invalid_continuation");
        }
        assert_eq!(sign(world.draft(Method::PATCH, uri).token(next), &key, "").send().await.status, 405);

        let rotation = world.draft(Method::POST, manage).token(token);
        sign(rotation.clone(), &new_key(), "").send().await.refused("invalid_client");
        sign(rotation.clone(), &key, ";tag=\"other\"").send().await.refused("invalid_client");
        assert!(world.is_active(token).await);
        let rotated = sign(rotation, &key, "").send().await.ok();
        sign(world.draft(Method::DELETE, manage).token(token), &key, "").send().await.refused("invalid_request");
        assert!(world.is_active(text(&rotated, "/access_token/value")).await);

        let early = sign(world.draft(Method::POST, uri).token(next), &key, "").send().await;
        early.refused("too_fast");
        assert_eq!(early.json["continue"], grant["continue"]);
    }

    async fn strict_requests_and_grants_get_no_leniency_anywhere(database) {
        let world = World::with_config(database, &config("open_payments = true")).await;
        let key = world.key("bot");
        let proof = json!({"method": "httpsig", "alg": "ed25519", "content-digest-alg": "sha-512"});
        let at_strict = |client| Draft { url: world.grant_endpoint(), ..request(&world, client, quote()) };
        let opening = at_strict(json!({"key": {"proof": proof, "jwk": key.public()}}));
        assert!(sign(opening.clone(), &key, "").send().await.refused("invalid_client").contains("tag"));
        sign(at_strict(json!({"jwk": key.public()})), &key, TAGGED).send().await.refused("invalid_request");
        let (address, visits) = wallet(&key).await;
        sign(at_strict(json!(address)), &key, TAGGED).send().await.refused("invalid_client");
        assert_eq!(visits.load(Ordering::SeqCst), 0);

        let grant = sign(opening, &key, TAGGED).send().await.ok();
        let cancel = |uri: &str| world.draft(Method::DELETE, uri).token(text(&grant, "/continue/access_token/value"));
        let uri = text(&grant, "/continue/uri");
        sign(cancel(uri), &key, "").send().await.refused("invalid_client");
        sign(cancel(&uri.replace("/gnap/", "/open-payments/")), &key, "").send().await.refused("invalid_continuation");
        let (token, management) = (text(&grant, "/access_token/value"), text(&grant, "/access_token/manage/access_token/value"));
        let uri = format!("{}/{management}", text(&grant, "/access_token/manage/uri").replace("/gnap/", "/open-payments/"));
        sign(world.draft(Method::POST, &uri).token(token), &key, "").send().await.refused("invalid_rotation");
        assert!(world.is_active(token).await);
    }

    async fn the_dialect_issues_only_its_own_types(database) {
        let world = World::with_config(database, &config("open_payments = true")).await;
        let (key, item) = (world.key("bot"), operation("issues.list", json!({}), None));
        let client = json!({"jwk": key.public()});
        for access in [json!([item]), json!([quote()[0], item]), json!(["read"]), json!(vec![&quote()[0]; 4])] {
            sign(request(&world, client.clone(), access), &key, "").send().await.refused("invalid_request");
        }
        let body = json!({"client": client, "access_token": {"access": quote()}, "standing_access": true});
        let grant = sign(world.draft(Method::POST, "/open-payments").json(&body), &key, "").send().await.ok();
        assert_eq!(grant["access_token"]["access"], quote());
    }

    async fn a_wallet_is_fetched_only_where_outbound_calls_may_go(database) {
        let mut world = World::with_config(database, &config("open_payments = true")).await;
        let key = world.key("bot");
        let (address, visits) = wallet(&key).await;
        let ask = async |world: &World, wallet: &str, key: &PrivateKey| {
            sign(request(world, json!({"walletAddress": wallet}), quote()), key, "").send().await
        };
        assert!(ask(&world, &address, &key).await.refused("invalid_client").contains("outbound_allow"));
        assert_eq!(visits.load(Ordering::SeqCst), 0);

        world.reconfigure(&config("open_payments = true\noutbound_allow = [\"127.0.0.1/32\"]")).await;
        assert!(world.is_active(text(&ask(&world, &address, &key).await.ok(), "/access_token/value")).await);
        assert!(ask(&world, &address, &new_key()).await.refused("invalid_client").contains("keyid"));
        assert!(ask(&world, &format!("{address}/jwks.json?"), &key).await.refused("invalid_client").contains("query"));
        assert_eq!(visits.load(Ordering::SeqCst), 2);
    }
}
