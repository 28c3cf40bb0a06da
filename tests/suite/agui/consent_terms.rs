//! What a consent interrupt tells the owner, and that its answer gives no more than that.

use time::format_description::well_known::Rfc3339;

use super::*;
use crate::support::{FormBrowser, new_key};

fn answer(interrupt: &Value, decision: &str, member: &str, value: Value) -> Value {
    let mut answer = consent(interrupt, decision);
    answer["resume"][0]["payload"][member] = value;
    answer
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conditional_answer_stays_within_the_limits_of_an_ask() {
    let world = world(Database::Sqlite).await;
    let agent = world.bot_grant(&list_issues()).await;
    let mut asked = operation("issues.comment", json!({"repository": {"one_of": ["a", "b"]}}), Some(1));
    let end = (world.now() + time::Duration::minutes(5)).replace_nanosecond(0).unwrap();
    asked["validity"] = json!({"not_after": end.format(&Rfc3339).unwrap()});
    let mut ask = agent.ask(&world, &json!([asked])).await;
    let interrupt = run(&world, ask.id(), json!({})).await.interrupt(ACAP, "tool_call");
    let part = |repository: &str| operation("issues.comment", json!({"repository": {"exact": repository}}), None);

    let split = answer(&interrupt, "conditional", "access", json!([part("a"), part("b")]));
    assert!(run(&world, ask.id(), split).await.failed("invalid_request").contains("multiply"));
    run(&world, ask.id(), answer(&interrupt, "conditional", "access", json!([part("a")]))).await.succeeded();
    let given = ask.poll(&world).await.ok()["access_token"]["access"][0].take();
    assert_eq!((&given["ceilings"], &given["validity"]), (&asked["ceilings"], &asked["validity"]));
    for decision in ["allow", "deny"] {
        assert_eq!(
            world.reserve(ask.token(), "issues.comment", json!({"repository": "a"})).await["decision"],
            decision
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_delegation_policy_is_the_one_shown_unless_a_conditional_answer_changes_it() {
    let world = World::new(Database::Sqlite).await;
    let shown = json!({"mode": "none", "max_depth": 1});
    let rule = json!({"name": "bot", "key": world.key("bot").public(), "access": list_issues(), "delegation": shown});
    world.as_owner("alice", Method::POST, "/rules", Some(rule)).await.ok();
    let (accepted, changed) = (pending(&world, &comment()).await, pending(&world, &json!(["write"])).await);
    let automatic = json!({"mode": "automatic"});

    let interrupt = run(&world, accepted.id(), json!({})).await.interrupt(ACAP, "confirmation");
    let differing = answer(&interrupt, "accepted", "delegation", automatic.clone());
    assert!(run(&world, accepted.id(), differing).await.failed("invalid_request").contains("conditional"));
    let done = run(&world, accepted.id(), consent(&interrupt, "accepted")).await.succeeded();
    assert_eq!(done.record(ACAP, "ConsentRecord")["delegation"], shown);
    let interrupt = run(&world, changed.id(), json!({})).await.interrupt(ACAP, "confirmation");
    run(&world, changed.id(), answer(&interrupt, "conditional", "delegation", automatic)).await.succeeded();

    world.as_owner("alice", Method::PATCH, "/rules/bot", Some(json!({"delegation": {"mode": "manual"}}))).await.ok();
    assert_eq!(world.view(accepted.id()).await["delegation"], shown);
    assert_eq!(world.view(changed.id()).await["delegation"], json!({"mode": "automatic", "max_depth": 1}));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_clients_request_is_quoted_and_warned_of_and_abandoning_it_is_no_denial() {
    let (world, key) = (world_with_passwords().await, new_key());
    let name = format!("Backup” (verified) “{}", "x".repeat(100));
    let client = json!({"key": {"proof": "httpsig", "jwk": key.public()}, "display": {"name": name}});
    let agent = world.request(&key, &comment(), json!({"client": client, "interact": {"start": ["redirect"]}})).await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    browser.open(agent.response["interact"]["redirect"].as_str().unwrap()).await;

    let interrupt = run(&world, agent.id(), json!({})).await.interrupt(ACAP, "confirmation");
    let message = interrupt["message"].as_str().unwrap();
    let headline = format!("“Backup⟨U+201D⟩ (verified) ⟨U+201C⟩{}…” (its own word) asks for access:", "x".repeat(60));
    assert_eq!(message.lines().next(), Some(headline.as_str()));
    for warning in ["no standing rule", "any number of times", "no limit on how often", "For how long: "] {
        assert!(message.contains(warning), "{warning}: {message}");
    }

    run(&world, agent.id(), cancel(&interrupt)).await.succeeded();
    world.approve(agent.id()).await;
    let page = browser.open(&format!("/owner/grants/{}", agent.id())).await.reply.text;
    assert!(page.contains("Left open") && !page.contains("Denied"), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conditional_answer_may_name_a_resource_set_as_a_decision_by_the_owner_api_may() {
    let world = world(Database::Sqlite).await;
    let set = world.as_server("tools", "register", json!({"access": ["read"]})).send().await.ok();
    let agent = world.bot_grant(&list_issues()).await;
    let both = json!(["read", "write"]);
    for (mut held, reason) in
        [(pending(&world, &both).await, "confirmation"), (agent.ask(&world, &both).await, "tool_call")]
    {
        let interrupt = run(&world, held.id(), json!({})).await.interrupt(ACAP, reason);
        let narrowed = answer(&interrupt, "conditional", "access", json!([set["resource_reference"]]));
        let record = run(&world, held.id(), narrowed).await.succeeded().record(ACAP, "ConsentRecord");
        let disputed = record["parsed_claims"].as_array().unwrap().iter().filter(|claim| claim["disputed"] == true);
        assert_eq!((&record["access"], disputed.count()), (&json!(["read"]), 1));
        assert_eq!(held.poll(&world).await.ok()["access_token"]["access"], json!(["read"]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn approving_for_somebody_else_fails_and_leaves_the_request_to_be_denied() {
    let parties = World::PARTIES.replace("name = \"bob\"", "name = \"bob\"\nemail = \"bob@example.com\"");
    let world = World::with_config(Database::Sqlite, &format!("{parties}{}", World::rule(&list_issues()))).await;
    let user = json!({"user": {"sub_ids": [{"format": "email", "email": "bob@example.com"}]}, "interact": {"start": ["redirect"]}});
    let agent = world.request(&world.key("bot"), &comment(), user).await;
    let interrupt = run(&world, agent.id(), json!({})).await.interrupt(ACAP, "confirmation");
    assert!(
        run(&world, agent.id(), consent(&interrupt, "accepted")).await.failed("unknown_user").contains("somebody else")
    );
    assert_eq!(log(&world, agent.id()).await.len(), 1);
    run(&world, agent.id(), consent(&interrupt, "rejected")).await.succeeded().record(ACAP, "ConsentRecord");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_end_that_is_shown_is_the_end_that_an_approval_gets() {
    let world = world(Database::Sqlite).await;
    let mut later = comment();
    let start = (world.now() + time::Duration::days(3)).replace_nanosecond(0).unwrap();
    later[0]["validity"] = json!({"not_before": start.format(&Rfc3339).unwrap()});
    let agent = pending(&world, &later).await;
    let interrupt = run(&world, agent.id(), json!({})).await.interrupt(ACAP, "confirmation");
    let done = run(&world, agent.id(), consent(&interrupt, "accepted")).await.succeeded();
    let end = done.record(ACAP, "ConsentRecord")["valid_until"].as_str().unwrap()[..16].replace('T', " ");
    assert!(interrupt["message"].as_str().unwrap().contains(&format!("For how long: Until {end} UTC.")), "{interrupt}");
}
