//! The `app` start mode, hash methods, locales and long polls.

use agnap::proof::base64url;
use aws_lc_rs::digest;
use http::Method;
use serde_json::json;

use super::{PATIENCE, callback_of, decide_by_link, finish, hash_base, parties};
use crate::support::{FormBrowser, World, new_key, on_both};

on_both! {
    /// 9635-2.5.1.2-a 9635-3.3-a 9635-3.3-d 9635-3.3-e 9635-3.3.2-a 9635-3.3.2-b
    async fn the_app_uri_is_unique_and_leads_to_the_consent_page_once(database) {
        let world = World::with_config(database, &parties()).await;
        let interact = json!({"interact": {"start": [{"mode": "app"}, "telepathy"]}});
        let mut grant = world.request(&new_key(), &json!(["read"]), interact.clone()).await;
        let other = world.request(&new_key(), &json!(["read"]), interact).await;
        let offered = grant.response["interact"].as_object().unwrap().clone();
        assert_eq!(offered.len(), 2, "only `app` and `expires_in`: {offered:?}");
        let uri = offered["app"].as_str().unwrap();
        assert_ne!(other.response["interact"]["app"], uri);
        assert!(!uri.contains(grant.response["continue"]["access_token"]["value"].as_str().unwrap()));

        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let consent = browser.open(uri).await;
        browser.submit(&consent, &[("decision", "approve")]).await;
        grant.poll(&world).await.ok();
        assert!(world.is_active(grant.token()).await);
        assert_eq!(browser.open(uri).await.reply.status, 404);
    }

    /// 9635-2.5.2-f 9635-4.2.3-b 9635-4.2.3-c 9635-4.2.3-d
    async fn the_callback_is_hashed_as_the_client_chose(database) {
        let world = World::with_config(database, &parties()).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let with = |name: Option<&str>| {
            let mut finish = finish("redirect", "https://client.example/done");
            name.iter().for_each(|name| finish["hash_method"] = json!(name));
            json!({"interact": {"start": ["redirect"], "finish": finish}})
        };
        for (name, algorithm) in [
            (None, &digest::SHA256),
            (Some("sha-256"), &digest::SHA256),
            (Some("sha-384"), &digest::SHA384),
            (Some("sha-512"), &digest::SHA512),
            (Some("sha3-256"), &digest::SHA3_256),
            (Some("sha3-384"), &digest::SHA3_384),
            (Some("sha3-512"), &digest::SHA3_512),
        ] {
            let grant = world.request(&new_key(), &json!(["read"]), with(name)).await;
            let callback = callback_of(&decide_by_link(&mut browser, &grant, "approve").await.1);
            let base = hash_base(&world, &grant, callback["interact_ref"].as_str().unwrap());
            assert_eq!(callback["hash"], base64url(digest::digest(algorithm, base.as_bytes()).as_ref()), "{name:?}");
        }
        let truncated = world.grant_request(&new_key(), &json!(["read"]), with(Some("sha-256-32")));
        assert!(truncated.send().await.refused("invalid_request").contains("hash_method"));
    }

    /// 9635-2.5.3.1-a 9635-2.5.3.1-b
    async fn every_locale_falls_back_to_a_page_that_says_it_is_english(database) {
        let world = World::with_config(database, &parties()).await;
        let mut browser = FormBrowser::signed_in(&world, "alice").await;
        let with = |locales| json!({"interact": {"start": ["redirect"], "hints": {"ui_locales": locales}}});
        for locales in [json!(["fr-CA", "en-US"]), json!(["tlh"]), json!([])] {
            let grant = world.request(&new_key(), &json!(["read"]), with(locales)).await;
            assert!(decide_by_link(&mut browser, &grant, "deny").await.0.reply.text.contains(r#"<html lang="en""#));
        }
        let malformed = world.grant_request(&new_key(), &json!(["read"]), with(json!("fr")));
        assert!(malformed.send().await.refused("invalid_request").contains("ui_locales"));
    }

    /// 9635-5-n 9635-1.6.4-a
    async fn a_held_poll_ends_with_a_decision_on_any_instance(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        for address in [world.address, world.add_instance().await] {
            let mut grant = world.request(&world.key("bot"), &json!(["write"]), json!({})).await;
            let id = grant.id().to_owned();
            let poll = grant.continuation(&world, Method::POST).header("prefer", "wait=60").to(address);
            // A poll that is not held is `too_fast`, since it starts long before the owner's two calls end.
            let both = async { tokio::join!(grant.send(poll), world.approve(&id)).0 };
            tokio::time::timeout(PATIENCE, both).await.unwrap().ok();
            assert!(world.is_active(grant.token()).await);
        }
    }
}
