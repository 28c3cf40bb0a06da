//! Slow connections end, and slow answers do not. Each test shortens only the limits that it is about.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use agnap::listen::{Proxies, Transport};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::tls::Secured;
use super::{config, serve};
use crate::support::{Database, World};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// Only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

fn limits(short: &[&str]) -> String {
    let line = |name| format!("{name}_seconds = {}\n", if short.contains(&name) { 1 } else { 3600 });
    ["handshake", "header", "body", "idle"].map(line).concat()
}

async fn server_with(short: &[&str]) -> World {
    World::with_config(Database::Sqlite, &config("", &format!("[timeouts]\n{}", limits(short)))).await
}

async fn routes_with(short: &[&str], router: Router) -> SocketAddr {
    let (url, timeouts) = ("http://127.0.0.1".parse().unwrap(), toml::from_str(&limits(short)).unwrap());
    serve(Transport::load(&url, None, Proxies::default(), timeouts, "".as_ref()).unwrap(), router).await
}

/// Sends `opening` and then, if `trickles`, a space now and then. Gives what came back before the server hung up.
async fn until_closed(address: SocketAddr, opening: &[u8], trickles: bool) -> String {
    let (mut reading, mut writing) = TcpStream::connect(address).await.unwrap().into_split();
    writing.write_all(opening).await.unwrap();
    let mut received = Vec::new();
    let trickle = async {
        while trickles && writing.write_all(b" ").await.is_ok() {
            sleep(Duration::from_millis(200)).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        closed = timeout(PATIENCE, reading.read_to_end(&mut received)) => drop(closed.expect("it stayed open")),
        () = trickle => {}
    }
    String::from_utf8_lossy(&received).into_owned()
}

#[tokio::test]
async fn a_connection_without_whole_headers_is_closed() {
    let world = server_with(&["header"]).await;
    let (silent, slow, _) = tokio::join!(
        until_closed(world.address, b"", false),
        until_closed(world.address, b"GET /health/live HTTP/1.1\r\nhost: x\r\nslow: x", true),
        until_closed(world.address, HTTP2_PREFACE, false),
    );
    assert_eq!((silent.as_str(), slow.as_str()), ("", ""));
}

#[tokio::test]
async fn a_body_that_stops_or_trickles_is_refused() {
    let world = server_with(&["body"]).await;
    let head = b"POST /gnap HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\ncontent-length: 100000\r\n\r\n{";
    let (stopped, _) = tokio::join!(until_closed(world.address, head, false), until_closed(world.address, head, true));
    assert!(stopped.starts_with("HTTP/1.1 400") && stopped.contains("did not arrive within 1 seconds"), "{stopped}");
}

#[tokio::test]
async fn a_connection_is_closed_once_it_has_idled_after_an_answer() {
    let world = server_with(&["idle"]).await;
    let request = "GET /health/live HTTP/1.1\r\nhost: x\r\n\r\n";
    let unfinished = format!("{request}GET /health/live HTTP/1.1\r\nslow: x");
    let (idle, slow) = tokio::join!(
        until_closed(world.address, request.as_bytes(), false),
        until_closed(world.address, unfinished.as_bytes(), true),
    );
    assert_eq!((idle.matches("200 OK").count(), slow.matches("200 OK").count()), (1, 1));
}

#[tokio::test]
async fn a_handshake_that_stalls_is_closed() {
    let server =
        Secured::start(Database::Sqlite, &format!("[timeouts]\n{}", limits(&["handshake"])), |text| text).await;
    assert_eq!(until_closed(server.world.address, b"\x16\x03\x01\x10\x00", false).await, "");
}

#[tokio::test]
async fn a_long_poll_and_a_quiet_stream_outlast_the_limits() {
    let late = async |text: &'static str| {
        sleep(Duration::from_millis(3200)).await;
        text
    };
    let events = move || stream::iter(["first"]).chain(stream::once(late(" second"))).map(Ok::<_, Infallible>);
    let router = Router::new()
        .route("/poll", get(move || late("news")))
        .route("/events", get(async move || Body::from_stream(events())));
    let address = routes_with(&["body", "idle"], router).await;
    let fetch = async |route: &str, http2: bool| {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = if http2 { builder.http2_prior_knowledge() } else { builder }.build().unwrap();
        client.get(format!("http://{address}{route}")).send().await.unwrap().text().await.unwrap()
    };
    let answers =
        tokio::join!(fetch("/poll", false), fetch("/poll", true), fetch("/events", false), fetch("/events", true));
    assert_eq!(<[String; 4]>::from(answers), ["news", "news", "first second", "first second"]);
}

#[tokio::test]
async fn a_peer_that_stops_reading_is_dropped() {
    let streams = watch::Sender::new(());
    let subscribing = streams.clone();
    let endless = async move || {
        let alive = subscribing.subscribe();
        Body::from_stream(stream::repeat(Bytes::from_static(&[0; 1 << 16])).map(move |bytes| {
            let _held_by_the_stream = &alive;
            Ok::<_, Infallible>(bytes)
        }))
    };
    let mut connection =
        TcpStream::connect(routes_with(&["idle"], Router::new().fallback(endless)).await).await.unwrap();
    connection.write_all(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n").await.unwrap();
    connection.read_u8().await.unwrap();
    timeout(PATIENCE, streams.closed()).await.expect("the stream is still held");
}
