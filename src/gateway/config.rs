//! `gateway.toml`. Each connector and the policy keep their own part.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::connectors::http::HttpConfig;
use super::connectors::mcp::McpConfig;
use super::pipeline::policy::PolicyConfig;
use crate::client::{ResourceServer, Signer};
use crate::files::{self, FileError};
use crate::net::listen::{Limits, Network, PublicUrl, Timeouts, TlsConfig};
use crate::proof::{Certificate, ProofMethod};
use crate::public_url::is_secure;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    pub public_url: PublicUrl,
    /// Whether `GET /catalog` lists the operations. By default it does on loopback.
    pub public_catalog: Option<bool>,
    pub tls: Option<TlsConfig>,
    #[serde(default)]
    pub trusted_proxies: Vec<Network>,
    #[serde(default)]
    pub client_cert_header: bool,
    #[serde(default)]
    pub timeouts: Timeouts,
    #[serde(default)]
    pub limits: Limits,
    pub metrics_listen: Option<SocketAddr>,
    pub authorization_server: ServerConfig,
    #[serde(default)]
    pub http: Vec<HttpConfig>,
    #[serde(default)]
    pub mcp: Vec<McpConfig>,
    #[serde(default)]
    pub policy: BTreeMap<String, PolicyConfig>,
}

fn default_listen() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 4401).into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerConfig {
    grant_endpoint: url::Url,
    id: String,
    key: PathBuf,
    #[serde(default)]
    proof: ProofMethod,
    /// For `mtls`. Without it, the key signs one for itself.
    cert: Option<PathBuf>,
    /// The certificates to trust for the server, in place of the system's.
    ca: Option<PathBuf>,
}

impl ServerConfig {
    pub fn connect(self, folder: &Path) -> Result<ResourceServer, ConfigError> {
        require_tls(&self.grant_endpoint).within("authorization_server.grant_endpoint")?;
        let key = files::read_private_key(&folder.join(self.key)).within("authorization_server.key")?;
        let mut signer = Signer::new(key).proving(self.proof);
        if let Some(cert) = self.cert {
            let place = "authorization_server.cert";
            let certificate = Certificate::from_pem(&files::read_text(&folder.join(cert)).within(place)?);
            signer = signer.with_certificate(certificate.within(place)?).within(place)?;
        }
        if let Some(ca) = self.ca {
            signer = signer.trusting(files::read_certificates(&folder.join(ca)).within("authorization_server.ca")?);
        }
        Ok(ResourceServer::with_signer(self.grant_endpoint, self.id, signer))
    }
}

/// For URLs whose answers decide what runs, or are credentials.
pub(super) fn require_tls(url: &url::Url) -> Result<(), ConfigError> {
    if is_secure(url) {
        return Ok(());
    }
    Err(ConfigError::new("it must start with https://, or with http:// for localhost"))
}

/// A fault in the configuration, with the way to where it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct ConfigError(String);

impl ConfigError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<FileError> for ConfigError {
    fn from(error: FileError) -> Self {
        Self::new(error)
    }
}

pub(super) trait Within<T> {
    /// Says where in the configuration an error arose.
    fn within(self, place: impl Display) -> Result<T, ConfigError>;
}

impl<T, E: Display> Within<T> for Result<T, E> {
    fn within(self, place: impl Display) -> Result<T, ConfigError> {
        self.map_err(|cause| ConfigError(format!("{place}: {cause}")))
    }
}
