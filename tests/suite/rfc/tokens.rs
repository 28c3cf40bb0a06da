//! Labels, flags and bearer tokens.

use http::Method;
use serde_json::{Value, json};

use super::{hold, photo, request_of, world_with};
use crate::support::{Held, World, on_both, operation};

const BEARER: &str = "bearer_tokens = true";

fn flagged(access: Value, flags: Value) -> Value {
    json!({"access_token": {"access": access, "flags": flags}})
}

on_both! {
    /// 9635-2.1.1-b 9635-2.1.2-a 9635-3.2.1-b 9635-3.2.1-n 9635-3.2.1-v 9635-3.2.2-a 9635-3.2.2-c
    async fn labelled_tokens_mirror_the_request_and_are_managed_apart(database) {
        let world = World::with_rule(database, &json!(["read", "write"])).await;
        let bot = world.key("bot");
        let one = hold(&world, &bot, json!({"access_token": {"access": ["read"], "label": "only"}})).await;
        assert_eq!(one.response["access_token"]["label"], "only");
        let listed = hold(&world, &bot, json!({"access_token": [{"access": ["read"], "label": "a"}]})).await;
        assert_eq!(listed.response["access_token"].as_array().unwrap().len(), 1);

        let wanted = json!([{"access": ["read"], "label": "r"}, {"access": ["write"], "label": "w"}]);
        let both = hold(&world, &bot, json!({"access_token": wanted})).await;
        let [mut read, write] = [0, 1].map(|position| Held {
            key: bot.clone(),
            response: json!({"access_token": both.response["access_token"][position]}),
        });
        assert_eq!(write.response["access_token"]["label"], "w");
        assert_eq!(world.introspect("tools", write.token()).await["access"], json!(["write"]));
        assert_eq!(read.rotate(&world).await.ok()["access_token"]["label"], "r");
        assert_eq!(world.introspect("tools", read.token()).await["access"], json!(["read"]));
        read.send(read.management(&world, Method::DELETE)).await.ok();
        assert!(!world.is_active(read.token()).await && world.is_active(write.token()).await);
    }

    /// 9635-2.1.2-c
    async fn tokens_in_an_array_need_distinct_labels(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let (bare, labelled) = (json!({"access": ["read"]}), json!({"access": ["read"], "label": "a"}));
        for tokens in [json!([bare]), json!([labelled, bare]), json!([labelled, labelled]), json!([])] {
            let request = request_of(&world, &world.key("bot"), json!({"access_token": tokens}));
            request.send().await.refused("invalid_request");
        }
    }

    /// 9635-3.2.2-b
    async fn a_token_that_the_owner_refuses_is_left_out(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let wanted = json!([{"access": ["read"], "label": "r"}, {"access": ["write"], "label": "w"}]);
        let mut grant = hold(&world, &world.key("bot"), json!({"access_token": wanted})).await;
        world.decide(grant.id(), json!({"decision": "approve", "access": ["write"]})).await.ok();
        let tokens = grant.poll(&world).await.ok()["access_token"].take();
        assert_eq!((tokens.as_array().unwrap().len(), &tokens[0]["label"]), (1, &json!("w")));
    }

    /// 9635-2.1.1-c 9635-3.2.1-r 9635-3.2.1-t 9635-3.1-g 9635-3.2.1-p 9635-6.2-b 9767-2.1.5-a 9767-3.3-o
    async fn a_bearer_token_has_its_flag_and_no_key(database) {
        let access = json!([photo(&["read"])]);
        let world = world_with(database, BEARER, &access).await;
        let mut grant = hold(&world, &world.key("bot"), flagged(access, json!(["bearer"]))).await;
        let token = &grant.response["access_token"];
        assert_eq!((&token["flags"], token.get("key")), (&json!(["bearer"]), None));
        for own in [&token["manage"], &grant.response["continue"]] {
            assert_eq!(own["access_token"].as_object().unwrap().keys().collect::<Vec<_>>(), ["value"]);
        }

        assert_eq!(grant.rotate(&world).await.ok()["access_token"]["flags"], json!(["bearer"]));
        let seen = world.introspect("photos", grant.token()).await;
        assert_eq!((&seen["active"], &seen["flags"], seen.get("key")), (&json!(true), &json!(["bearer"]), None));
        let with_proof = json!({"access_token": grant.token(), "proof": "httpsig"});
        assert_eq!(world.as_server("photos", "introspect", with_proof).send().await.ok(), json!({"active": false}));

        grant.management(&world, Method::DELETE).send().await.refused("invalid_client");
        assert_eq!(grant.send(grant.management(&world, Method::DELETE)).await.status, 204);
        assert_eq!(world.introspect("photos", grant.token()).await["active"], false);
    }

    /// 9635-2.1.1-d 9635-11.9-a 9767-3.3-n
    async fn a_bearer_token_is_good_only_where_a_server_opts_in(database) {
        let shared = World::PARTIES.replace(r#"["photo-api"]"#, r#"["photo-api", "read"]"#);
        let rule = World::rule(&json!(["read", "write"]));
        let mut world = World::with_config(database, &format!("{shared}{BEARER}{rule}")).await;
        let bot = world.key("bot");
        let unserved = request_of(&world, &bot, flagged(json!(["read", "write"]), json!(["bearer"])));
        assert!(unserved.send().await.refused("invalid_flag").contains("`write`"));

        let bearer = hold(&world, &bot, flagged(json!(["read"]), json!(["bearer"]))).await;
        assert_eq!(world.introspect("photos", bearer.token()).await["active"], true);
        assert!(!world.is_active(bearer.token()).await);
        assert_eq!(world.reserve(bearer.token(), "issues.list", json!({})).await["code"], "invalid_token");
        let bound = world.introspect("photos", world.bot_grant(&json!(["read"])).await.token()).await;
        assert_eq!((&bound["key"]["jwk"], bound.get("flags")), (&json!(bot.public()), None));

        world.reconfigure(&format!("{shared}{rule}")).await;
        assert_eq!(world.introspect("photos", bearer.token()).await["active"], false);
    }

    /// 9635-2.1.1-g 9635-3.2.1-s
    async fn flags_are_known_single_and_never_unbind_an_operation(database) {
        let (right, listing) = (photo(&["read"]), operation("photos.list", json!({}), None));
        let world = world_with(database, BEARER, &json!([right, listing])).await;
        let mut grant = world.bot_grant(&json!([right, listing])).await;
        for body in [
            flagged(json!([right]), json!(["bearer", "bearer"])),
            flagged(json!([right]), json!(["durable"])),
            flagged(json!([right]), json!(["Bearer"])),
            flagged(json!([listing]), json!(["bearer"])),
            flagged(json!([right, listing]), json!(["bearer"])),
        ] {
            request_of(&world, &grant.key, body.clone()).send().await.refused("invalid_flag");
            grant.send(grant.continuation(&world, Method::PATCH).json(&body)).await.refused("invalid_flag");
        }
    }
}
