use std::net::SocketAddr;
use std::sync::LazyLock;

use agnap::proof::{Algorithm, PrivateKey, sign_request};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, Uri};
use serde_json::Value;
use time::OffsetDateTime;

pub fn new_key() -> PrivateKey {
    PrivateKey::generate(Algorithm::Ed25519).unwrap()
}

/// Connections are not pooled, since each belongs to the runtime of one test.
static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap()
});

/// A request that can be altered before or after it is signed, and sent any number of times.
#[derive(Clone)]
pub struct Draft {
    pub method: Method,
    /// As it is signed. Only its path and query say where it goes.
    pub url: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub address: SocketAddr,
    pub now: OffsetDateTime,
}

impl Draft {
    pub fn json(self, body: &Value) -> Self {
        self.bytes(body.to_string())
    }

    pub fn bytes(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self.header(CONTENT_TYPE.as_str(), "application/json")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn token(self, token: &str) -> Self {
        self.header(AUTHORIZATION.as_str(), &format!("GNAP {token}"))
    }

    pub fn signed(self, key: &PrivateKey) -> Self {
        self.signed_with_nonce(key, Some(&agnap::random::id()))
    }

    pub fn signed_with_nonce(mut self, key: &PrivateKey, nonce: Option<&str>) -> Self {
        sign_request(key, &self.method, &self.url, &mut self.headers, &self.body, self.now, nonce).unwrap();
        self
    }

    /// Sends it to another instance.
    pub fn to(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    pub async fn send(&self) -> Reply {
        self.try_send().await.unwrap()
    }

    pub async fn try_send(&self) -> reqwest::Result<Reply> {
        let target = self.url.parse::<Uri>().unwrap().path_and_query().unwrap().clone();
        let request = HTTP.request(self.method.clone(), format!("http://{}{target}", self.address));
        let response = request.headers(self.headers.clone()).body(self.body.clone()).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the body is not JSON.
    pub json: Value,
}

impl Reply {
    /// The body of a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.text);
        self.json
    }

    /// Asserts a 4xx with this code, and gives its description.
    #[track_caller]
    pub fn refused(&self, code: &str) -> &str {
        assert!((400..500).contains(&self.status), "{} {}", self.status, self.text);
        assert_eq!(self.json["error"]["code"], code, "{}", self.text);
        self.json["error"]["description"].as_str().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}
