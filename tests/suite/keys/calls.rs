//! Each proof method at a gateway and at the tower layer, over TLS, with the library's clients.

use agnap::authority::{Call, parse_access};
use agnap::client::call::GatewayClient;
use agnap::client::layer::{Guard, GuardLayer};
use agnap::client::{Agent, Grant, ResourceServer, Response, Token};
use agnap::gateway::Gateway;
use agnap::listen::{Proxies, Timeouts, TlsConfig, Transport};
use agnap::proof::ProofMethod::{self, HttpSig, Mtls};
use axum::{Json, Router};
use http::{HeaderName, Method};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::tls::Secured;
use super::{SIGNING, certify, read, serve};
use crate::support::{Database, Draft, World, new_key, on_both, operation};

fn comments() -> Value {
    json!([operation("issues.comment", json!({"body": {"wildcard": true}}), None)])
}

fn comment() -> Call {
    Call { operation: "issues.comment".into(), arguments: json!({"body": "hello"}).as_object().unwrap().clone() }
}

/// Answers with the JSON that it is sent, and refuses any other media type.
fn echo() -> Router {
    Router::new().fallback(async |Json(content): Json<Value>| Json(content))
}

/// A server at which `tools` proves its key by `method`.
async fn server(database: Database, method: ProofMethod) -> Secured {
    let edit = |text: String| {
        let text = text.replace(&World::rule(&read()), &World::rule(&comments()));
        text.replace("reserves = true", &format!("reserves = true\nproof = '{method}'"))
    };
    Secured::start(database, "mtls = true", edit).await
}

/// A gateway that calls the server by `method`. `listening` holds its `[tls]` or its proxies.
async fn gateway(server: &Secured, method: ProofMethod, listening: &str) -> (String, std::net::SocketAddr) {
    let (service, listener) =
        (serve(Transport::default(), echo()).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (address, endpoint) = (listener.local_addr().unwrap(), server.world.grant_endpoint());
    server.world.write("tools.pem", &certify(&server.world.key("tools")).1);
    let text = format!(
        "public_url = 'https://{address}'\n{listening}\n\
         [authorization_server]\ngrant_endpoint = '{endpoint}'\nid = 'tools'\nkey = 'tools.jwk'\n\
         proof = '{method}'\ncert = 'tools.pem'\nca = 'tls.pem'\n\
         [[http]]\nbase_url = 'http://{service}'\n\
         operations.'issues.comment' = {{ method = 'POST', path = '/comments', body = ['body'] }}\n"
    );
    let gateway = Gateway::load(&server.world.write("gateway.toml", &text)).unwrap();
    tokio::spawn(gateway.serve(listener, std::future::pending()));
    (format!("https://{address}"), address)
}

const OWN_TLS: &str = "tls = { cert = 'tls.pem', key = 'tls.key', mtls = true }";

async fn bot(server: &Secured, method: ProofMethod) -> (Agent, Grant) {
    let agent = server.agent(server.signer(&server.world.key("bot")).proving(method));
    let grant = agent.request(parse_access(&comments()).unwrap()).await.unwrap();
    (agent, grant)
}

async fn call(agent: &Agent, origin: &str, token: &Token, idempotency_key: Option<&str>) -> Response {
    let url = format!("{origin}/operations/issues.comment").parse().unwrap();
    let mut request = agent.signer().request(Method::POST, url).token(token.value.expose());
    if let Some(key) = idempotency_key {
        request = request.header(HeaderName::from_static("idempotency-key"), key);
    }
    request.json(&json!({"arguments": comment().arguments})).send().await.unwrap()
}

fn outcome(response: Response) -> (u16, String) {
    let body: Value = serde_json::from_slice(&response.body).unwrap();
    (response.status.as_u16(), body["error"]["code"].as_str().unwrap_or_default().to_owned())
}

/// What a gateway and a service behind the layer have in common.
async fn check_calls(server: &Secured, origin: &str, method: ProofMethod) {
    let (agent, grant) = bot(server, method).await;
    let token = grant.token().unwrap();
    let answer = call(&agent, origin, token, Some("once")).await.parse::<Value>().unwrap();
    assert!(answer.to_string().contains(r#"{"body":"hello"}"#), "{answer}");
    assert_eq!(outcome(call(&agent, origin, token, Some("once")).await), (409, "duplicate_call".into()));
    let keyless = if method == Mtls { (400, "invalid_request".into()) } else { (200, String::new()) };
    assert_eq!(outcome(call(&agent, origin, token, None).await), keyless);

    let others = ProofMethod::ALL.into_iter().filter(|other| *other != method);
    let by_others = others.map(|other| server.agent(agent.signer().clone().proving(other)));
    for impostor in by_others.chain([agent.with_key(new_key())]) {
        assert_eq!(outcome(call(&impostor, origin, token, Some("other")).await), (401, "invalid_signature".into()));
    }
}

on_both! {
    /// 9635-7.3-a 9635-7.3-d 9635-7.3-e 9635-7.3.2-a 9635-7.3.3-a 9635-7.3.4-a 9635-7.3.4-e 9635-11.10-a
    async fn a_gateway_takes_and_makes_calls_by_every_method(database) {
        for method in ProofMethod::ALL {
            let server = server(database, method).await;
            let (origin, _) = gateway(&server, method, OWN_TLS).await;
            check_calls(&server, &origin, method).await;

            let (agent, grant) = bot(&server, method).await;
            let (client, token) = (GatewayClient::new(origin.parse().unwrap(), agent), grant.token().unwrap());
            for _ in 0..2 {
                assert_eq!(client.call(token, &comment(), None).await.unwrap(), json!({"body": "hello"}));
                assert_eq!(client.operations(token).await.unwrap().operations.len(), 1);
            }
        }
    }

    /// 9635-7.3-a 9635-7.3-d 9635-7.3.2-a 9635-7.3.3-a 9635-7.3.4-a 9635-7.3.4-e
    async fn the_layer_takes_every_method_and_hands_on_the_content(database) {
        let server = server(database, HttpSig).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("https://{}", listener.local_addr().unwrap());
        let (url, signer) = (origin.parse().unwrap(), server.signer(&server.world.key("tools")));
        let tls = TlsConfig { cert: "tls.pem".into(), key: "tls.key".into(), mtls: true };
        let transport = Transport::load(&url, Some(&tls), Proxies::default(), Timeouts::default(), server.world.folder());
        let tools = ResourceServer::with_signer(server.world.grant_endpoint().parse().unwrap(), "tools".into(), signer);
        let router = echo().layer(GuardLayer::new(Guard::new(tools, url)));
        tokio::spawn(transport.unwrap().serve(listener, router, std::future::pending()));
        for method in ProofMethod::ALL {
            check_calls(&server, &origin, method).await;
        }
    }

    /// 9635-7.3-d 9635-6.1.1-a
    async fn a_gateway_follows_a_token_to_its_new_key(database) {
        let server = server(database, HttpSig).await;
        let (origin, _) = gateway(&server, HttpSig, OWN_TLS).await;
        for method in SIGNING {
            let (agent, mut grant) = bot(&server, method).await;
            let (successor, before) = (agent.with_key(new_key()), grant.tokens[0].clone());
            assert_eq!(call(&agent, &origin, &before, None).await.status, 200);
            let token = &mut grant.tokens[0];
            agent.rotate_key(token, &successor).await.unwrap();
            assert_eq!(outcome(call(&agent, &origin, &before, None).await), (401, "invalid_token".into()));
            assert_eq!(outcome(call(&agent, &origin, token, None).await), (401, "invalid_signature".into()));
            assert_eq!(call(&successor, &origin, token, None).await.status, 200);
        }
    }

    /// 9635-11.10-b 9635-11.3-b
    async fn behind_a_proxy_a_gateway_runs_each_call_once(database) {
        let server = server(database, HttpSig).await;
        let (origin, address) = gateway(&server, HttpSig, "trusted_proxies = ['127.0.0.1']\nclient_cert_header = true").await;
        let key = server.world.key("bot");
        for method in ProofMethod::ALL {
            let (_, grant) = bot(&server, method).await;
            let draft = server.world.draft(Method::POST, &format!("{origin}/operations/issues.comment"));
            let draft = Draft { address, ..draft }.token(grant.tokens[0].value.expose());
            let mut draft = draft.json(&json!({"arguments": comment().arguments})).proved(&key, method);
            if method == Mtls {
                let line = format!(":{}:", certify(&key).0.to_base64());
                draft = draft.header("client-cert", &line).header("idempotency-key", "once");
            }
            draft.send().await.ok();
            draft.send().await.refused("duplicate_call");
        }
    }
}
