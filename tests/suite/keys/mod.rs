//! Proof methods, key formats, references, key rotation, TLS and proxies (RFC 9635 §2.3, §3.5, §6.1.1, §7).

mod calls;
mod formats;
mod jose;
mod jws;
mod proxy;
mod references;
mod rotation;
mod timeouts;
mod tls;

use std::net::SocketAddr;

use agnap::listen::Transport;
use agnap::proof::{Certificate, Outgoing, PrivateKey, ProofMethod};
use http::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Database, Draft, Held, World};

const SIGNING: [ProofMethod; 3] = [ProofMethod::HttpSig, ProofMethod::Jwsd, ProofMethod::Jws];

impl Draft {
    fn outgoing<'a>(&'a mut self, nonce: Option<&'a str>) -> Outgoing<'a> {
        let Self { method, url, headers, body, now, .. } = self;
        Outgoing { method, target_uri: url, headers, body, now: *now, nonce }
    }

    fn proved(mut self, key: &PrivateKey, method: ProofMethod) -> Self {
        self.outgoing(Some(&agnap::random::id())).prove(key, method).unwrap();
        self
    }

    fn proved_twice(mut self, old: &PrivateKey, new: &PrivateKey, method: ProofMethod) -> Self {
        self.outgoing(Some(&agnap::random::id())).prove_rotation(old, new, method).unwrap();
        self
    }
}

fn read() -> Value {
    json!(["read"])
}

fn jwk(key: &PrivateKey, method: ProofMethod) -> Value {
    json!({"proof": method, "jwk": key.public()})
}

/// The usual parties, and a rule that lets `bot` read. `before` holds top-level settings, and `after` more tables.
fn config(before: &str, after: &str) -> String {
    format!("{before}\n{}{}{after}", World::PARTIES, World::rule(&read()))
}

/// As [`config`], with a `bot` that has this key.
async fn world_with_bot(database: Database, public_file: &str) -> World {
    let mut world = World::stopped(database).await;
    world.write("bot.key", public_file);
    world.write_config(&config("", "").replace("bot.pub.jwk", "bot.key"));
    world.start().await.unwrap();
    world
}

/// An unsigned request for `read`.
fn asking(world: &World, client: Value) -> Draft {
    world.draft(Method::POST, "/gnap").json(&json!({"client": client, "access_token": {"access": read()}}))
}

/// `bot`'s grant for `read`.
async fn granted(world: &World, method: ProofMethod) -> Held {
    let key = world.key("bot");
    let response = asking(world, json!({"key": jwk(&key, method)})).proved(&key, method).send().await.ok();
    Held { key, response }
}

/// A self-signed certificate for 127.0.0.1, new each time.
fn certify(key: &PrivateKey) -> (Certificate, String) {
    let mut parameters = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    parameters.distinguished_name.push(rcgen::DnType::OrganizationName, agnap::random::id());
    let made = parameters.self_signed(&key_pair(key)).unwrap();
    (Certificate::from_der(made.der()).unwrap(), made.pem())
}

fn key_pair(key: &PrivateKey) -> rcgen::KeyPair {
    key.to_pkcs8().unwrap().try_into().unwrap()
}

/// Writes `tls.pem` and `tls.key`, and gives the certificate to trust.
fn write_server_certificate(folder: &std::path::Path) -> Vec<rustls_pki_types::CertificateDer<'static>> {
    let key = PrivateKey::generate(agnap::proof::Algorithm::Es256).unwrap();
    let (certificate, pem) = certify(&key);
    std::fs::write(folder.join("tls.pem"), pem).unwrap();
    std::fs::write(folder.join("tls.key"), key_pair(&key).serialize_pem()).unwrap();
    vec![certificate.der().to_vec().into()]
}

/// Serves until the test ends.
async fn serve(transport: Transport, router: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(transport.serve(listener, router, std::future::pending()));
    address
}
