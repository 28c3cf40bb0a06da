//! A request as it arrived, and the evidence that it proved a key.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use time::{Duration, OffsetDateTime};

use super::{BoundKey, Certificate, ProofError, ProofMethod, ReplayId, httpsig, jws_proof};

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

    /// Checks that the holder of `key` made this very request within `max_skew` of `now`.
    ///
    /// Replay is left to the caller: see [`VerifiedKey::replay_ids`] and [`ReplayMemory`](super::ReplayMemory).
    pub fn verify(&self, key: &BoundKey, now: OffsetDateTime, max_skew: Duration) -> Result<VerifiedKey, ProofError> {
        match self.method_of(key)? {
            ProofMethod::HttpSig => httpsig::verify(self, key, now, max_skew),
            ProofMethod::Jwsd | ProofMethod::Jws => jws_proof::Check { request: self, now, max_skew }.verify(key),
            ProofMethod::Mtls => self.verify_connection(key, now.saturating_add(max_skew)),
        }
    }

    /// Checks that `old` signed this request, and that `new` signed that signature (RFC 9635 §6.1.1). The caller has
    /// taken `new` from the request's content.
    pub fn verify_rotation(
        &self,
        old: &BoundKey,
        new: &BoundKey,
        now: OffsetDateTime,
        max_skew: Duration,
    ) -> Result<VerifiedRotation, ProofError> {
        if !old.is_proved_like(new) {
            return Err(ProofError::ProofChanged);
        }
        let proof = match self.method_of(old)? {
            ProofMethod::HttpSig => httpsig::verify_rotation(self, old, new, now, max_skew)?,
            ProofMethod::Jwsd | ProofMethod::Jws => {
                jws_proof::Check { request: self, now, max_skew }.verify_rotation(old, new)?
            }
            ProofMethod::Mtls => return self.verify(old, now, max_skew).and(Err(ProofError::NoRotation)),
        };
        Ok(VerifiedRotation { old: proof, new: new.clone() })
    }

    fn method_of(&self, key: &BoundKey) -> Result<ProofMethod, ProofError> {
        match key.proof_method() {
            method if self.attached.is_some() && method != ProofMethod::Jws => Err(ProofError::UnexpectedJws(method)),
            method => Ok(method),
        }
    }

    /// §7.3.2. Keys are compared, not certificates, so a renewed certificate for the same key carries on.
    fn verify_connection(&self, key: &BoundKey, expires_at: OffsetDateTime) -> Result<VerifiedKey, ProofError> {
        let found = self.certificate.ok_or(ProofError::NoCertificate)?.key();
        if found != key.key() {
            let (expected, found) = (key.thumbprint().to_owned(), found.thumbprint().to_owned());
            return Err(ProofError::WrongCertificate { expected, found });
        }
        Ok(VerifiedKey { key: key.clone(), replay_ids: Vec::new(), nonces: 0, expires_at, covered_headers: Vec::new() })
    }

    /// The `kid`s of the keys that claim to have signed, for choosing which keys to try. They prove nothing.
    pub fn key_ids(&self) -> Vec<String> {
        httpsig::key_ids(self)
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

    /// The signature base (RFC 9421 §2.5) of the signature `label`, to compare with the signer's when one fails.
    /// It holds every covered header, tokens included.
    pub fn signature_base(&self, label: &str) -> Result<String, ProofError> {
        httpsig::signature_base(self, label)
    }
}

/// The last moment at which a signature made at `created` passes, if it passes now.
pub(super) fn fresh_until(created: i64, now: OffsetDateTime, max_skew: Duration) -> Result<OffsetDateTime, ProofError> {
    match OffsetDateTime::from_unix_timestamp(created) {
        Ok(created_at) if (created_at - now).abs() <= max_skew => Ok(created_at.saturating_add(max_skew)),
        _ => {
            let seconds = now.unix_timestamp();
            // Rounded away from zero, so that the difference shown is never one that is allowed.
            let rounding = i64::from(created <= seconds && now.nanosecond() > 0);
            let ahead = created.saturating_sub(seconds + rounding);
            Err(ProofError::ClockSkew { ahead, now: seconds, max_skew: max_skew.whole_seconds() })
        }
    }
}

/// RFC 9110 §11.2.
fn is_token68(token: &str) -> bool {
    let unpadded = token.trim_end_matches('=');
    !unpadded.is_empty() && unpadded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/".contains(&byte))
}

/// Evidence that a request proved a key. Only [`SignedRequest::verify`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedKey {
    key: BoundKey,
    /// Those that stand for a nonce come first.
    replay_ids: Vec<ReplayId>,
    nonces: usize,
    expires_at: OffsetDateTime,
    covered_headers: Vec<String>,
}

/// Evidence that a request proved two keys. Only [`SignedRequest::verify_rotation`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedRotation {
    old: VerifiedKey,
    new: BoundKey,
}

impl VerifiedRotation {
    /// The old key's proof, whose replay ids stand for the request.
    pub fn old_key(&self) -> &VerifiedKey {
        &self.old
    }

    pub fn new_key(&self) -> &BoundKey {
        &self.new
    }
}

/// One signature that passed every rule.
pub(super) struct Passed {
    pub replay_id: ReplayId,
    pub has_nonce: bool,
    pub expires_at: OffsetDateTime,
    pub covered_headers: Vec<String>,
}

impl VerifiedKey {
    pub(super) fn new(key: &BoundKey, first: Passed) -> Self {
        Self {
            key: key.clone(),
            replay_ids: vec![first.replay_id],
            nonces: first.has_nonce.into(),
            expires_at: first.expires_at,
            covered_headers: first.covered_headers,
        }
    }

    pub(super) fn add(&mut self, other: Passed) {
        if !self.replay_ids.contains(&other.replay_id) {
            self.replay_ids.insert(self.nonces, other.replay_id);
            self.nonces += usize::from(other.has_nonce);
        }
        self.expires_at = self.expires_at.max(other.expires_at);
        self.covered_headers.extend(other.covered_headers);
    }

    /// The key that was proved.
    pub fn key(&self) -> &BoundKey {
        &self.key
    }

    /// A distinct id for each signature that passed. The request is a replay if any was seen before, since otherwise
    /// removing one of two signatures would make it new. Only `mtls` has none: TLS itself refuses a replay.
    pub fn replay_ids(&self) -> &[ReplayId] {
        &self.replay_ids
    }

    pub(super) fn nonce_ids(&self) -> impl Iterator<Item = &ReplayId> {
        self.replay_ids.iter().take(self.nonces)
    }

    /// Whether a signature that passed has a nonce.
    pub fn has_nonce(&self) -> bool {
        self.nonces > 0
    }

    /// The last moment at which the request still verifies, and so how long its ids must be remembered.
    pub fn expires_at(&self) -> OffsetDateTime {
        self.expires_at
    }

    /// Whether the whole of this header is signed. Only `httpsig` can sign a header.
    pub fn covers(&self, header: &str) -> bool {
        self.covered_headers.iter().any(|covered| covered.eq_ignore_ascii_case(header))
    }
}
