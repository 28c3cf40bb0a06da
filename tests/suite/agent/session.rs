//! A session's grants, through `agnap mcp`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::stage::*;
use crate::gateway::rig::HeldPort;
use crate::support::FormBrowser;

#[tokio::test]
async fn a_standing_rule_carries_over_and_exit_cancels_the_grant() {
    let stage = Stage::start().await;
    let mut keys = HashSet::new();
    for _ in 0..2 {
        let mut mcp = stage.mcp("attestor", None).await;
        let grant = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();
        assert_eq!(mcp.call("issues_comment", &comment("hi")).await.data(), json!({"ok": true}));
        keys.insert(stage.rig.world.view(&grant).await["client"]["thumbprint"].to_string());
        mcp.hang_up().await;
        assert_eq!(stage.state_of(&grant).await, "cancelled");
    }
    assert_eq!((keys.len(), stage.rig.service.count()), (2, 4));
}

#[cfg(unix)]
#[tokio::test]
async fn a_signal_cancels_the_grant_or_withdraws_the_request() {
    let stage = Stage::start().await;
    for (signal, task) in [("-TERM", may_list("acme/docs")), ("-INT", may_list("acme/web")), ("-HUP", docs_access())] {
        let mut mcp = stage.mcp("attestor", Some(&task)).await;
        mcp.call("issues_list", &issues_of("acme/docs")).await;
        let live = [stage.grants("approved").await, stage.grants("pending").await].concat();
        assert_eq!(live.len(), 1);
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", mcp.process.id().unwrap())])
            .status()
            .unwrap();
        mcp.process.wait().await.unwrap();
        assert_eq!(stage.state_of(live[0]["id"].as_str().unwrap()).await, "cancelled");
    }
}

#[tokio::test]
async fn retries_share_one_ask_and_its_approval_runs_one_call() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", Some(&may_list("acme/docs"))).await;
    let racing = [mcp.begin("issues_comment", &comment("hi")).await, mcp.begin("issues_comment", &comment("hi")).await];
    let first = mcp.next(|message| racing.iter().any(|id| message["id"] == *id)).await;
    let link = ToolResult(first["result"].clone()).pending();
    assert_eq!((stage.grants("pending").await.len(), stage.rig.service.count()), (1, 0));

    let ask = stage.approve_next().await;
    assert!(link.contains(ask["id"].as_str().unwrap()));
    let waiting = racing.into_iter().find(|id| first["id"] != *id).unwrap();
    assert_eq!(mcp.finish(waiting).await.grant(), ask["id"]);
    assert_ne!(mcp.call("issues_comment", &comment("hi")).await.pending(), link);
    assert_eq!(stage.rig.service.count(), 1);
}

#[tokio::test]
async fn a_wider_answer_serves_later_calls_and_a_refusal_is_remembered() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", None).await;
    mcp.call("issues_list", &issues_of("acme/web")).await.pending();
    let ask = stage.rig.decide_next(json!({"decision": "approve", "access": may_list("acme/web")})).await;
    assert_eq!(mcp.call("issues_list", &issues_of("acme/web")).await.grant(), ask["id"]);
    assert_eq!(mcp.call("issues_list", &json!({"repository": "acme/web", "state": "open"})).await.grant(), ask["id"]);

    mcp.call("issues_list", &issues_of("acme/hr")).await.pending();
    stage.rig.decide_next(json!({"decision": "deny"})).await;
    for _ in 0..2 {
        mcp.call("issues_list", &issues_of("acme/hr")).await.stopped("user_denied");
    }
    assert!(stage.grants("pending").await.is_empty());

    // Revoking an addition leaves the task running.
    stage.rig.world.revoke(ask["id"].as_str().unwrap()).await;
    mcp.call("issues_list", &issues_of("acme/web")).await.pending();
    mcp.call("issues_list", &issues_of("acme/docs")).await.allowed();
}

#[tokio::test]
async fn only_a_few_requests_wait_at_once() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", Some(&may_list("acme/docs"))).await;
    for number in 0..8 {
        mcp.call("issues_comment", &comment(&number.to_string())).await.pending();
    }
    mcp.call("issues_comment", &comment("more")).await.stopped("too_many_pending");
    assert_eq!(stage.grants("pending").await.len(), 8);
    mcp.hang_up().await;
    assert!(stage.grants("pending").await.is_empty());
}

#[tokio::test]
async fn a_call_that_its_client_gave_up_does_not_run_on_approval() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", Some(&may_list("acme/docs"))).await;
    mcp.call("issues_comment", &comment("hi")).await.pending();
    let id = mcp.begin("issues_comment", &comment("hi")).await;
    mcp.call("agnap_status", &json!({})).await.allowed();
    mcp.write(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})).await;
    mcp.call("agnap_status", &json!({})).await.allowed();
    stage.approve_next().await;
    until(async || mcp.call("agnap_status", &json!({})).await.data()["pending"] == json!([])).await;
    // The approval is still there to use.
    mcp.call("issues_comment", &comment("hi")).await.allowed();
    assert_eq!(stage.rig.service.count(), 1);
}

#[tokio::test]
async fn a_new_user_starts_with_one_call_and_the_task_goes_on() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("unknown", None).await;
    assert!(mcp.tools().await.iter().any(|tool| tool["inputSchema"]["properties"]["issue"]["type"] == "integer"));
    mcp.call("issues_comment", &json!({"repository": "acme/docs"})).await.stopped("invalid_request");

    let link = mcp.call("issues_comment", &comment("hi")).await.pending();
    assert_eq!(mcp.call("issues_list", &issues_of("acme/docs")).await.pending(), link);
    let mut browser = FormBrowser::signed_in(&stage.rig.world, "alice").await;
    let consent = browser.open(&link).await;
    browser.submit(&consent, &[("decision", "approve")]).await;
    let root = mcp.call("issues_comment", &comment("hi")).await.grant();
    let view = stage.rig.world.view(&root).await;
    assert_eq!(view["access"][0]["validity"], Value::Null, "{view}");

    mcp.call("issues_comment", &comment("hi")).await.pending();
    assert_eq!(stage.approve_next().await["parent"], root);
    mcp.call("issues_comment", &comment("hi")).await.allowed();
}

#[tokio::test]
async fn a_task_is_requested_at_once_and_shown_with_what_is_left() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", Some(&may_list("acme/docs"))).await;
    let wish =
        |limits| json!({"tools": ["mcp__agnap__issues_comment", "issues.list"], "limits": limits, "max_calls": 2});
    mcp.call("agnap_request_access", &wish(json!({"repo": {"exact": "x"}}))).await.stopped("invalid_request");

    let wish = wish(json!({"repository": {"exact": "acme/web"}}));
    mcp.call("agnap_request_access", &wish).await.pending();
    let root = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();
    stage.approve_next().await;
    mcp.call("agnap_request_access", &wish).await.allowed();
    assert_eq!(
        mcp.call("issues_comment", &json!({"repository": "acme/web", "issue": 1, "body": "x"})).await.grant(),
        root
    );
    assert_eq!(mcp.call("issues_list", &issues_of("acme/docs")).await.grant(), root);
    let status = mcp.call("agnap_status", &json!({})).await.data();
    let remaining = status["grants"][0]["remaining"].as_array().unwrap();
    assert!(remaining.iter().any(|usage| usage["key"] == "issues.comment" && usage["left"] == "1"), "{status}");

    // What the standing rule allows needs nobody, and a refusal costs nothing that is held.
    mcp.call("agnap_request_access", &json!({"access": docs_access()})).await.allowed();
    let more = json!({"access": may_list("acme/hr")});
    mcp.call("agnap_request_access", &more).await.pending();
    stage.rig.decide_next(json!({"decision": "deny"})).await;
    mcp.call("agnap_request_access", &more).await.stopped("user_denied");
    mcp.call("issues_comment", &comment("hi")).await.allowed();
    mcp.hang_up().await;
    assert_eq!(stage.state_of(&root).await, "cancelled");
}

#[tokio::test]
async fn a_sub_agent_gets_a_part_and_shares_the_allowance() {
    let stage = Stage::start().await;
    let mut mcp = stage.mcp("attestor", Some(&capped_comments(2))).await;
    mcp.call("agnap_delegate", &json!({"access": may_list("acme/docs")})).await.stopped("request_denied");
    let given = mcp.call("agnap_delegate", &json!({"access": capped_comments(2), "name": "writer"})).await.data();
    let mut command = stage.agnap(stage.home.path(), "mcp", &[]);
    let mut sub = Mcp::start(command.env("AGNAP_SESSION", given["endpoint"].as_str().unwrap()), LEGACY).await;

    let child = stage.rig.world.view(&sub.call("issues_comment", &comment("1")).await.grant()).await;
    assert_eq!(child["parent"], mcp.call("issues_comment", &comment("2")).await.grant());
    assert_eq!(child["client"]["name"], "writer");
    sub.call("issues_comment", &comment("3")).await.pending();
    mcp.hang_up().await;
    // A request that meets the kept connection as it closes has an unknown outcome, so this one goes first.
    sub.call("agnap_status", &json!({})).await;
    sub.call("issues_comment", &comment("4")).await.stopped("grant_ended");
}

#[tokio::test]
async fn tokens_are_rotated_and_revocation_ends_the_session() {
    let stage = Stage::start().await;
    let config = std::fs::read_to_string(stage.rig.path("agnap.toml")).unwrap();
    stage.rig.write("agnap.toml", &format!("token_lifetime_seconds = 60\n{config}"));
    stage.rig.world.restart().await;
    let mut mcp = stage.mcp("attestor", None).await;
    let grant = mcp.call("issues_list", &issues_of("acme/docs")).await.grant();
    stage.rig.world.advance(61);
    let racing = [mcp.begin("issues_comment", &comment("1")).await, mcp.begin("issues_comment", &comment("2")).await];
    for id in racing {
        assert_eq!(mcp.finish(id).await.grant(), grant);
    }

    stage.rig.world.revoke(&grant).await;
    for _ in 0..2 {
        mcp.call("issues_list", &issues_of("acme/docs")).await.stopped("grant_ended");
    }
    mcp.call("agnap_request_access", &json!({"access": docs_access()})).await.stopped("grant_ended");
    assert_eq!(stage.rig.service.count(), 3);
}

#[tokio::test]
async fn with_nothing_running_it_says_how_to_start() {
    let (home, port) = (tempfile::TempDir::new().unwrap(), HeldPort::new());
    let mut command =
        crate::gateway::rig::agnap(home.path(), &["mcp", &format!("--gateway=http://{}", port.address())]);
    let mut mcp = Mcp::start(command.env("HOME", home.path()), LEGACY).await;
    assert_eq!(mcp.tools().await.len(), 3);
    for tool in ["agnap_status", "issues_list"] {
        assert!(mcp.call(tool, &json!({})).await.stopped("unavailable").text().contains("agnap serve"));
    }
    assert!(home.path().join(".config/agnap/attestor.pub.jwk").exists());
}

#[tokio::test]
async fn tool_names_are_safe_and_each_reaches_its_own_operation() {
    let long = "x".repeat(70);
    let names = ["a.b_c", "a_b.c", "a_b_c", "agnap_status", "plain.name", &format!("{long}.1"), &format!("{long}.2")];
    let operations: String =
        names.iter().map(|name| format!("'{name}' = {{ method = 'GET', path = '/{name}' }}\n")).collect();
    let standing = access(names.iter().map(|name| (name.to_string(), json!({}))).collect());
    let stage =
        Stage::with(&format!("[[http]]\nbase_url = '{{service}}'\n[http.operations]\n{operations}"), &standing).await;
    let mut mcp = stage.mcp("attestor", None).await;
    let tools = mcp.tools().await;
    assert_eq!(tools.len(), names.len() + 3);
    assert!(tools.iter().any(|tool| tool["name"] == "plain_name"));
    for operation in names {
        let tool = tools.iter().find(|tool| tool["_meta"]["agnap/operation"] == operation).unwrap();
        let name = tool["name"].as_str().unwrap();
        assert!(name.len() <= 50 && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)), "{name}");
        mcp.call(name, &json!({})).await.allowed();
        assert_eq!(stage.rig.service.last().line, format!("GET /{operation}"));
    }
    assert_eq!(mcp.request("tools/call", json!({"name": "nothing"})).await["error"]["code"], -32602);
}

#[tokio::test]
async fn numbers_keep_every_digit() {
    let connector = "[[http]]\nbase_url = '{service}'\n[http.operations.pay]\nmethod = 'POST'\npath = '/'\n\
                     body = ['amount']\nschema.properties.amount.items = { minimum = 0.25 }";
    let stage = Stage::with(connector, &access(json!({"pay": {"amount": {"wildcard": true}}}))).await;
    stage.rig.service.reply(|received| axum::Json(received.json()));
    let mut mcp = stage.mcp("attestor", None).await;
    assert!(json!(mcp.tools().await).to_string().contains(r#""minimum":0.25"#));

    let progress = json!({"progressToken": 1, "progress": 0.5, "total": 1.5});
    mcp.write(&json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})).await;
    let numbers = r#"{"amount":[1.5,0.30000000000000000001,18446744073709551615,123456789012345678901234567890]}"#;
    let arguments: Value = serde_json::from_str(numbers).unwrap();
    let id = mcp.send("tools/call", json!({"name": "pay", "arguments": arguments, "_meta": {"weight": 0.5}})).await;
    assert_eq!(mcp.finish(id).await.data().to_string(), numbers);
    assert_eq!(stage.rig.service.last().body, numbers);
}

#[tokio::test]
async fn a_closed_catalog_shows_tools_only_to_a_grant_and_an_open_one_shows_no_secret() {
    let catalog = async |stage: &Stage| {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.get(format!("{}/catalog", stage.gateway_url)).send().await.unwrap().text().await.unwrap()
    };
    let open = Stage::start().await;
    let text = catalog(&open).await;
    assert!(text.contains("issues.list") && !text.contains(&open.rig.service.url) && !text.contains("s3cr3t"));

    let closed = Stage::with(&format!("public_catalog = false\n{ISSUES}"), &may_list("acme/docs")).await;
    assert!(!catalog(&closed).await.contains("issues"));
    assert_eq!(closed.mcp("attestor", None).await.tools().await.len(), 4);
}
