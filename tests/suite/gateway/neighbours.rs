//! One task's calls, however slow or large, leave the gateway to the others.

use agnap::listen::{Proxies, Timeouts, Transport};
use axum::Router;
use axum::http::Method;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tokio::net::TcpListener;

use super::rig::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_task_holds_half_of_each_limit_at_most() {
    for (limit, kib, held) in [("requests = 8", 0, 4), ("connections = 8", 0, 4), ("body_mib = 1", 260, 2)] {
        let rig = Rig::sqlite().await;
        let gateway = rig.gateway(&format!("limits.{limit}\n{ISSUES}")).await;
        let (greedy, other) = (rig.session(docs_access()).await, rig.session(docs_access()).await);
        let child = greedy.delegate(&rig.world, &docs_access()).await;
        let call =
            |agent, n: usize| gateway.call(agent, "issues.comment", comment(&format!("{n}{}", " ".repeat(kib << 10))));
        rig.service.hold(true);
        let (slow, ()) = tokio::join!(join_all((0..held).map(|n| call(&greedy, n))), async {
            rig.service.arrival(held).await;
            tokio::select! {
                answer = call(&child, held) => { answer.refused(503, "temporarily_unavailable"); }
                () = rig.service.arrival(held + 1) => panic!("one task took more than half of {limit}"),
            }
            let (answer, ()) = tokio::join!(call(&other, held), async {
                until(async || rig.service.count() > held).await;
                rig.service.hold(false);
            });
            answer.result();
        });
        assert!(slow.iter().all(|answer| answer.status == 200));
        call(&child, held).await.result();
    }
}

/// In HTTP/2, every task's calls would wait for the streams of one connection.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_call_to_a_service_has_a_connection_to_itself() {
    let rig = Rig::sqlite().await;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    rig.write("service.pem", &issued.cert.pem());
    rig.write("service.key", &issued.signing_key.serialize_pem());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let tls = toml::from_str("cert = 'service.pem'\nkey = 'service.key'").unwrap();
    let (proxies, timeouts) = (Proxies::default(), Timeouts::default());
    let transport = Transport::load(&url.parse().unwrap(), Some(&tls), proxies, timeouts, rig.world.folder()).unwrap();
    let router = Router::new().fallback(async |version: axum::http::Version| format!("{version:?}"));
    tokio::spawn(transport.serve(listener, router, std::future::pending()));

    let roots = rig.path("service.pem");
    let (_process, gateway) =
        rig.watched_gateway(&ISSUES.replace(SERVICE, &url), &[("SSL_CERT_FILE", roots.to_str().unwrap())]).await;
    let agent = rig.session(docs_access()).await;
    assert_eq!(gateway.call(&agent, "issues.comment", comment("hello")).await.result(), "HTTP/1.1");
}

#[cfg(target_os = "linux")]
mod memory {
    use super::*;

    const CALLS: usize = 64;
    const MAX_RESIDENT_MB: u64 = 300;
    const STORE: &str =
        "[[http]]\nbase_url = '{service}'\noperations.store = { method = 'POST', path = '/', body = ['n', 'data'] }";

    /// As many as fit in a call.
    const MOST_VALUES: usize = 500_000;
    /// As many as an unoptimised server on a busy machine reserves in time.
    const MANY_VALUES: usize = 90_000;

    /// A megabyte: so many zeros, and a string for the rest.
    fn zeros(values: usize) -> String {
        format!(r#"[{}"{}"]"#, "0,".repeat(values), "  ".repeat(MOST_VALUES - values))
    }

    fn large_calls(gateway: &TestGateway, agent: &Held, count: usize, values: usize) -> Vec<Signed> {
        let body = |n| format!(r#"{{"arguments":{{"n":{n},"data":{}}}}}"#, zeros(values));
        (0..count).map(|n| gateway.sign_raw(agent, Method::POST, "/operations/store", &body(n), &[])).collect()
    }

    #[track_caller]
    fn assert_small(process: &tokio::process::Child) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).unwrap();
        let kib = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            value.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
        };
        // The pages of the program file are left out, since a debug build has several times as many.
        let megabytes = (kib("VmHWM:") - kib("RssFile:")) * 1024 / 1_000_000;
        println!("the gateway's peak was {megabytes} MB");
        assert!(megabytes < MAX_RESIDENT_MB);
    }

    async fn storing(rig: &Rig) -> Held {
        rig.session(access(json!({"store": {"n": {"wildcard": true}, "data": {"wildcard": true, "optional": true}}})))
            .await
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn large_calls_with_a_revoked_token_are_not_parsed() {
        let rig = Rig::sqlite().await;
        let (process, gateway) = rig.gateway_process(STORE).await;
        let agent = storing(&rig).await;
        gateway.call(&agent, "store", json!({"n": 0})).await.result();
        rig.alice.revoke(agent.id()).await.unwrap();
        for answer in
            join_all(large_calls(&gateway, &agent, CALLS, MOST_VALUES).iter().map(|call| gateway.send(call))).await
        {
            assert!(
                answer.refused(401, "invalid_token")["description"].as_str().unwrap().contains("not for this service")
            );
        }
        assert_small(&process);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn large_calls_to_a_slow_service_take_turns_to_be_parsed() {
        let rig = Rig::sqlite().await;
        let (process, gateway) = rig.gateway_process(STORE).await;
        let agent = storing(&rig).await;
        rig.service.hold(true);
        let calls = large_calls(&gateway, &agent, CALLS, MANY_VALUES);
        let mut answers: FuturesUnordered<_> = calls.iter().map(|call| gateway.send(call)).collect();
        // On a slow machine some outwait the gateway's time-out, or the service's.
        let mut shed = 0;
        while shed + rig.service.count() < CALLS {
            tokio::select! {
                Some(answer) = answers.next() => shed += usize::from(answer.status != 502),
                () = rig.service.arrival(CALLS - shed) => {}
            }
        }
        println!("{shed} calls were shed");
        assert!(rig.service.count() > 4, "a call that waits for the service holds up no other");
        assert_small(&process);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn large_results_take_turns_and_a_denial_copies_no_huge_call() {
        let rig = Rig::sqlite().await;
        let (process, gateway) = rig.gateway_process(STORE).await;
        let (agent, narrow) = (storing(&rig).await, rig.session(access(json!({"store": {}}))).await);
        rig.service.reply(|_| ([("content-type", "application/json")], zeros(MOST_VALUES)));
        for answer in join_all((0..8).map(|n| gateway.call(&agent, "store", json!({"n": n})))).await {
            assert_eq!(answer.result().as_array().unwrap().len(), MOST_VALUES + 1);
        }
        assert_small(&process);
        let denied = gateway.send(&large_calls(&gateway, &narrow, 1, MANY_VALUES)[0]).await;
        assert!(denied.refused(403, "insufficient_access").get("required_access").is_none());
    }
}
