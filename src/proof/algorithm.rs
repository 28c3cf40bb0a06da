//! The signature algorithms, and their names in JOSE and in HTTP message signatures.

use std::str::FromStr;

use super::{KeyError, excerpt};

/// A signature algorithm. It parses from, and displays as, its JWS name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}", self.jws_name())]
pub enum Algorithm {
    /// EdDSA on Curve25519. Its JWS name is `EdDSA` (RFC 8037) or `Ed25519` (RFC 9864).
    Ed25519,
    /// ECDSA on P-256 with SHA-256.
    Es256,
    /// ECDSA on P-384 with SHA-384.
    Es384,
    /// RSASSA-PKCS1-v1_5 with SHA-256.
    Rs256,
    /// RSASSA-PSS with SHA-256.
    Ps256,
    /// RSASSA-PSS with SHA-512.
    Ps512,
}

impl Algorithm {
    /// Every supported algorithm.
    pub const ALL: [Self; 6] = [Self::Ed25519, Self::Es256, Self::Es384, Self::Rs256, Self::Ps256, Self::Ps512];

    /// The value of `alg` in a JWK or a JWS.
    pub fn jws_name(self) -> &'static str {
        match self {
            // More libraries know the older of its two names.
            Self::Ed25519 => "EdDSA",
            Self::Es256 => "ES256",
            Self::Es384 => "ES384",
            Self::Rs256 => "RS256",
            Self::Ps256 => "PS256",
            Self::Ps512 => "PS512",
        }
    }

    /// The name in the HTTP Signature Algorithms registry (RFC 9421 §6.2), which lacks PS256.
    pub(super) fn httpsig_name(self) -> Option<&'static str> {
        match self {
            Self::Ed25519 => Some("ed25519"),
            Self::Es256 => Some("ecdsa-p256-sha256"),
            Self::Es384 => Some("ecdsa-p384-sha384"),
            Self::Rs256 => Some("rsa-v1_5-sha256"),
            Self::Ps256 => None,
            Self::Ps512 => Some("rsa-pss-sha512"),
        }
    }

    /// The `kty` and `crv` of its keys.
    pub(super) fn key_type(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Ed25519 => ("OKP", Some("Ed25519")),
            Self::Es256 => ("EC", Some("P-256")),
            Self::Es384 => ("EC", Some("P-384")),
            Self::Rs256 | Self::Ps256 | Self::Ps512 => ("RSA", None),
        }
    }
}

impl FromStr for Algorithm {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        if name == "Ed25519" {
            return Ok(Self::Ed25519);
        }
        Self::ALL
            .into_iter()
            .find(|algorithm| algorithm.jws_name() == name)
            .ok_or_else(|| KeyError::UnsupportedAlgorithm(excerpt(name)))
    }
}
