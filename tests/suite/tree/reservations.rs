use http::Method;
use serde_json::{Value, json};

use super::{call, exhaust, list, list_in, outcome};
use crate::support::{Held, World, on_both};

fn body(held: &Held, more: Value) -> Value {
    let mut body = World::reservation(held.token(), "issues.list", json!({"repository": "a"}));
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

async fn reserve(world: &World, body: &Value) -> Value {
    world.as_server("tools", "reserve", body.clone()).send().await.ok()
}

fn is_duplicate_of(decision: &Value, state: &str) -> bool {
    decision["code"] == "duplicate_call" && decision["state"] == state
}

on_both! {
    /// Promise 1.
    async fn a_denial_names_the_operation_the_argument_and_the_limit(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list_in("acme/docs", None)).await;
        assert_eq!(reserve(&world, &body(&agent, json!({"arguments": {"repository": "acme/docs"}}))).await, json!({"decision": "allow"}));
        for (operation, arguments, parts) in [
            ("issues.list", json!({"repository": "acme/secret"}), &["issues.list", "repository", "acme/docs"][..]),
            ("issues.list", json!({}), &["issues.list", "repository"]),
            ("issues.list", json!({"repository": "acme/docs", "all": true}), &["issues.list", "all"]),
            ("issues.close", json!({}), &["issues.close"]),
        ] {
            let denial = world.reserve(agent.token(), operation, arguments).await;
            assert_eq!((&denial["decision"], &denial["code"]), (&json!("deny"), &json!("insufficient_access")));
            assert!(parts.iter().all(|part| denial["description"].as_str().unwrap().contains(part)), "{denial}");
        }
    }

    /// Promise 1. Each item alone is within the bound on work, and the last would cover the call.
    async fn many_items_do_not_multiply_the_work_of_one_call(database) {
        let item = |pattern: String| crate::support::operation("issues.list", json!({"repository": {"regex": pattern}}), None);
        let world = World::with_rule(database, &list(None)).await;
        let arguments = json!({"repository": "a".repeat(500_000)});
        for (misses, expected) in [(1, "allow"), (40, "insufficient_access")] {
            let items: Vec<_> = (0..misses).map(|n| item(format!("b{{30}}.*{n}"))).chain([item("a*".into())]).collect();
            let agent = world.bot_grant(&json!(items)).await;
            assert_eq!(outcome(&world.reserve(agent.token(), "issues.list", arguments.clone()).await), expected);
        }
    }

    async fn a_reservation_id_is_charged_once_and_keeps_its_content(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list(Some(3))).await;
        let (settled, open) = (body(&agent, json!({})), body(&agent, json!({})));
        for body in [&settled, &settled, &open, &open] {
            assert_eq!(outcome(&reserve(&world, body).await), "allow");
        }
        for (member, value) in [("arguments", json!({"repository": "b"})), ("proof_id", json!("other")), ("idempotency_key", json!("k"))] {
            let mut changed = settled.clone();
            changed[member] = value;
            world.as_server("tools", "reserve", changed).send().await.refused("invalid_request");
        }
        assert_eq!(exhaust(&world, &agent, "a").await, 1);
        world.settle(&settled, "used").await;
        assert!(is_duplicate_of(&reserve(&world, &settled).await, "used"));
        world.revoke(agent.id()).await;
        assert_eq!(outcome(&reserve(&world, &open).await), "invalid_token");
        assert_eq!(world.settle(&open, "used").await, "used");
        for id in ["", &"x".repeat(129), "a\u{0}b"] {
            world.as_server("tools", "reserve", body(&agent, json!({"reservation": id}))).send().await.refused("invalid_request");
        }
    }

    /// Promise 2.
    async fn a_signed_reserve_request_works_once_anywhere(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list(None)).await;
        let with_nonce = world.as_server("tools", "reserve", body(&agent, json!({})));
        let other = world.as_server("tools", "reserve", body(&agent, json!({"operation": "issues.close"}))).body;
        let without_nonce = world.draft(Method::POST, "/gnap/reserve").bytes(other).signed_with_nonce(&world.key("tools"), None);
        for draft in [with_nonce, without_nonce] {
            draft.send().await.ok();
            draft.send().await.refused("invalid_resource_server");
            draft.to(world.add_instance().await).send().await.refused("invalid_resource_server");
        }
    }

    /// Promises 2 and 6.
    async fn each_reservation_of_a_batch_is_decided_by_itself(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list(Some(3))).await;
        let one = |more| {
            let mut one = body(&agent, more);
            one.as_object_mut().unwrap().entry("resource_server").or_insert("tools".into());
            one
        };
        let many = |reservations: Value| world.as_server("tools", "reserve-many", json!({"reservations": reservations}));
        let outcomes = |answer: Value| -> Vec<String> {
            let name = |result: &Value| outcome(result.get("answer").unwrap_or(&result["error"]));
            answer["results"].as_array().unwrap().iter().map(name).collect()
        };
        let first = one(json!({"proof_id": "once"}));
        let batch = many(json!([first, one(json!({"reservation": ""})), one(json!({"proof_id": "once"})), one(json!({"access_token": "none"})), one(json!({}))]));
        assert_eq!(outcomes(batch.send().await.ok()), ["allow", "invalid_request", "duplicate_call", "invalid_token", "allow"]);

        batch.send().await.refused("invalid_resource_server");
        let replayed = "invalid_resource_server";
        assert_eq!(outcomes(batch.to(world.add_instance().await).send().await.ok()), [replayed, "invalid_request", replayed, "invalid_token", replayed]);
        assert_eq!(outcome(&reserve(&world, &first).await), "allow");

        many(json!([one(json!({})), one(json!({"resource_server": "photos"}))])).send().await.refused("invalid_request");
        many((0..65).map(|_| one(json!({}))).collect()).send().await.refused("invalid_request");
        assert_eq!(exhaust(&world, &agent, "a").await, 1);
    }

    async fn a_reservation_is_settled_once_and_only_by_its_server(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list(Some(2))).await;
        let (used, released) = (body(&agent, json!({"reservation": "é\"'/".repeat(32)})), body(&agent, json!({})));
        reserve(&world, &used).await;
        reserve(&world, &released).await;
        let by_another = json!({"settlements": [{"reservation": used["reservation"], "outcome": "released"}]});
        assert_eq!(world.as_server("photos", "settle", by_another).send().await.ok()["settlements"][0]["state"], "not_found");
        assert_eq!(world.settle(&json!({"reservation": "never made"}), "released").await, "not_found");
        for outcome in ["used", "released", "unknown"] {
            assert_eq!(world.settle(&used, outcome).await, "used");
        }
        for outcome in ["released", "released", "used"] {
            assert_eq!(world.settle(&released, outcome).await, "released");
        }
        assert_eq!(exhaust(&world, &agent, "a").await, 1);
    }

    /// Promise 2.
    async fn a_proof_id_is_consumed_whatever_the_outcome(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list_in("a", None)).await;
        let allowed = body(&agent, json!({"proof_id": "allowed"}));
        reserve(&world, &allowed).await;
        world.settle(&allowed, "released").await;
        reserve(&world, &body(&agent, json!({"proof_id": "denied", "arguments": {}}))).await;
        world.restart().await;
        for (proof_id, state) in [("allowed", "released"), ("denied", "denied")] {
            assert!(is_duplicate_of(&reserve(&world, &body(&agent, json!({"proof_id": proof_id}))).await, state));
        }
    }

    async fn an_idempotency_key_belongs_to_the_whole_tree_until_its_call_is_released(database) {
        let world = World::with_rule(database, &list(None)).await;
        let (root, other_task) = (world.bot_grant(&list(None)).await, world.bot_grant(&list(None)).await);
        let child = root.delegate(&world, &list(None)).await;
        let keyed = |held| body(held, json!({"idempotency_key": "order-7"}));
        let (first, retry) = (keyed(&root), keyed(&child));
        reserve(&world, &first).await;
        assert!(is_duplicate_of(&reserve(&world, &keyed(&child)).await, "reserved"));
        assert_eq!(outcome(&reserve(&world, &keyed(&other_task)).await), "allow");
        world.settle(&first, "released").await;
        assert_eq!(outcome(&reserve(&world, &retry).await), "allow");
        world.settle(&retry, "used").await;
        assert!(is_duplicate_of(&reserve(&world, &keyed(&root)).await, "used"));
    }

    /// Promise 8, without waiting for cleanup.
    async fn a_call_that_has_just_become_overdue_blocks_its_twin(database) {
        let world = World::with_rule(database, &list(None)).await;
        let agent = world.bot_grant(&list(None)).await;
        assert_eq!(call(&world, &agent, "a").await, "allow");
        world.advance(120);
        assert_eq!([call(&world, &agent, "a").await, call(&world, &agent, "b").await], ["duplicate_call", "allow"]);
    }

    /// Promise 8.
    async fn an_unknown_outcome_stays_counted_and_blocks_its_twin_until_it_is_reconciled(database) {
        let world = World::with_rule(database, &list(None)).await;
        let root = world.bot_grant(&list(Some(3))).await;
        let child = root.delegate(&world, &list(None)).await;
        let (reported, abandoned) = (body(&root, json!({})), body(&root, json!({})));
        let reconcile = async |owner: &str, reservation: &Value, outcome: &str| {
            let route = format!("/reservations/{}", reservation["reservation"].as_str().unwrap());
            world.as_owner(owner, Method::POST, &route, Some(json!({"outcome": outcome}))).await
        };
        reserve(&world, &reported).await;
        reserve(&world, &abandoned).await;
        assert_eq!(reconcile("alice", &abandoned, "released").await.status, 409);
        assert_eq!(world.settle(&reported, "unknown").await, "unknown");
        world.advance(120);
        world.clean_up().await;
        let listed = world.as_owner("alice", Method::GET, "/reservations", None).await.ok();
        assert_eq!((listed["reservations"].as_array().unwrap().len(), &listed["reservations"][0]["preview"]), (2, &json!(r#"{"repository":"a"}"#)));
        assert_eq!(world.introspect("tools", root.token()).await["remaining"][0]["used"], "2");

        assert_eq!(reconcile("bob", &abandoned, "released").await.status, 404);
        reconcile("alice", &abandoned, "unknown").await.refused("invalid_request");
        assert_eq!(reconcile("alice", &abandoned, "released").await.ok()["state"], "released");
        assert_eq!(reconcile("alice", &abandoned, "used").await.status, 409);
        assert!(is_duplicate_of(&reserve(&world, &body(&child, json!({}))).await, "unknown"));
        assert_eq!(call(&world, &child, "b").await, "allow");
        assert_eq!(world.settle(&reported, "used").await, "used");
        assert_eq!(exhaust(&world, &child, "a").await, 1);
        assert_eq!(world.as_owner("alice", Method::GET, "/reservations", None).await.ok()["reservations"], json!([]));
    }
}
