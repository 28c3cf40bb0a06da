//! Keys, HTTP message signatures, JWS and replay, through the library's public interface.

mod base;
mod jws;
mod keys;
mod properties;
mod replay;
mod rules;
mod vectors;

use std::sync::LazyLock;

use agnap::proof::{Algorithm, BoundKey, PrivateKey, ProofError, SignedRequest, VerifiedKey, sha256, sign_request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue, Method};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

const NOW: OffsetDateTime = datetime!(2027-01-15 08:00 UTC);
const SKEW: Duration = Duration::seconds(120);
const URI: &str = "https://as.example/gnap?x=1";
const REQUIRED: &str = r#""@method" "@target-uri" "content-digest" "authorization""#;

fn key(algorithm: Algorithm) -> &'static PrivateKey {
    static KEYS: LazyLock<[PrivateKey; 6]> = LazyLock::new(|| Algorithm::ALL.map(|a| PrivateKey::generate(a).unwrap()));
    KEYS.iter().find(|key| key.public().algorithm() == algorithm).unwrap()
}

fn ed25519() -> &'static PrivateKey {
    key(Algorithm::Ed25519)
}

fn bound(key: &PrivateKey) -> BoundKey {
    BoundKey::httpsig(key.public().clone())
}

/// The parameters of a good signature by `ed25519()`, without a nonce.
fn parameters() -> String {
    created_at(NOW.unix_timestamp())
}

fn created_at(created: i64) -> String {
    format!(r#";created={created};keyid="{}";tag="gnap""#, ed25519().public().kid())
}

#[derive(Clone, Debug)]
struct Message {
    method: Method,
    uri: String,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Message {
    fn empty(uri: &str) -> Self {
        Self { method: Method::POST, uri: uri.to_owned(), headers: HeaderMap::new(), body: Vec::new() }
    }

    /// With a token, a body and its digest.
    fn unsigned() -> Self {
        let body = b"{ \"b\": 1,\n\"a\": 2 }".to_vec();
        let digest = format!("sha-256=:{}:", STANDARD.encode(sha256(&body)));
        Self { body, ..Self::empty(URI) }.with("authorization", "GNAP tok-en").with("content-digest", digest)
    }

    fn with(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, HeaderValue::from_bytes(value.as_ref()).unwrap());
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    fn replacing(self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).with(name, value)
    }

    fn signed_by(mut self, key: &PrivateKey, at: OffsetDateTime, nonce: Option<&str>) -> Self {
        sign_request(key, &self.method, &self.uri, &mut self.headers, &self.body, at, nonce).unwrap();
        self
    }

    /// Adds a signature by `ed25519()` with any input at all, on header lines of its own.
    fn signed_as(self, label: &str, components: &str, parameters: &str) -> Self {
        let message = self.with("signature-input", format!("{label}=({components}){parameters}"));
        let base = message.request().signature_base(label).unwrap_or_default();
        message.with("signature", format!("{label}=:{}:", STANDARD.encode(ed25519().sign(base.as_bytes()).unwrap())))
    }

    fn request(&self) -> SignedRequest<'_> {
        SignedRequest::new(&self.method, &self.uri, &self.headers, &self.body)
    }

    fn verify(&self) -> Result<VerifiedKey, ProofError> {
        self.verify_at(NOW)
    }

    fn verify_at(&self, now: OffsetDateTime) -> Result<VerifiedKey, ProofError> {
        self.request().verify(&bound(ed25519()), now, SKEW)
    }

    fn refusal(&self) -> ProofError {
        self.verify().unwrap_err()
    }
}
