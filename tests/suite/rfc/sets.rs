//! Resource sets.

use http::Method;
use serde_json::json;

use super::{decide_by_link, parties, photo, reference_to, register};
use crate::support::{FormBrowser, World, new_key, on_both, operation};

on_both! {
    /// 9767-3.4-a 9767-3.4-g 9767-3.4-h 9767-3.4-i 9767-6.9-a
    async fn a_set_keeps_one_reference_that_tells_nothing_of_it(database) {
        let (world, elsewhere) = (World::new(database).await, World::new(database).await);
        let access = json!([photo(&["read"])]);
        let answer = register(&world, "photos", json!({"access": access, "token_introspection_required": true})).await;
        assert_eq!(answer.header("cache-control"), Some("no-store"));
        let answer = answer.ok();
        assert_eq!(answer["instance_id"], "photos");
        assert_eq!(answer["introspection_endpoint"], format!("{}/gnap/introspect", world.url));

        world.restart().await;
        assert_eq!(reference_to(&world, "photos", &access).await, answer["resource_reference"]);
        assert_ne!(reference_to(&world, "photos", &json!([photo(&["write"])])).await, answer["resource_reference"]);
        assert_ne!(reference_to(&elsewhere, "photos", &access).await, answer["resource_reference"]);
    }

    /// 9767-3.4-e 9767-3.4-j 9767-3.5-a 9767-3.5-c 9767-6.12-a
    async fn a_server_registers_only_what_it_serves(database) {
        let world = World::new(database).await;
        let others = reference_to(&world, "tools", &json!(["read"])).await;
        let mixed = json!({"type": "agent_operation", "operations": {"photos.list": {}, "issues.list": {}}});
        let (own, listing) = (json!([photo(&["read"])]), json!([operation("photos.list", json!({}), None)]));
        for (body, code) in [
            (json!({"access": ["read"]}), "invalid_access"),
            (json!({"access": [mixed]}), "invalid_access"),
            (json!({"access": [others]}), "invalid_access"),
            (json!({"access": []}), "invalid_request"),
            (json!({"access": [photo(&[&"x".repeat(70_000)])]}), "invalid_request"),
            (json!({"access": own, "token_formats_supported": ["macaroon"]}), "invalid_request"),
            (json!({"access": own, "token_formats_supported": ["jwt-encrypted"]}), "invalid_request"),
            (json!({"access": listing, "token_formats_supported": ["jwt-signed"]}), "invalid_request"),
        ] {
            let refusal = register(&world, "photos", body).await;
            refusal.refused(code);
            assert_eq!((refusal.status, refusal.json.as_object().unwrap().len()), (400, 1));
        }
        let body = json!({"resource_server": "photos", "access": own});
        let by_stranger = world.draft(Method::POST, "/gnap/register").json(&body).signed(&new_key());
        by_stranger.send().await.refused("invalid_resource_server");
    }

    /// 9767-3.4-l 9635-8.1-a 9635-3.2.1-c 9767-3.3-h
    async fn the_owner_and_the_resource_server_see_the_rights_in_a_set(database) {
        let world = World::with_config(database, &parties()).await;
        let listing = operation("issues.list", json!({"repository": {"exact": "acme/docs"}}), Some(1));
        let reference = reference_to(&world, "tools", &json!([listing, "read"])).await;
        let interact = json!({"interact": {"start": ["redirect"]}});
        let mut grant = world.request(&new_key(), &json!([reference, "write", reference]), interact).await;
        let (consent, _) = decide_by_link(&mut FormBrowser::signed_in(&world, "alice").await, &grant, "approve").await;
        assert!(consent.reply.text.contains("acme/docs") && !consent.reply.text.contains(reference.as_str().unwrap()));
        assert_eq!(grant.poll(&world).await.ok()["access_token"]["access"], json!([listing, "read", "write"]));

        let wider = reference_to(&world, "tools", &json!([operation("issues.close", json!({}), None)])).await;
        let unknown = json!(format!("agnap-set-{}", "A".repeat(32)));
        for (needed, active) in [(reference, true), (wider, false), (unknown, false)] {
            let body = json!({"access_token": grant.token(), "access": [needed]});
            assert_eq!(world.as_server("tools", "introspect", body).send().await.ok()["active"], active);
        }
        let call = json!({"repository": "acme/docs"});
        assert_eq!(world.reserve(grant.token(), "issues.list", call.clone()).await["decision"], "allow");
        assert_eq!(world.reserve(grant.token(), "issues.list", call).await["code"], "ceiling_reached");
    }

    /// 9767-3.4-l
    async fn a_reference_stands_for_its_set_in_rules_assertions_modifications_and_decisions(database) {
        let mut world = World::new(database).await;
        let reading = reference_to(&world, "photos", &json!([photo(&["read"])])).await;
        let both = reference_to(&world, "photos", &json!([photo(&["read", "write"])])).await;
        let all = reference_to(&world, "photos", &json!([photo(&["read", "write", "delete"])])).await;
        world.reconfigure(&format!("{}{}", World::PARTIES, World::rule(&json!([both])))).await;
        let bot = world.key("bot");
        assert!(world.request(&bot, &json!([photo(&["write"])]), json!({})).await.is_issued());

        let mut root = world.request(&bot, &json!([both]), json!({})).await;
        let child = root.delegate(&world, &json!([reading])).await;
        assert_eq!(world.introspect("photos", child.token()).await["access"], json!([photo(&["read"])]));
        let key = new_key();
        let too_wide = root.delegation(&root.assertion_claims(&world, &key, &json!([all])));
        world.grant_request(&key, &json!([reading]), too_wide).send().await.refused("request_denied");
        assert_eq!(root.modify(&world, &json!([reading])).await.ok()["access_token"]["access"], json!([photo(&["read"])]));

        let mut beyond = world.request(&bot, &json!([all]), json!({})).await;
        assert!(!beyond.is_issued());
        world.decide(beyond.id(), json!({"decision": "approve", "access": [reading]})).await.ok();
        assert_eq!(beyond.poll(&world).await.ok()["access_token"]["access"], json!([photo(&["read"])]));
    }

    async fn references_are_no_way_around_the_limit_on_a_request(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let reference = reference_to(&world, "photos", &json!([photo(&[&"x".repeat(60_000)])])).await;
        let asking = |key, tokens: usize| {
            let tokens: Vec<_> = (0..tokens).map(|n| json!({"label": format!("t{n}"), "access": [reference]})).collect();
            world.grant_request(&key, &json!([]), json!({"access_token": tokens, "interact": {"start": ["redirect"]}}))
        };
        asking(new_key(), 1).send().await.ok();
        assert!(asking(new_key(), 2).send().await.text.contains("over 64 KiB"));
        asking(world.key("bot"), 2).send().await.ok();
    }

    async fn an_unknown_reference_is_refused_by_name(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        for unknown in [format!("agnap-set-{}", "A".repeat(32)), format!("agnap-set-{}", "\0".repeat(32))] {
            let request = world.grant_request(&world.key("bot"), &json!([unknown]), json!({}));
            assert!(request.send().await.refused("invalid_request").contains(&unknown));
        }
        let many: Vec<_> = (0..33).map(|number| format!("agnap-set-{number:032}")).collect();
        let request = world.grant_request(&world.key("bot"), &json!(many), json!({}));
        assert!(request.send().await.refused("invalid_request").contains("32 resource sets"));
    }
}
