use axum::Router;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use super::*;
use crate::support::Reply;

/// Its URL, and word of each request that reaches it.
async fn service_that_never_answers() -> (String, UnboundedReceiver<()>) {
    let (arrived, arrival) = unbounded_channel();
    let never = move || {
        arrived.send(()).unwrap();
        std::future::pending::<()>()
    };
    (mock(Router::new().fallback(never)).await, arrival)
}

/// Hangs up once the call has reached the service.
async fn until_arrival(call: &Draft, arrival: &mut UnboundedReceiver<()>) {
    tokio::select! {
        reply = call.send() => panic!("{reply:?}"),
        _ = arrival.recv() => {}
    }
}

#[track_caller]
fn assert_shed(reply: &Reply, cause: &str) {
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")), "{}", reply.text);
    assert_eq!(reply.json["error"]["code"], "temporarily_unavailable");
    assert!(reply.text.contains(cause) && reply.header("x-request-id").is_some(), "{}", reply.text);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn overload_sheds_all_but_revocations_and_settlements() {
    for (limit, gauge, cause) in
        [("requests", "requests_in_flight", "in flight"), ("connections", "connections", "connections")]
    {
        let (world, server) = limited(&format!("{limit} = 8")).await;
        let agent = world.bot_grant(&listing()).await;
        let reserved = world.reserve(agent.token(), "issues.list", json!({})).await;
        let mut load = JoinSet::new();
        for _ in 0..8 {
            let poll = long_poll(&world, &world.request(&agent.key, &commenting(), json!({})).await, &server);
            load.spawn(async move { poll.send().await });
        }
        server.until_gauge(&world, "held_polls", 8).await;

        let request = world.grant_request(&agent.key, &listing(), json!({})).to(server.address);
        assert_shed(&request.send().await, cause);
        let settlements = json!({"settlements": [{"reservation": reserved["reservation"], "outcome": "used"}]});
        world.as_server("tools", "settle", settlements).to(server.address).send().await.ok();
        let revoke = world.draft(Method::DELETE, &format!("/owner/api/grants/{}", agent.id()));
        revoke.signed(&world.key("alice")).to(server.address).send().await.ok();
        assert!(!world.is_active(agent.token()).await);
        assert!(server.metrics(&world).await.contains(&format!("agnap_shed_total{{limit=\"{limit}\"}} 1\n")));

        drop(load);
        server.until_gauge(&world, gauge, 0).await;
        // Nothing was done, so the very same signature is still good.
        request.send().await.ok();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_bodies_are_shed_and_small_ones_go_on() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    let (service, mut arrival) = service_that_never_answers().await;
    let gateway = Process::gateway(&world, &service, "limits.body_mib = 1", &[]).await;
    let agent = world.bot_grant(&listing()).await;
    let call_of = |kib: usize| {
        let body = format!("{{\"arguments\": {{}}{}}}", " ".repeat(kib << 10));
        let draft = world.draft(Method::POST, "http://localhost/operations/issues.list").to(gateway.address);
        draft.token(agent.token()).header("idempotency-key", &kib.to_string()).bytes(body).signed(&agent.key)
    };
    until_arrival(&call_of(1023), &mut arrival).await;
    assert_shed(&call_of(40).send().await, "too much content");
    until_arrival(&call_of(15), &mut arrival).await;
}

/// Other systems allow a listener only 128.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_of_connections_waits_for_a_busy_listener() {
    let (world, server) = limited("").await;
    let gateway = Process::gateway(&world, &mock(Router::new()).await, "", &[]).await;
    for process in [server, gateway] {
        process.signal(Signal::STOP);
        let burst = (0..300).map(|_| tokio::net::TcpStream::connect(process.address));
        let connected = tokio::time::timeout(Duration::from_secs(60), futures_util::future::try_join_all(burst)).await;
        assert_eq!(connected.expect("some were left out").unwrap().len(), 300);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn headers_have_one_limit_in_both_versions_of_http() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    for version in [reqwest::ClientBuilder::http1_only, reqwest::ClientBuilder::http2_prior_knowledge] {
        let status = async |kib: usize| {
            let client = version(reqwest::Client::builder().no_proxy().tls_certs_only([])).build().unwrap();
            let request = client.get(format!("http://{}/health/live", world.address));
            request.header("padding", "a".repeat(kib << 10)).send().await.map(|answer| answer.status().as_u16())
        };
        assert_eq!(status(127).await.unwrap(), 200);
        // The connection may be closed before all is sent.
        assert_eq!(status(300).await.unwrap_or(431), 431);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_gateway_counts_a_call_whose_agent_hung_up() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    let (service, mut arrival) = service_that_never_answers().await;
    let gateway = Process::gateway(&world, &service, "limits.requests = 1", &[]).await;
    let agent = world.bot_grant(&listing()).await;
    until_arrival(&gateway.call(&world, &agent), &mut arrival).await;
    gateway.until_metric(&world, |line| line.contains("status=\"499\"")).await;
    assert_shed(&gateway.call(&world, &agent).send().await, "in flight");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_thousand_polls_are_held_and_none_delays_a_shutdown() {
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.current.max(Some(8192));
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files).unwrap();
    let world = World::with_config(Database::Sqlite, &config(&format!("{METRICS}poll_wait_seconds = 600"))).await;
    let server = Process::server(&world, &[]).await;
    let (key, wanted) = (world.key("bot"), commenting());
    let requests = stream::iter(0..500).map(|_| world.request(&key, &wanted, json!({})));
    let grants: Vec<_> = requests.buffered(50).collect().await;

    let mut polls = JoinSet::new();
    for some in grants.chunks(25) {
        for poll in some.iter().flat_map(|grant| [grant; 4]).map(|grant| long_poll(&world, grant, &server)) {
            polls.spawn(async move { poll.send().await.status });
        }
        server.until_gauge(&world, "held_polls", polls.len()).await;
    }
    assert_eq!(polls.len(), 2000);
    let fifth = long_poll(&world, &grants[0], &server).send().await;
    assert_eq!((fifth.status, fifth.header("retry-after")), (429, Some("600")));
    assert!(polls.try_join_next().is_none());

    let log = server.stop().await;
    assert!(log.iter().all(|line| !line.to_string().contains("cut off")));
    assert_eq!(polls.join_all().await, [429; 2000]);
}

#[test]
fn every_form_of_a_preferred_wait_is_read() {
    let wait = |value: &str| {
        let headers = http::HeaderMap::from_iter([("prefer".parse().unwrap(), value.parse().unwrap())]);
        agnap::protocol::preferred_wait(&headers)
    };
    for value in ["wait=5", "Wait=5", "wait=\"5\"", "wait=5;x", "respond-async, wait = 5"] {
        assert_eq!(wait(value), Some(Duration::from_secs(5)), "{value}");
    }
    for value in ["wait", "wait=-1", "await=5", "x;wait=5"] {
        assert_eq!(wait(value), None, "{value}");
    }
}
