//! The main job from end to end: an agent asks, an owner approves, a resource server checks, the owner revokes.

use serde_json::json;

use crate::support::{FormBrowser, PASSWORD, World, new_key, on_both, operation};

on_both! {
    async fn a_stranger_is_approved_in_a_browser_and_revoked(database) {
        let world = World::with_config(database, &World::parties_with_passwords()).await;
        let access = json!([operation("issues.list", json!({"repository": {"exact": "acme/docs"}}), None)]);
        let mut agent = world.request(&new_key(), &access, json!({"interact": {"start": ["redirect"]}})).await;
        assert!(!agent.is_issued());

        let mut browser = FormBrowser::new(&world);
        let sign_in = browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;
        let consent = browser.submit(&sign_in, &[("username", "alice"), ("password", PASSWORD)]).await;
        assert!(consent.reply.text.contains("acme/docs"), "{consent:?}");
        assert_eq!(browser.submit(&consent, &[("decision", "approve")]).await.reply.status, 200);

        agent.poll(&world).await.ok();
        let token = world.introspect("tools", agent.token()).await;
        assert_eq!((&token["active"], &token["sub"], &token["access"]), (&json!(true), &json!("alice"), &access));
        world.revoke(agent.id()).await;
        assert_eq!(world.introspect("tools", agent.token()).await, json!({"active": false}));
    }

    async fn a_tree_shares_one_allowance(database) {
        let access = json!([operation("issues.list", json!({}), Some(2))]);
        let world = World::with_rule(database, &access).await;
        let root = world.bot_grant(&access).await;
        let child = root.delegate(&world, &access).await;

        let first = world.reserve(root.token(), "issues.list", json!({})).await;
        assert_eq!(world.reserve(child.token(), "issues.list", json!({})).await["decision"], "allow");
        assert_eq!(world.reserve(child.token(), "issues.list", json!({})).await["code"], "ceiling_reached");
        assert_eq!(world.settle(&first, "released").await, "released");
        assert_eq!(world.reserve(child.token(), "issues.list", json!({})).await["decision"], "allow");

        world.revoke(root.id()).await;
        assert_eq!(world.reserve(child.token(), "issues.list", json!({})).await["code"], "invalid_token");
        world.advance(31 * 86_400);
        world.clean_up().await;
        assert_eq!(world.view(child.id()).await["state"], "revoked");
    }
}
