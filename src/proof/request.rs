//! A request as it arrived, and the evidence that it proved a key.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use time::{Duration, OffsetDateTime};

use super::bound_key::Proof;
use super::{BoundKey, ProofError, ReplayId, httpsig};

/// A request whose proof is still to be checked.
#[derive(Clone, Copy)]
pub struct SignedRequest<'a> {
    pub method: &'a Method,
    /// The configured public origin, then the path and query as they arrived. Never built from `Host` or `X-Forwarded-*`.
    pub target_uri: &'a str,
    pub headers: &'a HeaderMap,
    /// The content, byte for byte.
    pub body: &'a [u8],
}

impl<'a> SignedRequest<'a> {
    /// Checks that the holder of `key` made this very request within `max_skew` of `now`.
    ///
    /// Replay is left to the caller: see [`VerifiedKey::replay_ids`] and [`ReplayMemory`](super::ReplayMemory).
    pub fn verify(&self, key: &BoundKey, now: OffsetDateTime, max_skew: Duration) -> Result<VerifiedKey, ProofError> {
        match key.proof {
            Proof::HttpSig(settings) => httpsig::verify(self, key, settings, now, max_skew),
        }
    }

    /// The `kid`s of the keys that claim to have signed, for choosing which keys to try. They prove nothing.
    pub fn key_ids(&self) -> Vec<String> {
        httpsig::key_ids(self.headers)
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

    /// A distinct id for each signature that passed; at least one. The request is a replay if any was seen before,
    /// since otherwise removing one of two signatures would make it new.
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

    /// Whether the whole of this header is signed.
    pub fn covers(&self, header: &str) -> bool {
        self.covered_headers.iter().any(|covered| covered.eq_ignore_ascii_case(header))
    }
}
