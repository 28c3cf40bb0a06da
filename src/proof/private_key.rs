//! Private keys: generation, JWK import and export, and signing.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsBigEndian, AsDer};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPairComponents, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{self as lc, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair, RsaSignatureEncoding};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::Value;

use super::jwk::Jwk;
use super::public_key::named_by_thumbprint;
use super::{Algorithm, KeyError, PublicKey, base64url};

/// An RSA JWK's members, in the order of `RSAPrivateKey` (RFC 8017 §A.1.2).
const RSA_MEMBERS: [&str; 8] = ["n", "e", "d", "p", "q", "dp", "dq", "qi"];

/// A key that signs. `Debug` shows only its public half.
#[derive(Clone, derive_more::Debug)]
#[debug("PrivateKey({:?})", self.public())]
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    public: PublicKey,
    pair: Pair,
    jwk: Value,
}

enum Pair {
    Ed25519(Ed25519KeyPair),
    Ecdsa(EcdsaKeyPair),
    Rsa(RsaKeyPair, &'static RsaSignatureEncoding),
}

impl PrivateKey {
    /// Makes a new key, whose `kid` is its thumbprint. An RSA key has 2048 bits.
    pub fn generate(algorithm: Algorithm) -> Result<Self, KeyError> {
        let numbers = match algorithm {
            Algorithm::Ed25519 => {
                // RFC 8032 §5.1.5.
                let mut seed = [0; 32];
                getrandom::fill(&mut seed).map_err(|_| KeyError::Crypto)?;
                ed25519_numbers(Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| KeyError::Crypto)?)
            }
            Algorithm::Es256 => EcdsaKeyPair::generate(&lc::ECDSA_P256_SHA256_FIXED_SIGNING).and_then(ecdsa_numbers),
            Algorithm::Es384 => EcdsaKeyPair::generate(&lc::ECDSA_P384_SHA384_FIXED_SIGNING).and_then(ecdsa_numbers),
            Algorithm::Rs256 | Algorithm::Ps256 | Algorithm::Ps512 => {
                RsaKeyPair::generate(KeySize::Rsa2048).and_then(rsa_numbers)
            }
        };
        Self::from_jwk(&named_by_thumbprint(algorithm, &numbers.map_err(|_| KeyError::Crypto)?)?)
    }

    /// Reads the first private key of a PEM text. Its `kid` is its thumbprint, and an RSA key signs as RS256.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let der = PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| KeyError::NotPemKey)?;
        let der = der.secret_der();
        let (algorithm, numbers) = if let Ok(pair) = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der) {
            (Algorithm::Ed25519, ed25519_numbers(pair))
        } else if let Ok(pair) = EcdsaKeyPair::from_private_key_der(&lc::ECDSA_P256_SHA256_FIXED_SIGNING, der) {
            (Algorithm::Es256, ecdsa_numbers(pair))
        } else if let Ok(pair) = EcdsaKeyPair::from_private_key_der(&lc::ECDSA_P384_SHA384_FIXED_SIGNING, der) {
            (Algorithm::Es384, ecdsa_numbers(pair))
        } else {
            let pair = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der));
            (Algorithm::Rs256, rsa_numbers(pair.map_err(|_| KeyError::NotPemKey)?))
        };
        Self::from_jwk(&named_by_thumbprint(algorithm, &numbers.map_err(|_| KeyError::Crypto)?)?)
    }

    /// The key in PKCS #8 (RFC 5208), as TLS libraries take it.
    pub fn to_pkcs8(&self) -> Result<Vec<u8>, KeyError> {
        let der = match &self.0.pair {
            Pair::Ed25519(pair) => pair.to_pkcs8v1().map(|document| document.as_ref().to_vec()),
            Pair::Ecdsa(pair) => pair.to_pkcs8v1().map(|document| document.as_ref().to_vec()),
            Pair::Rsa(pair, _) => pair.as_der().map(|der| der.as_ref().to_vec()),
        };
        der.map_err(|_| KeyError::Crypto)
    }

    /// Reads a private JWK, which needs `alg` and `kid`. Its private and public members must belong together.
    pub fn from_jwk(value: &Value) -> Result<Self, KeyError> {
        let jwk = Jwk::new(value)?;
        let public = PublicKey::from_public_members(jwk)?;
        if !jwk.has("d") {
            return Err(KeyError::NotPrivate);
        }
        let ecdsa = |curve, size| -> Result<_, KeyError> {
            let secret = jwk.sized("d", size)?;
            Ok(EcdsaKeyPair::from_private_key_and_public_key(curve, &secret, public.point()).map(Pair::Ecdsa))
        };
        let rsa = |padding| -> Result<_, KeyError> {
            let components = KeyPairComponents {
                public_key: PublicKeyComponents { n: jwk.bytes("n")?, e: jwk.bytes("e")? },
                d: jwk.bytes("d")?,
                p: jwk.bytes("p")?,
                q: jwk.bytes("q")?,
                dP: jwk.bytes("dp")?,
                dQ: jwk.bytes("dq")?,
                qInv: jwk.bytes("qi")?,
            };
            Ok(RsaKeyPair::from_components(&components).map(|pair| Pair::Rsa(pair, padding)))
        };
        let pair = match public.algorithm() {
            Algorithm::Ed25519 => {
                Ed25519KeyPair::from_seed_and_public_key(&jwk.sized("d", 32)?, public.point()).map(Pair::Ed25519)
            }
            Algorithm::Es256 => ecdsa(&lc::ECDSA_P256_SHA256_FIXED_SIGNING, 32)?,
            Algorithm::Es384 => ecdsa(&lc::ECDSA_P384_SHA384_FIXED_SIGNING, 48)?,
            Algorithm::Rs256 => rsa(&lc::RSA_PKCS1_SHA256)?,
            Algorithm::Ps256 => rsa(&lc::RSA_PSS_SHA256)?,
            Algorithm::Ps512 => rsa(&lc::RSA_PSS_SHA512)?,
        };
        let pair = pair.map_err(|_| KeyError::InvalidMaterial(public.algorithm()))?;
        Ok(Self(Arc::new(Inner { public, pair, jwk: value.clone() })))
    }

    /// The key as a JWK, private members included.
    pub fn to_jwk(&self) -> Value {
        self.0.jwk.clone()
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        &self.0.public
    }

    /// Signs `message`. An ECDSA signature is `r` and `s` side by side, as JWS and RFC 9421 want it.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let signature = match &self.0.pair {
            Pair::Ed25519(pair) => pair.try_sign(message).map(|signature| signature.as_ref().to_vec()),
            Pair::Ecdsa(pair) => pair.sign(&SystemRandom::new(), message).map(|signature| signature.as_ref().to_vec()),
            Pair::Rsa(pair, padding) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(*padding, &SystemRandom::new(), message, &mut signature).map(|()| signature)
            }
        };
        signature.map_err(|_| KeyError::Crypto)
    }
}

/// The base64url members of a key's JWK.
type Numbers = Vec<(&'static str, String)>;

fn ed25519_numbers(pair: Ed25519KeyPair) -> Result<Numbers, Unspecified> {
    let seed = pair.seed()?.as_be_bytes()?;
    Ok(vec![("x", base64url(pair.public_key().as_ref())), ("d", base64url(seed.as_ref()))])
}

fn ecdsa_numbers(pair: EcdsaKeyPair) -> Result<Numbers, Unspecified> {
    let (_uncompressed, point) = pair.public_key().as_ref().split_first().ok_or(Unspecified)?;
    let (x, y) = point.split_at(point.len() / 2);
    let secret = pair.private_key().as_be_bytes()?;
    Ok(vec![("x", base64url(x)), ("y", base64url(y)), ("d", base64url(secret.as_ref()))])
}

/// The members of an RSA key. The library gives up its private numbers only inside PKCS #8 (RFC 5208 §5).
fn rsa_numbers(pair: RsaKeyPair) -> Result<Numbers, Unspecified> {
    let pkcs8 = pair.as_der()?;
    let key_info = der_values(pkcs8.as_ref()).next().ok_or(Unspecified)?;
    let private_key = der_values(key_info).nth(2).ok_or(Unspecified)?;
    let version_and_numbers = der_values(private_key).next().ok_or(Unspecified)?;
    let numbers = der_values(version_and_numbers).skip(1).map(|n| base64url(n.strip_prefix(&[0]).unwrap_or(n)));
    Ok(RSA_MEMBERS.into_iter().zip(numbers).collect())
}

/// The contents of consecutive DER values.
fn der_values(mut der: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = match der {
            [_tag, length @ ..=0x7f, rest @ ..] | [_tag, 0x81, length, rest @ ..] => (u16::from(*length), rest),
            [_tag, 0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length.into())?;
        der = rest;
        Some(contents)
    })
}
