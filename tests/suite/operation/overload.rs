use axum::Router;
use futures_util::{StreamExt, stream};
use http::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::support::{Database, Reply};

async fn limited(limits: &str) -> (World, Process) {
    let world = World::with_config(Database::Sqlite, &config(&format!("{METRICS}limits = {{ {limits} }}"))).await;
    let server = Process::server(&world, &[]).await;
    (world, server)
}

/// A request that sends `bytes` of its body and then nothing.
async fn stalled(process: &Process, path: &str, bytes: usize) -> TcpStream {
    let mut stream = TcpStream::connect(process.address).await.unwrap();
    let request =
        format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{}", bytes + 1, " ".repeat(bytes));
    // A server that sheds it may close before all is sent.
    _ = stream.write_all(request.as_bytes()).await;
    stream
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
        let load: Vec<_> = stream::iter(0..8).then(|_| stalled(&server, "/gnap", 1)).collect().await;
        server.until_gauge(&world, "requests_in_flight", 8).await;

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
    let (world, server) = limited("body_mib = 1").await;
    let first = stalled(&server, "/gnap", (1 << 20) + (16 << 10)).await;
    server.until_gauge(&world, "body_bytes", 1 << 20).await;

    let mut status = [0; 12];
    stalled(&server, "/gnap", (16 << 10) + 1).await.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");
    world.grant_request(&world.key("bot"), &listing(), json!({})).to(server.address).send().await.ok();
    drop(first);
    server.until_gauge(&world, "body_bytes", 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_gateway_counts_a_call_whose_agent_hung_up() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    let (arrived, mut arrival) = tokio::sync::mpsc::unbounded_channel();
    let never = move || {
        arrived.send(()).unwrap();
        std::future::pending::<()>()
    };
    let service = mock(Router::new().fallback(never)).await;
    let gateway = Process::gateway(&world, &service, "limits.requests = 1", &[]).await;
    let agent = world.bot_grant(&listing()).await;
    let call = gateway.call(&world, &agent);
    tokio::select! {
        reply = call.send() => panic!("{reply:?}"),
        _ = arrival.recv() => {}
    }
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

    let mut polls = tokio::task::JoinSet::new();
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
