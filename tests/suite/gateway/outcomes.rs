//! How a call that went wrong is counted, and how settlements reach the server.

use agnap::protocol::{Outcome, Reconcile};
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Redirect;
use futures_util::future::join_all;
use serde_json::json;

use super::recorder::Recorder;
use super::relay::Loss;
use super::rig::*;
use crate::support::FormBrowser;

on_both_databases!(
    a_refusal_is_released_and_an_error_stays_counted,
    a_time_out_leaves_the_call_counted_as_unknown,
    a_killed_gateway_leaves_the_call_counted_as_unknown,
    a_reservation_whose_answer_is_lost_is_released,
);

async fn a_refusal_is_released_and_an_error_stays_counted(rig: Rig) {
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(capped_comments(1)).await);
    for (status, effect) in [(400, "none"), (429, "none"), (503, "unknown")] {
        rig.service.reply_status(status);
        let answer = gateway.call(&agent, "issues.comment", comment("hello")).await;
        let error = answer.refused(502, "operation_failed");
        assert_eq!((&error["effect"], &error["service_status"]), (&json!(effect), &json!(status)));
        assert!(error["description"].as_str().unwrap().contains("the service's own words"));
    }
    rig.service.reply_status(200);
    gateway.call(&agent, "issues.comment", comment("another")).await.refused(403, "ceiling_reached");
    assert_eq!(rig.service.count(), 3);
}

async fn a_time_out_leaves_the_call_counted_as_unknown(rig: Rig) {
    let gateway = rig.gateway(&ISSUES.replace("[[http]]", "[[http]]\ntimeout_seconds = 2")).await;
    let agent = rig.session(capped_comments(1)).await;
    rig.service.hold(true);
    let answer = gateway.call(&agent, "issues.comment", comment("slow")).await;
    assert_eq!(answer.refused(502, "operation_failed")["effect"], "unknown");
    rig.service.hold(false);
    is_unknown_until_reconciled(&rig, &gateway, &agent).await;
}

async fn a_killed_gateway_leaves_the_call_counted_as_unknown(rig: Rig) {
    let (mut process, doomed) = rig.gateway_process(ISSUES).await;
    let agent = rig.session(capped_comments(1)).await;
    rig.service.hold(true);
    let request = doomed.sign(&agent, "issues.comment", comment("slow"));
    let (answer, ()) = tokio::join!(doomed.try_send(&request), async {
        rig.service.arrival(1).await;
        process.kill().await.unwrap();
    });
    assert!(answer.is_err_and(|error| error.is_request() && !error.is_connect()), "the connection breaks");
    rig.service.hold(false);

    let gateway = rig.replica(&doomed).await;
    assert_eq!(gateway.send(&request).await.refused(409, "duplicate_call")["state"], "reserved");
    rig.pass_reservation_deadline().await;
    is_unknown_until_reconciled(&rig, &gateway, &agent).await;
}

async fn is_unknown_until_reconciled(rig: &Rig, gateway: &TestGateway, agent: &Held) {
    let again = gateway.call(agent, "issues.comment", comment("slow")).await;
    assert_eq!(again.refused(409, "duplicate_call")["state"], "unknown");
    gateway.call(agent, "issues.comment", comment("another")).await.refused(403, "ceiling_reached");
    assert_eq!(rig.service.count(), 1);

    let unknown = rig.alice.unknown_outcomes(None).await.unwrap().reservations;
    assert_eq!(unknown.len(), 1);
    rig.alice
        .reconcile(&unknown[0].id, &Reconcile { outcome: Outcome::Released, resource_server: None })
        .await
        .unwrap();
    gateway.call(agent, "issues.comment", comment("slow")).await.result();
}

async fn a_reservation_whose_answer_is_lost_is_released(rig: Rig) {
    let (gateway, relay) = rig.relayed_gateway(ISSUES).await;
    let agent = rig.session(capped_comments(1)).await;
    relay.lose("reservation", Loss::Answer);
    gateway.call(&agent, "issues.comment", comment("lost")).await.refused(503, "introspection_failed");
    assert_eq!((relay.delivered("reservation").len(), rig.service.count()), (1, 0));

    relay.mend();
    until(async || relay.outcomes() == ["released"]).await;
    gateway.call(&agent, "issues.comment", comment("lost")).await.result();
}

#[tokio::test]
async fn every_failure_has_its_effect() {
    let rig = Rig::sqlite().await;
    let (gateway, relay) = rig.relayed_gateway(&ISSUES.replace("[[http]]", "[[http]]\nmax_response_bytes = 100")).await;
    let (agent, elsewhere) = (rig.session(docs_access()).await, Recorder::start().await);
    let mut settled = Vec::new();
    let mut expect = async |of_write: &str, of_read: &str| {
        let text = rig.service.count().to_string();
        let write = gateway.call(&agent, "issues.comment", comment(&text)).await;
        assert_eq!(write.refused(502, "operation_failed")["effect"], of_write);
        settled.push(if of_write == "none" { "released" } else { "unknown" });
        assert_eq!(relay.outcomes(), settled, "settled before the agent is answered");

        let read = gateway.call(&agent, "issues.list", json!({"repository": "acme/docs"})).await;
        assert_eq!(read.refused(502, "operation_failed")["effect"], of_read);
        settled.push(if of_read == "none" { "released" } else { "used" });
        until(async || relay.outcomes() == settled).await;
    };

    for status in [401, 404, 422] {
        rig.service.reply_status(status);
        expect("none", "none").await;
    }
    for status in [408, 409, 499, 500] {
        rig.service.reply_status(status);
        expect("unknown", "failed").await;
    }
    let target = elsewhere.url.clone();
    rig.service.reply(move |_| Redirect::temporary(&target));
    expect("unknown", "failed").await;
    rig.service.reply(|_| "x".repeat(101));
    expect("unknown", "failed").await;
    rig.service.reply(|_| Body::from_stream(futures_util::stream::repeat_with(|| std::io::Result::Ok("endless"))));
    expect("unknown", "failed").await;
    rig.service.reply(|_| (StatusCode::OK, [("content-encoding", "br")], "could hide anything"));
    expect("unknown", "failed").await;

    assert_eq!((rig.service.count(), elsewhere.count()), (22, 0), "each call is sent once, and no redirect followed");
}

#[tokio::test]
async fn a_402_and_a_named_status_count_as_a_call_and_spend_no_amount() {
    let rig = Rig::sqlite().await;
    let gateway = rig.gateway(&ISSUES.replace("[[http]]", "[[http]]\ncounted_statuses = [422]")).await;
    let mut capped = capped_comments(1);
    capped[0]["operations"]["issues.comment"]["issue"] = json!({"range": {"max": 9}});
    capped[0]["ceilings"]["issues.comment.issue"] = json!({"total": "100"});
    for (earlier, status) in [402, 422].into_iter().enumerate() {
        let agent = rig.session(capped.clone()).await;
        rig.service.reply_status(status);
        let call = || gateway.call(&agent, "issues.comment", comment("hello"));
        assert_eq!(call().await.refused(502, "operation_failed")["effect"], "failed");
        call().await.refused(403, "ceiling_reached");
        assert_eq!(rig.service.count(), earlier + 1);
        let usage = rig.alice.grant(agent.id()).await.unwrap().usage.unwrap();
        assert!(usage.iter().any(|usage| usage.key == "issues.comment.issue" && usage.used.is_zero()), "{usage:?}");
    }
}

#[tokio::test]
async fn a_303_and_a_compressed_success_are_successes() {
    /// `{"echo": "swordfish-42"}`, and 10,000 zeros.
    const ECHO: &[u8] = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xab\x56\x4a\x4d\xce\xc8\x57\xb2\x52\x50\x2a\x2e\xcf\x2f\x4a\x49\xcb\x2c\xce\xd0\x35\x31\x52\xaa\x05\x00\x59\x84\x55\xca\x18\x00\x00\x00";
    const ZEROS: &[u8] = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xed\xc1\x01\x0d\x00\x00\x00\xc2\xa0\x4a\xef\x9f\xce\x1c\x6e\x40\x01\x00\x00\x00\x00\x00\x00\x00\x00\xc0\xbf\x01\x69\x58\x18\x0a\x10\x27\x00\x00";
    let rig = Rig::sqlite().await;
    rig.write("credential", "swordfish-42");
    let (gateway, relay) = rig.relayed_gateway(&ISSUES.replace("[[http]]", "[[http]]\nmax_response_bytes = 100")).await;
    let agent = rig.session(docs_access()).await;
    let call = || gateway.call(&agent, "issues.comment", comment("hello"));
    let gzipped = |body| ([("content-encoding", "gzip"), ("content-type", "application/json")], body);

    rig.service.reply(|_| Redirect::to("/comments/swordfish-42/9?signature=abc"));
    assert_eq!(*call().await.result(), json!({"location": "/comments/[redacted]/9"}));
    rig.service.reply(move |_| gzipped(ECHO));
    assert_eq!(*call().await.result(), json!({"echo": "[redacted]"}));
    rig.service.reply(move |_| (StatusCode::NO_CONTENT, gzipped(&[])));
    assert_eq!(*call().await.result(), json!(null));
    assert_eq!((relay.outcomes(), rig.service.count()), (vec!["used".to_owned(); 3], 3));

    rig.service.reply(move |_| gzipped(ZEROS));
    assert!(call().await.refused(502, "operation_failed").to_string().contains("larger than 100 bytes"));
}

#[tokio::test]
async fn a_call_that_never_left_is_released() {
    let rig = Rig::sqlite().await;
    let closed = HeldPort::new();
    let gateway = rig.gateway(&ISSUES.replace(SERVICE, &format!("http://{}", closed.address()))).await;
    let agent = rig.session(capped_comments(1)).await;
    for _ in 0..2 {
        let answer = gateway.call(&agent, "issues.comment", comment("hello")).await;
        assert_eq!(answer.refused(502, "operation_failed")["effect"], "none");
    }
}

#[tokio::test]
async fn results_are_json_text_base64_or_null() {
    let rig = Rig::sqlite().await;
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    for (media_type, body, result) in [
        ("application/vnd.api+json; charset=utf-8", &b"[1.10]"[..], "[1.10]"),
        ("application/json", b"{broken", r#""{broken""#),
        ("text/plain", b"123", r#""123""#),
        ("image/png", b"\x89PNG", r#"{"base64":"iVBORw==","content_type":"image/png"}"#),
        ("application/json", b"", "null"),
    ] {
        rig.service.reply(move |_| ([("content-type", media_type)], body));
        let answer = gateway.call(&agent, "issues.list", json!({"repository": "acme/docs"})).await;
        assert_eq!(*answer.result(), serde_json::from_str::<serde_json::Value>(result).unwrap());
    }
}

#[tokio::test]
async fn a_call_costs_one_reservation_and_settlements_share_requests() {
    let rig = Rig::sqlite().await;
    let ((gateway, relay), agent) = (rig.relayed_gateway(ISSUES).await, rig.session(docs_access()).await);
    let call = || gateway.call(&agent, "issues.list", json!({"repository": "acme/docs"}));
    relay.lose("settlement", Loss::Request);
    call().await.result();
    assert!(join_all((0..20).map(|_| call())).await.iter().all(|answer| answer.status == 200));
    let batches = relay.delivered("batch_reservation");
    let batched: usize = batches.iter().map(|batch| batch["reservations"].as_array().unwrap().len()).sum();
    assert_eq!((relay.attempts("introspection"), relay.attempts("reservation") + batched), (1, 21));

    let failed = relay.attempts("settlement");
    until(async || relay.attempts("settlement") > failed).await;
    relay.mend();
    gateway.stop().await;
    assert_eq!(relay.outcomes(), ["used"; 21], "retried, and flushed at shutdown");
    assert!(relay.delivered("settlement").len() <= 2);
}

#[tokio::test]
async fn a_call_is_settled_though_its_agent_hangs_up_and_the_gateway_stops() {
    let rig = Rig::sqlite().await;
    let ((gateway, relay), agent) = (rig.relayed_gateway(ISSUES).await, rig.session(docs_access()).await);
    rig.service.hold(true);
    tokio::select! {
        _ = gateway.call(&agent, "issues.comment", comment("hello")) => panic!("the service has not answered"),
        () = rig.service.arrival(1) => {}
    }
    tokio::join!(gateway.stop(), async {
        // A round trip, during which the gateway sees the hang-up and the signal.
        rig.alice.grant(agent.id()).await.unwrap();
        rig.service.hold(false);
    });
    assert_eq!(relay.outcomes(), ["used"]);
}

#[tokio::test]
async fn the_gateway_keeps_trying_to_announce_its_operations() {
    let rig = Rig::with_password().await;
    let relay = rig.relay().await;
    relay.lose("operations", Loss::Request);
    let _gateway = rig.gateway_through(&relay, ISSUES).await;
    until(async || relay.attempts("operations") > 0).await;
    relay.mend();
    until(async || !relay.delivered("operations").is_empty()).await;
    let told = json!([
        {"name": "issues.comment", "title": "Post a comment", "read_only": false},
        {"name": "issues.delete", "read_only": false},
        {"name": "issues.list", "read_only": true},
    ]);
    assert_eq!(relay.delivered("operations")[0]["operations"], told);

    let pending = rig.world.request(&rig.world.key("bot"), &capped_comments(1), json!({})).await;
    let mut browser = FormBrowser::signed_in(&rig.world, "alice").await;
    let consent = browser.open(pending.response["approval_uri"].as_str().unwrap()).await;
    assert!(consent.reply.text.contains("Post a comment"));
}

#[tokio::test]
async fn a_time_out_past_the_reservation_deadline_gets_a_warning() {
    let rig = Rig::sqlite().await;
    let (mut process, _) =
        rig.watched_gateway(&ISSUES.replace("[[http]]", "[[http]]\ntimeout_seconds = 300"), &[]).await;
    process.kill().await.unwrap();
    assert!(remark(&mut process, "reservation_timeout_seconds").await.contains("timeout_seconds is 300"));
}

#[tokio::test]
async fn a_call_that_ran_though_its_owner_released_it_is_logged() {
    let rig = Rig::sqlite().await;
    let (mut process, gateway) = rig.watched_gateway(ISSUES, &[]).await;
    let agent = rig.session(capped_comments(1)).await;
    rig.service.hold(true);
    let (answer, id) = tokio::join!(gateway.call(&agent, "issues.comment", comment("slow")), async {
        rig.service.arrival(1).await;
        rig.pass_reservation_deadline().await;
        let id = rig.alice.unknown_outcomes(None).await.unwrap().reservations.remove(0).id;
        rig.alice.reconcile(&id, &Reconcile { outcome: Outcome::Released, resource_server: None }).await.unwrap();
        rig.service.hold(false);
        id
    });
    answer.result();
    let line = remark(&mut process, "in another state").await;
    assert!(line.contains(&id) && line.contains("Used") && line.contains("released"), "{line}");
}
