//! The tower layer, around a service with routes of its own.

use std::time::Duration;

use agnap::authority::{Call, json};
use agnap::client::layer::{Guard, GuardLayer, Refusal, ReservedCall};
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::routing::post;
use axum::{Extension, Router};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::rig::*;

fn read_payment(_: &Parts, body: &[u8]) -> Result<Call, Refusal> {
    let arguments = json::parse(body).ok().and_then(|body| serde_json::from_value(body).ok());
    let arguments = arguments.ok_or_else(|| Refusal::invalid_request("send an object"))?;
    Ok(Call { operation: "payment.create".to_owned(), arguments })
}

/// The `memo` says how the payment goes.
async fn pay(Extension(reserved): Extension<ReservedCall>) -> StatusCode {
    let spent = |amount: &str| [("payment.create.amount".to_owned(), amount.to_owned())].into();
    match reserved.call().arguments["memo"].as_str().unwrap() {
        "declined" => return StatusCode::PAYMENT_REQUIRED,
        "discounted" => reserved.settle_for(spent("1")).await,
        "misreported" => reserved.settle_for(spent("not a number")).await,
        "panics" => std::panic::resume_unwind(Box::new(())),
        _ => {}
    }
    StatusCode::OK
}

#[tokio::test]
async fn the_layer_settles_by_the_answer_or_as_the_service_says() {
    let rig = Rig::sqlite().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = TestGateway::at(listener.local_addr().unwrap());
    let guard = Guard::new(rig.resource_server(), service.origin.parse().unwrap());
    let router =
        Router::new().route("/payments", post(pay)).layer(GuardLayer::with_reader(guard.clone(), read_payment));
    tokio::spawn(async { axum::serve(listener, router).await });

    let mut access =
        access(json!({"payment.create": {"amount": {"range": {"max": "10"}}, "memo": {"wildcard": true}}}));
    access[0]["ceilings"] = json!({"payment.create.amount": {"total": "100"}});
    let agent = rig.session(access).await;
    let signed = |body: &str| service.sign_raw(&agent, Method::POST, "/payments", body, &[]);
    let payment = |amount: &str, memo: &str| signed(&json!({"amount": amount, "memo": memo}).to_string());

    service.send(&signed("[]")).await.refused(400, "invalid_request");
    service.send(&payment("11", "too much")).await.refused(403, "insufficient_access");
    assert_eq!(service.send(&payment("10", "declined")).await.status, 402);
    assert_eq!(service.send(&payment("10", "panics")).await.refused(502, "operation_failed")["effect"], "unknown");
    let payments = ["misreported", "discounted", "plain"].map(|memo| payment("10", memo));
    for answer in futures_util::future::join_all(payments.iter().map(|payment| service.send(payment))).await {
        answer.ok();
    }
    guard.flush(Duration::from_secs(60)).await;

    let mut states = Vec::new();
    for payment in &payments {
        states.push(service.send(payment).await.refused(409, "duplicate_call")["state"].clone());
    }
    assert_eq!(states, ["reserved", "used", "used"], "a bad settlement does not hold up its batch");
    assert_eq!(rig.alice.grant(agent.id()).await.unwrap().usage.unwrap()[0].used, 31.into());
    assert_eq!(rig.alice.unknown_outcomes(None).await.unwrap().reservations.len(), 1);
}

#[tokio::test]
async fn a_streamed_answer_is_settled_when_it_ends_breaks_or_is_dropped() {
    let rig = Rig::sqlite().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let service = TestGateway::at(listener.local_addr().unwrap());
    let guard = Guard::new(rig.resource_server(), service.origin.parse().unwrap());
    // Each call's answer is what the test feeds it.
    let (started, mut feeds) = mpsc::unbounded_channel();
    let stream = move || {
        let (feed, mut chunks) = mpsc::unbounded_channel::<std::io::Result<&str>>();
        started.send(feed).unwrap();
        async { Body::from_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context))) }
    };
    let router = Router::new().route("/operations/issues.comment", post(stream)).layer(GuardLayer::new(guard));
    tokio::spawn(async { axum::serve(listener, router).await });

    let agent = rig.session(docs_access()).await;
    let state = async |call: &Signed| service.send(call).await.refused(409, "duplicate_call")["state"].clone();
    let mut start = async |text| {
        let call = service.sign(&agent, "issues.comment", comment(text));
        let (mut answer, feed) = (service.start(&call).await.unwrap(), feeds.recv().await.unwrap());
        feed.send(Ok("first")).unwrap();
        assert_eq!(answer.chunk().await.unwrap().unwrap(), "first");
        assert_eq!(state(&call).await, "reserved");
        (call, answer, feed)
    };

    let (call, answer, feed) = start("ends").await;
    feed.send(Ok("last")).unwrap();
    drop(feed);
    assert_eq!(answer.text().await.unwrap(), "last");
    assert_eq!(state(&call).await, "used", "it is settled before its caller sees the end");

    let (call, answer, feed) = start("breaks").await;
    feed.send(Err(std::io::Error::other("the source failed"))).unwrap();
    assert!(answer.text().await.unwrap_err().is_decode());
    assert_eq!(state(&call).await, "unknown");

    let (call, answer, feed) = start("is dropped").await;
    drop(answer);
    feed.closed().await;
    until(async || state(&call).await == "used").await;

    // Together these outweigh the memory for parsed arguments, which an open stream does not hold.
    let mut open = Vec::new();
    for issue in 0..40 {
        let arguments = serde_json::json!({"repository": "acme/docs", "issue": issue, "body": vec![0; 6000]});
        let answer = service.start(&service.sign(&agent, "issues.comment", arguments)).await.unwrap();
        assert_eq!(answer.status(), 200);
        open.push(answer);
    }
}
