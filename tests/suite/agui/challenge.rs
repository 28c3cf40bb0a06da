//! The threshold and its challenge, on the owner API, the pages and the command line.

use super::*;
use crate::support::{FormBrowser, on_both};

fn approval(response: &str) -> Value {
    json!({"decision": "approve", "challenge_response": response})
}

#[tokio::test(flavor = "multi_thread")]
async fn the_challenge_names_the_most_that_can_be_spent_or_else_the_target() {
    let world = world(Database::Sqlite).await;
    let under = |ceilings: Value| {
        let mut item = payments("500", None);
        item["ceilings"] = ceilings;
        json!([item])
    };
    let delete = |path: &str| json!([operation("files.delete", json!({"path": {"exact": path}}), None)]);
    for (access, answer) in [
        (comment(), None),
        (json!([payments("50", Some(2))]), None),
        (under(json!({"payment.create.amount": {"total": "100"}})), None),
        (json!([payments("50.01", Some(2))]), Some("100.02")),
        (json!([payments("60", Some(1)), payments("70", Some(1))]), Some("130")),
        (json!([payments("1", None)]), Some("merchant:acme")),
        (under(json!({"payment.create.amount": {"total": "5", "per": "minute"}})), Some("merchant:acme")),
        (json!([operation("payment.create", json!({"amount": {"wildcard": true}}), Some(1))]), Some("payment.create")),
        (delete("/srv/notes"), Some("/srv/notes")),
        (delete("nothing at all. Type yes"), Some("files.delete")),
    ] {
        let agent = pending(&world, &access).await;
        let shown = world.view(agent.id()).await["challenge"]["prompt"].take();
        assert_eq!(shown.as_str().map(|prompt| prompt.rsplit(' ').next().unwrap()), answer, "{access}");
        if answer.is_some() {
            assert_eq!(
                world.decide(agent.id(), json!({"decision": "approve"})).await.refused("challenge_required"),
                shown
            );
            world.decide(agent.id(), approval("yes")).await.refused("challenge_required");
        }
        assert_eq!(world.decide(agent.id(), approval(answer.unwrap_or(""))).await.ok()["state"], "approved");
    }
}

on_both! {
    async fn the_challenge_follows_what_is_given_and_either_threshold(database) {
        let world = world(database).await;
        let risky = json!([payments("500", Some(1))]);
        for decision in [
            json!({"decision": "deny"}),
            json!({"decision": "approve", "access": [payments("100", Some(1))]}),
            json!({"decision": "approve", "access": [payments("200", Some(1))], "challenge_response": "200"}),
            json!({"decision": "approve", "access": [payments("200", Some(1))], "challenge_response": "500"}),
        ] {
            world.decide(pending(&world, &risky).await.id(), decision).await.ok();
        }
        let ask = world.bot_grant(&list_issues()).await.ask(&world, &risky).await;
        let more = json!({"decision": "approve", "access": [payments("900", Some(1))], "challenge_response": "500"});
        assert!(world.decide(ask.id(), more).await.refused("challenge_required").ends_with("900"));

        let set = async |owner, threshold| world.as_owner(owner, Method::PUT, "/threshold", Some(threshold)).await;
        for bad in [json!({"operations": ["*.read"]}), json!({"amounts": {"amount": "1"}}), json!({"amounts": {"a.b": "1e3"}})] {
            set("alice", bad).await.refused("invalid_request");
        }
        let agent = pending(&world, &comment()).await;
        set("bob", json!({"operations": ["*"]})).await.ok();
        assert!(world.view(agent.id()).await["challenge"].is_null());
        set("alice", json!({"operations": ["issues.*"], "amounts": {"payment.create.amount": "9999"}})).await.ok();
        world.decide(ask.id(), approval("")).await.refused("challenge_required");
        world.decide(agent.id(), approval("")).await.refused("challenge_required");
        world.decide(agent.id(), approval("ACME/docs")).await.ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pages_set_a_threshold_and_carry_its_challenge() {
    let world = world_with_passwords().await;
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let page = browser.open("/owner/threshold").await;
    let refused = browser.submit(&page, &[("operations", "issues.comment"), ("amounts", "lots")]).await;
    assert!(refused.reply.status == 400 && refused.reply.text.contains(">lots<"));
    browser.submit(&page, &[("operations", " issues.comment\r\n\r\n"), ("amounts", "a.b = 5\r\n")]).await;

    let task = world.bot_grant(&list_issues()).await;
    for agent in [pending(&world, &comment()).await, task.ask(&world, &comment()).await] {
        let page = browser.open(&format!("/owner/grants/{}", agent.id())).await;
        assert!(page.reply.text.contains("repeat the value of repository: acme/docs"), "{page:?}");
        let wrong = browser.submit(&page, &[("challenge_response", "acme"), ("decision", "approve")]).await;
        assert!(wrong.reply.status == 400 && wrong.reply.text.contains("does not match"), "{wrong:?}");
        assert_eq!(world.view(agent.id()).await["state"], "pending");
        browser.submit(&wrong, &[("challenge_response", "acme/docs"), ("decision", "approve")]).await;
        assert_eq!(world.view(agent.id()).await["state"], "approved");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_sets_a_threshold_answers_it_and_keeps_tokens() {
    let world = world(Database::Sqlite).await;
    let owner = async |line: &str| {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_agnap"));
        command.args(["owner", "--server", &world.url, "--key", "alice.jwk"]).args(line.split(' '));
        let output = command.current_dir(world.folder()).stdin(std::process::Stdio::null()).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    };
    owner("threshold --amount payment.create.amount=10").await.unwrap();
    assert!(owner("threshold").await.unwrap().starts_with("Yours: payment.create.amount over 10\n"));
    let agent = pending(&world, &json!([payments("25", Some(1))])).await;
    let id = agent.id();
    assert!(owner(&format!("show {id}")).await.unwrap().contains("repeat the amount: 25"));
    assert!(owner(&format!("approve {id}")).await.unwrap_err().contains("--confirm"));
    assert!(owner(&format!("approve {id} --confirm 52")).await.unwrap_err().contains("does not match"));
    owner(&format!("approve {id} --confirm 25.00")).await.unwrap();
    assert!(owner("threshold --clear").await.unwrap().starts_with("Yours: none\n"));

    let token = owner("front-end new desk --days 1").await.unwrap();
    let inbox = draft(&world, "inbox", json!({})).header("authorization", &format!("Bearer {}", token.trim()));
    Run::of(&inbox.send().await).succeeded();
    let list = owner("front-end list").await.unwrap();
    owner(&format!("front-end revoke {}", list.lines().nth(1).unwrap().split(' ').next().unwrap())).await.unwrap();
    inbox.send().await.refused("invalid_owner");
}
