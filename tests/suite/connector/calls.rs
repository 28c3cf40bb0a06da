//! Calls and their outcomes, over each transport and in each revision.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::peers::{Python, Wire, all_tools};
use crate::gateway::recorder::Received;
use crate::gateway::rig::{CREDENTIAL, Rig, access};

macro_rules! on_every_wire {
    ($($name:ident: $wire:expr),*) => {$(
        #[tokio::test]
        #[ignore = "needs Python peers; run tests/run"]
        async fn $name() {
            let rig = Rig::sqlite().await;
            let mut python = Python::start(&rig, $wire).await;
            story(&rig, &mut python).await;
        }
    )*};
}

on_every_wire! {
    over_stdio_in_2026: Wire { http: false, legacy: false },
    over_stdio_in_2025: Wire { http: false, legacy: true },
    over_http_in_2026: Wire { http: true, legacy: false },
    over_http_in_2025: Wire { http: true, legacy: true }
}

/// Promise 9. One story for each wire, since the server takes seconds to start.
async fn story(rig: &Rig, python: &mut Python) {
    let secrets = match python.wire.http {
        true => "credential.file = 'credential'\nheaders = { X-Team = 'docs', X-Key = { file = 'second' } }",
        false => "env = { TOKEN = { file = 'credential' }, TEAM = 'docs', KEY = { file = 'second' } }",
    };
    rig.write("second", "\u{feff}another-secret\r\n");
    let gateway = rig.gateway(&python.connector(&format!("recheck_seconds = 0\n{secrets}"))).await;
    let agent = rig.session(all_tools()).await;
    gateway.wait_for_operations(&agent).await;
    let call = async |tool: &str, arguments| gateway.call(&agent, &format!("py.{tool}"), arguments).await;

    assert_eq!(
        call("echo", json!({"text": "hé\n"})).await.result()["content"],
        json!([{"type": "text", "text": "hé\n"}])
    );
    assert_eq!(python.last()["revision"], if python.wire.legacy { "2025-11-25" } else { "2026-07-28" });

    // The SDK would ignore `extra`, and its schema does not forbid it.
    for unfit in [json!({"text": "a", "extra": 1}), json!({"text": 1}), json!({})] {
        call("echo", unfit).await.refused(400, "invalid_request");
    }
    call("scale", json!({"factor": 2.75})).await.refused(400, "invalid_request");
    gateway.call(&agent, "py.notes", json!({})).await.refused(404, "unknown_operation");
    assert_eq!(python.calls().len(), 1);

    // Floats in a schema, in progress, in annotations and in a result.
    let scaled = call("scale", json!({"factor": 1.5})).await;
    assert_eq!(scaled.result()["content"][0]["annotations"]["priority"].to_string(), "0.25");
    assert_eq!(scaled.result()["structuredContent"]["value"].to_string(), "2.25");
    assert_eq!(scaled.result()["structuredContent"]["large"].to_string(), "1180591620717411303424");
    let listing = gateway.list(&agent).await;
    let listed = |name: &str| {
        listing.ok()["operations"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    assert_eq!(listed("py.scale")["schema"]["properties"]["factor"]["minimum"].to_string(), "0.25");
    assert_eq!((&listed("py.crash")["read_only"], &listed("py.crash")["mcp"]), (&json!(false), &json!(true)));

    for fail in [false, true] {
        let answer = call("reveal", json!({"fail": fail})).await.body.to_string();
        assert!(answer.contains("[redacted]") && answer.contains("docs"), "{answer}");
        assert!(!answer.contains("0123456789") && !answer.contains("another-secret"), "{answer}");
    }
    let mut received = python.last()["arguments"].take();
    if python.wire.http {
        assert_eq!(received["headers"]["authorization"], format!("Bearer {CREDENTIAL}"));
        assert_eq!(received["headers"]["x-key"], "another-secret");
    } else {
        // Python sets this one itself.
        received["environment"].as_object_mut().unwrap().remove("LC_CTYPE");
        assert_eq!(received["environment"], json!({"TOKEN": CREDENTIAL, "TEAM": "docs", "KEY": "another-secret"}));
    }

    for _ in 0..2 {
        let declined = call("pay", json!({"amount": 5})).await;
        let error = declined.refused(502, "operation_failed");
        assert_eq!((&error["effect"], &error["result"]["isError"]), (&json!("failed"), &json!(true)));
        assert_eq!(error["result"]["content"][0]["text"], error["description"]);
        assert!(error["description"].as_str().unwrap().contains("the card was declined"));
    }
    let mut capped = access(json!({"py.pay": {"amount": {"range": {"max": 9}}}}));
    capped[0]["ceilings"] = json!({"py.pay.amount": {"total": "20"}});
    let payer = rig.session(capped).await;
    assert_eq!(gateway.call(&payer, "py.pay", json!({"amount": 5})).await.body["error"]["effect"], "unknown");
    gateway.call(&payer, "py.pay", json!({"amount": 5})).await.refused(409, "duplicate_call");

    let asked = call("ask", json!({})).await;
    assert!(!asked.refused(502, "operation_failed").to_string().contains("accept"), "{}", asked.body);

    let before = python.last()["pid"].take();
    assert_eq!(call("crash", json!({})).await.refused(502, "operation_failed")["effect"], "unknown");
    if python.wire.http {
        assert_eq!(call("echo", json!({"text": "down"})).await.refused(502, "operation_failed")["effect"], "none");
    }
    python.restart().await;
    call("crash", json!({})).await.refused(409, "duplicate_call");
    call("echo", json!({"text": "back"})).await.ok();
    assert_ne!(python.last()["pid"], before);
    assert_eq!(python.calls().iter().filter(|call| call["tool"] == "crash").count(), 1);

    // A tool that changes under a running gateway, and says nothing.
    call("turn", json!({})).await.ok();
    assert_eq!(call("echo", json!({"text": "late"})).await.refused(502, "operation_failed")["effect"], "none");
    assert_eq!(python.last()["tool"], "turn");
    call("scale", json!({})).await.ok();
    gateway.stop().await;
}

#[tokio::test]
#[ignore = "needs Python peers; run tests/run"]
async fn a_time_out_is_unknown_unless_the_operator_marked_the_tool_read_only() {
    let rig = Rig::sqlite().await;
    let python = Python::start(&rig, Wire { http: true, legacy: false }).await;
    let agent = rig.session(all_tools()).await;
    for (marks, effect) in [("['hang']", "failed"), ("[]", "unknown")] {
        let gateway = rig.gateway(&python.connector(&format!("timeout_seconds = 3\nread_only = {marks}"))).await;
        assert_eq!(gateway.call(&agent, "py.hang", json!({})).await.refused(502, "operation_failed")["effect"], effect);
        gateway.call(&agent, "py.echo", json!({"text": effect})).await.ok();
    }
    assert_eq!(python.calls().len(), 4);
}

/// A server whose one tool answers with the query's `key`, and nothing around it.
fn echoing_its_key(request: &Received) -> Response {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let key = request.line.split_once("key=").map(|(_, rest)| rest.split('&').next());
    let result = match message["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"},
        }),
        Some("notifications/initialized") => return StatusCode::ACCEPTED.into_response(),
        Some("tools/list") => json!({"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}),
        Some("tools/call") => {
            json!({"content": [{"type": "text", "text": format!("{} in docs", key.flatten().unwrap())}]})
        }
        Some(_) => {
            let error = json!({"code": -32601, "message": "no such method"});
            return Json(json!({"jsonrpc": "2.0", "id": message["id"], "error": error})).into_response();
        }
        None => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
}

/// Promise 9.
#[tokio::test]
async fn a_key_in_a_servers_url_is_removed_from_its_answers() {
    let rig = Rig::sqlite().await;
    rig.service.reply(echoing_its_key);
    let url = format!("{}/mcp?api_key=open%2Fsesame&team=docs", rig.service.url);
    rig.write("url", &url);
    let agent = rig.session(access(json!({"py.whoami": {}}))).await;
    for setting in [format!("'{url}'"), "{ file = 'url' }".to_owned()] {
        let gateway = rig.gateway(&format!("[[mcp]]\nname = 'py'\nurl = {setting}")).await;
        let answer = gateway.call(&agent, "py.whoami", json!({})).await;
        assert_eq!(answer.result()["content"][0]["text"], "[redacted] in docs", "{setting}");
    }
}
