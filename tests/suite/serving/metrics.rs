//! The metrics of what the server decides.

use futures_util::future::join_all;

use super::*;
use crate::support::{new_key, on_both};

/// The series that are not zero, without their prefix.
async fn counted(world: &World, server: &Process) -> Vec<String> {
    let page = server.metrics(world).await;
    let names = ["grant_", "reserve_", "denials", "settlements"];
    let series = page.lines().filter_map(|line| line.strip_prefix("agnap_"));
    let series: Vec<_> = series.filter(|line| names.iter().any(|name| line.starts_with(name))).collect();
    assert_eq!(series.len(), 19, "every series is there from the start, and no other is added: {series:?}");
    let mut counted: Vec<_> = series.into_iter().filter(|line| !line.ends_with(" 0")).map(str::to_owned).collect();
    counted.sort();
    counted
}

on_both! {
    async fn each_decision_is_counted_once(database) {
        let limited = json!([operation("issues.list", json!({}), Some(3))]);
        let rule = format!("{}{}", World::PARTIES, World::rule(&limited));
        let strict = World::rule(&limited).replace("bot", "strict") + "otherwise = \"deny\"\n";
        let (mut world, _port) = world_for_process(database).await;
        world.write_config(&format!("{METRICS}{rule}{strict}"));
        let server = Process::start(&world, &["serve", "--config", "agnap.toml"], &[]).await;
        assert_eq!(counted(&world, &server).await, [""; 0]);

        let task = world.bot_grant(&limited).await;
        world.approve(task.ask(&world, &commenting()).await.id()).await;
        let wider = json!([operation("issues.close", json!({}), None)]);
        world.decide(task.ask(&world, &wider).await.id(), json!({"decision": "deny"})).await.ok();
        let key = new_key();
        let child = task.delegation(&task.assertion_claims(&world, &key, &wider));
        world.grant_request(&key, &wider, child).send().await.refused("request_denied");
        world.grant_request(&world.key("strict"), &wider, json!({})).send().await.refused("request_denied");

        // At once, so that transactions share batches and run again. Past 30, denials get no audit entry.
        let call = async |_| world.reserve(task.token(), "issues.list", json!({})).await;
        let decisions = join_all((0..50).map(call)).await;
        let allowed = decisions.iter().filter(|decision| decision["decision"] == "allow");
        for (decision, outcome) in allowed.zip(["used", "unknown", "unknown"]) {
            world.settle(decision, outcome).await;
            world.settle(decision, outcome).await;
        }
        world.reserve(task.token(), "an operation that an agent named", json!({})).await;
        world.reserve("a token that has no log", "issues.list", json!({})).await;
        // An export writes the denials that were only counted into the log.
        let log = world.verified_log("alice", &format!("/grants/{}/audit", task.id())).await;
        assert!(log.iter().any(|entry| entry["detail"]["count"].is_number()), "{log:?}");

        assert_eq!(counted(&world, &server).await, [
            r#"denials_total{cause="ceiling_reached"} 47"#,
            r#"denials_total{cause="insufficient_access"} 1"#,
            r#"denials_total{cause="invalid_token"} 1"#,
            r#"denials_total{cause="request_denied"} 2"#,
            r#"grant_decisions_total{outcome="approved"} 1"#,
            r#"grant_decisions_total{outcome="automatic"} 1"#,
            r#"grant_decisions_total{outcome="denied"} 1"#,
            r#"grant_requests_total{kind="ask"} 2"#,
            r#"grant_requests_total{kind="grant"} 1"#,
            r#"reserve_decisions_total{decision="allow"} 3"#,
            r#"reserve_decisions_total{decision="deny"} 49"#,
            r#"settlements_total{outcome="unknown"} 2"#,
            r#"settlements_total{outcome="used"} 1"#,
        ]);
    }
}
