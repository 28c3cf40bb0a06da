//! Values that a client carries for us, and can neither read nor forge.

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::Service;
use crate::domain::{Cause, Error, MasterSecret};
use crate::proof::{base64url, from_base64url};

pub struct Seal(LessSafeKey);

impl Seal {
    /// Derives the key for a purpose, which is the same on every instance.
    pub async fn load(service: &Service, purpose: &str) -> Result<Self, Error> {
        let secret = service.store.read(MasterSecret::load).await?.key_for(purpose);
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, &secret).map_err(|_| cannot_seal())?)))
    }

    /// Returns the one nonce. With it, GCM-SIV gives away only that two values are equal (RFC 8452 §9).
    fn nonce() -> Nonce {
        Nonce::assume_unique_for_key([0; NONCE_LEN])
    }

    /// Encrypts to base64url. The result decrypts only with the same associated data.
    pub fn encrypt(&self, mut bytes: Vec<u8>, associated_data: &str) -> Option<String> {
        self.0.seal_in_place_append_tag(Self::nonce(), Aad::from(associated_data), &mut bytes).ok()?;
        Some(base64url(&bytes))
    }

    pub fn decrypt(&self, sealed: &str, associated_data: &str) -> Option<Vec<u8>> {
        let mut bytes = from_base64url(sealed)?;
        Some(self.0.open_in_place(Self::nonce(), Aad::from(associated_data), &mut bytes).ok()?.to_vec())
    }
}

pub fn cannot_seal() -> Error {
    Error::new(Cause::Unavailable, "the cryptography library failed to seal a value")
}
