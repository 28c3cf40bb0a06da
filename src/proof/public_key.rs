//! Public keys: strict import from a JWK, thumbprints and signature checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::signature::{self as lc, ParsedPublicKey, RsaParameters, RsaPublicKeyComponents, VerificationAlgorithm};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::jwk::Jwk;
use super::{Algorithm, KeyError, digest};

const PRIVATE_MEMBERS: [&str; 8] = ["d", "p", "q", "dp", "dq", "qi", "oth", "k"];
const MAX_KID_BYTES: usize = 256;

/// A public key with its `kid` and algorithm. It serializes as a JWK.
///
/// Two keys are equal when their key material is, whatever their `kid`.
#[derive(Clone, derive_more::Debug)]
#[debug("PublicKey({}, {:?}, {})", self.alg(), self.kid(), self.thumbprint())]
pub struct PublicKey(Arc<Inner>);

struct Inner {
    algorithm: Algorithm,
    kid: String,
    thumbprint: String,
    members: BTreeMap<&'static str, String>,
    material: Material,
}

impl PublicKey {
    /// Reads a public JWK, which needs `alg` and `kid` (RFC 9635 §7.1).
    pub fn from_jwk(jwk: &Value) -> Result<Self, KeyError> {
        let jwk = Jwk::new(jwk)?;
        match PRIVATE_MEMBERS.into_iter().find(|member| jwk.has(member)) {
            Some(member) => Err(KeyError::PrivateMember(member)),
            None => Self::from_public_members(jwk),
        }
    }

    pub(super) fn from_public_members(jwk: Jwk<'_>) -> Result<Self, KeyError> {
        let alg = jwk.text("alg")?;
        let algorithm: Algorithm = alg.parse()?;
        let kid = jwk.text("kid")?;
        if !(1..=MAX_KID_BYTES).contains(&kid.len()) || sfv::StringRef::from_str(kid).is_err() {
            return Err(KeyError::InvalidKid);
        }
        let (kty, crv) = algorithm.key_type();
        for (member, expected) in [("kty", Some(kty)), ("crv", crv), ("use", jwk.has("use").then_some("sig"))] {
            if let Some(expected) = expected
                && jwk.text(member)? != expected
            {
                return Err(KeyError::WrongMember { member, expected, algorithm });
            }
        }
        let material = Material::read(jwk, algorithm)?;
        let mut members = BTreeMap::new();
        for &member in thumbprint_members(algorithm) {
            members.insert(member, jwk.text(member)?.to_owned());
        }
        // RFC 7638 §3: the required members, sorted, without whitespace.
        let thumbprint = digest(&serde_json::to_vec(&members).map_err(|_| KeyError::Crypto)?);
        members.extend([("alg", alg.to_owned()), ("kid", kid.to_owned())]);
        Ok(Self(Arc::new(Inner { algorithm, kid: kid.to_owned(), thumbprint, members, material })))
    }

    /// The key as a JWK.
    pub fn to_jwk(&self) -> Value {
        self.0.members.iter().map(|(member, value)| (*member, value.as_str())).collect()
    }

    /// The SHA-256 thumbprint (RFC 7638), which identifies the key. A `kid` does not: its sender chooses it.
    pub fn thumbprint(&self) -> &str {
        &self.0.thumbprint
    }

    /// The JWK's `kid`.
    pub fn kid(&self) -> &str {
        &self.0.kid
    }

    /// The one algorithm that this key is used with.
    pub fn algorithm(&self) -> Algorithm {
        self.0.algorithm
    }

    /// Whether `signature` is this key's over `message`. An ECDSA signature is `r` and `s` side by side.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.material.key.verify_sig(message, signature).is_ok()
    }

    /// The same material for another algorithm, which only an RSA key has.
    pub(super) fn with_algorithm(&self, algorithm: Algorithm) -> Result<Self, KeyError> {
        let mut members = self.0.members.clone();
        members.insert("alg", algorithm.jws_name().to_owned());
        Self::from_jwk(&members.into_iter().collect())
    }

    /// `alg` as the JWK spells it.
    pub(super) fn alg(&self) -> &str {
        self.0.members.get("alg").map_or(self.0.algorithm.jws_name(), String::as_str)
    }

    pub(super) fn signature_len(&self) -> usize {
        self.0.material.signature_len
    }

    /// The encoded point of an Ed25519 or ECDSA key.
    pub(super) fn point(&self) -> &[u8] {
        self.0.material.key.as_ref()
    }
}

fn thumbprint_members(algorithm: Algorithm) -> &'static [&'static str] {
    match algorithm {
        Algorithm::Ed25519 => &["crv", "kty", "x"],
        Algorithm::Es256 | Algorithm::Es384 => &["crv", "kty", "x", "y"],
        Algorithm::Rs256 | Algorithm::Ps256 | Algorithm::Ps512 => &["e", "kty", "n"],
    }
}

struct Material {
    key: ParsedPublicKey,
    signature_len: usize,
}

impl Material {
    fn read(jwk: Jwk<'_>, algorithm: Algorithm) -> Result<Self, KeyError> {
        let on_curve = |curve: &'static dyn VerificationAlgorithm, point: Vec<u8>, signature_len| {
            let key = ParsedPublicKey::new(curve, point).map_err(|_| KeyError::InvalidMaterial(algorithm))?;
            Ok(Self { key, signature_len })
        };
        match algorithm {
            Algorithm::Ed25519 => on_curve(&lc::ED25519, edwards_point(jwk)?, 64),
            Algorithm::Es256 => on_curve(&lc::ECDSA_P256_SHA256_FIXED, uncompressed_point(jwk, 32)?, 64),
            Algorithm::Es384 => on_curve(&lc::ECDSA_P384_SHA384_FIXED, uncompressed_point(jwk, 48)?, 96),
            Algorithm::Rs256 => Self::rsa(jwk, algorithm, &lc::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::Ps256 => Self::rsa(jwk, algorithm, &lc::RSA_PSS_2048_8192_SHA256),
            Algorithm::Ps512 => Self::rsa(jwk, algorithm, &lc::RSA_PSS_2048_8192_SHA512),
        }
    }

    fn rsa(jwk: Jwk<'_>, algorithm: Algorithm, padding: &'static RsaParameters) -> Result<Self, KeyError> {
        let (n, e) = (jwk.integer("n")?, jwk.integer("e")?);
        let bits = n.len() * 8 - n.first().map_or(0, |byte| byte.leading_zeros() as usize);
        if !(2048..=8192).contains(&bits) {
            return Err(KeyError::RsaSize(bits));
        }
        // With an exponent of 1 anyone can sign; a long one makes each check slow.
        if e.len() > 4 || e == [1] || e.last().is_some_and(|byte| byte % 2 == 0) {
            return Err(KeyError::RsaExponent);
        }
        let signature_len = n.len();
        let key = RsaPublicKeyComponents { n, e }.to_parsed_public_key(padding);
        Ok(Self { key: key.map_err(|_| KeyError::InvalidMaterial(algorithm))?, signature_len })
    }
}

fn uncompressed_point(jwk: Jwk<'_>, size: usize) -> Result<Vec<u8>, KeyError> {
    Ok([vec![4], jwk.sized("x", size)?, jwk.sized("y", size)?].concat())
}

/// The point of an Ed25519 key. The library would take unreduced and small-order ones.
fn edwards_point(jwk: Jwk<'_>) -> Result<Vec<u8>, KeyError> {
    // Numbers of 255 bits, as their high and low halves.
    const PRIME: (u128, u128) = (u128::MAX >> 1, u128::MAX - 18);
    const SMALL_ORDER_Y: [(u128, u128); 5] = [
        (0, 0),
        (0, 1),
        (PRIME.0, PRIME.1 - 1),
        (0x05fc536d880238b13933c6d305acdfd5, 0xf098eff289f4c345b027b2c28f95e826),
        (0x7a03ac9277fdc74ec6cc392cfa53202a, 0x0f67100d760b3cba4fd84d3d706a17c7),
    ];
    let point = jwk.sized("x", 32)?;
    let ([low, high], _) = point.as_chunks::<16>() else {
        return Err(KeyError::InvalidMaterial(Algorithm::Ed25519));
    };
    // RFC 8032 §5.1.2: y in little-endian order, with the sign of x in the top bit.
    let y = (u128::from_le_bytes(*high) & (u128::MAX >> 1), u128::from_le_bytes(*low));
    if y >= PRIME {
        Err(KeyError::NotCanonical("x"))
    } else if SMALL_ORDER_Y.contains(&y) {
        Err(KeyError::SmallOrder)
    } else {
        Ok(point)
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.thumbprint() == other.thumbprint()
    }
}

impl Eq for PublicKey {}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.members.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_jwk(&Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// The JWK with these base64url members, and its thumbprint as `kid`.
pub(super) fn named_by_thumbprint(algorithm: Algorithm, numbers: &[(&str, String)]) -> Result<Value, KeyError> {
    let (kty, crv) = algorithm.key_type();
    let with_kid = |kid: &str| -> Value {
        let names = [("kty", Some(kty)), ("crv", crv), ("alg", Some(algorithm.jws_name())), ("kid", Some(kid))];
        let names = names.into_iter().filter_map(|(member, name)| Some((member, name?)));
        numbers.iter().map(|(member, text)| (*member, text.as_str())).chain(names).collect()
    };
    let unnamed = PublicKey::from_public_members(Jwk::new(&with_kid("unnamed"))?)?;
    Ok(with_kid(unnamed.thumbprint()))
}
