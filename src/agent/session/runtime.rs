//! What the sessions of one process share.

use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::agent::endpoint::Endpoint;
use crate::client::call::PublicCatalog;
use crate::client::session::{SessionError, SessionResult};
use crate::client::{Agent, Signer};
use crate::proof::PrivateKey;
use crate::public_url::PublicUrl;

pub struct Runtime {
    pub gateway: PublicUrl,
    signer: Signer,
    /// The agent that vouches for sessions' keys. It is made once the gateway has named its server.
    attestor: OnceCell<Agent>,
    endpoint: OnceCell<Arc<Endpoint>>,
}

impl Runtime {
    /// A runtime whose `attestor` key vouches for each session's key.
    pub fn new(gateway: PublicUrl, attestor: PrivateKey) -> Arc<Self> {
        Arc::new(Self { gateway, signer: Signer::new(attestor), attestor: OnceCell::new(), endpoint: OnceCell::new() })
    }

    pub(super) async fn catalog(&self) -> SessionResult<PublicCatalog> {
        Ok(PublicCatalog::fetch(&self.gateway, &self.signer).await?)
    }

    pub async fn attestor(&self) -> SessionResult<&Agent> {
        let discover = async || Ok(Agent::new(self.catalog().await?.grant_endpoint, self.signer.key().clone()));
        self.attestor.get_or_try_init(discover).await
    }

    pub(super) async fn endpoint(&self) -> SessionResult<&Arc<Endpoint>> {
        self.endpoint.get_or_try_init(async || Endpoint::start().map_err(SessionError::unavailable)).await
    }
}
