//! Clients and keys by reference: registered ids, and issued instance ids.

use agnap::proof::ProofMethod::{HttpSig, Jws, Jwsd};
use http::Method;
use serde_json::{Value, json};

use super::{asking, config, granted, jwk, read};
use crate::support::{Database, FormBrowser, Held, PASSWORD, World, new_key, on_both};

const REGISTERED: &str = r#"
    [[client]]
    id = "docs-bot"
    key = "bot.pub.jwk"
    proof = "jwsd"
    display = { name = "Docs <bot>" }
"#;

on_both! {
    /// 9635-2.3-h 9635-2.3.1-a 9635-2.3.1-b 9635-2.3.1-c 9635-7.1.1-a 9635-7.1.1-c
    async fn a_registered_id_stands_for_one_key_and_one_method(database) {
        let mut world = World::with_config(database, &config("", REGISTERED)).await;
        let key = world.key("bot");
        for client in [json!("docs-bot"), json!({"key": "docs-bot"})] {
            let request = asking(&world, client);
            let held = Held { key: key.clone(), response: request.clone().proved(&key, Jwsd).send().await.ok() };
            assert_eq!(world.introspect("tools", held.token()).await["key"], jwk(&key, Jwsd));
            request.clone().proved(&new_key(), Jwsd).send().await.refused("invalid_client");
            request.proved(&key, HttpSig).send().await.refused("invalid_client");
        }
        for client in [json!("nobody"), json!({"key": "nobody"}), json!("tools"), json!("")] {
            asking(&world, client).proved(&key, Jwsd).send().await.refused("invalid_client");
        }
        world.reconfigure(&config("", "")).await;
        asking(&world, json!("docs-bot")).proved(&key, Jwsd).send().await.refused("invalid_client");
    }

    /// 9635-2.3-i 9635-2.3-j 9635-2.3.2-e 9635-2.3.2-f 9635-11.15-a
    async fn a_registered_display_overrides_the_requests_and_shows_as_verified(database) {
        let parties = World::parties_with_passwords();
        let mut world = World::with_config(database, &format!("{parties}{REGISTERED}")).await;
        let mut browser = FormBrowser::new(&world);
        let sign_in = browser.open(&format!("{}/owner", world.url)).await;
        browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;

        let mut ids = Vec::new();
        for (key, name, verified) in [(world.key("bot"), "Your bank", true), (new_key(), "Docs <bot>", false)] {
            let client = json!({"key": jwk(&key, HttpSig), "display": {"name": name, "uri": "https://bank.example/"}});
            let held = world.request(&key, &read(), json!({"client": client, "interact": {"start": ["redirect"]}})).await;
            let consent = browser.open(held.response["interact"]["redirect"].as_str().unwrap()).await;
            let text = &consent.reply.text;
            assert!(!text.contains("<bot>") && !text.contains("Your bank"), "{text}");
            assert_eq!((text.contains(">verified<"), text.contains("bank.example")), (verified, !verified), "{text}");
            browser.submit(&consent, &[("decision", "approve")]).await;
            let shown = world.view(held.id()).await["client"].clone();
            assert_eq!((&shown["name"], shown["verified"] == true), (&json!("Docs <bot>"), verified));
            ids.push(held.id().to_owned());
        }
        world.reconfigure(&parties).await;
        assert_eq!(world.view(&ids[0]).await["client"]["verified"], Value::Null);
    }

    /// 9635-3.5-a 9635-3.5-b 9635-3.5-c 9635-2.3.1-a 9635-2.3.1-b 9635-2.3.1-c
    async fn an_instance_id_stands_for_the_client_that_it_was_issued_to(database) {
        let world = World::with_rule(database, &read()).await;
        let key = world.key("bot");
        let by_value = asking(&world, json!({"key": jwk(&key, Jws), "display": {"name": "Docs bot"}}));
        let id = by_value.clone().proved(&key, Jws).send().await.ok()["instance_id"].as_str().unwrap().to_owned();
        world.restart().await;
        let second = world.add_instance().await;
        assert_eq!(by_value.proved(&key, Jws).to(second).send().await.ok()["instance_id"], id);

        let by_id = asking(&world, json!(id));
        let held = Held { key: key.clone(), response: by_id.clone().proved(&key, Jws).send().await.ok() };
        let shown = json!({"thumbprint": key.public().thumbprint(), "name": "Docs bot"});
        assert_eq!(world.view(held.id()).await["client"], shown);
        by_id.clone().proved(&new_key(), Jws).send().await.refused("invalid_client");
        by_id.proved(&key, HttpSig).send().await.refused("invalid_client");

        let stranger = world.request(&new_key(), &read(), json!({"interact": {"start": ["user_code"]}})).await;
        assert_ne!(stranger.response["instance_id"].as_str().unwrap(), id);
        let middle = id.len() / 2;
        let altered = format!("{}{}{}", &id[..middle], if &id[middle..=middle] == "A" { "B" } else { "A" }, &id[middle + 1..]);
        for unknown in [&altered, &id[..middle], &id[..6]] {
            asking(&world, json!(unknown)).proved(&key, Jws).send().await.refused("invalid_client");
        }
    }
}

/// 9635-3.5-b
#[tokio::test]
async fn an_instance_id_cannot_be_derived_from_the_key_and_means_nothing_to_another_server() {
    let here = World::with_rule(Database::Sqlite, &read()).await;
    let held = granted(&here, HttpSig).await;
    let there = World::new(Database::Sqlite).await;
    let again = there.request(&held.key, &read(), json!({"interact": {"start": ["user_code"]}})).await;
    assert_ne!(again.response["instance_id"], held.response["instance_id"]);
    asking(&there, held.response["instance_id"].clone()).signed(&held.key).send().await.refused("invalid_client");
}

#[tokio::test]
async fn a_faulty_registration_stops_the_server_and_says_why() {
    let client =
        |id: &str, key: &str, more: &str| format!("[[client]]\nid = \"{id}\"\nkey = \"{key}.pub.jwk\"\n{more}\n");
    for (before, after, words) in [
        ("", [client("a", "one", ""), client("a", "two", "")].concat(), "both named `a`"),
        ("", [client("a", "bot", ""), client("b", "bot", "")].concat(), "same key"),
        ("", client("a", "alice", ""), "same key"),
        ("", client("a", "tools", ""), "same key"),
        ("", client("agnap~a", "one", ""), "the name of a client"),
        ("", client("a", "one", "proof = 'dpop'"), "unknown variant"),
        ("", client("a", "one", "proof = 'mtls'"), "needs `mtls = true`"),
        ("", client("a", "one", "display = { name = 'A', uri = '/a' }"), "absolute URI"),
        ("client_cert_header = true", String::new(), "needs `trusted_proxies`"),
        ("trusted_proxies = ['0.0.0.0/0']", String::new(), "would trust everyone"),
        ("trusted_proxies = ['proxy.example']", String::new(), "not an IP address"),
        ("tls = { cert = 'password', key = 'password' }", String::new(), "must start with https://"),
    ] {
        let mut world = World::stopped(Database::Sqlite).await;
        world.write_config(&config(before, &after));
        let error = world.start().await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

/// 9635-9-d 9635-9-e 9635-9-f
#[tokio::test]
async fn discovery_lists_mtls_only_where_a_certificate_can_arrive() {
    let signing = json!(["httpsig", "jwsd", "jws"]);
    let offers: [(&str, Value); 3] = [
        ("", signing.clone()),
        ("trusted_proxies = ['127.0.0.1']", signing),
        ("trusted_proxies = ['127.0.0.1']\nclient_cert_header = true", json!(["httpsig", "jwsd", "jws", "mtls"])),
    ];
    for (settings, methods) in offers {
        let world = World::with_config(Database::Sqlite, &config(settings, "")).await;
        let for_clients = world.draft(Method::OPTIONS, "/gnap").send().await.ok();
        assert_eq!(
            (&for_clients["key_proofs_supported"], &for_clients["key_rotation_supported"]),
            (&methods, &json!(true))
        );
        let for_servers = world.draft(Method::GET, "/.well-known/gnap-as-rs").send().await.ok();
        assert_eq!(for_servers["key_proofs_supported"], methods);
    }
}
