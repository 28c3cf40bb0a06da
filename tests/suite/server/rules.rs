use serde_json::{Value, json};

use super::read;
use crate::support::{Database, World, new_key, on_both, operation};

async fn world_with(database: Database, access: &Value, setting: &str) -> World {
    World::with_config(database, &format!("{}{}{setting}", World::PARTIES, World::rule(access))).await
}

fn photos(actions: &[&str]) -> Value {
    json!([{"type": "photo-api", "actions": actions}])
}

on_both! {
    /// 9635-2.3-e 9635-2.3-h 9635-4-a
    async fn a_rule_knows_its_client_by_key_material(database) {
        let world = World::with_rule(database, &read()).await;
        let with_kid = |key: &agnap::proof::PrivateKey, kid: &str| {
            let mut jwk = key.to_jwk();
            (jwk["kid"], jwk["alg"]) = (kid.into(), "Ed25519".into());
            agnap::proof::PrivateKey::from_jwk(&jwk).unwrap()
        };
        let bot = world.key("bot");
        assert!(world.request(&with_kid(&bot, "renamed"), &read(), json!({})).await.is_issued());
        world.grant_request(&with_kid(&new_key(), bot.public().kid()), &read(), json!({})).send().await.refused("invalid_interaction");
    }

    /// 9635-3.2.1-c 9635-3.6-e
    async fn a_request_beyond_its_rule_is_asked_narrowed_or_denied(database) {
        let (allowed, wanted) = (photos(&["create"]), photos(&["create", "list-all"]));
        let asking = world_with(database, &allowed, "").await;
        let pending = asking.request(&asking.key("bot"), &wanted, json!({})).await;
        assert!(!pending.is_issued());
        assert_eq!(asking.view(pending.id()).await["state"], "pending");

        let narrowing = world_with(database, &allowed, "otherwise = \"narrow\"").await;
        assert_eq!(narrowing.bot_grant(&wanted).await.response["access_token"]["access"], allowed);
        narrowing.grant_request(&narrowing.key("bot"), &read(), json!({})).send().await.refused("request_denied");

        let denying = world_with(database, &allowed, "otherwise = \"deny\"").await;
        let refusal = denying.grant_request(&denying.key("bot"), &wanted, json!({})).send().await;
        assert!(refusal.refused("request_denied").contains("actions"), "{}", refusal.text);
        let mut agent = denying.bot_grant(&allowed).await;
        agent.modify(&denying, &wanted).await.refused("request_denied");
        assert_eq!(agent.modify(&denying, &allowed).await.ok()["access_token"]["access"], allowed);
    }

    async fn narrowing_takes_the_narrower_side_of_each_operation(database) {
        let item = |operations: Value, calls: u32| json!([{"type": "agent_operation", "operations": operations, "ceilings": {"issues.list": {"calls": calls}}}]);
        let (any, docs) = (json!({"repository": {"wildcard": true}}), json!({"repository": {"exact": "acme/docs"}}));
        let world = world_with(database, &item(json!({"issues.list": any, "issues.get": docs}), 5), "otherwise = \"narrow\"").await;
        let agent = world.bot_grant(&item(json!({"issues.list": docs, "issues.get": any, "issues.close": any}), 9)).await;
        let expected = json!([operation("issues.list", docs.clone(), Some(5)), operation("issues.get", docs, None)]);
        assert_eq!(agent.response["access_token"]["access"], expected);
    }

    async fn a_rule_may_set_its_own_rate(database) {
        let world = world_with(database, &read(), "requests_per_minute = 2").await;
        world.advance(60 - i64::from(world.now().second()));
        world.bot_grant(&read()).await;
        world.bot_grant(&read()).await;
        world.grant_request(&world.key("bot"), &read(), json!({})).send().await.refused("too_many_attempts");
        world.advance(60);
        world.bot_grant(&read()).await;
    }

    async fn taking_away_what_a_grant_rests_on_ends_it_for_good(database) {
        let whole = World::PARTIES.to_owned() + World::rule(&read()).as_str();
        let without_rule = World::PARTIES.to_owned();
        let off_the_server = whole.replace("owners = [\"alice\", \"bob\"]", "owners = [\"bob\"]");
        let without_owner = World::PARTIES.replace("alice", "carol");
        for (config, approved_by_hand_survives) in [(without_rule, true), (off_the_server, false), (without_owner, false)] {
            let mut world = World::with_config(database, &whole).await;
            let (by_rule, by_hand) = (world.bot_grant(&read()).await, world.bot_grant(&json!(["write"])).await);
            let child = by_rule.delegate(&world, &read()).await;
            for config in [&config, &whole] {
                world.reconfigure(config).await;
                assert!(!world.is_active(by_rule.token()).await && !world.is_active(child.token()).await, "{config}");
                assert_eq!(world.is_active(by_hand.token()).await, approved_by_hand_survives, "{config}");
            }
            assert!(world.is_active(world.bot_grant(&read()).await.token()).await);
        }
    }

    async fn editing_a_rule_ends_only_what_it_no_longer_allows(database) {
        let mut world = World::with_rule(database, &json!(["read", "write"])).await;
        let (reader, writer) = (world.bot_grant(&read()).await, world.bot_grant(&json!(["write"])).await);
        world.reconfigure(&(World::PARTIES.to_owned() + World::rule(&read()).as_str())).await;
        assert!(world.is_active(reader.token()).await && !world.is_active(writer.token()).await);
        world.clean_up().await;
        let revoked = world.as_owner("alice", http::Method::GET, "/grants?state=revoked", None).await.ok();
        assert_eq!(revoked["grants"][0]["id"], writer.id());
    }

    async fn editing_a_rule_back_revives_nothing(database) {
        let both = json!(["read", "write"]);
        let mut world = World::with_rule(database, &both).await;
        let (reader, wide) = (world.bot_grant(&read()).await, world.bot_grant(&both).await);
        for access in [read(), both.clone()] {
            world.reconfigure(&format!("{}{}", World::PARTIES, World::rule(&access))).await;
            assert!(world.is_active(reader.token()).await && !world.is_active(wide.token()).await);
        }
        assert!(world.is_active(world.bot_grant(&both).await.token()).await);
    }
}
