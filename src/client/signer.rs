//! Sending signed requests, and reading bounded answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use rustls_pki_types::CertificateDer;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use url::Url;

use super::ClientError;
use super::tls::TlsSettings;
use crate::net::outbound::{OutboundError, Route, USER_AGENT, client_builder, read_body};
use crate::proof::{BoundKey, Certificate, Outgoing, PrivateKey, ProofMethod};
use crate::protocol::{Continue, ErrorCode, GnapError, RefOr};
use crate::public_url::is_secure;
use crate::{clock, random};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_RESPONSE_BYTES: usize = 16 << 20;

/// A key, its proof method and a pool of connections, which clones share.
///
/// It calls `https` URLs, and `http` ones on loopback. It follows no redirect, and uses a proxy from the environment
/// only for hosts other than loopback.
#[derive(Clone, Debug)]
pub struct Signer {
    key: PrivateKey,
    method: ProofMethod,
    certificate: Option<Certificate>,
    connections: Arc<Connections>,
}

impl Signer {
    /// A signer that proves the key by `httpsig`.
    pub fn new(key: PrivateKey) -> Self {
        Self { key, method: ProofMethod::HttpSig, certificate: None, connections: Arc::default() }
    }

    /// Proves the key by another method. For `mtls` it makes itself a certificate, unless it is given one.
    #[must_use]
    pub fn proving(self, method: ProofMethod) -> Self {
        Self { method, ..self }.reconnected(None)
    }

    /// States its key as this certificate in place of a JWK and, for `mtls`, presents it.
    pub fn with_certificate(self, certificate: Certificate) -> Result<Self, ClientError> {
        if certificate.key() != self.key.public() {
            return Err(ClientError::State("the certificate is for another key than the signer's"));
        }
        Ok(Self { certificate: Some(certificate), ..self }.reconnected(None))
    }

    /// Trusts only these authorities or self-signed server certificates, in place of the system's.
    #[must_use]
    pub fn trusting(self, roots: Vec<CertificateDer<'static>>) -> Self {
        self.reconnected(Some(roots))
    }

    /// A signer for another key and the same method. It shares the connections, unless they are the proof.
    pub fn with_key(&self, key: PrivateKey) -> Self {
        let signer = Self { key, certificate: None, ..self.clone() };
        if self.method == ProofMethod::Mtls { signer.reconnected(None) } else { signer }
    }

    fn reconnected(self, roots: Option<Vec<CertificateDer<'static>>>) -> Self {
        let tls = TlsSettings {
            roots: roots.unwrap_or_else(|| self.connections.tls.roots.clone()),
            identity: (self.method == ProofMethod::Mtls).then(|| (self.key.clone(), self.certificate.clone())),
        };
        Self { connections: Arc::new(Connections { tls, ..Connections::default() }), ..self }
    }

    pub fn proof_method(&self) -> ProofMethod {
        self.method
    }

    /// The key as a request states it (RFC 9635 §7.1).
    pub fn bound_key(&self) -> BoundKey {
        match &self.certificate {
            Some(certificate) => BoundKey::certified(certificate.clone(), self.method),
            None => BoundKey::new(self.key.public().clone(), self.method),
        }
    }

    pub fn key(&self) -> &PrivateKey {
        &self.key
    }

    /// Starts a request, which is signed with a fresh nonce as it is sent.
    pub fn request(&self, method: Method, url: Url) -> Request<'_> {
        Request { signer: Some(self), ..self.connections.unsigned(method, url) }
    }

    pub(super) fn unsigned(&self, method: Method, url: Url) -> Request<'_> {
        self.connections.unsigned(method, url)
    }
}

/// Each client is made on first use: loading the system's certificates is slow, and fails where there are none.
#[derive(Debug, Default)]
pub(super) struct Connections {
    tls: TlsSettings,
    /// By [`Route`].
    clients: [OnceCell<reqwest::Client>; 3],
}

impl Connections {
    pub(super) fn unsigned(&self, method: Method, url: Url) -> Request<'_> {
        Request {
            connections: self,
            signer: None,
            successor: None,
            nonce: None,
            method,
            url,
            headers: HeaderMap::new(),
            body: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            limit: DEFAULT_RESPONSE_BYTES,
            fault: None,
        }
    }

    async fn client_for(&self, url: &Url) -> Result<&reqwest::Client, ClientError> {
        let invalid =
            |cause: &str| ClientError::InvalidUrl { url: url.origin().ascii_serialization(), cause: cause.into() };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("the URL may not hold a user name or password"));
        }
        if !is_secure(url) {
            return Err(invalid("use https://, or http:// for localhost"));
        }
        let route = Route::to(url);
        let build = || async {
            let builder = self.tls.apply(client_builder(route))?.user_agent(USER_AGENT).no_decompression();
            builder.build().map_err(|error| ClientError::transport(url, error))
        };
        self.clients[route as usize].get_or_try_init(build).await
    }
}

/// A request being put together. See [`Signer::request`].
#[must_use = "a request does nothing until it is sent"]
pub struct Request<'a> {
    connections: &'a Connections,
    signer: Option<&'a Signer>,
    successor: Option<PrivateKey>,
    nonce: Option<String>,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Vec<u8>,
    timeout: Duration,
    limit: usize,
    fault: Option<String>,
}

impl Request<'_> {
    /// Presents a token that is bound to the signer's key (RFC 9635 §7.2).
    pub fn token(self, token: &str) -> Self {
        self.header(AUTHORIZATION, &format!("GNAP {token}"))
    }

    /// Presents a bearer token, and leaves the request unsigned (RFC 9635 §7.2).
    pub fn bearer(self, token: &str) -> Self {
        Self { signer: None, ..self }.header(AUTHORIZATION, &format!("Bearer {token}"))
    }

    /// Sets a header. Of those set here, a signature covers `Authorization` and, by `httpsig`, `Idempotency-Key`.
    pub fn header(mut self, name: HeaderName, value: &str) -> Self {
        match HeaderValue::from_str(value) {
            Ok(mut value) => {
                value.set_sensitive(name == AUTHORIZATION);
                self.headers.insert(name, value);
            }
            Err(_) => self.fault = Some(format!("its {name} header holds a control character")),
        }
        self
    }

    /// Sends `content` as JSON.
    pub fn json(mut self, content: &impl Serialize) -> Self {
        match serde_json::to_vec(content) {
            Ok(body) => self.body("application/json", body),
            Err(error) => {
                self.fault = Some(error.to_string());
                self
            }
        }
    }

    /// Sends these very bytes.
    pub fn body(self, content_type: &str, body: Vec<u8>) -> Self {
        Self { body, ..self }.header(CONTENT_TYPE, content_type)
    }

    /// Also proves a second key, which the content names, for a key rotation (RFC 9635 §6.1.1).
    pub fn countersigned_by(self, successor: PrivateKey) -> Self {
        Self { successor: Some(successor), ..self }
    }

    /// Signs with this nonce in place of a fresh one.
    pub(super) fn nonce(self, nonce: &str) -> Self {
        Self { nonce: Some(nonce.to_owned()), ..self }
    }

    /// How long the whole exchange may take; 30 seconds by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The most bytes of an answer that are held in memory; 16 MiB by default.
    pub fn response_limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Sends the request and reads the answer, whatever its status.
    pub async fn send(self) -> Result<Response, ClientError> {
        self.start().await?.read_all().await
    }

    /// Sends the request and parses a successful JSON answer. A refusal is an error.
    pub async fn fetch<T: DeserializeOwned>(self) -> Result<T, ClientError> {
        self.send().await?.parse()
    }

    /// Sends the request, to read a successful answer piece by piece. A refusal is an error.
    pub async fn download(self) -> Result<Download, ClientError> {
        let download = self.start().await?;
        if download.response.status().is_success() { Ok(download) } else { Err(download.read_all().await?.refusal()) }
    }

    async fn start(self) -> Result<Download, ClientError> {
        let Self { method, mut url, mut headers, mut body, timeout, limit, .. } = self;
        if let Some(fault) = self.fault {
            return Err(ClientError::InvalidRequest(fault));
        }
        // A fragment is never sent, so it is no part of the target URI.
        url.set_fragment(None);
        let client = self.connections.client_for(&url).await?;
        if let Some(signer) = self.signer {
            let outgoing = Outgoing {
                method: &method,
                target_uri: url.as_str(),
                headers: &mut headers,
                body: &mut body,
                now: clock::now(),
                nonce: Some(&self.nonce.unwrap_or_else(random::id)),
            };
            match &self.successor {
                Some(successor) => outgoing.prove_rotation(&signer.key, successor, signer.method)?,
                None => outgoing.prove(&signer.key, signer.method)?,
            }
        }
        crate::net::context::propagate(&mut headers);
        // Some proxies answer 411 to a POST that states no length.
        if body.is_empty() && method == Method::POST {
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        match client.request(method, url.clone()).headers(headers).body(body).timeout(timeout).send().await {
            Ok(response) => Ok(Download { url, response, limit }),
            Err(error) => Err(ClientError::transport(&url, error)),
        }
    }
}

/// An answer whose content is still arriving.
#[derive(Debug)]
pub struct Download {
    url: Url,
    response: reqwest::Response,
    limit: usize,
}

impl Download {
    /// The next piece of the content, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        self.response.chunk().await.map_err(|error| ClientError::transport(&self.url, error))
    }

    /// The rest of the content, up to the request's [limit](Request::response_limit).
    pub async fn read_all(mut self) -> Result<Response, ClientError> {
        let body = read_body(&mut self.response, self.limit).await.map_err(|error| match error {
            OutboundError::Failed(error) => ClientError::transport(&self.url, error),
            _ => ClientError::TooLarge { url: self.url.to_string(), limit: self.limit },
        })?;
        let headers = std::mem::take(self.response.headers_mut());
        Ok(Response { url: self.url, status: self.response.status(), headers, body })
    }
}

/// A whole answer.
pub struct Response {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    /// Passes a 2xx answer, and turns any other into its error.
    pub fn success(self) -> Result<Self, ClientError> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal()) }
    }

    /// The JSON content of a 2xx answer.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        if !self.status.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_slice(&self.body)
            .map_err(|error| ClientError::InvalidResponse { url: self.url.to_string(), cause: error.to_string() })
    }

    fn refusal(&self) -> ClientError {
        /// RFC 9635 §3.6: the error is an object, or its code alone.
        #[derive(Deserialize)]
        struct Refusal {
            error: RefOr<GnapError>,
            #[serde(rename = "continue")]
            continuation: Option<Box<Continue>>,
        }

        let Ok(Refusal { error, continuation }) = serde_json::from_slice(&self.body) else {
            return ClientError::Status { url: self.url.to_string(), status: self.status };
        };
        let error = match error {
            RefOr::Value(error) => GnapError::new(error.code, error.description),
            RefOr::Reference(name) => {
                let code: Result<_, serde::de::value::Error> =
                    ErrorCode::deserialize(name.as_str().into_deserializer());
                GnapError::new(code.unwrap_or(ErrorCode::Unrecognized), name)
            }
        };
        ClientError::Gnap { status: self.status, error, continuation }
    }
}
