//! The `Content-Digest` header (RFC 9530).

use aws_lc_rs::digest::{Digest, SHA256, SHA512, digest};
use http::HeaderValue;
use sfv::{Item, ListEntry};

use super::{CONTENT_DIGEST, field};
use crate::proof::{ProofError, SignedRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DigestAlgorithm {
    Sha256,
    Sha512,
}

impl DigestAlgorithm {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|algorithm| algorithm.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha-256",
            Self::Sha512 => "sha-512",
        }
    }

    fn hash(self, body: &[u8]) -> Digest {
        match self {
            Self::Sha256 => digest(&SHA256, body),
            Self::Sha512 => digest(&SHA512, body),
        }
    }

    pub fn header(self, body: &[u8]) -> Result<HeaderValue, ProofError> {
        let hash = ListEntry::Item(Item::new(self.hash(body).as_ref().to_vec()));
        field::single_member(CONTENT_DIGEST.as_str(), self.name(), &hash)
    }

    pub fn check(self, request: &SignedRequest<'_>) -> Result<(), ProofError> {
        // A digest without content is checked too, or a signed request could be stripped of its body.
        if request.body.is_empty() && !request.headers.contains_key(CONTENT_DIGEST) {
            return Ok(());
        }
        let digests = field::dictionary(request.headers, CONTENT_DIGEST.as_str())?;
        match field::bytes(&digests, self.name()) {
            Some(stated) if stated == self.hash(request.body).as_ref() => Ok(()),
            Some(_) => Err(ProofError::DigestMismatch { length: request.body.len() }),
            None => Err(ProofError::MissingDigest { algorithm: self.name() }),
        }
    }
}
