//! Everything in `examples/`, against a real server.

use std::process::Stdio;

use agnap::client::layer::Guard;
use axum::http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::gateway::rig::*;
use crate::support::FormBrowser;

#[expect(dead_code, reason = "its `main` takes fixed ports")]
#[path = "../../examples/notes_service.rs"]
mod notes_service;

#[tokio::test]
async fn the_github_configuration_makes_githubs_requests() {
    let rig = Rig::sqlite().await;
    let example = include_str!("../../examples/github/gateway.toml");
    let connector = example[example.find("[[http]]").unwrap()..].replace("https://api.github.com", SERVICE);
    assert!(!connector.contains("://"), "only the recording service may be called");
    let (_process, gateway) = rig.gateway_process(&connector).await;
    let reader =
        rig.session(serde_json::from_str(include_str!("../../examples/github/read-issues.json")).unwrap()).await;
    let any = json!({"wildcard": true});
    let writer = rig
        .session(access(json!({
            "issues.comment": {"repository": any, "issue": any, "body": any},
            "issues.create": {"repository": any, "title": any},
            "issues.set_state": {"repository": any, "issue": any, "state": any},
        })))
        .await;

    for (agent, operation, arguments) in [
        (&reader, "issues.list", json!({"repository": "acme/docs", "state": "all"})),
        (&reader, "issues.read", json!({"repository": "acme/docs", "issue": 7})),
        (&reader, "issues.comments", json!({"repository": "acme/docs", "issue": 7})),
        (&writer, "issues.comment", comment("hello")),
        (&writer, "issues.create", json!({"repository": "acme/docs", "title": "A fault"})),
        (&writer, "issues.set_state", json!({"repository": "acme/docs", "issue": 7, "state": "closed"})),
    ] {
        gateway.call(agent, operation, arguments).await.result();
    }
    let deeper = json!({"repository": "acme/docs/contents", "title": "A fault"});
    gateway.call(&writer, "issues.create", deeper).await.refused(400, "invalid_request");

    let expected = [
        "GET /repos/acme/docs/issues?state=all",
        "GET /repos/acme/docs/issues/7",
        "GET /repos/acme/docs/issues/7/comments",
        "POST /repos/acme/docs/issues/7/comments",
        "POST /repos/acme/docs/issues",
        "PATCH /repos/acme/docs/issues/7",
    ];
    assert_eq!(rig.service.lines(), expected);
    assert_eq!(rig.service.last().header("authorization"), Some(&*format!("Bearer {CREDENTIAL}")));
    assert_eq!(rig.service.last().header("accept"), Some("application/vnd.github+json"));
}

async fn rust_service(rig: &Rig) -> TestGateway {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = TestGateway::at(listener.local_addr().unwrap());
    let router = notes_service::router(Guard::new(rig.resource_server(), service.origin.parse().unwrap()));
    tokio::spawn(async { axum::serve(listener, router).await });
    service
}

async fn protects_its_notes(rig: &Rig, service: &TestGateway) {
    let plan = json!({"exact": "plan"});
    let mut access = access(
        json!({"notes.read": {"name": plan, "extra": {"wildcard": true}}, "notes.write": {"name": plan, "text": {"wildcard": true}}}),
    );
    access[0]["ceilings"] = json!({"notes.write": {"calls": 1}});
    let (agent, of_bob) = (rig.session(access.clone()).await, rig.session_of_bob(access).await);
    let write = |agent, text: Value| service.sign(agent, "notes.write", json!({"name": "plan", "text": text}));
    let thief = with_key(&agent, new_key());
    let mut tampered = write(&agent, json!("honest"));
    tampered.body = tampered.body.replace("honest", "forged");

    service.send(&tampered).await.refused(401, "invalid_signature");
    service.send(&write(&thief, json!("stolen"))).await.refused(401, "invalid_signature");
    service.send(&write(&agent, json!(5))).await.refused(400, "invalid_request");
    let first = write(&agent, json!("first"));
    service.send(&first).await.result();
    service.send(&first).await.refused(409, "duplicate_call");
    service.send(&write(&agent, json!("second"))).await.refused(403, "ceiling_reached");
    service.call(&agent, "notes.read", json!({"name": "diary"})).await.refused(403, "insufficient_access");
    assert_eq!(service.call(&agent, "notes.read", json!({"name": "plan"})).await.result(), "first");
    assert!(service.call(&of_bob, "notes.read", json!({"name": "plan"})).await.result().is_null());
    service.call(&agent, "notes.read", json!({"name": "plan", "extra": 1})).await.refused(400, "invalid_request");

    let body = json!({"arguments": {"name": "plan"}}).to_string();
    let read = |headers| service.sign_raw(&agent, Method::POST, "/operations/notes.read", &body, headers);
    service.send(&read(&[("idempotency-key", "once")])).await.result();
    service.send(&read(&[("idempotency-key", "once")])).await.refused(409, "duplicate_call");
    let mut unsigned = read(&[]);
    unsigned.headers.insert("idempotency-key", "once".parse().unwrap());
    service.send(&unsigned).await.result();

    rig.world.revoke(agent.id()).await;
    service.call(&agent, "notes.read", json!({"name": "plan"})).await.refused(401, "invalid_token");
}

#[tokio::test]
async fn the_rust_service_protects_itself() {
    let rig = Rig::sqlite().await;
    protects_its_notes(&rig, &rust_service(&rig).await).await;
}

fn python(rig: &Rig, script: &str) -> Command {
    let mut command = Command::new(std::env::var("AGNAP_TEST_PYTHON").expect("tests/run sets AGNAP_TEST_PYTHON"));
    command.arg("-B").arg(format!("{}/examples/python/{script}", env!("CARGO_MANIFEST_DIR")));
    command.args(["--grant-endpoint", &rig.world.grant_endpoint()]).current_dir(rig.world.folder());
    command.env_clear().stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    command
}

async fn python_service(rig: &Rig, options: &[&str]) -> (tokio::process::Child, TestGateway) {
    let mut process = python(rig, "notes_service.py").args(["--port", "0"]).args(options).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
    let port: u16 = line.trim().rsplit(':').next().unwrap().parse().expect(&line);
    let mut service = TestGateway::at(([127, 0, 0, 1], port).into());
    service.origin = format!("http://localhost:{port}");
    (process, service)
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn the_python_service_protects_itself() {
    let rig = Rig::sqlite().await;
    let (_process, service) = python_service(&rig, &[]).await;
    protects_its_notes(&rig, &service).await;
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn the_python_agent_delegates_at_both_services() {
    let rig = Rig::with_password().await;
    let (_process, in_python) = python_service(&rig, &[]).await;
    for service in [in_python, rust_service(&rig).await] {
        let mut agent = python(&rig, "agent.py").args(["--service", &service.origin]).spawn().unwrap();
        let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
        let (mut browser, mut said) = (FormBrowser::signed_in(&rig.world, "alice").await, Vec::new());
        while let Some(line) = lines.next_line().await.unwrap() {
            match line.split_once(" waits for the owner at ") {
                Some((_, link)) => {
                    let page = browser.open(link).await;
                    browser.submit(&page, &[("decision", "approve")]).await;
                }
                None => said.push(line.split(": ").take(2).collect::<Vec<_>>().join(": ")),
            }
        }
        let expected = [
            "planner: notes.write gave None",
            "planner: notes.read was refused, insufficient_access",
            "reader: notes.read gave 'Ship on Friday'",
            "reader: notes.read was refused, ceiling_reached",
            "reader: notes.write was refused, insufficient_access",
            "planner cancelled its grant",
            "reader: notes.read was refused, invalid_token",
        ];
        assert_eq!(said, expected);
        assert!(agent.wait().await.unwrap().success());
    }
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn the_python_service_releases_a_reservation_whose_answer_was_lost() {
    let rig = Rig::sqlite().await;
    let relay = rig.relay().await;
    let (_process, service) = python_service(&rig, &["--grant-endpoint", &relay.grant_endpoint]).await;
    let mut once = access(json!({"notes.read": {"name": {"wildcard": true}}}));
    once[0]["ceilings"] = json!({"notes.read": {"calls": 1}});
    let agent = rig.session(once).await;

    relay.lose("reservation", Loss::Answer);
    service.call(&agent, "notes.read", json!({"name": "plan"})).await.refused(503, "introspection_failed");
    relay.mend();
    service.call(&agent, "notes.read", json!({"name": "plan"})).await.result();
    assert_eq!(relay.outcomes(), ["released", "used"]);
}
