//! A request as it arrived, and one that is about to be sent.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use time::{Duration, OffsetDateTime};

use super::{Certificate, ProofError};

/// A request whose proof is still to be checked.
#[derive(Clone, Copy)]
pub struct SignedRequest<'a> {
    pub method: &'a Method,
    /// The configured public origin, then the path and query as they arrived. Never built from `Host` or `X-Forwarded-*`.
    pub target_uri: &'a str,
    pub headers: &'a HeaderMap,
    /// The content, byte for byte.
    pub body: &'a [u8],
    /// The JWS that arrived as the body, if `body` was [taken out of it](super::attached_content).
    pub attached: Option<&'a [u8]>,
    /// The client certificate whose key the caller proved in the TLS handshake.
    pub certificate: Option<&'a Certificate>,
    /// Whether an HTTP signature may lack its `tag`, which RFC 9635 §7.3.1 forbids and Open Payments needs.
    pub tag_optional: bool,
}

impl<'a> SignedRequest<'a> {
    /// A request with no client certificate, whose body is its content.
    pub fn new(method: &'a Method, target_uri: &'a str, headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        Self { method, target_uri, headers, body, attached: None, certificate: None, tag_optional: false }
    }

    /// The token in `Authorization: GNAP …` (RFC 9635 §7.2), or `None` without that header.
    pub fn gnap_token(&self) -> Result<Option<&'a str>, ProofError> {
        let mut lines = self.headers.get_all(AUTHORIZATION).into_iter();
        let Some(line) = lines.next() else { return Ok(None) };
        match line.to_str().ok().and_then(|line| line.trim().split_once(' ')) {
            Some((scheme, token))
                if scheme.eq_ignore_ascii_case("GNAP") && is_token68(token.trim_start()) && lines.next().is_none() =>
            {
                Ok(Some(token.trim_start()))
            }
            _ => Err(ProofError::MalformedAuthorization),
        }
    }
}

/// A request under verification, whose proof must have been made within `max_skew` of `now`.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub request: &'a SignedRequest<'a>,
    pub now: OffsetDateTime,
    pub max_skew: Duration,
}

/// A request that is complete but for its proof. Set `Authorization` and `Idempotency-Key` first.
pub struct Outgoing<'a> {
    pub method: &'a Method,
    pub target_uri: &'a str,
    pub headers: &'a mut HeaderMap,
    /// The method `jws` replaces it with the JWS that holds it.
    pub body: &'a mut Vec<u8>,
    pub now: OffsetDateTime,
    /// It should be random. Without one, a server takes two like requests in one second as a replay.
    pub nonce: Option<&'a str>,
}

/// Whether this is a `token68` (RFC 9110 §11.2).
fn is_token68(token: &str) -> bool {
    let unpadded = token.trim_end_matches('=');
    !unpadded.is_empty() && unpadded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/".contains(&byte))
}
