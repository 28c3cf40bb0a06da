//! MCP servers over HTTP that end their sessions, refuse requests, or are slow.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::gateway::recorder::{Received, Recorder};
use crate::gateway::rig::{Held, Rig, TestGateway, access, until};

fn error(status: u16, id: &Value, code: i32, message: &str) -> Response {
    let body = json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn paid(id: &Value) -> Response {
    Json(json!({"jsonrpc": "2.0", "id": id, "result": {"content": []}})).into_response()
}

/// A server of revision 2025-11-25 with the tool `pay`. `call` answers it, by the request's id.
fn serve(request: &Received, session: Option<usize>, call: impl Fn(&Value) -> Response) -> Response {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let (id, session) = (&message["id"], session.map(|number| number.to_string()));
    let result = match message["method"].as_str() {
        None => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
        Some("server/discover") => return error(200, id, -32601, "no such method"),
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"},
        }),
        _ if request.header("mcp-session-id") != session.as_deref() => return StatusCode::NOT_FOUND.into_response(),
        _ if id.is_null() => return StatusCode::ACCEPTED.into_response(),
        Some("tools/list") => json!({"tools": [{"name": "pay", "inputSchema": {"properties": {"amount": {}}}}]}),
        Some("tools/call") => return call(id),
        _ => json!({}),
    };
    let header = session.map(|session| [("mcp-session-id", session)]);
    (header, Json(json!({"jsonrpc": "2.0", "id": id, "result": result}))).into_response()
}

fn calls(rig: &Rig) -> usize {
    rig.service
        .received()
        .iter()
        .filter(|request| String::from_utf8_lossy(&request.body).contains("tools/call"))
        .count()
}

async fn payer(rig: &Rig) -> Held {
    let mut capped = access(json!({"bank.pay": {"amount": {"range": {"max": 1000}}}}));
    capped[0]["ceilings"] = json!({"bank.pay.amount": {"total": "1000000"}});
    rig.session(capped).await
}

async fn start(rig: &Rig, more: &str) -> (TestGateway, Held) {
    let connector = format!("[[mcp]]\nname = 'bank'\nurl = '{{service}}'\nrecheck_seconds = 600\n{more}");
    let (gateway, agent) = (rig.gateway(&connector).await, payer(rig).await);
    gateway.wait_for_operations(&agent).await;
    (gateway, agent)
}

#[tokio::test]
async fn a_call_is_sent_once_whenever_its_session_ends() {
    let (rig, session) = (Rig::sqlite().await, Arc::new(AtomicUsize::new(0)));
    let current = session.clone();
    rig.service.reply(move |request| serve(request, Some(current.load(SeqCst)), paid));
    let (gateway, agent) = start(&rig, "").await;
    session.fetch_add(1, SeqCst);
    gateway.call(&agent, "bank.pay", json!({"amount": 1})).await.result();
    assert_eq!(calls(&rig), 1, "a session that has expired is replaced before the call");

    rig.service.reply(|request| serve(request, Some(1), |_| StatusCode::NOT_FOUND.into_response()));
    let answer = gateway.call(&agent, "bank.pay", json!({"amount": 1})).await;
    assert_eq!((&answer.refused(502, "operation_failed")["effect"], calls(&rig)), (&json!("unknown"), 2));
}

#[tokio::test]
async fn a_refusal_by_the_protocol_has_no_effect() {
    let rig = Rig::sqlite().await;
    rig.service.reply(|request| serve(request, Some(0), paid));
    let (gateway, agent) = start(&rig, "").await;
    let no_session = "Bad Request: No valid session ID provided";
    let cases = [
        (400, Some(json!(null)), -32000, no_session, "none"),
        (400, None, -32000, no_session, "none"),
        (406, Some(json!("server-error")), -32000, "Not Acceptable", "none"),
        (400, None, -32022, "Unsupported protocol version", "none"),
        (400, None, -32020, "Header mismatch", "none"),
        (200, None, -32601, "Method not found", "none"),
        (200, None, -32602, "Tool pay not found", "none"),
        (200, None, -32602, "Output validation error: no structured content", "unknown"),
        (200, None, -32602, "MCP error -32602: Input validation error: Invalid arguments for tool pay", "none"),
        (200, None, -32602, "Invalid request parameters", "unknown"),
        (504, Some(json!(null)), -32000, "upstream timed out", "unknown"),
        (200, None, -32000, "the bank's session timed out", "unknown"),
        (500, Some(json!(null)), -32603, "Internal server error", "unknown"),
    ];
    for (amount, (status, id, code, message, effect)) in cases.into_iter().enumerate() {
        rig.service.reply(move |request| {
            serve(request, Some(0), |own| error(status, id.as_ref().unwrap_or(own), code, message))
        });
        let answer = gateway.call(&agent, "bank.pay", json!({"amount": amount})).await;
        assert_eq!(answer.refused(502, "operation_failed")["effect"], effect, "{message}");
        assert_eq!(calls(&rig), amount + 1);
    }
}

#[tokio::test]
async fn a_call_carries_the_current_credential_and_a_rejected_token_is_replaced() {
    let (rig, provider, issued) = (Rig::sqlite().await, Recorder::start().await, AtomicUsize::new(1));
    provider.reply(move |_| Json(json!({"access_token": format!("access-{}", issued.fetch_add(1, SeqCst))})));
    rig.service.reply(|request| serve(request, None, paid));
    let oauth = format!("{{ token_url = '{}', client_id = 'a', client_secret.file = 'credential' }}", provider.url);
    let (gateway, agent) = start(&rig, &format!("credential.oauth = {oauth}")).await;
    let pay = || gateway.call(&agent, "bank.pay", json!({"amount": 1}));
    pay().await.result();
    assert_eq!(rig.service.last().header("authorization"), Some("Bearer access-1"));

    let reject = async || {
        rig.service.reply(|request| serve(request, None, |_| StatusCode::UNAUTHORIZED.into_response()));
        assert_eq!(pay().await.refused(502, "operation_failed")["effect"], "none");
        rig.service.reply(|request| serve(request, None, paid));
    };
    reject().await;
    pay().await.result();
    assert!(rig.service.received().iter().any(|request| request.header("authorization") == Some("Bearer access-2")));

    reject().await;
    provider.reply_status(500);
    let (before, answer) = (calls(&rig), pay().await);
    assert_eq!((&answer.refused(502, "operation_failed")["effect"], calls(&rig)), (&json!("none"), before));
    assert!(answer.body.to_string().contains("no credential for this call"), "{}", answer.body);
}

#[tokio::test]
async fn an_operator_marks_idempotent_tools_and_counted_statuses() {
    let rig = Rig::sqlite().await;
    rig.service.reply(|request| serve(request, None, |_| StatusCode::TOO_MANY_REQUESTS.into_response()));
    let (gateway, agent) = start(&rig, "idempotent = ['pay']\ncounted_statuses = [429]").await;
    let pay = || gateway.call(&agent, "bank.pay", json!({"amount": 1}));
    assert_eq!(pay().await.refused(502, "operation_failed")["effect"], "failed");
    rig.service.reply(|request| serve(request, None, |_| StatusCode::BAD_GATEWAY.into_response()));
    assert_eq!(pay().await.refused(502, "operation_failed")["effect"], "unknown");
    rig.service.reply(|request| serve(request, None, paid));
    pay().await.result();
    assert!(rig.alice.unknown_outcomes(None).await.unwrap().reservations.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_tasks_slow_calls_are_not_ahead_of_anothers() {
    const SLOW: usize = 260;
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.current.max(Some(8192));
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files).unwrap();
    let rig = Rig::sqlite().await;
    rig.service.reply(|request| serve(request, None, paid));
    let ((gateway, greedy), other) = (start(&rig, "").await, payer(&rig).await);
    rig.service.hold(true);
    let slow = join_all((0..SLOW).map(|amount| gateway.call(&greedy, "bank.pay", json!({"amount": amount}))));
    let (slow, answer, ()) = tokio::join!(slow, gateway.call(&other, "bank.pay", json!({"amount": SLOW})), async {
        until(async || calls(&rig) > SLOW).await;
        rig.service.hold(false);
    });
    assert!(slow.iter().chain([&answer]).all(|answer| answer.status == 200));
}

/// Promise 9.
#[tokio::test]
async fn each_owner_calls_with_their_own_credential_and_session() {
    let rig = Rig::sqlite().await;
    rig.write("alice", "alices-secret");
    rig.write("bob", "bobs-secret");
    let session_of = |request: &Received| usize::from(request.header("authorization") == Some("Bearer bobs-secret"));
    rig.service.reply(move |request| serve(request, Some(session_of(request)), paid));
    let (gateway, of_alice) = start(&rig, "credentials = { alice.file = 'alice', bob.file = 'bob' }").await;
    let of_bob = rig.session_of_bob(access(json!({"bank.pay": {"amount": {"range": {"max": 1000}}}}))).await;
    for (amount, agent) in [&of_alice, &of_bob, &of_alice, &of_bob].into_iter().enumerate() {
        gateway.call(agent, "bank.pay", json!({"amount": amount})).await.result();
    }
    let credentials_of = |method: &str| {
        let requests = rig.service.received();
        let sent = requests.iter().filter(|request| String::from_utf8_lossy(&request.body).contains(method));
        Vec::from_iter(sent.map(|request| request.header("authorization").unwrap().replace("Bearer ", "")))
    };
    assert_eq!(credentials_of("tools/call"), ["alices-secret", "bobs-secret"].repeat(2));
    assert_eq!(credentials_of("\"initialize\""), ["alices-secret", "bobs-secret"]);
}
