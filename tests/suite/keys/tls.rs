//! `mtls` on the server's own listener.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agnap::client::{Agent, ResourceServer, Signer};
use agnap::proof::ProofMethod::{HttpSig, Mtls};
use agnap::proof::{Algorithm, Certificate, PrivateKey};
use http::Method;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, SignatureScheme, SupportedProtocolVersion};
use rustls_pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde_json::{Value, json};

use super::{certify, config, jwk, key_pair, read, write_server_certificate};
use crate::gateway::rig::{agnap, until};
use crate::support::{Database, Reply, World, new_key, on_both};

pub struct Secured {
    pub world: World,
    pub roots: Vec<CertificateDer<'static>>,
}

impl Secured {
    /// `tls` holds more members of that table.
    pub async fn start(database: Database, tls: &str, edit: impl Fn(String) -> String) -> Self {
        let mut world = World::stopped(database).await;
        let roots = write_server_certificate(world.folder());
        let table = format!("[tls]\ncert = 'tls.pem'\nkey = 'tls.key'\n{tls}");
        world.write_config(&edit(config("public_url = 'https://127.0.0.1:{port}'", &table)));
        world.start().await.unwrap();
        Self { world, roots }
    }

    pub fn signer(&self, key: &PrivateKey) -> Signer {
        Signer::new(key.clone()).trusting(self.roots.clone())
    }

    pub fn agent(&self, signer: Signer) -> Agent {
        Agent::with_signer(self.world.grant_endpoint().parse().unwrap(), signer)
    }

    fn presenting(&self, key: &PrivateKey, certificate: &Certificate) -> Signer {
        self.signer(key).proving(Mtls).with_certificate(certificate.clone()).unwrap()
    }

    async fn ask(&self, signer: &Signer, key: Value) -> Reply {
        post(signer, &self.world.grant_endpoint(), None, &request(key)).await
    }

    /// Makes a grant request as `bot`, on a connection that shows `certificate` and signs the handshake with `key`.
    /// Also says whether the server asked for a certificate.
    async fn handshake(
        &self,
        version: &'static SupportedProtocolVersion,
        certificate: &Certificate,
        key: &PrivateKey,
    ) -> (bool, reqwest::Result<reqwest::Response>) {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let signer = provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.to_pkcs8().unwrap()).into());
        let shown = CertifiedKey::new(vec![certificate.der().to_vec().into()], signer.unwrap());
        let wallet = Arc::new(Wallet { shown: Arc::new(shown), was_asked: AtomicBool::new(false) });
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.clone());
        let tls = ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version]).unwrap();
        let tls = tls.with_root_certificates(roots).with_client_cert_resolver(wallet.clone());
        let client = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).build().unwrap();
        let body = request(jwk(&self.world.key("bot"), Mtls));
        let answer = client.post(self.world.grant_endpoint()).json(&body).send().await;
        (wallet.was_asked.load(Ordering::SeqCst), answer)
    }
}

#[derive(Debug)]
struct Wallet {
    shown: Arc<CertifiedKey>,
    was_asked: AtomicBool,
}

impl ResolvesClientCert for Wallet {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Ordering::SeqCst);
        Some(self.shown.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn request(key: Value) -> Value {
    json!({"client": {"key": key}, "access_token": {"access": read()}})
}

async fn post(signer: &Signer, url: &str, token: Option<&str>, body: &Value) -> Reply {
    let mut request = signer.request(Method::POST, url.parse().unwrap()).json(body);
    if let Some(token) = token {
        request = request.token(token);
    }
    let answer = request.send().await.unwrap();
    let text = String::from_utf8(answer.body).unwrap();
    Reply { status: answer.status.as_u16(), headers: answer.headers, json: text.parse().unwrap(), text }
}

on_both! {
    /// 9635-7.3.2-a 9635-7.3.2-b 9635-7.1-f 9635-7.1-g 9635-11.3-a 9635-11.4-a 9635-2.3-e
    async fn the_handshake_must_prove_the_key_that_the_request_names(database) {
        let server = Secured::start(database, "mtls = true", |text| text).await;
        let (key, thief) = (server.world.key("bot"), new_key());
        let (certificate, pem) = certify(&key);
        let holder = server.presenting(&key, &certificate);
        for stated in [
            json!({"proof": "mtls", "cert": pem}),
            json!({"proof": "mtls", "cert#S256": certificate.thumbprint()}),
            jwk(&key, Mtls),
        ] {
            let granted = server.ask(&holder, stated.clone()).await.ok();
            let manage = &granted["access_token"]["manage"];
            let (uri, token) = (manage["uri"].as_str().unwrap(), manage["access_token"]["value"].as_str());
            for impostor in [server.signer(&key), server.signer(&thief).proving(Mtls)] {
                server.ask(&impostor, stated.clone()).await.refused("invalid_client");
                post(&impostor, uri, token, &json!({})).await.refused("invalid_client");
            }
            let renewed = server.presenting(&key, &certify(&key).0);
            post(&renewed, uri, token, &json!({})).await.ok();
        }
        // A certificate is asked for, but not required, and does not stand in for another method's signature.
        server.ask(&server.signer(&key), jwk(&key, HttpSig)).await.ok();
        server.ask(&holder, jwk(&key, HttpSig)).await.refused("invalid_client");
    }

    /// 9635-7.3-e 9635-7.3.2-a
    async fn a_resource_server_calls_by_mtls_and_learns_the_clients_certificate(database) {
        let by_mtls = |text: String| text.replace("reserves = true", "reserves = true\nproof = 'mtls'");
        let server = Secured::start(database, "mtls = true", by_mtls).await;
        let (key, tools) = (server.world.key("bot"), server.world.key("tools"));
        let certificate = certify(&key).0;
        let stated = json!({"proof": "mtls", "cert#S256": certificate.thumbprint()});
        let granted = server.ask(&server.presenting(&key, &certificate), stated).await.ok();
        let introspect = async |signer| {
            let endpoint = server.world.grant_endpoint().parse().unwrap();
            let token = granted["access_token"]["value"].as_str().unwrap();
            ResourceServer::with_signer(endpoint, "tools".into(), signer).introspect(token, None).await
        };
        let active = introspect(server.signer(&tools).proving(Mtls)).await.unwrap().unwrap();
        assert_eq!(json!(active.key), json!({"proof": "mtls", "cert": certificate.to_base64()}));
        for impostor in [server.signer(&tools), server.signer(&key).proving(Mtls)] {
            assert!(introspect(impostor).await.unwrap_err().to_string().contains("invalid_resource_server"));
        }
    }

    /// 9635-7.3.2.1-a 9635-6.1.1-e 9635-6.1.1-f
    async fn an_mtls_token_cannot_change_its_key(database) {
        let server = Secured::start(database, "mtls = true", |text| text).await;
        let holder = server.signer(&server.world.key("bot")).proving(Mtls);
        let granted = server.ask(&holder, json!(holder.bound_key())).await.ok();
        let manage = &granted["access_token"]["manage"];
        let (uri, token) = (manage["uri"].as_str().unwrap(), manage["access_token"]["value"].as_str());
        for (method, code) in [(Mtls, "key_rotation_not_supported"), (HttpSig, "invalid_rotation")] {
            post(&holder, uri, token, &json!({"key": jwk(&new_key(), method)})).await.refused(code);
        }
    }
}

/// 9635-7.3.2-a
#[tokio::test]
async fn every_kind_of_key_can_sign_a_handshake() {
    let server = Secured::start(Database::Sqlite, "mtls = true", |text| text).await;
    for algorithm in [Algorithm::Ed25519, Algorithm::Es256, Algorithm::Es384, Algorithm::Ps256] {
        let agent = server.agent(server.signer(&PrivateKey::generate(algorithm).unwrap()).proving(Mtls));
        let grant = agent.request(agnap::authority::parse_access(&read()).unwrap()).await.unwrap();
        agent.cancel(&grant).await.unwrap();
    }
}

/// 9635-11.3-a
#[tokio::test]
async fn a_copied_certificate_fails_the_handshake() {
    let server = Secured::start(Database::Sqlite, "mtls = true", |text| text).await;
    let key = server.world.key("bot");
    let certificate = certify(&key).0;
    for version in rustls::ALL_VERSIONS {
        assert_eq!(server.handshake(version, &certificate, &key).await.1.unwrap().status(), 200);
        let error = format!("{:?}", server.handshake(version, &certificate, &new_key()).await.1.unwrap_err());
        // Under TLS 1.3 the client may already be writing when the server's alert comes.
        assert!(["DecryptError", "ConnectionReset", "BrokenPipe"].iter().any(|it| error.contains(it)), "{error}");
    }
}

/// 9635-11.1-a
#[tokio::test]
async fn nobody_is_asked_for_a_certificate_until_the_operator_turns_mtls_on() {
    for (setting, is_on) in [("", false), ("mtls = true", true)] {
        let server = Secured::start(Database::Sqlite, setting, |text| text).await;
        let key = server.world.key("bot");
        let (was_asked, answer) = server.handshake(&rustls::version::TLS13, &certify(&key).0, &key).await;
        assert_eq!((was_asked, answer.unwrap().status().as_u16()), (is_on, if is_on { 200 } else { 401 }));
        let signer = server.signer(&key);
        let found = signer.request(Method::OPTIONS, server.world.grant_endpoint().parse().unwrap()).fetch::<Value>();
        assert_eq!(found.await.unwrap()["key_proofs_supported"].as_array().unwrap().contains(&json!("mtls")), is_on);
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let server = Secured::start(Database::Sqlite, "", |text| text).await;
    let is_trusted_with = async |roots: &[CertificateDer<'static>]| {
        let signer = Signer::new(new_key()).trusting(roots.to_vec());
        signer.request(Method::OPTIONS, server.world.grant_endpoint().parse().unwrap()).send().await.is_ok()
    };
    let renewed = write_server_certificate(server.world.folder());
    until(async || is_trusted_with(&renewed).await).await;
    assert!(!is_trusted_with(&server.roots).await);

    // Half of a renewal: a certificate whose key has not come yet. The wait is that between two looks at the files.
    server.world.write("tls.pem", &certify(&new_key()).1);
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert!(is_trusted_with(&renewed).await);
    let next = write_server_certificate(server.world.folder());
    until(async || is_trusted_with(&next).await).await;
}

#[tokio::test]
async fn doctor_names_a_certificate_that_is_not_trusted() {
    let server = Secured::start(Database::Sqlite, "", |text| text).await;
    server.world.write("other.pem", &certify(&new_key()).1);
    for (authority, is_named) in [("other.pem", true), ("tls.pem", false)] {
        let mut doctor = agnap(server.world.folder(), &["doctor"]);
        let output = doctor.env("SSL_CERT_FILE", authority).output().await.unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert_eq!((said.contains("TLS: "), output.status.success()), (is_named, !is_named), "{said}");
    }
}

#[tokio::test]
async fn tls_files_that_do_not_fit_are_named() {
    let server = Secured::start(Database::Sqlite, "", |text| text).await;
    server.world.stop().await;
    for (file, text, words) in [
        ("tls.key", key_pair(&new_key()).serialize_pem(), "tls.key: it is no key for"),
        ("tls.key", "not PEM".to_owned(), "tls.key: it holds no unencrypted private key"),
        ("tls.pem", String::new(), "tls.pem: it holds no certificate"),
    ] {
        server.world.write(file, &text);
        let error = server.world.start().await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
