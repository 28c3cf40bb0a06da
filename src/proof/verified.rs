//! The evidence that a request proved a key.

use time::{Duration, OffsetDateTime};

use super::{BoundKey, ProofError, base64url, sha256};

/// Evidence that a request proved a key. Only [`super::SignedRequest::verify`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedKey {
    key: BoundKey,
    /// Those that stand for a nonce come first.
    replay_ids: Vec<ReplayId>,
    nonces: usize,
    expires_at: OffsetDateTime,
    covered_headers: Vec<String>,
}

/// Evidence that a request proved two keys. Only [`super::SignedRequest::verify_rotation`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedRotation {
    pub(super) old: VerifiedKey,
    pub(super) new: BoundKey,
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

    /// The evidence of a TLS connection, which has no signature.
    pub(super) fn of_connection(key: &BoundKey, expires_at: OffsetDateTime) -> Self {
        Self { key: key.clone(), replay_ids: Vec::new(), nonces: 0, expires_at, covered_headers: Vec::new() }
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

/// What a signer committed to once. It is never derived from signature bytes, which ECDSA lets anyone alter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}", base64url(_0))]
pub struct ReplayId([u8; 16]);

impl ReplayId {
    /// The id of a key's nonce or, without one, of the text that it signed.
    pub(super) fn new(thumbprint: &str, nonce: Option<&str>, signed: &str) -> Self {
        let (kind, text) = match nonce {
            Some(nonce) => (" nonce ", nonce),
            None => (" content ", signed),
        };
        let hash = sha256([thumbprint, kind, text].concat().as_bytes());
        Self(hash.first_chunk().copied().unwrap_or_default())
    }

    /// The id's bytes.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// The id's short form. Among ten million of them, a new one matches by chance once in 10¹² requests.
    pub(super) fn fingerprint(&self) -> u64 {
        u128::from_le_bytes(self.0) as u64
    }
}
