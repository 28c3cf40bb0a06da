//! X.509 certificates, as carriers of a public key (RFC 9635 §7.1).

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pki_types::CertificateDer;

use super::{Algorithm, KeyError, PublicKey, base64url, digest};

const MAX_DER_BYTES: usize = 16 << 10;

// What precedes the point in a `SubjectPublicKeyInfo` (RFC 8410 §4, RFC 5480 §2). DER has one spelling for each.
const ED25519: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const P256: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00\x04";
const P384: &[u8] = b"\x30\x76\x30\x10\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x05\x2b\x81\x04\x00\x22\x03\x62\x00\x04";

/// A certificate, of which only the key counts: issuer, names and dates play no part (RFC 9635 §7.3.2).
///
/// Among a request's extensions, it is the certificate whose key the caller proved in the TLS handshake.
#[derive(Clone, derive_more::Debug)]
#[debug("Certificate({:?})", self.thumbprint())]
pub struct Certificate(Arc<Inner>);

struct Inner {
    der: Vec<u8>,
    thumbprint: String,
    key: PublicKey,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        if der.len() > MAX_DER_BYTES {
            return Err(KeyError::InvalidCertificate(format!("it is longer than {MAX_DER_BYTES} bytes")));
        }
        // The parser of the TLS handshake, so that the key found here is the key that was proved there.
        let wrapped = CertificateDer::from(der);
        let parsed = webpki::EndEntityCert::try_from(&wrapped)
            .map_err(|error| KeyError::InvalidCertificate(format!("it is not X.509 version 3 ({error})")))?;
        let key = key_of(&parsed.subject_public_key_info())?;
        Ok(Self(Arc::new(Inner { der: der.to_vec(), thumbprint: digest(der), key })))
    }

    /// Reads the first certificate of a PEM text, or bare base64. White space is ignored (RFC 7468 §2).
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let inside = text.split_once("-----BEGIN CERTIFICATE-----").map_or(text, |(_, rest)| rest);
        let inside = inside.split_once("-----END CERTIFICATE-----").map_or(inside, |(inside, _)| inside);
        let der = STANDARD.decode(inside.split_ascii_whitespace().collect::<String>());
        Self::from_der(&der.map_err(|_| KeyError::InvalidCertificate("it is not PEM or base64".into()))?)
    }

    pub fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The value of a key's `cert` member.
    pub fn to_base64(&self) -> String {
        STANDARD.encode(self.der())
    }

    /// The value of a key's `cert#S256` member (RFC 8705 §3.1).
    pub fn thumbprint(&self) -> &str {
        &self.0.thumbprint
    }

    /// Its key, whose `kid` is its RFC 7638 thumbprint. An RSA key has the algorithm RS256.
    pub fn key(&self) -> &PublicKey {
        &self.0.key
    }
}

fn key_of(info: &[u8]) -> Result<PublicKey, KeyError> {
    let coordinates = |point: &[u8]| {
        let (x, y) = point.split_at(point.len() / 2);
        vec![("x", base64url(x)), ("y", base64url(y))]
    };
    let (algorithm, numbers) = if let Some(point) = info.strip_prefix(ED25519) {
        (Algorithm::Ed25519, vec![("x", base64url(point))])
    } else if let Some(point) = info.strip_prefix(P256) {
        (Algorithm::Es256, coordinates(point))
    } else if let Some(point) = info.strip_prefix(P384) {
        (Algorithm::Es384, coordinates(point))
    } else {
        let key = aws_lc_rs::rsa::PublicKey::from_der(info)
            .map_err(|_| KeyError::InvalidCertificate("its key is not Ed25519, P-256, P-384 or RSA".into()))?;
        let (n, e) = (key.modulus(), key.exponent());
        let (n, e) = (n.big_endian_without_leading_zero(), e.big_endian_without_leading_zero());
        (Algorithm::Rs256, vec![("n", base64url(n)), ("e", base64url(e))])
    };
    PublicKey::from_jwk(&super::public_key::named_by_thumbprint(algorithm, &numbers)?)
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.thumbprint() == other.thumbprint()
    }
}

impl Eq for Certificate {}
