//! Proving a key with a request that is about to be sent (RFC 9635 §7.3).

use http::{HeaderMap, Method};
use time::OffsetDateTime;

use super::{PrivateKey, ProofError, ProofMethod, httpsig, jws_proof, sign_request};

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
