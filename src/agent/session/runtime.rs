//! What the sessions of one process share.

use std::sync::Arc;

use tokio::sync::OnceCell;
use url::Url;

use crate::agent::endpoint::Endpoint;
use crate::agent::error::SessionError;
use crate::client::call::PublicCatalog;
use crate::client::{Agent, Signer};
use crate::proof::PrivateKey;
use crate::public_url::PublicUrl;

pub struct Runtime {
    gateway: PublicUrl,
    signer: Signer,
    /// Made once the gateway has named its server.
    attestor: OnceCell<Agent>,
    endpoint: OnceCell<Arc<Endpoint>>,
}

impl Runtime {
    /// `attestor` vouches for each session's key.
    pub fn new(gateway: PublicUrl, attestor: PrivateKey) -> Arc<Self> {
        Arc::new(Self { gateway, signer: Signer::new(attestor), attestor: OnceCell::new(), endpoint: OnceCell::new() })
    }

    pub fn gateway(&self) -> &PublicUrl {
        &self.gateway
    }

    pub async fn grant_endpoint(&self) -> Result<&Url, SessionError> {
        Ok(self.attestor().await?.grant_endpoint())
    }

    pub(super) async fn catalog(&self) -> Result<PublicCatalog, SessionError> {
        PublicCatalog::fetch(&self.gateway, &self.signer).await.map_err(SessionError::of_gateway)
    }

    pub(super) async fn attestor(&self) -> Result<&Agent, SessionError> {
        let discover = async || Ok(Agent::new(self.catalog().await?.grant_endpoint, self.signer.key().clone()));
        self.attestor.get_or_try_init(discover).await
    }

    pub(super) async fn endpoint(&self) -> Result<&Arc<Endpoint>, SessionError> {
        self.endpoint.get_or_try_init(async || Endpoint::start().map_err(SessionError::unavailable)).await
    }
}
