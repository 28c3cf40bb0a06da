//! Single sign-on against a provider that says whatever the test wants. `browser.rs` meets a real one.

use std::collections::HashMap;
use std::sync::Arc;

use agnap::proof::{PrivateKey, digest, jws};
use agnap::server::{Clock, Config, Server};
use axum::routing::{get, post as on_post};
use axum::{Form, Json, Router};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{add_key, as_admin, is_signed_in, parties, post, serve, set_disabled, start_error};
use crate::support::{Database, FormBrowser, PASSWORD, WebPage, World, new_key, on_both};

struct Provider {
    issuer: String,
    key: PrivateKey,
    /// By code: the PKCE challenge, and the ID token.
    codes: Arc<Mutex<HashMap<String, (String, String)>>>,
}

impl Provider {
    async fn start() -> Self {
        let (key, codes) = (new_key(), Arc::<Mutex<HashMap<String, (String, String)>>>::default());
        let (mut jwk, issued) = (key.public().to_jwk(), codes.clone());
        jwk.as_object_mut().unwrap().remove("alg");
        let token = async move |Form(form): Form<HashMap<String, String>>| {
            let (challenge, id_token) = issued.lock().remove(&form["code"]).unwrap();
            assert_eq!(digest(form["code_verifier"].as_bytes()), challenge);
            Json(json!({"id_token": id_token, "access_token": "unused"}))
        };
        let issuer = serve(|url| {
            let metadata = json!({
                "issuer": url, "authorization_endpoint": format!("{url}/authorize"),
                "token_endpoint": format!("{url}/token"), "jwks_uri": format!("{url}/jwks"),
            });
            Router::new()
                .route("/.well-known/openid-configuration", get(Json(metadata)))
                .route("/jwks", get(Json(json!({"keys": [{"kty": "other"}, jwk]}))))
                .route("/token", on_post(token))
        });
        Self { issuer: issuer.await, key, codes }
    }

    /// `tools` also serves the group `staff`, and `dave`, who is not an owner yet.
    fn config(&self, more: &str) -> String {
        let parties = parties().replace(r#"["alice", "bob"]"#, r#"["alice", "bob", "dave", "group:staff"]"#);
        format!("{parties}\n[oidc]\nissuer = \"{}\"\nclient_id = \"agnap\"\n{more}", self.issuer)
    }

    /// Begins a sign-in, and gives the `code` and `state` that the provider would send back.
    async fn authorize(
        &self,
        world: &World,
        browser: &mut FormBrowser<'_>,
        claims: &Value,
        key: &PrivateKey,
    ) -> [String; 2] {
        let started = post(browser, "/sign-in/oidc", &[("next", "/owner/account")]).await;
        let url: url::Url = started.reply.header("location").unwrap().parse().unwrap();
        let query: HashMap<_, _> = url.query_pairs().into_owned().collect();
        let now = world.now().unix_timestamp();
        let mut all =
            json!({"iss": self.issuer, "aud": "agnap", "exp": now + 60, "auth_time": now, "nonce": query["nonce"]});
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let code = agnap::random::id();
        self.codes.lock().insert(code.clone(), (query["code_challenge"].clone(), jws::sign(key, "JWT", &all).unwrap()));
        [code, query["state"].clone()]
    }

    async fn sign_in<'a>(&self, world: &'a World, claims: &Value) -> (FormBrowser<'a>, u16) {
        let mut browser = FormBrowser::new(world);
        let back = self.authorize(world, &mut browser, claims, &self.key).await;
        let status = finish(&mut browser, &back, "").await.reply.status;
        (browser, status)
    }
}

async fn finish(browser: &mut FormBrowser<'_>, [code, state]: &[String; 2], origin_key: &str) -> WebPage {
    post(browser, "/sign-in/oidc/callback", &[("code", code), ("state", state), ("origin_key", origin_key)]).await
}

async fn provided_owners(world: &World) -> Vec<Value> {
    let list = as_admin(world, Method::GET, "/owners", None).await.ok();
    list["owners"].as_array().unwrap().iter().filter(|owner| owner["single_sign_on"] == true).cloned().collect()
}

/// The token of an unknown client's request for `read`, which this browser's owner approves.
async fn grant(world: &World, browser: &mut FormBrowser<'_>) -> String {
    let mut agent = world.request(&new_key(), &json!(["read"]), json!({"interact": {"start": ["redirect"]}})).await;
    browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;
    let decision = json!({"decision": "approve", "revision": 1});
    world.as_owner("carol", Method::POST, &format!("/grants/{}/decision", agent.id()), Some(decision)).await.ok();
    agent.poll(world).await.ok();
    assert!(world.is_active(agent.token()).await);
    agent.token().to_owned()
}

fn carol(groups: &[&str]) -> Value {
    json!({"sub": "c-1", "preferred_username": "carol@corp.example", "groups": groups})
}

on_both! {
    async fn losing_a_group_ends_what_it_allowed(database) {
        let provider = Provider::start().await;
        let world = World::with_config(database, &provider.config("")).await;
        let (mut browser, _) = provider.sign_in(&world, &carol(&["staff"])).await;
        add_key(&world, &mut browser, "carol").await;
        let token = grant(&world, &mut browser).await;

        provider.sign_in(&world, &carol(&["visitors"])).await;
        assert!(!world.is_active(&token).await);
        provider.sign_in(&world, &carol(&["staff"])).await;
        assert!(!world.is_active(&token).await);

        world.advance(29 * 86_400);
        world.clean_up().await;
        assert_eq!(provided_owners(&world).await[0]["resource_servers"], json!(["tools"]));
        world.advance(2 * 86_400);
        world.clean_up().await;
        assert_eq!(provided_owners(&world).await[0]["resource_servers"], json!([]));
    }

    async fn a_missing_groups_claim_is_not_an_empty_one(database) {
        for (setting, status) in [("", 303), ("allowed_groups = [\"staff\"]", 403)] {
            let provider = Provider::start().await;
            let world = World::with_config(database, &provider.config(setting)).await;
            let (mut browser, _) = provider.sign_in(&world, &carol(&["staff"])).await;
            add_key(&world, &mut browser, "carol").await;
            let token = grant(&world, &mut browser).await;
            world.advance(5);
            assert_eq!(provider.sign_in(&world, &json!({"sub": "c-1", "_claim_names": {"groups": "src1"}})).await.1, status);
            assert!(world.is_active(&token).await && is_signed_in(&mut browser).await);

            // It confirms nothing either.
            world.advance(29 * 86_400);
            provider.sign_in(&world, &json!({"sub": "c-1"})).await;
            world.advance(2 * 86_400);
            world.clean_up().await;
            assert_eq!(provided_owners(&world).await[0]["groups"], json!([]));
        }
    }

    async fn a_sign_in_without_auth_time_is_not_a_recent_one(database) {
        let provider = Provider::start().await;
        let world = World::with_config(database, &provider.config("")).await;
        let (mut browser, _) = provider.sign_in(&world, &carol(&["staff"])).await;
        world.advance(3600);
        for (auth_time, status) in [(Value::Null, 403), (json!(world.now().unix_timestamp()), 303)] {
            let back = provider.authorize(&world, &mut browser, &json!({"sub": "c-1", "auth_time": auth_time}), &provider.key).await;
            finish(&mut browser, &back, "").await;
            assert_eq!(add_key(&world, &mut browser, "carol").await, status);
        }
    }

    /// Promise 7: a grant holds for just as long as its resource server has listed its owner, in any way, without a break.
    async fn a_grant_lasts_while_any_entry_lists_its_owner(database) {
        use rand::{RngExt, SeedableRng};
        let (provider, mut random) = (Provider::start().await, rand::rngs::StdRng::seed_from_u64(7));
        let world = World::with_config(database, &provider.config("").replace(r#"["read", "write"]"#, "[]")).await;
        let (mut browser, _) = provider.sign_in(&world, &carol(&[])).await;
        add_key(&world, &mut browser, "carol").await;
        let server = json!({"key": world.key("mail").public(), "owners": ["carol"], "rights": ["read"]});
        as_admin(&world, Method::PUT, "/resource-servers/mail", Some(server)).await.ok();
        world.add_rule("carol", "reader", "reader", &json!(["read"])).await.ok();
        let (mut listed, mut groups, mut tokens) = (vec!["carol"], vec![], Vec::<(String, bool)>::new());
        for step in 0..40 {
            let mut some = |all: &[&'static str]| Vec::from_iter(all.iter().copied().filter(|_| random.random_bool(0.35)));
            if step % 3 == 0 {
                groups = some(&["a", "b"]);
                provider.sign_in(&world, &carol(&groups)).await;
            } else {
                listed = some(&["carol", "*", "group:a", "group:b", "alice"]);
                as_admin(&world, Method::PUT, "/resource-servers/mail/owners", Some(json!({"owners": listed}))).await.ok();
            }
            let is_listed = listed.iter().any(|it| ["carol", "*"].contains(it) || groups.iter().any(|group| *it == format!("group:{group}")));
            tokens.iter_mut().for_each(|(_, is_live)| *is_live &= is_listed);
            tokens.push((world.request(&world.key("reader"), &json!(["read"]), json!({})).await.token().to_owned(), is_listed));
            for (token, is_live) in tokens.iter().rev().take(4) {
                assert_eq!(world.introspect("mail", token).await["active"], *is_live, "step {step}: {listed:?} {groups:?}");
            }
        }
    }

    async fn a_providers_user_takes_over_nobody(database) {
        let provider = Provider::start().await;
        let config = provider.config("").replace("admin = true", "admin = true\nemail = \"bob@example.com\"");
        let mut world = World::with_config(database, &config).await;
        for (subject, name) in [("1", "bob"), ("2", "Bob"), ("3", "dave"), ("4", "group:staff"), ("5", "*"), ("1", "renamed")] {
            let claims = json!({"sub": subject, "preferred_username": name, "email": "bob@example.com", "email_verified": subject == "1"});
            let (mut browser, status) = provider.sign_in(&world, &claims).await;
            assert_eq!((status, browser.open("/owner/admin/owners").await.reply.status), (303, 403));
            assert_eq!(post(&mut browser, "/owner/account/password", &[("new_password", "long enough to pass")]).await.reply.status, 409);
        }
        let owners = provided_owners(&world).await;
        assert_eq!(owners.len(), 5);
        assert!(owners.iter().all(|owner| owner["resource_servers"] == json!([])), "{owners:?}");
        assert_eq!(owners.iter().filter(|owner| owner["email"].is_string()).count(), 1);

        provider.sign_in(&world, &carol(&[])).await;
        set_disabled(&world, "carol", true).await;
        assert_eq!(provider.sign_in(&world, &carol(&[])).await.1, 403);

        let other = Provider::start().await;
        world.reconfigure(&other.config("")).await;
        assert_eq!(other.sign_in(&world, &carol(&[])).await.1, 303);
        assert_eq!(provided_owners(&world).await.len(), 7, "the same subject of another issuer is somebody else");
        world.stop().await;
        assert!(start_error(&mut world, &(other.config("") + "[[owner]]\nname = \"carol\"")).await.contains("through the provider"));
    }

    async fn only_the_allowed_groups_sign_in(database) {
        let provider = Provider::start().await;
        let world = World::with_config(database, &provider.config("allowed_groups = [\"agents\"]")).await;
        assert_eq!(provider.sign_in(&world, &carol(&["staff"])).await.1, 403);
        assert!(provided_owners(&world).await.is_empty());
        let (mut browser, _) = provider.sign_in(&world, &carol(&["agents", "staff"])).await;
        add_key(&world, &mut browser, "carol").await;
        let token = grant(&world, &mut browser).await;
        let front_end = world.as_owner("carol", Method::POST, "/front-ends", Some(json!({"name": "desk"}))).await.ok();
        let inbox = (world.draft(Method::POST, "/owner/agui").json(&json!({"threadId": "inbox", "runId": "1", "messages": []})))
            .header("authorization", &format!("Bearer {}", front_end["token"].as_str().unwrap()));
        assert_eq!(inbox.send().await.status, 200);
        let rule = json!({"name": "carols", "key": new_key().public(), "access": ["read"]});
        world.as_owner("carol", Method::POST, "/rules", Some(rule)).await.ok();

        assert_eq!(provider.sign_in(&world, &carol(&["staff"])).await.1, 403);
        inbox.send().await.refused("invalid_owner");
        assert!(!world.is_active(&token).await && !is_signed_in(&mut browser).await);
        world.as_owner("carol", Method::GET, "/grants", None).await.refused("invalid_owner");

        let (mut browser, _) = provider.sign_in(&world, &carol(&["agents", "staff"])).await;
        add_key(&world, &mut browser, "carol").await;
        inbox.send().await.refused("invalid_owner");
        assert_eq!(world.as_owner("carol", Method::GET, "/rules/carols", None).await.ok()["suspended"], true);
        assert!(world.bot_grant(&json!(["read"])).await.is_issued());
    }

    async fn a_sign_in_ends_once_and_in_the_browser_that_began_it(database) {
        let provider = Provider::start().await;
        let world = World::with_config(database, &provider.config("")).await;
        let mut browser = FormBrowser::new(&world);
        let back = provider.authorize(&world, &mut browser, &carol(&[]), &provider.key).await;
        assert_eq!(finish(&mut FormBrowser::new(&world), &back, "").await.reply.status, 403);
        assert_eq!(finish(&mut browser, &back, "the same cookie with another key").await.reply.status, 403);
        let before = browser.cookie.clone();
        assert!(finish(&mut browser, &back, "").await.reply.header("location").unwrap().ends_with("/owner/account"));
        browser.cookie = before;
        assert_eq!(finish(&mut browser, &back, "").await.reply.status, 403);

        let back = provider.authorize(&world, &mut browser, &carol(&[]), &provider.key).await;
        world.advance(601);
        assert_eq!(finish(&mut browser, &back, "").await.reply.status, 403);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_wrong_id_token_signs_nobody_in() {
    let provider = Provider::start().await;
    let world = World::with_config(Database::Sqlite, &provider.config("")).await;
    let wrong = [
        ("iss", json!("https://other.example")),
        ("aud", json!("other")),
        ("aud", json!(["agnap", "other"])),
        ("azp", json!("other")),
        ("exp", json!(world.now().unix_timestamp() - 121)),
        ("nonce", json!("other")),
        ("nonce", Value::Null),
        ("sub", json!("")),
    ];
    for (claim, value) in wrong {
        let mut claims = carol(&[]);
        claims[claim] = value;
        assert_eq!(provider.sign_in(&world, &claims).await.1, 503, "{claims}");
    }
    let mut forger = new_key().to_jwk();
    forger["kid"] = provider.key.public().kid().into();
    let mut browser = FormBrowser::new(&world);
    let back = provider.authorize(&world, &mut browser, &carol(&[]), &PrivateKey::from_jwk(&forger).unwrap()).await;
    assert_eq!(finish(&mut browser, &back, "").await.reply.status, 503);
    assert!(provided_owners(&world).await.is_empty());

    let mut long_ago = carol(&[]);
    long_ago["auth_time"] = json!(world.now().unix_timestamp() - 3600);
    let (mut browser, status) = provider.sign_in(&world, &long_ago).await;
    assert_eq!((status, add_key(&world, &mut browser, "carol").await), (303, 403));
    assert!(post(&mut browser, "/sign-in/oidc", &[]).await.reply.header("location").unwrap().contains("max_age="));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_providers_user_who_comes_first_is_not_the_first_owner() {
    let (provider, mut world) = (Provider::start().await, World::stopped(Database::Sqlite).await);
    let file = world.write_config(&format!("[oidc]\nissuer = \"{}\"\nclient_id = \"agnap\"", provider.issuer));
    world.start().await.unwrap();
    let (mut early, _) = provider.sign_in(&world, &carol(&[])).await;
    assert_eq!(early.open("/owner/admin/owners").await.reply.status, 403);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let next_start = Server::open(Config::load(&file).unwrap(), listener, Clock::system()).await.unwrap();
    let mut browser = FormBrowser::new(&world);
    for (name, status) in [("carol", 409), ("first", 303)] {
        let page =
            post(&mut browser, next_start.setup_link().unwrap(), &[("username", name), ("password", PASSWORD)]).await;
        assert_eq!(page.reply.status, status);
    }
    assert_eq!(browser.open("/owner/admin/owners").await.reply.status, 200);
}
