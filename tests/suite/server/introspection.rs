use http::Method;
use serde_json::{Value, json};

use super::read;
use crate::support::{World, new_key, on_both, operation};

async fn is_active_for(world: &World, token: &str, mut more: Value) -> bool {
    more["access_token"] = token.into();
    let answer = world.as_server("photos", "introspect", more).send().await.ok();
    assert!(answer["active"] == true || answer == json!({"active": false}));
    answer["active"] == true
}

on_both! {
    /// 9767-2.1.2-a 9767-2.1.4-a 9767-2.1.9-a 9767-3.3-g 9767-3.3-k 9767-3.3-l 9767-3.3-n 9767-3.3-p 9767-3.3-r
    async fn an_active_token_is_described_without_its_value(database) {
        let world = World::with_rule(database, &read()).await;
        let agent = world.bot_grant(&read()).await;
        let answer = world.introspect("tools", agent.token()).await;
        let expected = json!({
            "active": true, "access": ["read"], "key": {"proof": "httpsig", "jwk": agent.key.public()}, "iss": world.grant_endpoint(),
            "aud": "tools", "sub": "alice", "root_grant": agent.id(), "exp": answer["iat"].as_i64().unwrap() + 600,
        });
        expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&answer[name], value, "{name}"));
        assert!(!answer.to_string().contains("agnap_"));
        for unknown in ["", "nonsense", &agent.token()[..agent.token().len() - 1], &format!("{}x", agent.token())] {
            assert_eq!(world.introspect("tools", unknown).await, json!({"active": false}));
        }
    }

    /// 9767-2.1.3-a 9767-3.3-j 9767-3.3-m 9767-6.8-a
    async fn each_server_sees_only_what_it_serves(database) {
        let both = json!({"type": "agent_operation", "operations": {"issues.list": {}, "photos.list": {}}});
        let world = World::with_rule(database, &json!([both, "read", "photo-api"])).await;
        let wide = world.bot_grant(&json!([both, "read", "photo-api"])).await;
        assert_eq!(world.introspect("tools", wide.token()).await["access"], json!([operation("issues.list", json!({}), None), "read"]));
        assert_eq!(world.introspect("photos", wide.token()).await["access"], json!([operation("photos.list", json!({}), None), "photo-api"]));
        assert_eq!(world.introspect("photos", world.bot_grant(&read()).await.token()).await, json!({"active": false}));
        assert_eq!(world.reserve(wide.token(), "photos.list", json!({})).await["code"], "insufficient_access");
    }

    async fn a_token_is_good_only_where_its_owner_is_listed(database) {
        let rule = World::rule(&json!(["read", "photo-api"])).replace("\"alice\"", "\"bob\"");
        let world = World::with_config(database, &(World::PARTIES.to_owned() + rule.as_str())).await;
        let agent = world.bot_grant(&json!(["read", "photo-api"])).await;
        assert_eq!(world.introspect("tools", agent.token()).await["sub"], "bob");
        assert_eq!(world.introspect("photos", agent.token()).await, json!({"active": false}));
    }

    /// Promise 6.
    async fn a_server_that_does_not_reserve_never_sees_an_item_under_a_ceiling(database) {
        let (capped, plain) = (operation("photos.list", json!({}), Some(3)), operation("photos.list", json!({}), None));
        let world = World::with_rule(database, &json!([capped, "photo-api"])).await;
        for item in [capped, plain] {
            let alone = world.bot_grant(&json!([item])).await;
            assert_eq!(world.introspect("photos", alone.token()).await, json!({"active": false}));
            let decision = world.as_server("photos", "reserve", World::reservation(alone.token(), "photos.list", json!({}))).send().await.ok();
            assert!(decision["description"].as_str().unwrap().contains("reserves = true"), "{decision}");
            let beside = world.bot_grant(&json!([item, "photo-api"])).await;
            assert_eq!(world.introspect("photos", beside.token()).await["access"], json!(["photo-api"]));
        }
    }

    /// 9635-8-b 9635-8-c 9635-8-g 9767-3.3-h 9767-3.3-i
    async fn every_member_of_the_question_bears_on_the_answer(database) {
        let right = |actions: &[&str], identifier: &str| json!({"type": "photo-api", "actions": actions, "identifier": identifier});
        let access = json!([right(&["read", "write"], "A"), right(&["delete"], "B"), {"type": "photo-api", "actions": ["list"]}]);
        let world = World::with_rule(database, &access).await;
        let agent = world.bot_grant(&access).await;
        for (needed, active) in [
            (json!([right(&["read"], "A"), right(&["delete"], "B")]), true),
            (json!([right(&["read"], "B")]), false),
            (json!([right(&["read", "delete"], "A")]), false),
            (json!([right(&["list"], "B")]), false),
            (json!([{"type": "photo-api", "actions": ["read"]}]), false),
            (json!([{"type": "Photo-API", "actions": ["list"]}]), false),
            (json!(["photo-api"]), false),
        ] {
            assert_eq!(is_active_for(&world, agent.token(), json!({"access": needed})).await, active, "{needed}");
        }
        assert!(is_active_for(&world, agent.token(), json!({"proof": "httpsig"})).await);
        assert!(!is_active_for(&world, agent.token(), json!({"proof": "mtls"})).await);
        let unknown_member = world.as_server("photos", "introspect", json!({"access_token": agent.token(), "audience": "x"}));
        assert!(unknown_member.send().await.refused("invalid_request").contains("audience"));
    }

    /// 9767-3.2-b 9767-3.2-c 9767-3.5-a 9767-3.5-b 9767-3.5-c
    async fn only_a_registered_server_may_ask(database) {
        let mut world = World::with_rule(database, &read()).await;
        let agent = world.bot_grant(&read()).await;
        let ask = |world: &World, server: Value, key| {
            world.draft(Method::POST, "/gnap/introspect").json(&json!({"access_token": agent.token(), "resource_server": server})).signed(key)
        };
        let by_key = |key: &agnap::proof::PrivateKey| json!({"key": {"proof": "httpsig", "jwk": key.public()}});
        let (tools, photos, unknown) = (world.key("tools"), world.key("photos"), new_key());
        let good = ask(&world, by_key(&tools), &tools);
        assert_eq!(good.send().await.ok()["active"], true);
        for draft in [good, ask(&world, json!("tools"), &photos), ask(&world, json!("nobody"), &tools), ask(&world, by_key(&unknown), &unknown)] {
            let reply = draft.send().await;
            reply.refused("invalid_resource_server");
            assert_eq!((reply.status, reply.json.as_object().unwrap().len()), (400, 1));
        }

        // Another instance replaces the key. This one must follow at once, both ways.
        world.write_config(&(World::PARTIES.replace("tools.pub", "renewed.pub") + World::rule(&read()).as_str()));
        world.add_instance().await;
        ask(&world, json!("tools"), &tools).send().await.refused("invalid_resource_server");
        assert_eq!(ask(&world, json!("tools"), &world.key("renewed")).send().await.ok()["active"], true);
    }
}
