//! Promises 6 and 7 under concurrency: two server processes on one PostgreSQL, or one on SQLite.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{list, outcome};
use crate::support::{Database, Draft, Held, ServerProcess, World, on_both};

async fn processes(world: &World, database: Database) -> Vec<ServerProcess> {
    world.stop().await;
    join_all((0..if database == Database::Postgres { 2 } else { 1 }).map(|_| world.spawn_server())).await
}

fn reservation(world: &World, held: &Held, through: &ServerProcess) -> Draft {
    world.as_server("tools", "reserve", World::reservation(held.token(), "issues.list", json!({}))).to(through.address)
}

async fn allowed_of_200(database: Database, rule_calls: Option<u32>, root_calls: Option<u32>, roots: usize) -> usize {
    let world = World::with_rule(database, &list(rule_calls)).await;
    let mut children = Vec::new();
    for _ in 0..roots {
        let root = world.bot_grant(&list(root_calls)).await;
        for _ in 0..20 / roots {
            children.push(root.delegate(&world, &list(None)).await);
        }
    }
    let servers = processes(&world, database).await;
    let drafts: Vec<_> =
        (0..200).map(|n| reservation(&world, &children[n / 10], &servers[n % servers.len()])).collect();
    let outcomes: Vec<_> =
        join_all(drafts.iter().map(Draft::send)).await.into_iter().map(|reply| outcome(&reply.ok())).collect();
    assert!(outcomes.iter().all(|outcome| outcome == "allow" || outcome == "ceiling_reached"));
    outcomes.iter().filter(|outcome| *outcome == "allow").count()
}

on_both! {
    async fn twenty_children_spend_exactly_their_roots_ceiling(database) {
        assert_eq!(allowed_of_200(database, None, Some(50), 1).await, 50);
    }

    async fn several_trees_spend_exactly_their_rules_ceiling(database) {
        assert_eq!(allowed_of_200(database, Some(50), None, 4).await, 50);
    }

    async fn nothing_is_allowed_after_an_acknowledged_revoke(database) {
        let world = World::with_rule(database, &list(Some(100_000))).await;
        let root = world.bot_grant(&list(None)).await;
        let leaf = root.delegate(&world, &list(None)).await.delegate(&world, &list(None)).await;
        let servers = processes(&world, database).await;
        let acknowledged = AtomicBool::new(false);
        let caller = async |n: usize| loop {
            let sent_after = acknowledged.load(Ordering::SeqCst);
            let decision = reservation(&world, &leaf, &servers[n % servers.len()]).send().await.ok();
            if sent_after {
                return outcome(&decision);
            }
        };
        let owner = async {
            assert_eq!(outcome(&reservation(&world, &leaf, &servers[0]).send().await.ok()), "allow");
            let revocation = world.draft(Method::DELETE, &format!("/owner/api/grants/{}", root.id())).signed(&world.key("alice"));
            revocation.to(servers[0].address).send().await.ok();
            acknowledged.store(true, Ordering::SeqCst);
        };
        let (outcomes, ()) = tokio::join!(join_all((0..16).map(caller)), owner);
        assert_eq!(outcomes, ["invalid_token"; 16]);

        let export = world.draft(Method::GET, &format!("/owner/api/grants/{}/audit", root.id())).signed(&world.key("alice"));
        let log = export.to(servers[0].address).send().await.text;
        let (before, after) = log.split_once("\"event\":\"revocation\"").unwrap();
        assert!(before.contains("\"event\":\"reservation\"") && !after.contains("\"event\":\"reservation\""));
    }

    /// Settlements find their locks late, in the order of their batch, which is where a deadlock would come from.
    async fn batches_that_cross_trees_and_instances_keep_the_count(database) {
        let world = World::with_rule(database, &list(Some(1000))).await;
        let roots = join_all((0..6).map(async |_| world.bot_grant(&list(None)).await)).await;
        let servers = processes(&world, database).await;
        let worker = async |n: usize| {
            for round in 0..4 {
                let mut settlements = Vec::new();
                for (k, outcome) in ["used", "released", "released"].into_iter().enumerate() {
                    let body = World::reservation(roots[(n + round + 5 * k) % 6].token(), "issues.list", json!({}));
                    settlements.push(json!({"reservation": body["reservation"], "outcome": outcome}));
                    world.as_server("tools", "reserve", body).to(servers[(n + k) % servers.len()].address).send().await.ok();
                }
                let settle = world.as_server("tools", "settle", json!({"settlements": settlements}));
                settle.to(servers[(n + round) % servers.len()].address).send().await.ok();
            }
        };
        join_all((0..12).map(worker)).await;
        let introspection = world.as_server("tools", "introspect", json!({"access_token": roots[0].token()}));
        assert_eq!(introspection.to(servers[0].address).send().await.ok()["remaining"][0]["used"], "48");
    }
}
