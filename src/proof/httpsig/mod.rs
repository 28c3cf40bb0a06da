//! The `httpsig` proof method (RFC 9635 §7.3.1), on HTTP message signatures (RFC 9421).

mod base;
mod content_digest;
mod field;
mod sign;
mod verify;

use http::HeaderName;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use self::content_digest::DigestAlgorithm;
pub use self::sign::sign_request;
pub(super) use self::sign::sign_rotation;
pub(super) use self::verify::{verify, verify_rotation};
use super::{Algorithm, KeyError};

pub(super) const METHOD: &str = "httpsig";
const TAG: &str = "gnap";
const ROTATION_TAG: &str = "gnap-rotate";
/// The fields in which the new key of a rotation signs the old key's members (§7.3.1.1).
const COUNTERSIGNED: [&str; 2] = ["signature", "signature-input"];

const CONTENT_DIGEST: HeaderName = HeaderName::from_static("content-digest");
const SIGNATURE: HeaderName = HeaderName::from_static("signature");
const SIGNATURE_INPUT: HeaderName = HeaderName::from_static("signature-input");

/// The method's parameters, in the form in which the client gave them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settings {
    /// The string form: the key's algorithm, and SHA-256.
    Implied,
    /// The object form.
    Stated { alg: &'static str, digest: DigestAlgorithm },
}

impl Settings {
    pub(super) fn from_json(proof: &Value, algorithm: Algorithm) -> Result<Self, KeyError> {
        if proof.is_string() {
            return Ok(Self::Implied);
        }
        let text = |member| proof.get(member).and_then(Value::as_str);
        let needs = |member, expected| KeyError::ProofMember { member, expected };
        let alg = match algorithm.httpsig_name() {
            Some(name) if text("alg") == Some(name) => name,
            Some(name) => return Err(needs("alg", format!("\"{name}\", to match the {algorithm} key"))),
            None => return Err(needs("alg", format!("a name from RFC 9421, which has none for {algorithm}"))),
        };
        let digest = text("content-digest-alg")
            .and_then(DigestAlgorithm::from_name)
            .ok_or_else(|| needs("content-digest-alg", r#""sha-256" or "sha-512""#.to_owned()))?;
        Ok(Self::Stated { alg, digest })
    }

    pub(super) fn sha512(algorithm: Algorithm) -> Option<Self> {
        Some(Self::Stated { alg: algorithm.httpsig_name()?, digest: DigestAlgorithm::Sha512 })
    }

    fn digest(self) -> DigestAlgorithm {
        match self {
            Self::Implied => DigestAlgorithm::Sha256,
            Self::Stated { digest, .. } => digest,
        }
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Implied => serializer.serialize_str(METHOD),
            Self::Stated { alg, digest } => {
                json!({ "method": METHOD, "alg": alg, "content-digest-alg": digest.name() }).serialize(serializer)
            }
        }
    }
}
