//! Keys, and proofs that a request comes from the holder of one (RFC 9635 §7).
//!
//! Nothing here does I/O or reads a clock: the time is an argument.
//!
//! ```
//! use agnap::proof::{Algorithm, BoundKey, PrivateKey, SignedRequest, sign_request};
//! use http::{HeaderMap, Method};
//! use time::{Duration, OffsetDateTime};
//!
//! let key = PrivateKey::generate(Algorithm::Ed25519)?;
//! let (target_uri, body, now) = ("https://as.example/gnap", b"{}", OffsetDateTime::now_utc());
//! let mut headers = HeaderMap::new();
//! sign_request(&key, &Method::POST, target_uri, &mut headers, body, now, Some("a-random-nonce"))?;
//!
//! let request = SignedRequest::new(&Method::POST, target_uri, &headers, body);
//! let verified = request.verify(&BoundKey::httpsig(key.public().clone()), now, Duration::minutes(2))?;
//! assert!(verified.covers("content-digest"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod algorithm;
mod bound_key;
mod certificate;
mod error;
mod httpsig;
pub mod jwe;
mod jwk;
pub mod jws;
mod jws_proof;
mod methods;
mod private_key;
mod public_key;
mod replay;
mod request;
mod verified;

use aws_lc_rs::digest::SHA256;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub use algorithm::Algorithm;
pub use bound_key::{BoundKey, ProofMethod, StatedKey};
pub use certificate::Certificate;
pub use error::{KeyError, ProofError};
pub use httpsig::sign_request;
pub use jws_proof::{attached_content, is_attached_jws};
pub use private_key::PrivateKey;
pub use public_key::PublicKey;
pub use replay::{ReplayError, ReplayMemory};
pub use request::{Outgoing, SignedRequest};
pub use verified::{ReplayId, VerifiedKey, VerifiedRotation};

/// The SHA-256 hash of `bytes`.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, bytes).as_ref());
    hash
}

/// `bytes` in base64url without padding.
pub fn base64url(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// `bytes` in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The SHA-256 hash of `bytes`, in base64url.
pub fn digest(bytes: &[u8]) -> String {
    base64url(&sha256(bytes))
}

/// Decodes base64url. Refuses padding and stray trailing bits, so that a value has one spelling.
pub(crate) fn from_base64url(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text).ok()
}

/// The sender's own text, cut to a length that an error may repeat.
fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", text.split_at(end).0),
        None => text.to_owned(),
    }
}
