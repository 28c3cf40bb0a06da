//! What is believed from a reverse proxy, and from nobody else.

use std::net::SocketAddr;
use std::path::Path;

use agnap::client::{Agent, Signer};
use agnap::listen::{Proxies, Timeouts, TlsConfig, Transport};
use agnap::proof::Certificate;
use agnap::proof::ProofMethod::Mtls;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Method, StatusCode};
use serde_json::json;

use super::{asking, certify, config, jwk, read, serve, write_server_certificate};
use crate::support::{Database, Draft, World, new_key, on_both};

const BELIEVED: &str = "trusted_proxies = ['10.0.0.0/8', '127.0.0.0/8']\nclient_cert_header = true";

fn client_cert(certificate: &Certificate) -> String {
    format!(":{}:", STANDARD.encode(certificate.der()))
}

fn transport(tls_in: Option<&Path>, trusted: &[&str]) -> Transport {
    let tls = tls_in.map(|_| TlsConfig { cert: "tls.pem".into(), key: "tls.key".into(), mtls: true });
    let proxies =
        Proxies { trusted: trusted.iter().map(|text| text.parse().unwrap()).collect(), client_cert_header: false };
    let (url, folder) = ("https://127.0.0.1".parse().unwrap(), tls_in.unwrap_or(Path::new("")));
    Transport::load(&url, tls.as_ref(), proxies, Timeouts::default(), folder).unwrap()
}

/// Ends TLS, and passes each request on as RFC 9440 says.
fn terminating_proxy(behind: SocketAddr) -> Router {
    Router::new().fallback(async move |request: Request| {
        let (mut parts, body) = request.into_parts();
        parts.headers.remove("client-cert");
        if let Some(certificate) = parts.extensions.get::<Certificate>() {
            parts.headers.insert("client-cert", client_cert(certificate).parse().unwrap());
        }
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap().to_vec();
        let (url, now) = (parts.uri.to_string(), time::OffsetDateTime::now_utc());
        let reply =
            Draft { method: parts.method, url, headers: parts.headers, body, address: behind, now }.send().await;
        (StatusCode::from_u16(reply.status).unwrap(), reply.text)
    })
}

on_both! {
    /// 9635-7.3.2-a 9635-11.3-b
    async fn mtls_works_through_a_proxy_that_ends_tls(database) {
        let mut world = World::stopped(database).await;
        let roots = write_server_certificate(world.folder());
        let proxy = serve(transport(Some(world.folder()), &[]), terminating_proxy(world.address)).await;
        world.write_config(&config(&format!("public_url = 'https://{proxy}'\n{BELIEVED}"), ""));
        world.start().await.unwrap();

        let signer = Signer::new(world.key("bot")).proving(Mtls).trusting(roots);
        let agent = Agent::with_signer(world.grant_endpoint().parse().unwrap(), signer);
        let mut grant = agent.request(agnap::authority::parse_access(&read()).unwrap()).await.unwrap();
        let token = &mut grant.tokens[0];
        assert!(agent.with_key(new_key()).rotate(token).await.unwrap_err().to_string().contains("invalid_client"));
        agent.rotate(token).await.unwrap();
        assert_eq!(world.introspect("tools", token.value.expose()).await["key"], jwk(&world.key("bot"), Mtls));
    }

    /// 9635-11.3-b
    async fn client_cert_is_ignored_unless_it_is_turned_on_and_comes_from_a_trusted_proxy(database) {
        let elsewhere = "trusted_proxies = ['10.0.0.0/8']\nclient_cert_header = true";
        for (settings, status) in [("", 401), ("trusted_proxies = ['127.0.0.1']", 401), (elsewhere, 401), (BELIEVED, 200)] {
            let world = World::with_config(database, &config(settings, "")).await;
            let key = world.key("bot");
            let line = client_cert(&certify(&key).0);
            let request = asking(&world, json!({"key": jwk(&key, Mtls)})).header("x-forwarded-for", "10.0.0.1");
            assert_eq!(request.clone().header("client-cert", &line).send().await.status, status, "{settings}");

            let mut twice = request.clone().header("client-cert", &line);
            twice.headers.append("client-cert", line.parse().unwrap());
            twice.send().await.refused("invalid_client");
            for malformed in [line.trim_matches(':'), ":AAAA:", &format!("{line}, {line}"), ""] {
                request.clone().header("client-cert", malformed).send().await.refused("invalid_client");
            }
        }
    }
}

/// 9635-11.3-b
#[tokio::test]
async fn a_proxys_own_certificate_is_not_its_callers() {
    let folder = tempfile::tempdir().unwrap();
    let signer = Signer::new(new_key()).proving(Mtls).trusting(write_server_certificate(folder.path()));
    for (trusted, is_seen) in [("127.0.0.1", false), ("10.0.0.1", true)] {
        let seen = async |request: Request| request.extensions().get::<Certificate>().is_some().to_string();
        let address = serve(transport(Some(folder.path()), &[trusted]), Router::new().fallback(seen)).await;
        let answer = signer.request(Method::GET, format!("https://{address}/").parse().unwrap()).fetch::<bool>();
        assert_eq!(answer.await.unwrap(), is_seen);
    }
}

#[tokio::test]
async fn the_caller_is_the_last_forwarded_address_that_is_not_a_trusted_proxy() {
    let echo = || Router::new().fallback(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string());
    let trusting = serve(transport(None, &["127.0.0.1", "10.0.0.0/8"]), echo()).await;
    let wary = serve(transport(None, &["10.0.0.0/8"]), echo()).await;
    for (lines, caller) in [
        (&[][..], "127.0.0.1"),
        (&["192.0.2.1"], "192.0.2.1"),
        (&["198.51.100.9, 192.0.2.1, 10.1.1.1"], "192.0.2.1"),
        (&["198.51.100.9", "192.0.2.1:5000,::ffff:10.1.1.1"], "192.0.2.1"),
        (&["junk, [2001:db8::1]:443"], "2001:db8::1"),
        (&["198.51.100.9, unknown, 10.1.1.1"], "10.1.1.1"),
    ] {
        let headers = lines.iter().map(|line| ("x-forwarded-for".parse().unwrap(), line.parse().unwrap())).collect();
        let now = time::OffsetDateTime::now_utc();
        let draft = Draft { method: Method::GET, url: "/".into(), headers, body: Vec::new(), address: trusting, now };
        assert_eq!(draft.send().await.text, caller);
        assert_eq!(draft.to(wary).send().await.text, "127.0.0.1");
    }
}

#[tokio::test]
async fn behind_a_proxy_each_caller_has_a_rate_limit_of_its_own() {
    let world = World::with_config(Database::Sqlite, &config("trusted_proxies = ['127.0.0.1']", "")).await;
    let from = async |address| {
        let large = json!({"padding": "x".repeat(60_000)});
        world.grant_request(&new_key(), &read(), large).header("x-forwarded-for", address).send().await.status
    };
    let mut admitted = 0;
    while from("192.0.2.1").await != 429 {
        admitted += 1;
        assert!(admitted < 190, "it was never limited");
    }
    assert_eq!(from("192.0.2.2").await, 400);
}
