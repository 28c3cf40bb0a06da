//! One caller's large or refused requests take little of the server's memory and disk.

use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

use crate::support::{Database, Draft, World, on_both, operation};

fn access() -> Value {
    json!([operation("issues.list", json!({"pages": {"wildcard": true, "optional": true}}), None)])
}

/// A megabyte of JSON that takes fifty when it is parsed.
fn zeros() -> String {
    format!("[{}0]", "0,".repeat(500_000))
}

fn large_call(world: &World, token: &str) -> Draft {
    let mut body = World::reservation(token, "issues.list", json!({"pages": "ZEROS"}));
    (body["resource_server"], body["effect"]) = ("tools".into(), "read".into());
    let body = body.to_string().replace("\"ZEROS\"", &zeros());
    world.draft(Method::POST, "/gnap/reserve").bytes(body).signed(&world.key("tools"))
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_calls_are_parsed_in_turn_and_only_for_a_live_token() {
    let config = format!("clock_skew_seconds = 300\n{}{}", World::PARTIES, World::rule(&access()));
    let world = World::with_config(Database::Sqlite, &config).await;
    let (live, revoked) = (world.bot_grant(&access()).await, world.bot_grant(&access()).await);
    world.revoke(revoked.id()).await;
    let server = world.spawn_server().await;
    let peak_mib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    };
    let send = async |drafts: Vec<Draft>| {
        join_all(drafts.into_iter().map(async |draft| draft.to(server.address).send().await)).await
    };

    send(vec![world.draft(Method::GET, "/health/ready")]).await;
    let idle = peak_mib();
    let unsigned = |(route, member)| world.draft(Method::POST, route).bytes(format!(r#"{{"{member}":{}}}"#, zeros()));
    let places = [
        ("/gnap", "access_token"),
        ("/gnap", "client"),
        ("/gnap/reserve", "resource_server"),
        ("/gnap/settle", "settlements"),
    ];
    assert!(send(places.map(unsigned).into()).await.iter().all(|reply| [400, 413].contains(&reply.status)));
    for reply in send(Vec::from_iter((0..4).map(|_| large_call(&world, revoked.token())))).await {
        assert_eq!(reply.ok()["code"], "invalid_token");
    }
    assert!(peak_mib() < idle + 40, "nothing was parsed, yet {idle} MiB became {}", peak_mib());

    for reply in send(Vec::from_iter((0..8).map(|_| large_call(&world, live.token())))).await {
        assert_eq!(reply.ok()["decision"], "allow");
    }
    assert!(peak_mib() < idle + 220, "{idle} MiB became {}", peak_mib());
}

on_both! {
    async fn refusals_that_come_fast_are_counted(database) {
        let world = World::with_rule(database, &access()).await;
        let agent = world.bot_grant(&access()).await;
        world.revoke(agent.id()).await;
        for round in 0..5 {
            let one = |number| {
                let mut one = World::reservation(agent.token(), &format!("issues.{}", number % 20), json!({"round": round}));
                one["resource_server"] = "tools".into();
                one
            };
            world.as_server("tools", "reserve-many", json!({"reservations": Vec::from_iter((0..60).map(one))})).send().await.ok();
            world.grant_request(&agent.key, &access(), json!({"ask": {"grant_ref": agent.id()}})).send().await.refused("request_denied");
        }
        let log = world.verified_log("alice", &format!("/grants/{}/audit", agent.id())).await;
        let refusals = log.iter().filter(|entry| entry["event"] == "denial");
        assert_eq!(refusals.map(|entry| entry["detail"]["count"].as_u64().unwrap_or(1)).sum::<u64>(), 305);
        assert!(log.len() < 100, "{} entries", log.len());
        assert!(world.sql("SELECT id FROM reservations UNION ALL SELECT id FROM marks").await.len() < 100);
    }

    /// Promise 2.
    async fn a_refusal_that_was_only_counted_still_spends_its_signature(database) {
        let once = json!([operation("issues.list", json!({}), Some(1))]);
        let world = World::with_rule(database, &once).await;
        let agent = world.bot_grant(&once).await;
        let first = world.reserve(agent.token(), "issues.list", json!({})).await;
        let call = async |proof: usize| world.reserve_with(agent.token(), "issues.list", json!({}), json!({"proof_id": proof.to_string()})).await;
        assert!(join_all((0..50).map(&call)).await.iter().all(|refusal| refusal["code"] == "ceiling_reached"));
        world.settle(&first, "released").await;
        assert!(join_all((0..50).map(&call)).await.iter().all(|replay| replay["code"] == "duplicate_call" && replay["state"] == "denied"));
    }
}
