//! Proving and verifying a key by whichever method it has (RFC 9635 §7.3).

use time::{Duration, OffsetDateTime};

use super::request::Check;
use super::{
    BoundKey, Outgoing, PrivateKey, ProofError, ProofMethod, SignedRequest, VerifiedKey, VerifiedRotation, httpsig,
    jws_proof, sign_request,
};

impl SignedRequest<'_> {
    /// Checks that the holder of `key` made this very request within `max_skew` of `now`.
    ///
    /// Replay is left to the caller: see [`VerifiedKey::replay_ids`] and [`ReplayMemory`](super::ReplayMemory).
    pub fn verify(&self, key: &BoundKey, now: OffsetDateTime, max_skew: Duration) -> Result<VerifiedKey, ProofError> {
        let check = Check { request: self, now, max_skew };
        match self.method_of(key)? {
            ProofMethod::HttpSig => httpsig::verify(check, key),
            ProofMethod::Jwsd | ProofMethod::Jws => jws_proof::verify(check, key),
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
        let check = Check { request: self, now, max_skew };
        let proof = match self.method_of(old)? {
            ProofMethod::HttpSig => httpsig::verify_rotation(check, old, new)?,
            ProofMethod::Jwsd | ProofMethod::Jws => jws_proof::verify_rotation(check, old, new)?,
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

    /// Verifies `mtls` (§7.3.2). Keys are compared, not certificates, so a renewed certificate carries on.
    fn verify_connection(&self, key: &BoundKey, expires_at: OffsetDateTime) -> Result<VerifiedKey, ProofError> {
        let found = self.certificate.ok_or(ProofError::NoCertificate)?.key();
        if found != key.key() {
            let (expected, found) = (key.thumbprint().to_owned(), found.thumbprint().to_owned());
            return Err(ProofError::WrongCertificate { expected, found });
        }
        Ok(VerifiedKey::of_connection(key, expires_at))
    }
}

impl Outgoing<'_> {
    /// Adds the proof. For `mtls` there is nothing to add: the connection is the proof.
    pub fn prove(self, key: &PrivateKey, method: ProofMethod) -> Result<(), ProofError> {
        match method {
            ProofMethod::HttpSig => {
                sign_request(key, self.method, self.target_uri, self.headers, self.body, self.now, self.nonce)
            }
            ProofMethod::Jwsd | ProofMethod::Jws => jws_proof::sign(self, method, key, None),
            ProofMethod::Mtls => Ok(()),
        }
    }

    /// Proves two keys at once, for a request whose content names `new` (RFC 9635 §6.1.1).
    pub fn prove_rotation(self, old: &PrivateKey, new: &PrivateKey, method: ProofMethod) -> Result<(), ProofError> {
        match method {
            ProofMethod::HttpSig => httpsig::sign_rotation(self, old, new),
            ProofMethod::Jwsd | ProofMethod::Jws => jws_proof::sign(self, method, old, Some(new)),
            ProofMethod::Mtls => Err(ProofError::NoRotation),
        }
    }
}
