use std::convert::Infallible;
use std::os::unix::fs::PermissionsExt;

use axum::response::Sse;
use axum::response::sse::Event;
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot};

use super::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stopping_gateway_settles_its_calls_whether_or_not_they_finish() {
    for finishes in [true, false] {
        let world = World::with_config(Database::Sqlite, &config("")).await;
        let (arrived, released) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let (arrival, release) = (arrived.clone(), released.clone());
        let answer = move || async move {
            arrived.notify_one();
            released.notified().await;
        };
        let service = mock(Router::new().fallback(answer)).await;
        let settings = if finishes { "" } else { "timeouts.shutdown_seconds = 1" };
        let gateway = Process::gateway(&world, &service, settings, &[]).await;
        let agent = world.bot_grant(&listing()).await;
        let (call, address) = (gateway.call(&world, &agent), gateway.address);
        let calling = tokio::spawn(async move { call.send().await.status });
        arrival.notified().await;

        let stopping = tokio::spawn(gateway.stop());
        if finishes {
            until(async || TcpStream::connect(address).await.err()).await;
            release.notify_one();
            assert_eq!(calling.await.unwrap(), 200);
        } else {
            calling.abort();
        }
        let log = stopping.await.unwrap();
        assert!(!finishes || log.iter().any(|line| line["requests"] == 1), "{log:?}");
        let was_cut = log.iter().any(|line| line["calls"] == 1);
        assert_eq!(was_cut, !finishes);
        let audit = world.as_owner("alice", Method::GET, &format!("/grants/{}/audit", agent.id()), None).await.text;
        let settlement = audit.lines().find(|line| line.contains("settlement")).expect("the call is settled");
        assert!(settlement.contains(if finishes { "used" } else { "unknown" }), "{settlement}");
    }
}

#[tokio::test]
async fn an_event_stream_ends_cleanly_at_shutdown() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let events = async || Sse::new(futures_util::stream::pending::<Result<Event, Infallible>>());
    let (stop, stopped) = oneshot::channel::<()>();
    let served =
        tokio::spawn(agnap::listen::serve(listener, Router::new().fallback(events), async { _ = stopped.await }));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let response = client.get(url).send().await.unwrap();
    drop(stop);
    // A stream that was cut off would be an error.
    assert_eq!(response.text().await.unwrap(), "");
    served.await.unwrap().unwrap();
}

#[tokio::test]
async fn only_its_owner_can_read_the_data_folder() {
    let world = World::with_config(Database::Sqlite, &config("")).await;
    world.bot_grant(&listing()).await;
    let data = world.folder().join("data");
    let files: Vec<_> = std::fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 4, "the database, its journal and the signing keys: {files:?}");
    for path in files.iter().chain([&data]).filter(|path| path.extension().is_none_or(|ending| ending != "tmp")) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}
