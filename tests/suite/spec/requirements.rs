//! Rows of spec/conformance.md that no test of a feature shows.

use std::collections::HashSet;

use agnap::authority::parse_access;
use agnap::client::ResourceServer;
use agnap::client::layer::{Guard, GuardLayer};
use agnap::protocol::TokenFormat;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use serde_json::{Value, json};

use crate::support::{FormBrowser, World, new_key, on_both, operation};

fn text(response: &Value, pointer: &str) -> String {
    response.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no {pointer} in {response}")).into()
}

fn tools(world: &World) -> ResourceServer {
    ResourceServer::new(world.grant_endpoint().parse().unwrap(), "tools".into(), world.key("tools"))
}

on_both! {
    /// 9635-2.3-c
    async fn a_class_id_changes_nothing(database) {
        let (read, stranger) = (json!(["read"]), new_key());
        let world = World::with_rule(database, &read).await;
        let of_class = |key: &agnap::proof::PrivateKey, class: &str| {
            let client = json!({"key": {"proof": "httpsig", "jwk": key.public()}, "class_id": class});
            world.grant_request(key, &read, json!({"client": client}))
        };
        assert_eq!(of_class(&world.key("bot"), "unheard-of").send().await.ok()["access_token"]["access"], read);
        of_class(&stranger, "bot").send().await.refused("invalid_interaction");
    }

    /// 9635-3.3-b 9635-3.3.1-a 9635-3.3.1-b 9635-3.3.2-b 9635-3.3.3-a 9635-3.5-c 9635-4.2-c 9635-4.2-d
    async fn what_passes_through_a_browser_is_unique_random_and_tells_nothing(database) {
        let world = World::with_config(database, &(World::parties_with_passwords() + World::rule(&json!(["read"])).as_str())).await;
        let (key, mut browser) = (world.key("bot"), FormBrowser::signed_in(&world, "alice").await);
        let finish = json!({"method": "redirect", "uri": "https://client.example/done", "nonce": "always the same"});
        let interact = json!({"interact": {"start": ["redirect", "app", "user_code"], "finish": finish}});
        let mut seen = HashSet::new();
        for _ in 0..4 {
            let response = world.request(&key, &json!(["write"]), interact.clone()).await.response;
            let link = text(&response, "/interact/redirect");
            let consent = browser.open(&link).await;
            let finished = browser.submit(&consent, &[("decision", "approve")]).await;
            let interact_ref = finished.reply.header("location").unwrap().split_once("interact_ref=").unwrap().1.to_owned();
            for random in [link.rsplit('/').next().unwrap().to_owned(), interact_ref, text(&response, "/interact/finish")] {
                assert!(URL_SAFE_NO_PAD.decode(&random).unwrap().len() >= 16 && seen.insert(random));
            }
            assert!(seen.insert(text(&response, "/interact/user_code")));

            let instance_id = text(&response, "/instance_id");
            let decoded = URL_SAFE_NO_PAD.decode(instance_id.split_once('~').unwrap().1).unwrap();
            let public = [link, text(&response, "/interact/app"), String::from_utf8_lossy(&decoded).into()].concat();
            let token = text(&response, "/continue/access_token/value");
            for private in [&token, &instance_id, "alice", key.public().thumbprint(), &text(&json!(key.public()), "/x")] {
                assert!(!public.contains(private), "{private} in {public}");
            }
        }
    }

    /// 9635-5.2-d 9635-5.3-l
    async fn a_modification_brings_a_new_interaction_and_an_approval_none(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut grant = world.bot_grant(&json!(["read"])).await;
        let change = json!({"access_token": {"access": ["write"]}, "interact": {"start": ["redirect"]}});
        let pending = grant.send(grant.continuation(&world, Method::PATCH).json(&change)).await.ok();
        assert!(text(&pending, "/interact/redirect").starts_with(&world.url));
        world.approve(grant.id()).await;
        let approved = grant.poll(&world).await.ok();
        assert_eq!((&approved["access_token"]["access"], approved.get("interact")), (&json!(["write"]), None));
    }

    /// 9635-6.1-d 9635-6.1-e
    async fn a_rotated_value_is_new_to_the_client(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut grant = world.bot_grant(&json!(["read"])).await;
        let before = grant.response.to_string();
        let rotated = grant.rotate(&world).await.ok();
        assert!(!before.contains(grant.token()));
        assert!(text(&rotated, "/access_token/manage/uri").starts_with(&world.url));
        grant.rotate(&world).await.ok();
    }

    /// 9635-8-b 9635-8-c
    async fn a_type_is_compared_byte_for_byte(database) {
        let of_type = |name: &str| json!([{"type": name}]);
        let parties = World::PARTIES.replace(r#"["read", "write"]"#, "[\"*\"]");
        let config = format!("{parties}{}otherwise = \"deny\"", World::rule(&of_type("caf\u{e9}")));
        let world = World::with_config(database, &config).await;
        assert!(world.bot_grant(&of_type("caf\u{e9}")).await.is_issued());
        for other in ["cafe\u{301}", "Caf\u{e9}", "caf%C3%A9", "cafe"] {
            world.grant_request(&world.key("bot"), &of_type(other), json!({})).send().await.refused("request_denied");
        }
    }

    /// 9635-9-a
    async fn discovery_is_json(database) {
        let world = World::new(database).await;
        for (method, route) in [(Method::OPTIONS, "/gnap"), (Method::GET, "/.well-known/gnap-as-rs")] {
            let reply = world.draft(method, route).send().await;
            assert_eq!(reply.header("content-type"), Some("application/json"));
            assert_eq!(reply.ok()["grant_request_endpoint"], world.grant_endpoint());
        }
    }

    /// 9635-5-d 9635-7.2-d 9767-2.1.14-c
    async fn a_resource_takes_only_an_access_token_and_only_in_the_header(database) {
        let access = json!([operation("issues.list", json!({}), None)]);
        let world = World::with_rule(database, &access).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let layer = GuardLayer::new(Guard::new(tools(&world), format!("http://{address}").parse().unwrap()));
        let router = axum::Router::new().route("/operations/issues.list", axum::routing::post(async || "[]")).layer(layer);
        tokio::spawn(async { axum::serve(listener, router).await });

        let grant = world.bot_grant(&access).await;
        let call = |query: &str| {
            world.draft(Method::POST, &format!("http://{address}/operations/issues.list{query}")).to(address).json(&json!({"arguments": {}}))
        };
        let parameter = format!("access_token={}", grant.token());
        for draft in [
            call("").token(&text(&grant.response, "/continue/access_token/value")),
            call("").token(&text(&grant.response, "/access_token/manage/access_token/value")),
            call(&format!("?{parameter}")),
            call("").bytes(parameter).header("content-type", "application/x-www-form-urlencoded"),
        ] {
            draft.signed(&grant.key).send().await.refused("invalid_token");
        }
        call("").token(grant.token()).signed(&grant.key).send().await.ok();
    }

    /// 9767-3.4-b 9767-3.4-d
    async fn the_library_registers_a_set_in_a_registered_format(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let access = parse_access(&json!(["read"])).unwrap();
        let reference = tools(&world).register(access, &[TokenFormat::JwtSigned]).await.unwrap();
        let grant = world.bot_grant(&json!([reference])).await;
        assert_eq!(grant.token().split('.').count(), 3);
        assert_eq!(world.introspect("tools", grant.token()).await["access"], json!(["read"]));
    }
}
