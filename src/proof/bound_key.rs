//! A key together with the method by which its holder proves it (RFC 9635 §7.1).

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{KeyError, PublicKey, excerpt, httpsig};

/// The key object of RFC 9635 §7.1: `{"proof": …, "jwk": …}`.
///
/// Two are equal when both key and proof are. To ask only whether the holder is the same, compare thumbprints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundKey {
    key: PublicKey,
    pub(super) proof: Proof,
}

/// A proof method (§7.3) with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(super) enum Proof {
    HttpSig(httpsig::Settings),
}

impl BoundKey {
    /// Reads a key object. `proof` is a method's name, or an object with `method` and its parameters.
    pub fn from_json(value: &Value) -> Result<Self, KeyError> {
        let proof = value.get("proof").ok_or(KeyError::NotAKeyObject)?;
        let method = proof.get("method").unwrap_or(proof).as_str().ok_or(KeyError::NotAKeyObject)?;
        if let Some(format) = ["cert", "cert#S256"].into_iter().find(|format| value.get(format).is_some()) {
            return Err(KeyError::UnsupportedFormat(format));
        }
        let key = PublicKey::from_jwk(value.get("jwk").ok_or(KeyError::NotAKeyObject)?)?;
        let proof = match method {
            httpsig::METHOD => Proof::HttpSig(httpsig::Settings::from_json(proof, key.algorithm())?),
            other => return Err(KeyError::UnsupportedProof(excerpt(other))),
        };
        Ok(Self { key, proof })
    }

    /// `key`, proved by HTTP message signatures with SHA-256 content digests.
    pub fn httpsig(key: PublicKey) -> Self {
        Self { key, proof: Proof::HttpSig(httpsig::Settings::Implied) }
    }

    /// The key itself.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// The key's thumbprint (RFC 7638).
    pub fn thumbprint(&self) -> &str {
        self.key.thumbprint()
    }

    /// The registered name of the proof method.
    pub fn method(&self) -> &'static str {
        match self.proof {
            Proof::HttpSig(_) => httpsig::METHOD,
        }
    }
}

impl Serialize for BoundKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("BoundKey", 2)?;
        object.serialize_field("proof", &self.proof)?;
        object.serialize_field("jwk", &self.key)?;
        object.end()
    }
}

impl<'de> Deserialize<'de> for BoundKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
