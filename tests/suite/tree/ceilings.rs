//! Promise 6.

use serde_json::{Value, json};

use super::{call, exhaust, list, list_in, outcome};
use crate::support::{Held, World, on_both};

fn payments(ceiling: Value) -> Value {
    json!([{
        "type": "agent_operation",
        "operations": {"payment.create": {"amount": {"wildcard": true}, "currency": {"exact": "USD"}}},
        "ceilings": {"payment.create.amount": ceiling},
    }])
}

async fn pay(world: &World, held: &Held, amount: Value) -> Value {
    world.reserve(held.token(), "payment.create", json!({"amount": amount, "currency": "USD"})).await
}

fn per(window: &str, calls: u32) -> Value {
    let mut access = list(None);
    access[0]["ceilings"] = json!({"issues.list": {"calls": calls, "per": window}});
    access
}

on_both! {
    async fn amounts_add_exactly_and_settle_for_less(database) {
        let access = payments(json!({"total": "0.30", "currency": "USD"}));
        let world = World::with_rule(database, &access).await;
        let agent = world.bot_grant(&access).await;
        for amount in [json!("-1"), json!("1e-3"), json!("many"), json!(null), json!([1]), json!("0.000000000000000000000000001")] {
            assert_eq!(outcome(&pay(&world, &agent, amount).await), "insufficient_access");
        }
        assert_eq!(world.reserve(agent.token(), "payment.create", json!({"currency": "USD"})).await["code"], "insufficient_access");
        assert_eq!(outcome(&pay(&world, &agent, json!(0.1)).await), "allow");
        let second = pay(&world, &agent, json!("0.20")).await;
        assert_eq!(outcome(&second), "allow");
        let denial = pay(&world, &agent, json!("0.000000000000000001")).await;
        let description = denial["description"].as_str().unwrap();
        assert!(["payment.create.amount", "0.30", "USD"].iter().all(|part| description.contains(part)), "{denial}");

        let settle = |total: &str| {
            let settlement = json!({"reservation": second["reservation"], "outcome": "used", "totals": {"payment.create.amount": total}});
            world.as_server("tools", "settle", json!({"settlements": [settlement]}))
        };
        for total in ["0.21", "-0.01", "x"] {
            settle(total).send().await.refused("invalid_request");
        }
        for total in ["0.05", "0"] {
            assert_eq!(settle(total).send().await.ok()["settlements"][0]["state"], "used");
        }
        let expected = json!([{"item": 0, "key": "payment.create.amount", "currency": "USD", "limit": "0.30", "used": "0.15", "left": "0.15"}]);
        assert_eq!(world.introspect("tools", agent.token()).await["remaining"], expected);
        assert_eq!(world.view(agent.id()).await["usage"], expected);
    }

    async fn a_window_starts_afresh_and_a_release_credits_the_one_that_was_charged(database) {
        let world = World::with_rule(database, &list(Some(5))).await;
        world.advance(60 - i64::from(world.now().second()));
        let agent = world.bot_grant(&per("minute", 2)).await;
        let early = world.reserve(agent.token(), "issues.list", json!({})).await;
        assert_eq!(exhaust(&world, &agent, "a").await, 1);
        world.advance(60);
        assert_eq!(exhaust(&world, &agent, "a").await, 2);
        world.settle(&early, "released").await;
        assert_eq!(exhaust(&world, &agent, "a").await, 0);
        // The earlier calls are unknown by now, and cannot be repeated.
        for (repository, left_of_the_five) in [("b", 2), ("c", 0)] {
            world.advance(60);
            assert_eq!(exhaust(&world, &agent, repository).await, left_of_the_five);
        }
    }

    async fn a_call_goes_to_the_first_item_with_room_and_a_refused_one_costs_nothing(database) {
        let world = World::with_rule(database, &json!(["read"])).await;
        let agent = world.bot_grant(&json!([list_in("a", Some(1))[0], list(Some(2))[0]])).await;
        assert_eq!(call(&world, &agent, "a").await, "allow");
        assert_eq!(world.reserve(agent.token(), "issues.list", json!({"other": 1})).await["code"], "insufficient_access");
        assert_eq!(call(&world, &agent, "b").await, "allow");
        assert_eq!(exhaust(&world, &agent, "a").await, 1);
        assert_eq!(exhaust(&world, &world.bot_grant(&list(Some(2))).await, "a").await, 2);
    }

    async fn a_rules_ceiling_is_shared_and_survives_restarts_and_edits(database) {
        let mut world = World::with_rule(database, &list(Some(5))).await;
        let mut first = world.bot_grant(&list(Some(5))).await;
        call(&world, &first, "a").await;
        call(&world, &first.delegate(&world, &list(None)).await, "a").await;
        first.cancel(&world).await;
        let second = world.bot_grant(&list(Some(5))).await;
        world.reconfigure(&(World::PARTIES.to_owned() + World::rule(&json!(["read", list(Some(3))[0]])).as_str())).await;
        assert_eq!(world.introspect("tools", second.token()).await["access"], list(Some(3)));
        assert_eq!(exhaust(&world, &second, "a").await, 1);
        world.reconfigure(&(World::PARTIES.to_owned() + World::rule(&list(Some(4))).as_str())).await;
        assert_eq!(exhaust(&world, &world.bot_grant(&list(None)).await, "a").await, 1);
    }

    async fn a_resource_servers_ceiling_binds_every_owner_and_ask(database) {
        let capped = |calls| World::PARTIES.replace("reserves = true", &format!("reserves = true\nceilings = {{ \"issues.list\" = {{ calls = {calls} }} }}"));
        let bobs_rule = World::rule(&list(None)).replace("alice", "bob").replace("bot", "helper");
        let rules = World::rule(&list(None)) + bobs_rule.as_str();
        let mut world = World::with_config(database, &(capped(3) + rules.as_str())).await;
        let (alices, bobs) = (world.bot_grant(&list(None)).await, world.request(&world.key("helper"), &list(None), json!({})).await);
        call(&world, &alices, "a").await;
        assert_eq!(world.introspect("tools", bobs.token()).await["remaining"][0]["left"], "2");
        assert_eq!(exhaust(&world, &bobs, "a").await, 2);
        let mut ask = alices.ask(&world, &list(None)).await;
        ask.approve_if_pending(&world).await;
        world.reconfigure(&(capped(4) + rules.as_str())).await;
        assert_eq!(exhaust(&world, &ask, "a").await, 1);
    }

    /// Promise 1.
    async fn an_item_covers_only_within_its_validity(database) {
        let world = World::with_rule(database, &list(None)).await;
        let at = |seconds| agnap::protocol::Timestamp::from(world.now() + time::Duration::seconds(seconds)).to_string();
        let mut access = list(None);
        access[0]["validity"] = json!({"not_before": at(100), "not_after": at(200)});
        let child = world.bot_grant(&access).await.delegate(&world, &list(None)).await;
        for expected in ["insufficient_access", "allow", "invalid_token"] {
            assert_eq!(call(&world, &child, "a").await, expected);
            assert_eq!(world.is_active(child.token()).await, expected == "allow");
            world.advance(100);
        }
        assert!(world.grant_request(&world.key("bot"), &access, json!({})).send().await.refused("request_denied").contains("validity"));
    }
}
