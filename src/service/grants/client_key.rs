//! From what a request says of its sender to a key: values, references and instance ids (RFC 9635 §2.3, §3.5, §7.1).

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::directory::names::check_name;
use crate::domain::directory::{RegisteredClient, index};
use crate::domain::error::{Cause, Error};
use crate::proof::{BoundKey, SignedRequest, StatedKey};
use crate::protocol::{Client, ClientDisplay, RefOr};
use crate::service::Service;
use crate::service::seal::{Seal, cannot_seal};

/// No registered id has a `~`.
const INSTANCE_PREFIX: &str = "agnap~";

/// Who a grant request says it is from. Nothing is proved yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct UnverifiedClient {
    pub key: BoundKey,
    pub display: ClientDisplay,
}

impl Service {
    pub(crate) async fn claimant(
        &self,
        client: Option<&RefOr<Client>>,
        signed: &SignedRequest<'_>,
    ) -> Result<UnverifiedClient, Error> {
        let code = Cause::Unauthenticated;
        match client {
            Some(RefOr::Value(Client { key, display })) => Ok(UnverifiedClient {
                key: self.resolve_key(key, signed, code).await?,
                display: display.clone().unwrap_or_default(),
            }),
            Some(RefOr::Reference(id)) => self.dereference(id, "client", code).await,
            None => Err(Error::invalid("`client` is missing: send `client.key` with `proof` and `jwk`")),
        }
    }

    /// A key that is not found is the error `code`.
    pub(crate) async fn resolve_key(
        &self,
        key: &RefOr<StatedKey>,
        signed: &SignedRequest<'_>,
        code: Cause,
    ) -> Result<BoundKey, Error> {
        let stated = match key {
            RefOr::Reference(id) => return Ok(self.dereference(id, "key", code).await?.key),
            RefOr::Value(stated) => stated,
        };
        let certificate = match stated.certificate_thumbprint() {
            None => None,
            Some(wanted) => match signed.certificate.filter(|presented| presented.thumbprint() == wanted) {
                Some(presented) => Some(presented.clone()),
                None => self.store.read(|txn| Ok::<_, Error>(index::certificate(txn, wanted))).await?,
            },
        };
        stated.resolve(|_| certificate).map_err(|error| Error::new(code, error))
    }

    async fn dereference(&self, id: &str, member: &str, code: Cause) -> Result<UnverifiedClient, Error> {
        let found = match id.strip_prefix(INSTANCE_PREFIX) {
            Some(sealed) => {
                self.instance_seal().await?.decrypt(sealed, "").and_then(|bytes| serde_json::from_slice(&bytes).ok())
            }
            None => (self.registered_client(id).await?)
                .map(|client| UnverifiedClient { key: client.key.clone(), display: ClientDisplay::default() }),
        };
        found.ok_or_else(|| {
            Error::new(code, format!("the reference in `{member}` is not known: send the key, with `proof` and `jwk`"))
        })
    }

    async fn registered_client(&self, id: &str) -> Result<Option<Arc<RegisteredClient>>, Error> {
        self.store.read(|txn| Ok(check_name("a client", id).ok().and_then(|()| txn.get(id)))).await
    }

    /// RFC 9635 §3.5. An id is its client's key and display, sealed. So issuing one writes nothing, and none is ever swept.
    pub(crate) async fn instance_id(&self, claimant: &UnverifiedClient) -> Result<String, Error> {
        let seal = self.instance_seal().await?;
        let sealed =
            serde_json::to_vec(claimant).ok().and_then(|bytes| seal.encrypt(bytes, "")).ok_or_else(cannot_seal)?;
        Ok([INSTANCE_PREFIX, &sealed].concat())
    }

    async fn instance_seal(&self) -> Result<&Seal, Error> {
        self.instance_seal.get_or_try_init(|| Seal::load(&self.store, "instance ids")).await
    }
}
