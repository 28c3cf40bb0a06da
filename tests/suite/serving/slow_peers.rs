//! Peers that hold room by saying nothing cannot keep a known client out.

use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

/// A request that sends `bytes` of its body and then nothing.
async fn stalled(process: &Process, path: &str, bytes: usize) -> TcpStream {
    let mut stream = TcpStream::connect(process.address).await.unwrap();
    let request =
        format!("POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{}", bytes + 1, " ".repeat(bytes));
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

/// Only a peer that gave way is closed: none has a time-out that a test could meet.
async fn until_closed(stream: &mut TcpStream) -> String {
    let mut answer = Vec::new();
    _ = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut answer)).await.expect("it stayed open");
    String::from_utf8(answer).unwrap()
}

async fn is_served(world: &World, server: &Process, padding: usize) {
    let request = world.grant_request(&world.key("bot"), &listing(), json!({"padding": " ".repeat(padding)}));
    assert!(request.to(server.address).send().await.ok()["access_token"].is_object());
}

async fn fill_with_silent_connections(world: &World, server: &Process, count: usize) -> Vec<TcpStream> {
    let mut silent = Vec::new();
    while silent.len() < count {
        silent.push(TcpStream::connect(server.address).await.unwrap());
    }
    server.until_gauge(world, "connections", count).await;
    silent
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_silent_connection_is_evicted_and_a_held_poll_is_not() {
    let (world, server) = limited("connections = 8").await;
    let mut silent = fill_with_silent_connections(&world, &server, 4).await;
    let poll = long_poll(&world, &world.request(&world.key("bot"), &commenting(), json!({})).await, &server);
    let poll = tokio::spawn(async move { poll.send().await });
    server.until_gauge(&world, "held_polls", 1).await;

    // Many times the limit, so that every connection that can give way does.
    for _ in 0..40 {
        silent.push(TcpStream::connect(server.address).await.unwrap());
        server.until_gauge(&world, "connections", (silent.len() + 1).min(8)).await;
    }
    is_served(&world, &server, 0).await;
    assert_eq!(until_closed(&mut silent[2]).await, "");
    assert!(!poll.is_finished());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_whose_body_stalls_is_evicted() {
    for (limit, is_told) in [("requests", true), ("connections", false)] {
        let (world, server) = limited(&format!("{limit} = 8")).await;
        let slow: Vec<_> = stream::iter(0..8).then(|_| stalled(&server, "/gnap", 1)).collect().await;
        server.until_gauge(&world, "requests_in_flight", 8).await;

        is_served(&world, &server, 0).await;
        let answers = slow.into_iter().map(|mut stream| Box::pin(async move { until_closed(&mut stream).await }));
        let (answer, _, _others) = futures_util::future::select_all(answers).await;
        assert_eq!(answer.starts_with("HTTP/1.1 503") && answer.contains("in flight"), is_told, "{answer}");
        server.until_gauge(&world, "requests_in_flight", 7).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_body_that_stalls_is_evicted() {
    let (world, server) = limited("body_mib = 1").await;
    let mut slow = stalled(&server, "/gnap", (1 << 20) + (16 << 10)).await;
    server.until_gauge(&world, "body_bytes", 1 << 20).await;

    is_served(&world, &server, 20 << 10).await;
    let answer = until_closed(&mut slow).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("too much content"), "{answer}");
    server.until_gauge(&world, "body_bytes", 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_are_evicted_before_open_files_run_out() {
    let (world, _) = limited("").await;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "ulimit -n 128; exec \"$0\" serve --config agnap.toml", env!("CARGO_BIN_EXE_agnap")]);
    let server = Process::of(&mut shell, &world, &[("AGNAP_LISTEN", "127.0.0.1:0")]).await;
    let mut silent = fill_with_silent_connections(&world, &server, 32).await;
    while silent.len() < 200 {
        silent.push(TcpStream::connect(server.address).await.unwrap());
        server.until_gauge(&world, "connections", 32).await;
    }
    is_served(&world, &server, 0).await;
    assert!(server.stop().await.iter().any(|line| line.to_string().contains("room for 32 connections")));
}
