//! From what a request says of its sender to a key: values, references and instance ids (RFC 9635 §2.3, §3.5, §7.1).

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use super::Service;
use crate::grant::pseudonym::Pseudonyms;
use crate::proof::{BoundKey, SignedRequest, StatedKey, base64url};
use crate::protocol::{Client, ClientDisplay, ErrorCode, GnapError, RefOr};

/// No registered id has a `~`.
const INSTANCE_PREFIX: &str = "agnap~";

/// Who a grant request says it is from. Nothing is proved yet.
#[derive(Serialize, Deserialize)]
pub(super) struct Claimant {
    pub key: BoundKey,
    pub display: ClientDisplay,
}

/// An instance id is its client's key and display, encrypted. So issuing one writes nothing, and none is ever swept.
pub(super) struct InstanceSeal(LessSafeKey);

impl InstanceSeal {
    /// With one nonce, GCM-SIV gives away only that two ids are equal (RFC 8452 §9), which is what an id is for.
    fn nonce() -> Nonce {
        Nonce::assume_unique_for_key([0; NONCE_LEN])
    }

    fn seal(&self, claimant: &Claimant) -> Option<String> {
        let mut bytes = serde_json::to_vec(claimant).ok()?;
        self.0.seal_in_place_append_tag(Self::nonce(), Aad::empty(), &mut bytes).ok()?;
        Some([INSTANCE_PREFIX, &base64url(&bytes)].concat())
    }

    fn open(&self, sealed: &str) -> Option<Claimant> {
        let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        serde_json::from_slice(self.0.open_in_place(Self::nonce(), Aad::empty(), &mut bytes).ok()?).ok()
    }
}

impl Service {
    pub(super) async fn claimant(
        &self,
        client: Option<&RefOr<Client>>,
        signed: &SignedRequest<'_>,
    ) -> Result<Claimant, GnapError> {
        let code = ErrorCode::InvalidClient;
        match client {
            Some(RefOr::Value(Client { key, display })) => Ok(Claimant {
                key: self.resolve_key(key, signed, code).await?,
                display: display.clone().unwrap_or_default(),
            }),
            Some(RefOr::Reference(id)) => self.dereference(id, "client", code).await,
            None => Err(GnapError::invalid_request("`client` is missing: send `client.key` with `proof` and `jwk`")),
        }
    }

    /// A key that is not found is the error `code`.
    pub(super) async fn resolve_key(
        &self,
        key: &RefOr<StatedKey>,
        signed: &SignedRequest<'_>,
        code: ErrorCode,
    ) -> Result<BoundKey, GnapError> {
        let stated = match key {
            RefOr::Reference(id) => return Ok(self.dereference(id, "key", code).await?.key),
            RefOr::Value(stated) => stated,
        };
        let certificate = match stated.certificate_thumbprint() {
            None => None,
            Some(wanted) => match signed.certificate.filter(|presented| presented.thumbprint() == wanted) {
                Some(presented) => Some(presented.clone()),
                None => self.directory().await?.certificate(wanted),
            },
        };
        stated.resolve(|_| certificate).map_err(|error| GnapError::new(code, error))
    }

    async fn dereference(&self, id: &str, member: &str, code: ErrorCode) -> Result<Claimant, GnapError> {
        let found = match id.strip_prefix(INSTANCE_PREFIX) {
            Some(sealed) => self.instance_seal().await?.open(sealed),
            None => (self.directory().await?.clients.get(id))
                .map(|client| Claimant { key: client.key.clone(), display: ClientDisplay::default() }),
        };
        found.ok_or_else(|| {
            GnapError::new(
                code,
                format!("the reference in `{member}` is not known: send the key, with `proof` and `jwk`"),
            )
        })
    }

    /// RFC 9635 §3.5. The same key and display always give the same id.
    pub(super) async fn instance_id(&self, claimant: &Claimant) -> Result<String, GnapError> {
        self.instance_seal().await?.seal(claimant).ok_or_else(cannot_seal)
    }

    async fn instance_seal(&self) -> Result<&InstanceSeal, GnapError> {
        let load = || async {
            let secret = self.store.read(Pseudonyms::load).await?.key_for("instance ids");
            let key = UnboundKey::new(&AES_256_GCM_SIV, &secret).map_err(|_| cannot_seal())?;
            Ok(InstanceSeal(LessSafeKey::new(key)))
        };
        self.instance_seal.get_or_try_init(load).await
    }
}

fn cannot_seal() -> GnapError {
    GnapError::new(ErrorCode::TemporarilyUnavailable, "the cryptography library failed to make an instance id")
}
