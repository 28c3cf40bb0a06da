//! Calls that are ready together share a request to the server, and each still gets its own decision.

use agnap::client::ResourceServer;
use agnap::client::layer::{Guard, RefusalCode, read_call};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::relay::Relay;
use super::rig::*;

on_both_databases!(
    calls_that_are_ready_together_share_requests,
    a_lost_batch_allows_nothing_and_is_released,
    one_call_cannot_fail_its_neighbours
);

/// Reserves them all at one moment, and says of each why it was refused.
async fn refusals(rig: &Rig, relay: &Relay, calls: Vec<(&Held, Value)>) -> Vec<Option<RefusalCode>> {
    let server = ResourceServer::new(relay.grant_endpoint.parse().unwrap(), "tools".to_owned(), rig.world.key("tools"));
    let service = TestGateway::at(([127, 0, 0, 1], 1).into());
    let (guard, mut ready) = (Guard::new(server, service.origin.parse().unwrap()), Vec::new());
    for (agent, arguments) in calls {
        let signed = service.sign(agent, "issues.comment", arguments);
        let (mut request, ()) = http::Request::post(signed.route).body(()).unwrap().into_parts();
        request.headers = signed.headers;
        let (caller, content) = guard.identify(&mut request, signed.body).await.unwrap();
        ready.push((caller, read_call(&request, &content).unwrap()));
    }
    let tasks = ready.into_iter().map(|(caller, call)| {
        let guard = guard.clone();
        tokio::spawn(async move { guard.reserve(caller, call).await })
    });
    join_all(tasks).await.into_iter().map(|outcome| outcome.unwrap().err().map(|refusal| refusal.code)).collect()
}

async fn calls_that_are_ready_together_share_requests(rig: Rig) {
    let (relay, capped, free) =
        (rig.relay().await, rig.session(capped_comments(3)).await, rig.session(docs_access()).await);
    let elsewhere = json!({"repository": "acme/secret", "issue": 7, "body": "no"});
    let calls = (0..50).flat_map(|n| {
        [(&capped, comment(&n.to_string())), (&free, comment(&format!("yes {n}"))), (&free, elsewhere.clone())]
    });
    let outcomes = refusals(&rig, &relay, calls.collect()).await;

    let of = |position, code| outcomes.iter().skip(position).step_by(3).filter(|outcome| **outcome == code).count();
    assert_eq!((of(0, None), of(0, Some(RefusalCode::CeilingReached))), (3, 47));
    assert_eq!((of(1, None), of(2, Some(RefusalCode::InsufficientAccess))), (50, 50));
    assert!(relay.attempts("batch_reservation") + relay.attempts("reservation") < 50);
}

/// Promise 1.
async fn a_lost_batch_allows_nothing_and_is_released(rig: Rig) {
    let relay = rig.relay().await;
    for loss in [Loss::Request, Loss::Answer] {
        let agent = rig.session(capped_comments(10)).await;
        relay.lose("batch_reservation", loss);
        relay.lose("reservation", loss);
        let before = relay.attempts("batch_reservation");
        let outcomes = refusals(&rig, &relay, (0..20).map(|n| (&agent, comment(&n.to_string()))).collect()).await;
        assert_eq!(outcomes, [Some(RefusalCode::IntrospectionFailed); 20]);
        assert!(relay.attempts("batch_reservation") > before);
        until(async || rig.world.introspect("tools", agent.token()).await["remaining"][0]["left"] == "10").await;
        relay.mend();
    }
}

/// Within a batch, the deepest arguments that a call may have are too deep.
async fn one_call_cannot_fail_its_neighbours(rig: Rig) {
    let (relay, agent) = (rig.relay().await, rig.session(docs_access()).await);
    let deep =
        json!({"repository": "acme/docs", "issue": 7, "body": (0..62).fold(json!(0), |inner, _| json!([inner]))});
    let mut calls = (0..10).map(|n| (&agent, comment(&n.to_string()))).collect::<Vec<_>>();
    calls.insert(5, (&agent, deep));
    calls.insert(5, (&agent, comment(&"x".repeat(100_000))));
    assert_eq!(refusals(&rig, &relay, calls).await, [None; 12]);
}
