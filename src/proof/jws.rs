//! Compact JSON Web Signatures (RFC 7515), for assertions, attestations, receipts and checkpoints.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{Algorithm, KeyError, PrivateKey, PublicKey, base64url, excerpt, from_base64url};

/// A JWS that cannot be made, read or trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JwsError {
    #[error("a compact JWS is three base64url parts without padding, joined by dots")]
    Malformed,
    #[error("the JWS header must be a JSON object with the string \"alg\" and no repeated member")]
    MalformedHeader,
    #[error("the JWS header has \"crit\", but no extension is supported; remove it")]
    Critical,
    #[error("the JWS header's \"alg\" is {found:?}, but the key that must sign it uses {expected}")]
    WrongAlgorithm { expected: Algorithm, found: String },
    #[error("the JWS header needs \"typ\": \"{expected}\"")]
    WrongType { expected: String },
    #[error("the JWS signature does not verify with the key whose thumbprint is {thumbprint}")]
    BadSignature { thumbprint: String },
    #[error("the claims cannot be written as JSON: {0}")]
    Claims(String),
    #[error(transparent)]
    Key(#[from] KeyError),
}

/// Signs `claims` as JSON, under a header with `typ` and the key's `alg` and `kid`.
pub fn sign(key: &PrivateKey, typ: &str, claims: &impl Serialize) -> Result<String, JwsError> {
    sign_bytes(key, typ, json!({}), &to_payload(claims)?)
}

/// As [`sign`], with the public key in the header (RFC 7515 §4.1.3), for a reader that may not know it yet.
pub fn sign_with_jwk(key: &PrivateKey, typ: &str, claims: &impl Serialize) -> Result<String, JwsError> {
    sign_bytes(key, typ, json!({"jwk": key.public()}), &to_payload(claims)?)
}

fn to_payload(claims: &impl Serialize) -> Result<Vec<u8>, JwsError> {
    serde_json::to_vec(claims).map_err(|error| JwsError::Claims(error.to_string()))
}

/// Signs any payload, under `header` with `typ` and the key's `alg` and `kid` added.
pub(super) fn sign_bytes(key: &PrivateKey, typ: &str, mut header: Value, payload: &[u8]) -> Result<String, JwsError> {
    let own = [("alg", key.public().alg()), ("kid", key.public().kid()), ("typ", typ)];
    let members = header.as_object_mut().ok_or(JwsError::MalformedHeader)?;
    members.extend(own.map(|(member, text)| (member.to_owned(), text.into())));
    let signed = format!("{}.{}", base64url(header.to_string().as_bytes()), base64url(payload));
    let signature = key.sign(signed.as_bytes())?;
    Ok(format!("{signed}.{}", base64url(&signature)))
}

/// A well-formed JWS whose signature is still to be checked.
pub struct Unverified<'a> {
    signed: &'a str,
    header: Header,
    header_json: Vec<u8>,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    #[serde(default, deserialize_with = "is_present")]
    crit: bool,
}

fn is_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| true)
}

impl<'a> Unverified<'a> {
    /// Takes a compact JWS apart.
    pub fn parse(compact: &'a str) -> Result<Self, JwsError> {
        let (signed, signature) = compact.rsplit_once('.').ok_or(JwsError::Malformed)?;
        let (header, payload) = signed.split_once('.').ok_or(JwsError::Malformed)?;
        let decode = |part| from_base64url(part).ok_or(JwsError::Malformed);
        let (header, payload, signature) = (decode(header)?, decode(payload)?, decode(signature)?);
        // serde would also fill a struct from an array.
        if !header.trim_ascii_start().starts_with(b"{") {
            return Err(JwsError::MalformedHeader);
        }
        let known = serde_json::from_slice(&header).map_err(|_| JwsError::MalformedHeader)?;
        Ok(Self { signed, header: known, header_json: header, payload, signature })
    }

    /// The header's `kid`, for choosing a key.
    pub fn kid(&self) -> Option<&str> {
        self.header.kid.as_deref()
    }

    /// The payload, for choosing a key. Nobody vouches for it yet.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    pub(super) fn into_payload(self) -> Vec<u8> {
        self.payload
    }

    pub(crate) fn alg(&self) -> &str {
        &self.header.alg
    }

    /// Further members of the header.
    pub(crate) fn header<T: DeserializeOwned>(&self) -> Result<T, JwsError> {
        serde_json::from_slice(&self.header_json).map_err(|_| JwsError::MalformedHeader)
    }

    /// All but the signature. It has one spelling, and only the signer can change it.
    pub(super) fn signing_input(&self) -> &str {
        self.signed
    }

    /// Whether `typ` is this media type, whose "application/" may be left out (RFC 7515 §4.1.9).
    pub(super) fn has_type(&self, typ: &str) -> bool {
        let found = self.header.typ.as_deref().map(|found| found.strip_prefix("application/").unwrap_or(found));
        found.is_some_and(|found| found.eq_ignore_ascii_case(typ))
    }

    /// The payload, if `key` signed it with its own algorithm as a JWS of type `typ`.
    pub fn verify(&self, key: &PublicKey, typ: &str) -> Result<&[u8], JwsError> {
        self.verify_as(key, Some(typ))
    }

    /// Verifies without regard to `typ`, since an ID token has none of its own.
    #[cfg(feature = "server")]
    pub(crate) fn verify_any_type(&self, key: &PublicKey) -> Result<&[u8], JwsError> {
        self.verify_as(key, None)
    }

    fn verify_as(&self, key: &PublicKey, typ: Option<&str>) -> Result<&[u8], JwsError> {
        let header = &self.header;
        if header.crit {
            return Err(JwsError::Critical);
        }
        if header.alg.parse() != Ok(key.algorithm()) {
            return Err(JwsError::WrongAlgorithm { expected: key.algorithm(), found: excerpt(&header.alg) });
        }
        if let Some(typ) = typ.filter(|typ| !self.has_type(typ)) {
            return Err(JwsError::WrongType { expected: typ.to_owned() });
        }
        if !key.verifies(self.signed.as_bytes(), &self.signature) {
            return Err(JwsError::BadSignature { thumbprint: key.thumbprint().to_owned() });
        }
        Ok(&self.payload)
    }
}
