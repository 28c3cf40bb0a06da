//! A key together with the method by which its holder proves it (RFC 9635 §7.1).

use std::str::FromStr;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};

use super::{Algorithm, Certificate, KeyError, PublicKey, excerpt, from_base64url, httpsig};

const THUMBPRINT_FORMAT: &str = "cert#S256";

/// A way to prove a key (RFC 9635 §7.3). It parses from, and displays as, its registered name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display("{}", self.name())]
pub enum ProofMethod {
    /// An HTTP message signature.
    #[default]
    HttpSig,
    /// A JWS in the `Detached-JWS` header.
    Jwsd,
    /// A JWS around the content.
    Jws,
    /// A TLS client certificate.
    Mtls,
}

impl ProofMethod {
    pub const ALL: [Self; 4] = [Self::HttpSig, Self::Jwsd, Self::Jws, Self::Mtls];

    pub fn name(self) -> &'static str {
        match self {
            Self::HttpSig => httpsig::METHOD,
            Self::Jwsd => "jwsd",
            Self::Jws => "jws",
            Self::Mtls => "mtls",
        }
    }
}

impl FromStr for ProofMethod {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        let method = Self::ALL.into_iter().find(|method| method.name() == name);
        method.ok_or_else(|| KeyError::UnsupportedProof(excerpt(name)))
    }
}

/// The key object of RFC 9635 §7.1: `proof`, with `jwk` or `cert`.
///
/// Two are equal when key, format and proof are. To ask only whether the holder is the same, compare thumbprints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundKey {
    key: PublicKey,
    certificate: Option<Certificate>,
    method: ProofMethod,
    /// The method's parameters, which only `httpsig` has.
    pub(super) settings: httpsig::Settings,
}

impl BoundKey {
    /// Reads a key object. `proof` is a method's name, or an object with `method` and its parameters.
    pub fn from_json(value: &Value) -> Result<Self, KeyError> {
        StatedKey::from_json(value)?.resolve(|_| None)
    }

    /// `key` as a JWK.
    pub fn new(key: PublicKey, method: ProofMethod) -> Self {
        Self { key, certificate: None, method, settings: httpsig::Settings::Implied }
    }

    /// `key`, proved by HTTP message signatures with SHA-256 content digests.
    pub fn httpsig(key: PublicKey) -> Self {
        Self::new(key, ProofMethod::HttpSig)
    }

    /// As [`Self::httpsig`], with SHA-512. `None` if RFC 9421 has no name for the key's algorithm.
    pub fn httpsig_sha512(key: PublicKey) -> Option<Self> {
        Some(Self { settings: httpsig::Settings::sha512(key.algorithm())?, ..Self::httpsig(key) })
    }

    /// The key in `certificate`.
    pub fn certified(certificate: Certificate, method: ProofMethod) -> Self {
        let key = certificate.key().clone();
        Self { certificate: Some(certificate), ..Self::new(key, method) }
    }

    fn with_parameters(mut self, proof: &Value) -> Result<Self, KeyError> {
        if self.method == ProofMethod::HttpSig {
            let stated = proof.get("alg").and_then(Value::as_str);
            self.key =
                self.key_for(Algorithm::ALL.into_iter().find(|alg| stated.is_some() && alg.httpsig_name() == stated));
            self.settings = httpsig::Settings::from_json(proof, self.key.algorithm())?;
        }
        Ok(self)
    }

    /// The key to verify with. A JWK names its one algorithm. An RSA certificate does not, and takes the signer's choice.
    pub(super) fn key_for(&self, chosen: Option<Algorithm>) -> PublicKey {
        let open = |chosen: &Algorithm| self.certificate.is_some() && *chosen != self.key.algorithm();
        chosen.filter(open).and_then(|chosen| self.key.with_algorithm(chosen).ok()).unwrap_or_else(|| self.key.clone())
    }

    /// The key itself.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// The certificate that the key came in, unless it came as a JWK.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_ref()
    }

    /// The `kid` that a signature must name. A certificate has none.
    pub(super) fn required_kid(&self) -> Option<&str> {
        self.certificate.is_none().then(|| self.key.kid())
    }

    /// The key's thumbprint (RFC 7638), which is the same in every format.
    pub fn thumbprint(&self) -> &str {
        self.key.thumbprint()
    }

    pub fn proof_method(&self) -> ProofMethod {
        self.method
    }

    /// The registered name of the proof method.
    pub fn method(&self) -> &'static str {
        self.method.name()
    }

    /// Whether both have the same proof method and parameters.
    pub fn is_proved_like(&self, other: &Self) -> bool {
        (self.method, self.settings) == (other.method, other.settings)
    }
}

impl Serialize for BoundKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("BoundKey", 2)?;
        match self.method {
            ProofMethod::HttpSig => object.serialize_field("proof", &self.settings)?,
            method => object.serialize_field("proof", &method)?,
        }
        match &self.certificate {
            Some(certificate) => object.serialize_field("cert", &certificate.to_base64())?,
            None => object.serialize_field("jwk", &self.key)?,
        }
        object.end()
    }
}

impl<'de> Deserialize<'de> for BoundKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A key object as a request states it. In the format `cert#S256` it holds no key, and the certificate must be found.
#[derive(Clone, Debug)]
pub struct StatedKey(Stated);

#[derive(Clone, Debug)]
enum Stated {
    Whole(BoundKey),
    Thumbprint { method: ProofMethod, proof: Value, thumbprint: String },
}

impl StatedKey {
    pub fn from_json(value: &Value) -> Result<Self, KeyError> {
        let proof = value.get("proof").ok_or(KeyError::NotAKeyObject)?;
        let method = proof.get("method").unwrap_or(proof).as_str().ok_or(KeyError::NotAKeyObject)?.parse()?;
        let key = match (value.get("jwk"), value.get("cert"), value.get(THUMBPRINT_FORMAT)) {
            (Some(jwk), None, None) => BoundKey::new(PublicKey::from_jwk(jwk)?, method),
            (None, Some(pem), None) => {
                BoundKey::certified(Certificate::from_pem(pem.as_str().ok_or(KeyError::NotAKeyObject)?)?, method)
            }
            (None, None, Some(thumbprint)) => {
                let is_digest = |text: &&str| from_base64url(text).is_some_and(|bytes| bytes.len() == 32);
                let thumbprint = thumbprint.as_str().filter(is_digest).ok_or(KeyError::InvalidThumbprint)?;
                return Ok(Self(Stated::Thumbprint { method, proof: proof.clone(), thumbprint: thumbprint.into() }));
            }
            (None, None, None) => return Err(KeyError::NotAKeyObject),
            // RFC 9635 §11.35
            _ => return Err(KeyError::SeveralFormats),
        };
        key.with_parameters(proof).map(Self::from)
    }

    /// The value of `cert#S256`, if that is the format.
    pub fn certificate_thumbprint(&self) -> Option<&str> {
        match &self.0 {
            Stated::Whole(_) => None,
            Stated::Thumbprint { thumbprint, .. } => Some(thumbprint),
        }
    }

    /// The whole key. For `cert#S256`, `find` is asked for the certificate with that thumbprint.
    pub fn resolve(&self, find: impl FnOnce(&str) -> Option<Certificate>) -> Result<BoundKey, KeyError> {
        match &self.0 {
            Stated::Whole(key) => Ok(key.clone()),
            Stated::Thumbprint { method, proof, thumbprint } => {
                let found = find(thumbprint).filter(|certificate| certificate.thumbprint() == thumbprint);
                BoundKey::certified(found.ok_or(KeyError::UnknownCertificate)?, *method).with_parameters(proof)
            }
        }
    }
}

impl From<BoundKey> for StatedKey {
    fn from(key: BoundKey) -> Self {
        Self(Stated::Whole(key))
    }
}

impl Serialize for StatedKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Stated::Whole(key) => key.serialize(serializer),
            Stated::Thumbprint { proof, thumbprint, .. } => {
                json!({"proof": proof, THUMBPRINT_FORMAT: thumbprint}).serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for StatedKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
