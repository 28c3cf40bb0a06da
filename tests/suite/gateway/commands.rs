//! `agnap init`, `serve --gateway`, `gateway` and `agent call`, as processes.

use std::process::Output;

use agnap::authority::{Call, parse_access};
use agnap::client::Agent;
use agnap::client::call::GatewayClient;
use serde_json::{Value, json};

use super::rig::*;

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn succeeded(output: Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

#[track_caller]
fn failed(output: Output, words: &str) {
    assert!(!output.status.success() && text(&output.stderr).contains(words), "{}", text(&output.stderr));
}

fn reading() -> Value {
    access(json!({"issues.list": {"repository": {"exact": "acme/docs"}}}))
}

#[tokio::test]
async fn init_writes_a_pair_that_serves_calls() {
    let (folder, service) = (tempfile::tempdir().unwrap(), super::recorder::Recorder::start().await);
    let ports = [HeldPort::new(), HeldPort::new()];
    let [port, gateway_port] = [0, 1].map(|n| ports[n].address().port().to_string());
    let run = |arguments: &[&str]| agnap(folder.path(), arguments).output();
    let append = |name: &str, more: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap_or_default() + more).unwrap();
    };

    succeeded(run(&["init", "home", "--port", &port, "--gateway-port", &gateway_port]).await.unwrap());
    failed(run(&["init", "home"]).await.unwrap(), "exists, so nothing was written");
    succeeded(run(&["key", "new", "agent"]).await.unwrap());
    append("home/credential", CREDENTIAL);
    append("home/gateway.toml", &ISSUES.replace(SERVICE, &service.url));
    append("home/reading.json", &reading().to_string());
    append("home/agnap.toml", "[[owner]]\nname = 'me'\n");
    append(
        "home/agnap.toml",
        "[[rule]]\nname = 'r'\nowner = 'me'\nclient = '../agent.pub.jwk'\naccess_file = 'reading.json'",
    );

    let serve = ["serve", "--config", "home/agnap.toml", "--gateway", "home/gateway.toml"];
    let mut both = agnap(folder.path(), &serve).spawn().unwrap();
    remark(&mut both, "The gateway serves 3 operations").await;
    let (server, gateway) = (format!("http://localhost:{port}"), format!("http://localhost:{gateway_port}"));
    succeeded(run(&["agent", "request", "--server", &server, "--access", "home/reading.json"]).await.unwrap());
    let result = run(&["agent", "call", "--gateway", &gateway, "issues.list", "repository=acme/docs"]).await.unwrap();
    assert_eq!(succeeded(result), json!({"ok": true}));
    assert_eq!(service.lines(), ["GET /repos/acme/docs/issues"]);
}

#[tokio::test]
async fn call_asks_the_owner_and_tries_once_more() {
    let rig = Rig::sqlite().await;
    let gateway = rig.gateway(ISSUES).await;
    let run = async |arguments: &[&str]| {
        let mut command = agnap(rig.world.folder(), &[&["agent"], arguments].concat());
        command.env("AGNAP_SERVER", &rig.world.url).env("AGNAP_GATEWAY_URL", &gateway.origin).output().await.unwrap()
    };
    let decided = async |arguments: &[&str], decision| tokio::join!(run(arguments), rig.decide_next(decision));
    let approve = || json!({"decision": "approve"});
    let post = |more: &[&'static str]| [&["call", "issues.comment", "repository=acme/docs", "issue:=7"], more].concat();

    succeeded(decided(&["request", "--key", "bot.jwk", "--access", &reading().to_string()], approve()).await.0);
    assert_eq!(succeeded(run(&["operations", "--json"]).await)["operations"][0]["name"], "issues.list");
    failed(run(&post(&["body=a=b"])).await, "With --ask");
    failed(run(&post(&["body"])).await, "name=text");
    failed(run(&post(&["issue:=8"])).await, "given twice");
    failed(run(&post(&["body=unanswered", "--ask", "--timeout", "0"])).await, "withdrawn");
    failed(decided(&post(&["body=rude", "--ask"]), json!({"decision": "deny"})).await.0, "the owner refused");
    assert_eq!(rig.service.count(), 0);

    let (output, shown) = decided(&post(&["body=a=b", "--ask", "--json"]), approve()).await;
    assert_eq!(succeeded(output), json!({"result": {"ok": true}}));
    assert_eq!(shown["access"][0]["operations"]["issues.comment"]["body"], json!({"exact": "a=b"}));
    assert_eq!(rig.service.last().json(), json!({"body": "a=b"}));
    failed(run(&post(&["body=a=b"])).await, "insufficient_access");
    assert!(!rig.path("grant.asks").exists());

    let more = json!({"decision": "approve", "access": capped_comments(2)});
    succeeded(decided(&post(&["body=first", "--ask"]), more).await.0);
    succeeded(run(&post(&["--arguments", r#"{"body": "second"}"#])).await);
    failed(run(&post(&["body=third"])).await, "ceiling_reached");
    assert_eq!(rig.service.count(), 3);
}

#[tokio::test]
async fn an_approved_ask_runs_though_its_token_is_about_to_expire() {
    let rig = Rig::with_settings("token_lifetime_seconds = 9").await;
    let gateway = rig.gateway(ISSUES).await;
    let approved = async |arguments: &[&str]| {
        let mut command = agnap(rig.world.folder(), arguments);
        command.env("AGNAP_SERVER", &rig.world.url).env("AGNAP_GATEWAY_URL", &gateway.origin);
        succeeded(tokio::join!(command.output(), rig.decide_next(json!({"decision": "approve"}))).0.unwrap())
    };
    approved(&["agent", "request", "--key", "bot.jwk", "--access", &reading().to_string()]).await;
    assert_eq!(approved(&["agent", "call", "issues.list", "repository=acme/site", "--ask"]).await, json!({"ok": true}));
}

#[tokio::test]
async fn the_library_asks_and_tries_once_more() {
    let rig = Rig::sqlite().await;
    let gateway = rig.gateway(ISSUES).await;
    let agent = Agent::new(rig.world.grant_endpoint().parse().unwrap(), rig.world.key("bot"));
    let mut grant = agent.request(parse_access(&reading()).unwrap()).await.unwrap();
    rig.decide_next(json!({"decision": "approve"})).await;
    agent.wait(&mut grant).await.unwrap();

    let client = GatewayClient::new(gateway.origin.parse().unwrap(), agent);
    let call =
        Call { operation: "issues.comment".to_owned(), arguments: serde_json::from_value(comment("hi")).unwrap() };
    let mut link = None;
    let calling = client.call_or_ask(&mut grant, &call, Some("key"), |ask| link = ask.link().map(str::to_owned));
    let (result, ask) = tokio::join!(calling, rig.decide_next(json!({"decision": "approve"})));
    assert_eq!((result.unwrap(), rig.service.count()), (json!({"ok": true}), 1));
    assert!(link.unwrap().ends_with(ask["id"].as_str().unwrap()));
}
