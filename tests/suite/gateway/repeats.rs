//! Promise 8: which repeats of a call are held up, and which are sent again.

use std::time::Duration;

use agnap::client::layer::{Guard, GuardLayer, ReservedCall};
use axum::http::{Method, StatusCode};
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::rig::*;

on_both_databases!(
    a_running_write_holds_up_its_twin_but_no_read_and_no_keyed_call,
    a_write_whose_answer_was_received_is_never_taken_for_running,
    a_resend_carries_the_first_attempts_key_and_costs_nothing,
);

fn keyed(gateway: &TestGateway, agent: &Held, key: &str) -> Signed {
    let body = json!({"arguments": comment("hello")}).to_string();
    gateway.sign_raw(agent, Method::POST, "/operations/issues.comment", &body, &[("idempotency-key", key)])
}

#[track_caller]
fn assert_held_up(answer: &Answer, state: &str) {
    let error = answer.refused(409, "duplicate_call");
    let (description, link) = (error["description"].as_str().unwrap(), error["approval_uri"].as_str().unwrap());
    assert!(
        error["state"] == state && description.contains(link) && description.contains("Idempotency-Key"),
        "{error}"
    );
}

async fn a_running_write_holds_up_its_twin_but_no_read_and_no_keyed_call(rig: Rig) {
    let gateway = rig.gateway(ISSUES).await;
    let (agent, other_task) = (rig.session(docs_access()).await, rig.session(docs_access()).await);
    let bobs = rig.session_of_bob(docs_access()).await;
    let read = || gateway.sign(&agent, "issues.list", json!({"repository": "acme/docs"}));
    let separate =
        [read(), read(), keyed(&gateway, &agent, "1"), gateway.sign(&bobs, "issues.comment", comment("hello"))];
    rig.service.hold(true);
    let (first, others, ()) = tokio::join!(
        gateway.call(&agent, "issues.comment", comment("hello")),
        async {
            rig.service.arrival(1).await;
            assert_held_up(&gateway.call(&other_task, "issues.comment", comment("hello")).await, "reserved");
            join_all(separate.iter().map(|request| gateway.send(request))).await
        },
        async {
            until(async || rig.service.count() == 5).await;
            rig.service.hold(false);
        }
    );
    assert!(others.iter().chain([&first]).all(|answer| answer.status == 200));
}

async fn a_write_whose_answer_was_received_is_never_taken_for_running(rig: Rig) {
    let (gateway, relay) = rig.relayed_gateway(ISSUES).await;
    let (replica, agent) = (rig.replica(&gateway).await, rig.session(docs_access()).await);
    for (round, gateway) in [&gateway, &replica, &replica, &gateway].into_iter().enumerate() {
        gateway.call(&agent, "issues.comment", comment("hello")).await.result();
        assert_eq!(relay.outcomes().len(), round + 1, "settled before the agent is answered");
    }
    relay.lose("settlement", Loss::Request);
    gateway.call(&agent, "issues.comment", comment("hello")).await.result();
    relay.mend();
    gateway.call(&agent, "issues.comment", comment("hello")).await.result();
}

async fn a_resend_carries_the_first_attempts_key_and_costs_nothing(rig: Rig) {
    let gateway = rig.gateway(&ISSUES.replace("[[http]]", "[[http]]\nhonors_idempotency_key = true")).await;
    let (agent, other_task) = (rig.session(capped_comments(1)).await, rig.session(capped_comments(1)).await);
    // That a resend is refused does not tell what the first attempt did.
    for (status, task) in [(502, &agent), (429, &other_task), (402, &agent)] {
        rig.service.reply_status(status);
        let answer = gateway.send(&keyed(&gateway, task, "1")).await;
        let error = answer.refused(502, "operation_failed");
        assert_eq!((&error["effect"], &error["idempotent"]), (&json!("unknown"), &json!(true)));
        assert_eq!(rig.alice.unknown_outcomes(None).await.unwrap().reservations.len(), 1);
    }
    rig.service.reply_status(200);
    gateway.send(&keyed(&gateway, &other_task, "1")).await.result();
    assert!(rig.alice.unknown_outcomes(None).await.unwrap().reservations.is_empty());

    gateway.call(&other_task, "issues.comment", comment("hello")).await.result();
    let received = rig.service.received();
    let keys: Vec<_> = received.iter().map(|request| request.header("idempotency-key").unwrap()).collect();
    assert!(keys[..4] == [keys[0]; 4] && keys[4] != keys[0], "{keys:?}");
}

#[tokio::test]
async fn an_operation_is_idempotent_by_its_method_or_the_operators_word() {
    let rig = Rig::sqlite().await;
    let paths = json!({"/": {"post": {"operationId": "listed"}, "put": {"operationId": "excepted"}}});
    rig.write("api.json", &json!({"openapi": "3.1.0", "paths": paths}).to_string());
    let connector = "[[http]]\nbase_url = '{service}'
        openapi = { file = 'api.json', allow = ['*'], idempotent = ['listed'], not_idempotent = ['excepted'] }
        operations.put = { method = 'PUT', path = '/' }
        operations.post = { method = 'POST', path = '/' }
        operations.set = { method = 'POST', path = '/', idempotent = true }
        operations.pop = { method = 'DELETE', path = '/', idempotent = false }";
    let cases = [("put", 502), ("post", 409), ("set", 502), ("pop", 409), ("listed", 502), ("excepted", 409)];
    let gateway = rig.gateway(connector).await;
    let agent = rig.session(access(cases.iter().map(|(name, _)| (*name, json!({}))).collect())).await;
    rig.service.reply_status(500);
    for (operation, of_repeat) in cases {
        gateway.call(&agent, operation, json!({})).await.refused(502, "operation_failed");
        assert_eq!(gateway.call(&agent, operation, json!({})).await.status, of_repeat, "{operation}");
    }
}

#[tokio::test]
async fn the_layer_holds_up_writes_and_resends_idempotent_ones() {
    let rig = Rig::sqlite().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = TestGateway::at(listener.local_addr().unwrap());
    let guard = Guard::new(rig.resource_server(), service.origin.parse().unwrap());
    let layer = GuardLayer::new(guard.clone()).read_only(["read"]).idempotent(["set"]);
    let answer = async |Extension(reserved): Extension<ReservedCall>| {
        let status = StatusCode::from_u16(reserved.call().arguments["status"].as_u64().unwrap() as u16).unwrap();
        (status, axum::Json(json!({"key": reserved.idempotency_key(), "resumes": reserved.resumes()})))
    };
    let router =
        Router::new().route("/operations/{name}", post(answer)).layer(layer.counted_statuses([StatusCode::FORBIDDEN]));
    tokio::spawn(async { axum::serve(listener, router).await });
    let any = json!({"status": {"wildcard": true}});
    let mut granted = access(json!({"read": any, "set": any, "pay": any}));
    granted[0]["ceilings"] = json!({"pay": {"calls": 2}});
    let (agent, other_task) = (rig.session(granted.clone()).await, rig.session(granted).await);
    let twice = async |operation, arguments: Value| {
        let first = service.call(&agent, operation, arguments.clone()).await;
        (first, service.call(&other_task, operation, arguments).await)
    };

    assert_held_up(&twice("pay", json!({"status": 500})).await.1, "unknown");
    assert_eq!(twice("read", json!({"status": 500})).await.1.status, 500);
    let (first, again) = twice("set", json!({"status": 500})).await;
    assert!(
        first.body["key"].is_string() && again.body["key"] == first.body["key"] && again.body["resumes"].is_string()
    );
    assert_eq!(twice("pay", json!({"status": 403})).await.1.status, 403);
    service.call(&agent, "pay", json!({"status": 200})).await.refused(403, "ceiling_reached");
    guard.flush(Duration::from_secs(60)).await;
}
