use serde_json::{Value, json};

use super::{call, list, list_in, outcome};
use crate::support::{Held, World, new_key, on_both};

async fn comment(world: &World, held: &Held, body: &str) -> Value {
    world.reserve(held.token(), "issues.comment", json!({"repository": "a", "body": body})).await
}

on_both! {
    async fn a_denial_says_what_to_ask_for_and_that_allows_the_one_call(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list(None)).await;
        let child = root.delegate(&world, &list(None)).await;
        let required = comment(&world, &child, "Hello").await["required_access"].take();
        assert_eq!(required[0]["operations"], json!({"issues.comment": {"repository": {"exact": "a"}, "body": {"exact": "Hello"}}}));

        let (mut granted, mut refused) = (child.ask(&world, &required).await, child.ask(&world, &required).await);
        world.decide(refused.id(), json!({"decision": "deny"})).await.ok();
        refused.poll(&world).await.refused("user_denied");
        assert_eq!(call(&world, &child, "a").await, "allow");
        granted.approve_if_pending(&world).await;
        assert_eq!(world.introspect("tools", granted.token()).await["root_grant"], root.id());
        for (held, body, expected) in [
            (&root, "Hello", "insufficient_access"),
            (&child, "Hello", "insufficient_access"),
            (&granted, "Other", "insufficient_access"),
            (&granted, "Hello", "allow"),
            (&granted, "Hello", "ceiling_reached"),
        ] {
            assert_eq!(outcome(&comment(&world, held, body).await), expected);
        }
        world.advance(600);
        granted.rotate(&world).await.refused("invalid_rotation");
    }

    async fn an_ask_always_goes_to_the_owner_who_alone_may_widen_it(database) {
        let world = World::with_rule(database, &list(None)).await;
        let mut root = world.bot_grant(&list_in("a", None)).await;
        let mut ask = root.ask(&world, &list_in("b", Some(1))).await;
        assert!(!ask.is_issued());
        let another_operation = json!([crate::support::operation("issues.close", json!({}), None)]);
        world.decide(ask.id(), json!({"decision": "approve", "access": another_operation})).await.refused("invalid_request");
        world.decide(ask.id(), json!({"decision": "approve", "access": list(None)})).await.ok();
        ask.poll(&world).await.ok();
        assert_eq!([call(&world, &ask, "c").await, call(&world, &ask, "d").await], ["allow", "allow"]);

        let key = new_key();
        let delegation = ask.delegation(&ask.assertion_claims(&world, &key, &list(None)));
        world.grant_request(&key, &list(None), delegation).send().await.refused("request_denied");
        world.grant_request(&key, &list(None), json!({"ask": {"grant_ref": root.id()}})).send().await.refused("request_denied");
        root.cancel(&world).await;
        assert_eq!(call(&world, &ask, "c").await, "invalid_token");
    }

    async fn a_call_of_a_mebibyte_can_be_asked_for(database) {
        let world = World::with_rule(database, &list(None)).await;
        let (root, body) = (world.bot_grant(&list(None)).await, "x".repeat(1 << 20));
        let mut ask = root.ask(&world, &comment(&world, &root, &body).await["required_access"]).await;
        ask.approve_if_pending(&world).await;
        assert_eq!(outcome(&comment(&world, &ask, &body).await), "allow");
    }
}
