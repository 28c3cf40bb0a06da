//! Where credentials come from, and that none comes back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::recorder::{Received, Recorder};
use super::rig::*;

fn with_credential(line: &str) -> String {
    ISSUES.replace("credential = { file = 'credential' }", line)
}

fn form(request: &Received) -> HashMap<String, String> {
    url::form_urlencoded::parse(&request.body).into_owned().collect()
}

/// The header that the service got for one more call.
async fn sent(rig: &Rig, gateway: &TestGateway, agent: &Held) -> String {
    gateway.call(agent, "issues.comment", comment(&agnap::random::id())).await.result();
    rig.service.last().header("authorization").unwrap().to_owned()
}

/// A provider that numbers its tokens, and rotates the refresh token.
async fn provider(expires_in: u32) -> Recorder {
    let (provider, issued) = (Recorder::start().await, AtomicUsize::new(1));
    provider.reply(move |_| {
        let n = issued.fetch_add(1, Ordering::Relaxed);
        Json(json!({"access_token": format!("access-{n}"), "refresh_token": format!("refresh-{n}"), "expires_in": expires_in}))
    });
    provider
}

/// Promise 9.
#[tokio::test]
async fn an_echoed_credential_is_removed_from_results_and_errors() {
    let rig = Rig::sqlite().await;
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    for (status, media_type) in
        [(200, "application/json"), (200, "text/plain"), (403, "application/json"), (500, "text/html")]
    {
        rig.service.reply(move |request| {
            let header = request.header("authorization").unwrap();
            let encoded: String = url::form_urlencoded::byte_serialize(header.as_bytes()).collect();
            let echo =
                json!({header: [header, encoded, STANDARD.encode(header), json!({"nested": header}).to_string()]});
            (
                StatusCode::from_u16(status).unwrap(),
                [("content-type", media_type)],
                echo.to_string().replace('/', "\\/"),
            )
        });
        let answer = gateway.call(&agent, "issues.list", json!({"repository": "acme/docs"})).await.body.to_string();
        assert_eq!(answer.matches("[redacted]").count(), 5, "{answer}");
        assert!(!answer.contains(&CREDENTIAL[..8]), "{answer}");
    }

    rig.service.reply(|_| (StatusCode::FORBIDDEN, CREDENTIAL.repeat(1000)));
    let cut_short = gateway.call(&agent, "issues.comment", comment("hello")).await.body.to_string();
    assert!(cut_short.len() < 5000 && !cut_short.contains(&CREDENTIAL[..3]), "{cut_short}");

    rig.service.reply(|_| [b"\xff", CREDENTIAL.as_bytes()].concat());
    let binary = gateway.call(&agent, "issues.comment", comment("hello")).await;
    assert_eq!(STANDARD.decode(binary.result()["base64"].as_str().unwrap()).unwrap(), b"\xff[redacted]");
}

/// Promise 9.
#[tokio::test]
async fn an_echoed_part_of_a_credential_is_removed() {
    let rig = Rig::sqlite().await;
    let agent = rig.session(docs_access()).await;
    let whole = |header: &str| format!("credential = {{ header = '{header}', file = 'credential' }}");
    let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
    let headers = "headers = { X-ApiKey = 'hunter2', X-Client-Secret = 'Token opensesame', X-Tenant = 'acme' }";
    let both = format!("{}\n{headers}", whole("Authorization"));
    for (setting, secret, echo, shown) in [
        (whole("Authorization"), basic("robot@example.com:hunter2"), "with hunter2", "with [redacted]"),
        (whole("Authorization"), basic("the-key-as-user:X"), "X the-key-as-user", "X [redacted]"),
        (whole("Authorization"), "Bearer hunter2".into(), "with hunter2", "with [redacted]"),
        (whole("Authorization"), "Token token=\"hunter2\"".into(), "with hunter2", "with [redacted]"),
        (
            whole("Cookie"),
            "theme=dark; sid=hunter2; u=open%20sesame".into(),
            "dark hunter2 open sesame",
            "dark [redacted] [redacted]",
        ),
        (headers.into(), "unused".into(), "acme hunter2 opensesame", "acme [redacted] [redacted]"),
        (both, "the-main-one".into(), "the-main-one hunter2", "[redacted] [redacted]"),
    ] {
        rig.write("credential", &secret);
        let gateway = rig.gateway(&with_credential(&setting)).await;
        rig.service.reply(move |_| echo);
        assert_eq!(gateway.call(&agent, "issues.comment", comment("hello")).await.result(), shown);
        rig.service.reply(move |_| (StatusCode::FORBIDDEN, echo));
        let answer = gateway.call(&agent, "issues.comment", comment("hello")).await;
        assert!(answer.refused(502, "operation_failed")["description"].as_str().unwrap().ends_with(shown), "{secret}");
    }
}

/// Promise 9.
#[tokio::test]
async fn a_credential_is_removed_in_upper_case_in_hex_and_cut_short() {
    let (rig, key) = (Rig::sqlite().await, "sk-test-api03-q8Zr4mW9x7Kp2LbT5vNc3HdY6gJs");
    rig.write("credential", key);
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    let hex: String = key[14..].bytes().map(|byte| format!("{byte:02x}")).collect();
    let other = "sk-test-api03-Vb7Qe2Xn5Rt8Yu1Io4Pa6Sd9Fg3H";
    for echo in [&key.to_uppercase(), &hex, &key[..key.len() - 2], &key[17..]] {
        let answer = format!("{echo} is not {other}");
        rig.service.reply(move |_| answer.clone());
        let answer = gateway.call(&agent, "issues.comment", comment("hello")).await;
        let left = answer.result().as_str().unwrap().strip_suffix(&format!("[redacted] is not {other}"));
        assert!(left.is_some_and(|left| "sk-test-api03-".starts_with(left)), "{echo} gave {}", answer.body);
    }
}

/// Promise 9.
#[tokio::test]
async fn a_credential_is_removed_from_wrapped_base64_and_from_utf_16() {
    let rig = Rig::sqlite().await;
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(docs_access()).await);
    let echoed = async |body: Vec<u8>| {
        rig.service.reply(move |_| body.clone());
        gateway.call(&agent, "issues.comment", comment("hello")).await.result().clone()
    };
    let encoded = STANDARD.encode(format!("{CREDENTIAL}.."));
    for line_break in ["\n", "\r\n  ", "\\n", "&#13;\n"] {
        let wrapped = format!("one\n{}{line_break}{}\ntwo", &encoded[..16], &encoded[16..]);
        assert_eq!(echoed(wrapped.into()).await, format!("one\n[redacted]{}\ntwo", &encoded[33..]));
    }
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        let marked = echoed(wide(&format!("\u{feff}a {CREDENTIAL} b"))).await;
        assert_eq!(STANDARD.decode(marked["base64"].as_str().unwrap()).unwrap(), wide("\u{feff}a [redacted] b"));
        assert_eq!(echoed(wide(CREDENTIAL)).await.as_str().unwrap().as_bytes(), wide("[redacted]"));
    }
}

/// Promise 9.
#[cfg(unix)]
#[tokio::test]
async fn plain_http_never_goes_through_a_proxy() {
    let (rig, proxy) = (Rig::sqlite().await, Recorder::start().await);
    // Still the recording service, by an address that does not count as loopback.
    let url = rig.service.url.replace("127.0.0.1", "0.0.0.0");
    let connector = ISSUES.replace(SERVICE, &url).replace("[[http]]", "[[http]]\nallow_plain_http = true");
    let (_process, gateway) =
        rig.watched_gateway(&connector, &[("http_proxy", &proxy.url), ("ALL_PROXY", &proxy.url)]).await;
    gateway.call(&rig.session(docs_access()).await, "issues.comment", comment("hello")).await.result();
    assert_eq!((rig.service.count(), proxy.count()), (1, 0));
}

#[tokio::test]
async fn a_credential_file_is_read_again_when_it_changes() {
    let rig = Rig::sqlite().await;
    let (gateway, agent) = (rig.gateway(ISSUES).await, rig.session(capped_comments(3)).await);
    for (saved, header) in [("secret-1", "Bearer secret-1"), ("\u{feff}secret-2\r\n", "Bearer secret-2")] {
        rig.write("credential", saved);
        assert_eq!(sent(&rig, &gateway, &agent).await, header);
    }
    rig.write("credential", "");
    let answer = gateway.call(&agent, "issues.comment", comment("hello")).await;
    assert_eq!((&answer.refused(502, "operation_failed")["effect"], rig.service.count()), (&json!("none"), 2));
    rig.write("credential", "secret-3");
    assert_eq!(sent(&rig, &gateway, &agent).await, "Bearer secret-3");
}

#[tokio::test]
async fn the_tokens_owner_picks_the_credential() {
    let rig = Rig::sqlite().await;
    rig.write("alice", "alices-secret");
    rig.write("bob", "bobs-secret");
    let both = rig.gateway(&with_credential("credentials = { alice.file = 'alice', bob.file = 'bob' }")).await;
    let (of_alice, of_bob) = (rig.session(docs_access()).await, rig.session_of_bob(docs_access()).await);
    assert_eq!(sent(&rig, &both, &of_alice).await, "Bearer alices-secret");
    assert_eq!(sent(&rig, &both, &of_bob).await, "Bearer bobs-secret");
    assert_eq!(sent(&rig, &both, &of_bob.delegate(&rig.world, &docs_access()).await).await, "Bearer bobs-secret");

    let only_alice = rig.gateway(&with_credential("credentials.alice = { header = 'X-Key', file = 'alice' }")).await;
    only_alice.call(&of_bob, "issues.comment", comment("hello")).await.refused(502, "operation_failed");
    assert_eq!(rig.service.count(), 3);
    only_alice.call(&of_alice, "issues.comment", comment("hello")).await.result();
    assert_eq!(rig.service.last().header("x-key"), Some("alices-secret"));
}

#[tokio::test]
async fn a_credential_replaces_a_configured_header_of_its_name() {
    let rig = Rig::sqlite().await;
    rig.write("key", "the-real-key");
    let config = with_credential("headers.X-Key = 'placeholder'\ncredential = { header = 'X-Key', file = 'key' }");
    let (gateway, agent) = (rig.gateway(&config).await, rig.session(docs_access()).await);
    gateway.call(&agent, "issues.comment", comment("hello")).await.result();
    assert_eq!(Vec::from_iter(rig.service.last().headers.get_all("x-key").iter().cloned()), ["the-real-key"]);
}

#[tokio::test]
async fn client_credentials_are_fetched_once_and_only_for_an_allowed_call() {
    let (rig, provider) = (Rig::sqlite().await, provider(3600).await);
    rig.write("client-secret", "s:e/cret");
    let oauth = format!(
        "credential.oauth = {{ token_url = '{}/token', client_id = 'id', client_secret.file = 'client-secret', scope = 'a b' }}",
        provider.url
    );
    let (gateway, agent) = (rig.gateway(&with_credential(&oauth)).await, rig.session(docs_access()).await);

    gateway
        .call(&agent, "issues.list", json!({"repository": "acme/secrets"}))
        .await
        .refused(403, "insufficient_access");
    assert_eq!(provider.count(), 0);

    assert_eq!(join_all((0..8).map(|_| sent(&rig, &gateway, &agent))).await, ["Bearer access-1"; 8]);
    let request = provider.last();
    assert_eq!((provider.count(), &*request.body), (1, &b"grant_type=client_credentials&scope=a+b"[..]));
    assert_eq!(request.header("authorization").unwrap(), format!("Basic {}", STANDARD.encode("id:s%3Ae%2Fcret")));

    rig.service.reply(|request| (StatusCode::UNAUTHORIZED, request.header("authorization").unwrap().to_owned()));
    let rejected = gateway.call(&agent, "issues.comment", comment("hello")).await;
    assert!(rejected.refused(502, "operation_failed")["description"].as_str().unwrap().ends_with("Bearer [redacted]"));
    rig.service.reply_status(200);
    assert_eq!(sent(&rig, &gateway, &agent).await, "Bearer access-2");
}

/// Promise 9.
#[tokio::test]
async fn an_odd_token_endpoint_is_understood_and_its_errors_show_no_secret() {
    let (rig, provider) = (Rig::sqlite().await, Recorder::start().await);
    rig.write("client-secret", "OpenSesame-now");
    let oauth = format!(
        "credential.oauth = {{ token_url = '{}', client_id = 'id', client_secret.file = 'client-secret', client_auth = 'post' }}",
        provider.url
    );
    let (mut process, gateway) = rig.watched_gateway(&with_credential(&oauth), &[]).await;
    let agent = rig.session(docs_access()).await;

    // No `token_type`, another status and media type, and a lifetime in quotes, which is over at once.
    for token in ["first", "second"] {
        provider.reply(move |_| (StatusCode::CREATED, json!({"access_token": token, "expires_in": "0"}).to_string()));
        assert_eq!(sent(&rig, &gateway, &agent).await, format!("Bearer {token}"));
    }
    assert_eq!(provider.last().body, &b"grant_type=client_credentials&client_id=id&client_secret=OpenSesame-now"[..]);

    let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
    for (status, code, shown) in [
        (StatusCode::OK, "bad_verification_code".to_owned(), "200 OK \"bad_verification_code\""),
        (StatusCode::UNAUTHORIZED, "invalid_client".to_owned(), "401 Unauthorized \"invalid_client\""),
        (StatusCode::BAD_REQUEST, "opensesame is wrong".to_owned(), "400 Bad Request \"\""),
        (StatusCode::BAD_REQUEST, STANDARD.encode("OpenSesame-now"), "400 Bad Request \"\""),
    ] {
        provider.reply(move |_| (status, Json(json!({"error": code, "error_description": "OpenSesame-now"}))));
        gateway.call(&agent, "issues.comment", comment("hello")).await.refused(502, "operation_failed");
        let mut line = String::new();
        while !line.contains("no token from") {
            line = log.next_line().await.unwrap().unwrap();
        }
        assert!(line.contains(&format!("it answered {shown}")) && !line.to_lowercase().contains("sesame"), "{line}");
    }
}

#[tokio::test]
async fn a_rotated_refresh_token_is_never_lost() {
    let (rig, provider) = (Rig::sqlite().await, provider(0).await);
    rig.write("refresh", "refresh-0\n");
    let oauth = format!(
        "credential.oauth = {{ token_url = '{}', client_id = 'id', refresh_token_file = 'refresh' }}",
        provider.url
    );
    let (first, agent) = (rig.gateway(&with_credential(&oauth)).await, rig.session(docs_access()).await);
    let second = rig.replica(&first).await;
    let stored = || std::fs::read_to_string(rig.path("refresh")).unwrap();

    for _ in 0..2 {
        tokio::join!(sent(&rig, &first, &agent), sent(&rig, &second, &agent));
    }
    let used: Vec<_> = provider.received().iter().map(|request| form(request)["refresh_token"].clone()).collect();
    assert_eq!(used, ["refresh-0", "refresh-1", "refresh-2", "refresh-3"]);
    assert_eq!((stored().trim(), &*form(&provider.last())["client_id"]), ("refresh-4", "id"));

    // The file cannot be replaced just as the provider answers.
    provider.hold(true);
    tokio::join!(sent(&rig, &first, &agent), async {
        provider.arrival(5).await;
        std::fs::rename(rig.path("refresh"), rig.path("aside")).unwrap();
        std::fs::create_dir(rig.path("refresh")).unwrap();
        provider.hold(false);
    });
    std::fs::remove_dir(rig.path("refresh")).unwrap();
    std::fs::rename(rig.path("aside"), rig.path("refresh")).unwrap();
    sent(&rig, &first, &agent).await;
    assert_eq!((&*form(&provider.last())["refresh_token"], stored().trim()), ("refresh-5", "refresh-6"));

    provider.reply(|_| Json(json!({"refresh_token": "came-without-an-access-token"})));
    let answer = first.call(&agent, "issues.comment", comment("hello")).await;
    assert_eq!(answer.refused(502, "operation_failed")["effect"], "none");
    assert_eq!(stored().trim(), "came-without-an-access-token");
}
