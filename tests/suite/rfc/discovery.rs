//! A client that knows only the resource server (RFC 9635 §9.1).

use agnap::authority::parse_access;
use agnap::client::layer::{Guard, GuardLayer};
use agnap::client::{Agent, ClientError, ResourceServer, Signer};
use agnap::protocol::TokenChallenge;
use axum::Router;
use axum::routing::post;
use http::{HeaderMap, Method};
use proptest::prelude::*;
use serde_json::json;

use super::{Receiver, hold};
use crate::support::{World, new_key, on_both, operation};

fn challenge_in(lines: &[&str]) -> Option<TokenChallenge> {
    let headers: HeaderMap = lines.iter().map(|line| (http::header::WWW_AUTHENTICATE, line.parse().unwrap())).collect();
    TokenChallenge::find(&headers)
}

on_both! {
    /// 9635-9.1-a 9635-9.1-b 9635-9.1-c 9635-9.1-d 9635-9.1-e 9767-3.4-k 9767-2.1.4-b
    async fn a_challenge_leads_a_client_to_a_token_that_works(database) {
        let access = json!([operation("issues.list", json!({}), None)]);
        let parties = World::PARTIES.replace("reserves = true", "reserves = true\nbearer_tokens = true");
        let world = World::with_config(database, &[parties, World::rule(&json!([access[0], "read"]))].concat()).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = ResourceServer::new(world.grant_endpoint().parse().unwrap(), "tools".into(), world.key("tools"));
        let reference = server.register(parse_access(&access).unwrap(), &[]).await.unwrap();
        let guard = Guard::offering(server, origin.parse().unwrap(), &reference);
        let router = Router::new().route("/operations/issues.list", post(async || "[]")).layer(GuardLayer::new(guard));
        tokio::spawn(async { axum::serve(listener, router).await });

        let signer = Signer::new(world.key("bot"));
        let url = format!("{origin}/operations/issues.list");
        let call = || signer.request(Method::POST, url.parse().unwrap()).json(&json!({"arguments": {}}));
        let bearer = hold(&world, signer.key(), json!({"access_token": {"access": ["read"], "flags": ["bearer"]}})).await;
        let mut challenge = TokenChallenge::default();
        for request in [call(), call().token("stale"), call().token(bearer.token()), call().bearer(bearer.token())] {
            let refusal = request.send().await.unwrap();
            let expected = format!(r#"GNAP as_uri="{}", referrer="{origin}", access="{reference}""#, world.grant_endpoint());
            assert_eq!((refusal.status.as_u16(), refusal.headers["www-authenticate"].to_str().unwrap()), (401, &*expected));
            challenge = TokenChallenge::find(&refusal.headers).unwrap();
        }

        let agent = Agent::new(challenge.as_uri.as_ref().unwrap().parse().unwrap(), world.key("bot"));
        let relayed = agent.answer(&challenge, "https://other.example", Vec::new()).await;
        assert!(matches!(relayed, Err(ClientError::Challenge(_))));
        let grant = agent.answer(&challenge, &origin, Vec::new()).await.unwrap();
        assert_eq!(call().token(grant.token().unwrap().value.expose()).send().await.unwrap().status, 200);
    }
}

/// 9635-9.1-e 9635-11.31-a
#[tokio::test]
async fn a_client_sends_the_referrer_and_only_to_its_own_server() {
    let mut server = Receiver::start().await;
    let agent = Agent::new(server.uri().parse().unwrap(), new_key());
    let resource = "https://rs.example";
    let mut challenge =
        TokenChallenge { as_uri: Some(resource.into()), referrer: Some(resource.into()), access: Some("A".into()) };
    assert!(matches!(agent.answer(&challenge, resource, Vec::new()).await, Err(ClientError::Challenge(_))));

    challenge.as_uri = Some(server.uri());
    let empty_answer = agent.answer(&challenge, resource, parse_access(&json!(["more"])).unwrap()).await;
    assert!(matches!(empty_answer, Err(ClientError::InvalidResponse { .. })), "{:?}", empty_answer.err());
    let (_, headers, body) = server.pushes.recv().await.unwrap();
    assert_eq!(
        (headers["referer"].to_str().unwrap(), &body["access_token"]["access"]),
        (resource, &json!(["A", "more"]))
    );
}

/// 9635-9.1-b
#[test]
fn a_challenge_is_read_in_both_spellings_and_among_others() {
    let expected =
        TokenChallenge { as_uri: Some("https://as.example/tx?a=b".into()), referrer: None, access: Some("FW".into()) };
    for lines in [
        &["GNAP as_uri=https://as.example/tx?a=b;access=FW"][..],
        &[r#"Basic realm="a, GNAP access=x", gnap AS_URI = "https://as.example/tx?a=b",, access=FW, Bearer access=y"#],
        &["Negotiate abc==", r#"GNAP access="FW", extra="", as_uri="https://as.example/tx?a=b""#, "GNAP access=z"],
    ] {
        assert_eq!(challenge_in(lines).as_ref(), Some(&expected), "{lines:?}");
    }
    assert_eq!((challenge_in(&["GNAP"]), challenge_in(&["Bearer access=x"])), (Some(TokenChallenge::default()), None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9635), ..Default::default() })]

    #[test]
    fn a_challenge_reads_back_as_written(texts in proptest::array::uniform3(proptest::option::of(r#"[a ,;="\\]{0,8}"#))) {
        let [as_uri, referrer, access] = texts;
        let challenge = TokenChallenge { as_uri, referrer, access };
        prop_assert_eq!(challenge_in(&[&challenge.to_string()]), Some(challenge));
    }
}
