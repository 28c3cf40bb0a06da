//! Tokens that `photos` derives for use at `tools`.

use http::Method;
use serde_json::{Value, json};

use super::{photo, world_with};
use crate::support::{Database, Draft, Held, World, new_key, on_both, operation};

const MAY_DERIVE: &str = r#"may_derive = ["files.*", "read"]"#;

fn saving() -> Value {
    operation("files.save", json!({}), Some(2))
}

fn access() -> Value {
    json!([photo(&["read"]), saving(), "read", "write"])
}

async fn with_source(database: Database) -> (World, Held) {
    let world = world_with(database, MAY_DERIVE, &access()).await;
    let source = world.bot_grant(&access()).await;
    (world, source)
}

fn deriving(world: &World, token: &str, access: Value) -> Draft {
    world.grant_request(&world.key("photos"), &access, json!({"existing_access_token": token}))
}

async fn derive(world: &World, token: &str, access: Value) -> Held {
    Held { key: world.key("photos"), response: deriving(world, token, access).send().await.ok() }
}

on_both! {
    /// 9767-4-a 9767-4-b
    async fn a_derived_token_is_a_child_that_spends_the_same_allowance(database) {
        let (world, source) = with_source(database).await;
        let by_id = json!({"existing_access_token": source.token(), "client": "photos"});
        let derived = world.request(&world.key("photos"), &json!([saving()]), by_id.clone()).await;
        world.grant_request(&new_key(), &json!([saving()]), by_id).send().await.refused("invalid_client");
        let seen = world.introspect("tools", derived.token()).await;
        assert_eq!((&seen["sub"], &seen["root_grant"]), (&json!("alice"), &json!(source.id())));
        assert_eq!((&seen["key"]["jwk"], &seen["access"]), (&json!(world.key("photos").public()), &json!([saving()])));
        assert_eq!(world.view(derived.id()).await["parent"], source.id());

        let again = derive(&world, source.token(), json!([saving()])).await;
        assert_eq!(world.reserve(source.token(), "files.save", json!({})).await["decision"], "allow");
        assert_eq!(world.reserve(derived.token(), "files.save", json!({})).await["decision"], "allow");
        assert_eq!(world.reserve(again.token(), "files.save", json!({})).await["code"], "ceiling_reached");
    }

    /// 9767-4-c
    async fn only_a_server_where_the_token_is_active_derives_from_it(database) {
        let (world, mut source) = with_source(database).await;
        let read = json!(["read"]);
        let by_stranger = world.grant_request(&new_key(), &read, json!({"existing_access_token": source.token()}));
        by_stranger.send().await.refused("invalid_client");

        let (not_for_photos, old) = (world.bot_grant(&read).await, source.token().to_owned());
        source.rotate(&world).await.ok();
        let continuation = source.response["continue"]["access_token"]["value"].as_str().unwrap();
        for token in [not_for_photos.token(), &old, continuation, "nonsense"] {
            assert!(deriving(&world, token, read.clone()).send().await.refused("request_denied").contains("not active"));
        }
        world.advance(601);
        deriving(&world, source.token(), read).send().await.refused("request_denied");
    }

    /// 9767-2.1.6-a 9767-6.6-a
    async fn a_derived_token_holds_only_what_is_listed_and_in_the_source_token(database) {
        let (mut world, source) = with_source(database).await;
        let unlisted = deriving(&world, source.token(), json!(["write"])).send().await;
        assert!(unlisted.refused("request_denied").contains("may_derive"));
        for wider in [operation("files.delete", json!({}), None), operation("files.save", json!({}), Some(3))] {
            deriving(&world, source.token(), json!([wider])).send().await.refused("request_denied");
        }
        let tokens = json!([{"label": "a", "access": [photo(&["read"])]}, {"label": "b", "access": ["read"]}]);
        let two = world.request(&source.key, &json!([]), json!({"access_token": tokens})).await;
        let first = two.response["access_token"][0]["value"].as_str().unwrap();
        deriving(&world, first, json!(["read"])).send().await.refused("request_denied");

        let mut derived = derive(&world, source.token(), json!(["read"])).await;
        derived.modify(&world, &json!(["read", "write"])).await.refused("request_denied");
        let ask = world.grant_request(&derived.key, &json!(["write"]), json!({"ask": {"grant_ref": derived.id()}}));
        ask.send().await.refused("request_denied");

        world.reconfigure(&format!("{}{}", World::PARTIES, World::rule(&access()))).await;
        deriving(&world, source.token(), json!(["read"])).send().await.refused("request_denied");
    }

    async fn derivation_keeps_to_the_mode_and_depth_of_the_tree(database) {
        let world = world_with(database, MAY_DERIVE, &json!(["write"])).await;
        let under = async |delegation: Value| {
            let mut source = world.request(&world.key("bot"), &access(), json!({})).await;
            world.decide(source.id(), json!({"decision": "approve", "delegation": delegation})).await.ok();
            source.poll(&world).await.ok();
            source
        };
        for delegation in [json!({"mode": "none"}), json!({"mode": "automatic", "max_depth": 0})] {
            deriving(&world, under(delegation).await.token(), json!(["read"])).send().await.refused("request_denied");
        }
        let mut waiting = derive(&world, under(json!({"mode": "manual"})).await.token(), json!(["read"])).await;
        assert!(!waiting.is_issued());
        waiting.approve_if_pending(&world).await;
        assert!(world.is_active(waiting.token()).await);
    }

    async fn a_derived_token_ends_when_its_server_may_no_longer_derive_it(database) {
        let (mut world, source) = with_source(database).await;
        let (kept, lost) = (derive(&world, source.token(), json!(["read"])).await, derive(&world, source.token(), json!([saving()])).await);
        world.reconfigure(&format!("{}\nmay_derive = [\"read\"]\n{}", World::PARTIES, World::rule(&access()))).await;
        assert!(world.is_active(kept.token()).await && !world.is_active(lost.token()).await);
        world.reconfigure(&format!("{}\n{MAY_DERIVE}\n{}", World::PARTIES.replace("photos.pub.jwk", "helper.pub.jwk"), World::rule(&access()))).await;
        assert!(world.is_active(source.token()).await && !world.is_active(kept.token()).await);
    }

    async fn a_derived_token_and_its_children_end_with_the_source_token(database) {
        let world = world_with(database, MAY_DERIVE, &access()).await;
        for ending in ["token revoked", "token rotated", "grant narrowed", "grant revoked", "expired"] {
            let mut source = world.bot_grant(&access()).await;
            world.advance(500);
            let mut derived = derive(&world, source.token(), json!(["read"])).await;
            derived.rotate(&world).await.ok();
            let below = derived.delegate(&world, &json!(["read"])).await;
            for grant in [&derived, &below] {
                assert!(grant.response["access_token"]["expires_in"].as_i64().unwrap() <= 100);
                assert!(world.is_active(grant.token()).await);
            }
            match ending {
                "token revoked" => drop(source.send(source.management(&world, Method::DELETE)).await.ok()),
                "token rotated" => drop(source.rotate(&world).await.ok()),
                "grant narrowed" => drop(source.modify(&world, &json!(["read"])).await.ok()),
                "grant revoked" => world.revoke(source.id()).await,
                _ => world.advance(100),
            }
            assert!(!world.is_active(derived.token()).await && !world.is_active(below.token()).await, "{ending}");
            derived.rotate(&world).await.refused("invalid_rotation");
            derived.poll(&world).await.refused("invalid_continuation");
        }
    }
}
