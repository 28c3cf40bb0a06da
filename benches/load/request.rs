//! Requests as the bytes that go on the wire, each with what makes its answer correct.

use std::io::Write;
use std::net::SocketAddr;

use agnap::proof::{Certificate, Outgoing, PrivateKey, ProofMethod};
use anyhow::Result;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Value;
use time::OffsetDateTime;

use crate::connection::Answer;

pub struct Request {
    pub address: SocketAddr,
    pub bytes: Vec<u8>,
    pub expected: Expected,
    /// False for a settlement, which is part of the cost of the reservations that it settles.
    pub counted: bool,
}

/// Requests that one connection sends in order.
pub type Script = Vec<Request>;

/// A success whose body holds `fragment` at least `times` times.
#[derive(Clone, Copy)]
pub struct Expected {
    pub fragment: &'static str,
    pub times: usize,
}

impl Expected {
    pub const TOKEN: Self = Self::once(r#""access_token":"#);
    pub const ACTIVE: Self = Self::once(r#""active":true"#);
    pub const SUCCESS: Self = Self { fragment: "", times: 0 };

    pub const fn once(fragment: &'static str) -> Self {
        Self { fragment, times: 1 }
    }

    pub fn accepts(self, answer: &Answer<'_>) -> bool {
        matches!(answer.status, 200 | 204) && answer.body.matches(self.fragment).take(self.times).count() == self.times
    }
}

pub struct Endpoint {
    method: Method,
    address: SocketAddr,
    path: String,
    proof: ProofMethod,
}

impl Endpoint {
    pub fn new(method: Method, address: SocketAddr, path: &str) -> Self {
        Self { method, address, path: path.to_owned(), proof: ProofMethod::HttpSig }
    }

    /// For `mtls`, the generator stands where a proxy that has ended TLS would.
    pub fn proving(self, proof: ProofMethod) -> Self {
        Self { proof, ..self }
    }

    pub fn post(address: SocketAddr, path: &str) -> Self {
        Self::new(Method::POST, address, path)
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.path)
    }

    pub fn request(&self, headers: &HeaderMap, body: &[u8], expected: Expected) -> Result<Request> {
        let Self { method, address, path, .. } = self;
        let mut bytes =
            format!("{method} {path} HTTP/1.1\r\nhost: {address}\r\ncontent-length: {}\r\n", body.len()).into_bytes();
        for (name, value) in headers {
            write!(bytes, "{name}: {}\r\n", value.to_str()?)?;
        }
        bytes.extend(b"\r\n");
        bytes.extend(body);
        bytes.shrink_to_fit();
        Ok(Request { address: *address, bytes, expected, counted: true })
    }

    /// Signed with a fresh nonce, so no two are alike.
    pub fn signed(
        &self,
        key: &PrivateKey,
        token: Option<&str>,
        body: Option<&Value>,
        expected: Expected,
    ) -> Result<Request> {
        let mut headers = body.map(|_| content_type("application/json")).unwrap_or_default();
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, format!("GNAP {token}").try_into()?);
        }
        if self.proof == ProofMethod::Mtls {
            let certificate =
                rcgen::CertificateParams::default().self_signed(&rcgen::KeyPair::try_from(key.to_pkcs8()?)?)?;
            headers.insert(
                "client-cert",
                format!(":{}:", Certificate::from_der(certificate.der())?.to_base64()).try_into()?,
            );
        }
        let mut body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let outgoing = Outgoing {
            method: &self.method,
            target_uri: &self.url(),
            headers: &mut headers,
            body: &mut body,
            now: OffsetDateTime::now_utc(),
            nonce: Some(&agnap::random::id()),
        };
        outgoing.prove(key, self.proof)?;
        self.request(&headers, &body, expected)
    }
}

pub fn content_type(media_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))])
}
