//! Promises 5 and 6: no modification makes a fresh budget.

use serde_json::json;

use super::{call, exhaust, list, list_in};
use crate::support::{World, on_both};

on_both! {
    async fn a_narrowed_item_keeps_its_usage(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut root = world.bot_grant(&list(None)).await;
        for _ in 0..2 {
            call(&world, &root, "a").await;
        }
        let uncapped = root.clone();
        root.modify(&world, &list(Some(5))).await.ok();
        assert_eq!(call(&world, &uncapped, "a").await, "invalid_token");
        assert_eq!(call(&world, &root, "a").await, "allow");

        let capped = root.clone();
        assert_eq!(root.modify(&world, &list(None)).await.ok()["access_token"]["access"], list(Some(5)));
        assert_eq!(call(&world, &capped, "a").await, "allow");
        assert_eq!(root.modify(&world, &list_in("a", None)).await.ok()["access_token"]["access"], list_in("a", Some(5)));
        root.rotate(&world).await.ok();
        assert_eq!(exhaust(&world, &root, "a").await, 1);
    }

    async fn the_parts_of_a_split_item_share_its_budget(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut root = world.request(&world.key("bot"), &list(Some(6)), json!({})).await;
        world.decide(root.id(), json!({"decision": "approve", "delegation": {"mode": "automatic"}})).await.ok();
        root.poll(&world).await.ok();
        let (fits, fits_no_part) = (root.delegate(&world, &list_in("b", None)).await, root.delegate(&world, &list(None)).await);
        call(&world, &root, "a").await;
        root.modify(&world, &json!([list_in("a", Some(2))[0], list_in("b", None)[0], list_in("b", Some(6))[0]])).await.ok();
        assert_eq!(exhaust(&world, &root, "a").await, 2);
        assert_eq!(call(&world, &fits_no_part, "b").await, "invalid_token");
        assert_eq!(call(&world, &fits, "b").await, "allow");
        assert_eq!(exhaust(&world, &root, "b").await, 2);
    }

    async fn narrowing_revokes_what_no_longer_fits_and_widening_does_not_revive_it(database) {
        let world = World::with_rule(database, &list(None)).await;
        let mut root = world.bot_grant(&list(Some(9))).await;
        let (inside, outside) = (root.delegate(&world, &list_in("a", None)).await, root.delegate(&world, &list_in("b", None)).await);
        let (greedy, below) = (root.delegate(&world, &list_in("a", Some(8))).await, outside.delegate(&world, &list_in("b", None)).await);
        for access in [list_in("a", Some(2)), list(Some(9))] {
            root.modify(&world, &access).await.ok();
            for gone in [&outside, &greedy, &below] {
                assert!(!world.is_active(gone.token()).await);
                assert_eq!(world.view(gone.id()).await["state"], "revoked");
            }
            assert_eq!(world.introspect("tools", inside.token()).await["access"], list_in("a", Some(2)));
        }
        assert_eq!(exhaust(&world, &inside, "a").await, 2);
        assert_eq!(exhaust(&world, &root, "b").await, 7);
    }

    async fn a_widening_keeps_the_task_running_within_the_new_ceiling(database) {
        let world = World::with_rule(database, &list_in("a", None)).await;
        let mut root = world.bot_grant(&list_in("a", Some(3))).await;
        let (earlier, child) = (root.clone(), root.delegate(&world, &list_in("a", None)).await);
        root.modify(&world, &list(Some(4))).await.ok();
        assert_eq!(call(&world, &child, "a").await, "allow");
        world.approve(root.id()).await;
        root.poll(&world).await.ok();
        assert_eq!(call(&world, &earlier, "b").await, "insufficient_access");
        assert_eq!(exhaust(&world, &child, "a").await, 2);
        assert_eq!(exhaust(&world, &root, "b").await, 2);
    }

    async fn a_child_that_drops_an_item_and_takes_it_back_gets_no_new_budget(database) {
        let world = World::with_rule(database, &list(None)).await;
        let offered = json!([list_in("a", Some(2))[0], list_in("b", None)[0]]);
        let mut child = world.bot_grant(&list(None)).await.delegate(&world, &offered).await;
        assert_eq!(exhaust(&world, &child, "a").await, 2);
        child.modify(&world, &list_in("b", None)).await.ok();
        child.modify(&world, &offered).await.ok();
        assert_eq!(exhaust(&world, &child, "a").await, 0);
    }

    /// Promise 4. The owner was shown it as held, with its ceiling.
    async fn an_item_that_expires_while_a_modification_waits_does_not_come_back_unlimited(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut brief = list(Some(1)).as_array().unwrap()[0].clone();
        brief["validity"] = json!({"not_after": agnap::protocol::Timestamp::from(world.now() + time::Duration::seconds(60)).to_string()});
        let mut root = world.bot_grant(&json!(["read", brief])).await;
        root.modify(&world, &json!(["read", list(None)[0], "write"])).await.ok();
        let view = world.view(root.id()).await;
        assert_eq!((&view["already_held"], &view["effective_access"][1]["ceilings"]), (&json!([true, true, false]), &brief["ceilings"]));
        world.advance(60);
        world.approve(root.id()).await;
        assert_eq!(root.poll(&world).await.ok()["access_token"]["access"], json!(["read", "write"]));
    }

    /// Promise 4.
    async fn an_item_whose_rule_goes_while_it_waits_does_not_lose_the_rules_ceiling(database) {
        let mut world = World::with_rule(database, &list(Some(1))).await;
        let mut root = world.request(&world.key("bot"), &json!([list(None)[0], "write"]), json!({})).await;
        world.reconfigure(World::PARTIES).await;
        root.approve_if_pending(&world).await;
        assert_eq!(root.response["access_token"]["access"], json!(["write"]));
    }

    async fn the_parts_that_an_owner_cuts_from_an_item_share_its_ceiling(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut root = world.request(&world.key("bot"), &list(Some(3)), json!({})).await;
        world.decide(root.id(), json!({"decision": "approve", "access": [list_in("a", Some(2))[0], list_in("b", None)[0]]})).await.ok();
        root.poll(&world).await.ok();
        assert_eq!((exhaust(&world, &root, "a").await, exhaust(&world, &root, "b").await), (2, 1));
    }

    async fn narrowing_cannot_lengthen_a_grant(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let mut root = world.bot_grant(&list(None)).await;
        let mut lasting = list(None);
        lasting[0]["validity"] = json!({"not_after": "2999-01-01T00:00:00Z"});
        root.modify(&world, &lasting).await.ok();
        world.advance(86_400);
        root.rotate(&world).await.refused("invalid_rotation");
    }
}
