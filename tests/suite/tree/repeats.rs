//! Promise 8: a write that is running, or whose outcome is unknown, is not run again by accident.

use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

use crate::support::{Held, World, on_both, operation};

fn payments(calls: u32) -> Value {
    json!([operation(
        "payment.create",
        json!({"to": {"wildcard": true, "optional": true}, "sum": {"wildcard": true, "optional": true}}),
        Some(calls)
    )])
}

async fn pay(world: &World, agent: &Held, amount: Value, more: Value) -> Value {
    world.reserve_with(agent.token(), "payment.create", json!({"to": "acme", "sum": {"amount": amount}}), more).await
}

fn write() -> Value {
    json!({"effect": "write"})
}

on_both! {
    async fn a_write_holds_up_its_repeat_in_all_of_its_owners_tasks(database) {
        let world = World::with_rule(database, &payments(100)).await;
        world.add_rule("bob", "other", "other", &payments(100)).await.ok();
        let (one, two) = (world.bot_grant(&payments(100)).await, world.bot_grant(&payments(100)).await);
        let first = pay(&world, &one, json!("10.00"), write()).await;
        for state in ["reserved", "unknown"] {
            for amount in [json!("10.00"), json!("10.0"), json!("10"), json!(10)] {
                let denial = pay(&world, &two, amount, write()).await;
                assert_eq!([&denial["code"], &denial["state"]], ["duplicate_call", state]);
                assert_eq!(denial["approval_uri"], format!("{}/owner/outcomes", world.url));
            }
            world.settle(&first, "unknown").await;
        }
        let bobs = world.request(&world.key("other"), &payments(100), json!({})).await;
        for (agent, amount, more) in [
            (&bobs, "10.00", write()),
            (&two, "10.01", write()),
            (&two, "10.00", json!({"effect": "read"})),
            (&two, "10.00", json!({"effect": "write", "idempotency_key": "rent"})),
        ] {
            assert_eq!(pay(&world, agent, json!(amount), more.clone()).await["decision"], "allow", "{amount} {more}");
        }
        let same_key = pay(&world, &one, json!("10.0"), json!({"effect": "write", "idempotency_key": "rent"})).await;
        assert_eq!(same_key["state"], "reserved");
        let uncovered = world.bot_grant(&json!(["read"])).await;
        assert_eq!(pay(&world, &uncovered, json!("10.00"), write()).await["code"], "insufficient_access");
    }

    async fn a_key_that_the_agent_had_to_send_marks_nothing_as_separate(database) {
        let world = World::with_rule(database, &payments(100)).await;
        let agent = world.bot_grant(&payments(100)).await;
        let keyed = |key| json!({"effect": "write", "idempotency_key": key, "key_is_nonce": true});
        assert_eq!(pay(&world, &agent, json!(1), keyed("first")).await["decision"], "allow");
        assert_eq!(pay(&world, &agent, json!(1), keyed("second")).await["state"], "reserved");
    }

    async fn the_proof_of_a_write_and_of_its_held_up_repeat_tell_its_outcome_hours_later(database) {
        let world = World::with_rule(database, &payments(100)).await;
        let agent = world.bot_grant(&payments(100)).await;
        let signed = |proof_id| json!({"effect": "write", "proof_id": proof_id});
        let first = pay(&world, &agent, json!(1), signed("first")).await;
        world.settle(&first, "unknown").await;
        assert_eq!(pay(&world, &agent, json!(1), signed("repeat")).await["state"], "unknown");
        world.advance(7200);
        world.clean_up().await;
        world.settle(&first, "used").await;
        let agent = world.bot_grant(&payments(100)).await;
        for proof_id in ["first", "repeat"] {
            assert_eq!(pay(&world, &agent, json!(1), signed(proof_id)).await["state"], "used");
        }
    }

    async fn a_settled_write_holds_up_nothing(database) {
        let world = World::with_rule(database, &payments(100)).await;
        let agent = world.bot_grant(&payments(100)).await;
        for outcome in ["used", "released"] {
            assert_eq!(world.settle(&pay(&world, &agent, json!(1), write()).await, outcome).await, outcome);
        }
        let abandoned = pay(&world, &agent, json!(1), write()).await;
        world.advance(121);
        assert_eq!(pay(&world, &agent, json!(1), write()).await["state"], "unknown");
        let route = format!("/reservations/{}", abandoned["reservation"].as_str().unwrap());
        world.as_owner("alice", Method::POST, &route, Some(json!({"outcome": "used"}))).await.ok();
        assert_eq!(world.settle(&pay(&world, &agent, json!(1), write()).await, "used").await, "used");
        assert_eq!(world.sql("SELECT id FROM marks WHERE id LIKE 'open/%'").await, [""; 0]);
    }

    async fn of_the_same_write_in_many_tasks_on_two_instances_one_runs(database) {
        let world = World::with_rule(database, &json!([operation("payment.create", json!({"to": {"wildcard": true, "optional": true}, "sum": {"wildcard": true, "optional": true}}), None)])).await;
        let addresses = [world.address, world.add_instance().await];
        let mut drafts = Vec::new();
        for number in 0..12 {
            let mut body = World::reservation(world.bot_grant(&payments(1)).await.token(), "payment.create", json!({}));
            body["effect"] = "write".into();
            drafts.push(world.as_server("tools", "reserve", body).to(addresses[number % 2]));
        }
        let decisions = join_all(drafts.iter().map(async |draft| draft.send().await.ok())).await;
        assert_eq!(decisions.iter().filter(|decision| decision["decision"] == "allow").count(), 1);
    }

    async fn only_a_write_that_was_idempotent_is_sent_again_and_only_for_a_day(database) {
        let (world, idempotent) = (World::with_rule(database, &payments(9)).await, || json!({"effect": "idempotent_write"}));
        let agent = world.bot_grant(&payments(9)).await;
        for (amount, first) in [(1, write()), (2, idempotent())] {
            world.settle(&pay(&world, &agent, json!(amount), first).await, "unknown").await;
        }
        assert_eq!(pay(&world, &agent, json!(1), idempotent()).await["state"], "unknown");
        world.advance(86_401);
        let agent = world.bot_grant(&payments(9)).await;
        assert_eq!(pay(&world, &agent, json!(2), idempotent()).await["state"], "unknown");
    }

    /// Promise 6 too.
    async fn an_idempotent_write_is_sent_again_under_its_reservation_three_times(database) {
        let (world, idempotent) = (World::with_rule(database, &payments(1)).await, || json!({"effect": "idempotent_write"}));
        let (one, two) = (world.bot_grant(&payments(1)).await, world.bot_grant(&payments(1)).await);
        let first = pay(&world, &one, json!("1.10"), idempotent()).await;
        assert_eq!(pay(&world, &two, json!("1.10"), idempotent()).await["state"], "reserved");
        world.advance(121);
        assert_eq!(pay(&world, &two, json!("1.1"), idempotent()).await["state"], "unknown");
        let mut again = Value::Null;
        for outcome in ["unknown", "released", "unknown"] {
            again = pay(&world, &two, json!("1.10"), idempotent()).await;
            assert_eq!(again["resumes"], first["reservation"], "{again}");
            assert_eq!(pay(&world, &one, json!("1.10"), idempotent()).await["state"], "reserved");
            assert_eq!(world.settle(&again, outcome).await, "unknown");
        }
        assert_eq!(pay(&world, &two, json!("1.10"), idempotent()).await["state"], "unknown");
        assert_eq!(world.settle(&again, "used").await, "used");
        assert_eq!(world.as_owner("alice", Method::GET, "/reservations", None).await.ok()["reservations"], json!([]));
        assert_eq!(pay(&world, &two, json!("1.10"), idempotent()).await["code"], "ceiling_reached");
        for _ in 0..2 {
            world.advance(31 * 86_400);
            world.clean_up().await;
        }
        assert_eq!(world.sql("SELECT id FROM reservations UNION SELECT id FROM grants").await, [""; 0]);
    }
}
