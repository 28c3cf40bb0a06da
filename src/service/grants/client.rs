//! Finding a client's key (RFC 9635 §2.3, §3.5, §7.1), and the limits on clients that the server does not know.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::directory::index;
use crate::domain::directory::names::check_name;
use crate::domain::{Error, KeyUse, RegisteredClient};
use crate::proof::{BoundKey, SignedRequest, StatedKey};
use crate::protocol::{ClientDisplay, RefOr, Secret};
use crate::service::Service;
use crate::service::seal::{Seal, cannot_seal};
use crate::service::throttle::{UNKNOWN_KEYS, UNKNOWN_KEYS_FROM_ADDRESS, network_of};

/// What the instance ids that the server issues start with. No registered id has a `~`.
const INSTANCE_PREFIX: &str = "agnap~";
pub const MAX_UNKNOWN_CLIENT_BYTES: usize = 64 << 10;
/// An unknown client's request counts against its rate limit once more for each this many bytes.
const BYTES_PER_UNKNOWN_UNIT: usize = 4 << 10;

/// How a request names its client.
pub enum ClientRef {
    Key(RefOr<StatedKey>, ClientDisplay),
    /// An instance id, which the operator registered or the server issued.
    Instance(String),
}

/// A client's key, and what it says of itself.
#[derive(Serialize, Deserialize)]
pub struct ClientInstance {
    pub key: BoundKey,
    pub display: ClientDisplay,
}

impl Service {
    /// Finds the client that a request names. In one that `derives` a token, an id may be a resource server's.
    pub(super) async fn resolve_client(
        &self,
        client: ClientRef,
        derives: bool,
        signed: &SignedRequest<'_>,
    ) -> Result<ClientInstance, Error> {
        match client {
            ClientRef::Key(key, display) => Ok(ClientInstance { key: self.resolve_key(&key, signed).await?, display }),
            ClientRef::Instance(id) => {
                if derives && let Some(server) = self.directory().await?.resource_servers.get(&id) {
                    return Ok(ClientInstance { key: server.key_by_reference(), display: ClientDisplay::default() });
                }
                self.dereference(&id, "client").await
            }
        }
    }

    /// Finds a whole key, given a reference to it, or perhaps only the thumbprint of its certificate.
    pub(super) async fn resolve_key(
        &self,
        key: &RefOr<StatedKey>,
        signed: &SignedRequest<'_>,
    ) -> Result<BoundKey, Error> {
        let stated = match key {
            RefOr::Reference(id) => return Ok(self.dereference(id, "key").await?.key),
            RefOr::Value(stated) => stated,
        };
        let certificate = match stated.certificate_thumbprint() {
            None => None,
            Some(wanted) => match signed.certificate.filter(|presented| presented.thumbprint() == wanted) {
                Some(presented) => Some(presented.clone()),
                None => self.look_up(|txn| index::certificate(txn, wanted)).await?,
            },
        };
        stated.resolve(|_| certificate).map_err(Error::unauthenticated)
    }

    async fn dereference(&self, id: &str, member: &str) -> Result<ClientInstance, Error> {
        let found = match id.strip_prefix(INSTANCE_PREFIX) {
            Some(sealed) => {
                self.instance_seal().await?.decrypt(sealed, "").and_then(|bytes| serde_json::from_slice(&bytes).ok())
            }
            None => (self.registered_client(id).await?)
                .map(|client| ClientInstance { key: client.key.clone(), display: ClientDisplay::default() }),
        };
        found.ok_or_else(|| {
            Error::unauthenticated(format!(
                "the reference in `{member}` is not known: send the key, with `proof` and `jwk`"
            ))
        })
    }

    async fn registered_client(&self, id: &str) -> Result<Option<Arc<RegisteredClient>>, Error> {
        self.look_up(|txn| check_name("a client", id).ok().and_then(|()| txn.get(id))).await
    }

    /// Issues an instance id (RFC 9635 §3.5). It is the client's key and display, sealed, so nothing is stored.
    pub async fn instance_id(&self, client: &ClientInstance) -> Result<Secret, Error> {
        let seal = self.instance_seal().await?;
        let sealed =
            serde_json::to_vec(client).ok().and_then(|bytes| seal.encrypt(bytes, "")).ok_or_else(cannot_seal)?;
        Ok(Secret::new([INSTANCE_PREFIX, &sealed].concat()))
    }

    async fn instance_seal(&self) -> Result<&Seal, Error> {
        self.instance_seal.get_or_try_init(|| Seal::load(self, "instance ids")).await
    }

    pub(super) async fn key_use(&self, key: &BoundKey) -> Result<Arc<KeyUse>, Error> {
        self.look_up(|txn| KeyUse::of(txn, key.thumbprint())).await
    }

    /// Holds an unknown client's request to its size and rate limits.
    pub(super) fn admit_unknown_client(&self, signed: &SignedRequest, peer: IpAddr) -> Result<(), Error> {
        if signed.body.len() > MAX_UNKNOWN_CLIENT_BYTES {
            let limit = MAX_UNKNOWN_CLIENT_BYTES >> 10;
            return Err(Error::too_large(format!(
                "a request by a key that the server does not know may be {limit} KiB at most"
            )));
        }
        let buckets = [(UNKNOWN_KEYS_FROM_ADDRESS, network_of(peer)), (UNKNOWN_KEYS, String::new())];
        self.throttles.take(&buckets, 1 + (signed.body.len() / BYTES_PER_UNKNOWN_UNIT) as u32, self.clock.now())
    }
}
