//! Verifying a caller by a GNAP key proof (RFC 9635 §7.3).

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http_body::Body;

use super::guard::{KnownToken, RequestIds};
use super::{Guard, Refusal, RefusalCode, VerifiedCaller, read_body};
use crate::clock;
use crate::proof::{self, BoundKey, ProofError, ProofMethod, SignedRequest, VerifiedKey};
use crate::protocol::ActiveToken;

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// What an mTLS call has in place of a signature's nonce.
pub(crate) const CALL_NONCE: &str = "call-nonce";
const MAX_CLOCK_SKEW: time::Duration = time::Duration::seconds(120);

impl Guard {
    /// Reads a call's body and verifies its key proof. Returns the caller, and the content to act on: the body, or with
    /// the proof `jws` its payload, which the request's headers then describe.
    ///
    /// For `mtls`, the client's [`Certificate`](proof::Certificate) must be among the request's extensions.
    pub async fn identify(&self, request: &mut Parts, body: impl Body) -> Result<(VerifiedCaller, Bytes), Refusal> {
        let mut content = read_body(body).await?;
        let (token, proof, payload) = self.verify(request, &content, true).await?;
        let Some(ids) = request_ids(request, &token.active, &proof) else {
            self.confirm_live(&token).await?;
            let description = "an mTLS call has no signature, so it needs a `Call-Nonce` or `Idempotency-Key` header";
            return Err(Refusal::invalid_request(description));
        };
        if let Some(payload) = payload {
            // RFC 9635 §7.3.4: the payload is the content, and is JSON.
            request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            request.headers.insert(CONTENT_LENGTH, payload.len().into());
            content = payload;
        }
        Ok((self.admit(token, ids, &content).await?, content))
    }

    /// Checks a request that reserves nothing, such as a listing. The token is live as of now.
    pub async fn inspect(&self, request: &Parts, body: &[u8]) -> Result<Arc<ActiveToken>, Refusal> {
        let (token, proof, _) = self.verify(request, body, false).await?;
        match self.0.reads.admit(&proof, clock::now()) {
            Ok(()) => Ok(token.active),
            Err(error @ proof::ReplayError::Replayed) => Err(Refusal::new(RefusalCode::DuplicateCall, error)),
            Err(error) => Err(Refusal::new(RefusalCode::IntrospectionFailed, error)),
        }
    }

    /// Verifies a request's key proof. Also returns the payload of an attached JWS.
    async fn verify(
        &self,
        request: &Parts,
        body: &[u8],
        use_cache: bool,
    ) -> Result<(KnownToken, VerifiedKey, Option<Bytes>), Refusal> {
        let target_uri = self.0.public_url.target_uri(&request.uri);
        let signed = SignedRequest {
            certificate: request.extensions.get(),
            ..SignedRequest::new(&request.method, &target_uri, &request.headers, body)
        };
        let token = signed
            .gnap_token()
            .map_err(|error| Refusal::new(RefusalCode::InvalidToken, error))?
            .ok_or_else(|| Refusal::new(RefusalCode::InvalidToken, "send a token as `Authorization: GNAP <token>`"))?;
        let token = self.look_up(token, use_cache).await?;
        let Some(key) = &token.active.key else {
            return Err(Refusal::new(RefusalCode::InvalidToken, "this service takes no bearer token"));
        };
        match prove(signed, key) {
            Ok((proof, payload)) => Ok((token, proof, payload)),
            Err(error) => self.confirm_live(&token).await.and(Err(Refusal::new(RefusalCode::InvalidSignature, error))),
        }
    }
}

/// The ids of a request with a key proof. `None` for an mTLS call that has nothing to make it work once.
fn request_ids(request: &Parts, token: &ActiveToken, proof: &VerifiedKey) -> Option<RequestIds> {
    let header = |name| request.headers.get(name).filter(|value| !value.is_empty());
    // Only `httpsig` can sign a header. With the other methods it is TLS that protects this one.
    let is_vouched_for = match token.key.as_ref()?.proof_method() {
        ProofMethod::HttpSig => proof.covers(IDEMPOTENCY_KEY),
        _ => header(IDEMPOTENCY_KEY).is_some(),
    };
    let idempotency_key = is_vouched_for.then(|| {
        let lines: Vec<_> = request.headers.get_all(IDEMPOTENCY_KEY).iter().map(HeaderValue::as_bytes).collect();
        // Joined as the signature joins them (RFC 9421 §2.1).
        proof::digest(&lines.join(&b", "[..]))
    });
    let mut signatures = proof.replay_ids().iter().map(ToString::to_string);
    // An mTLS call has no signature to spend, so its nonce or its key makes it work once.
    let of_nonce =
        |nonce: &HeaderValue| proof::digest(&[token.root_grant.as_bytes(), b"\n", nonce.as_bytes()].concat());
    let first = signatures.next().or_else(|| header(CALL_NONCE).map(of_nonce));
    let key_is_nonce = first.is_none();
    let proof = first.or_else(|| is_vouched_for.then(crate::random::id))?;
    Some(RequestIds { proof, other_proofs: signatures.collect(), idempotency_key, key_is_nonce })
}

fn prove(signed: SignedRequest<'_>, key: &BoundKey) -> Result<(VerifiedKey, Option<Bytes>), ProofError> {
    let is_attached =
        key.proof_method() == ProofMethod::Jws && !signed.body.is_empty() && proof::is_attached_jws(signed.headers);
    let content = is_attached.then(|| proof::attached_content(signed.body)).transpose()?;
    let signed = content.as_ref().map_or(signed, |body| SignedRequest { attached: Some(signed.body), body, ..signed });
    Ok((signed.verify(key, clock::now(), MAX_CLOCK_SKEW)?, content.map(Bytes::from)))
}
