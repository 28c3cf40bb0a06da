//! Reading `gateway.toml`, and with it the list of connectors.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::config::{ConfigError, Within, folder_of, require_tls};
use super::pipeline::{Catalog, Pipeline, Policies};
use super::{Gateway, connectors};
use crate::client::layer::Guard;
use crate::client::{ResourceServer, Signer};
use crate::files;
use crate::net::listen::{Limits, Network, Proxies, PublicUrl, ServeOptions, Timeouts, TlsConfig, Transport};
use crate::proof::{Certificate, ProofMethod};
use crate::public_url::is_loopback;

/// Declares the file's keys, with an array of tables for each connector. A flattened struct could not refuse others.
macro_rules! config_with_connectors {
    ($($connector:ident),*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct Config {
            #[serde(default = "default_listen")]
            listen: SocketAddr,
            public_url: PublicUrl,
            /// Whether `GET /catalog` lists the operations. By default it does on loopback.
            public_catalog: Option<bool>,
            tls: Option<TlsConfig>,
            #[serde(default)]
            trusted_proxies: Vec<Network>,
            #[serde(default)]
            client_cert_header: bool,
            #[serde(default)]
            timeouts: Timeouts,
            #[serde(default)]
            limits: Limits,
            metrics_listen: Option<SocketAddr>,
            authorization_server: ServerConfig,
            $(#[serde(default)] pub $connector: Vec<connectors::$connector::Config>,)*
            #[serde(default)]
            policy: Policies,
        }

        fn load_catalog(config: &mut Config, file: &Path) -> Result<Catalog, ConfigError> {
            let mut catalog = Catalog { policies: config.policy.clone(), ..Catalog::default() };
            $(connectors::$connector::load(std::mem::take(&mut config.$connector), file, &mut catalog)?;)*
            catalog.check().map(|()| catalog)
        }
    };
}

config_with_connectors!(http, mcp);

impl Config {
    /// Loads everything that the configuration in `file` names.
    pub fn load(mut self, file: &Path) -> Result<Gateway, ConfigError> {
        let (folder, public_url) = (folder_of(file), self.public_url.clone());
        let server = self.authorization_server.connect(folder)?;
        let catalog = Arc::new(load_catalog(&mut self, file)?);
        let proxies = Proxies { trusted: self.trusted_proxies, client_cert_header: self.client_cert_header };
        let mut transport = Transport::load(&public_url, self.tls.as_ref(), proxies, self.timeouts, folder)
            .map_err(ConfigError::new)?;
        let (limits, metrics_listen, urgent_paths) = (self.limits, self.metrics_listen, vec!["/health/".to_owned()]);
        transport.options =
            ServeOptions { service: Some("agnap-gateway"), limits, urgent_paths, metrics_listen, collector: None };
        let pipeline = Pipeline { guard: Guard::new(server.clone(), public_url.clone()), catalog };
        let is_local = || public_url.origin().parse().is_ok_and(|url| is_loopback(&url));
        let public_catalog = self.public_catalog.unwrap_or_else(is_local);
        Ok(Gateway { listen: self.listen, transport, public_url, public_catalog, server, pipeline })
    }
}

fn default_listen() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 4401).into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ServerConfig {
    grant_endpoint: url::Url,
    id: String,
    key: PathBuf,
    #[serde(default)]
    proof: ProofMethod,
    /// The certificate for `mtls`. Without it, the key signs one for itself.
    cert: Option<PathBuf>,
    /// The certificates to trust for the server, in place of the system's.
    ca: Option<PathBuf>,
}

impl ServerConfig {
    fn connect(&self, folder: &Path) -> Result<ResourceServer, ConfigError> {
        require_tls(&self.grant_endpoint).within("authorization_server.grant_endpoint")?;
        let key = files::read_private_key(&folder.join(&self.key)).within("authorization_server.key")?;
        let mut signer = Signer::new(key).proving(self.proof);
        if let Some(cert) = &self.cert {
            let place = "authorization_server.cert";
            let certificate = Certificate::from_pem(&files::read_text(&folder.join(cert)).within(place)?);
            signer = signer.with_certificate(certificate.within(place)?).within(place)?;
        }
        if let Some(ca) = &self.ca {
            signer = signer.trusting(files::read_certificates(&folder.join(ca)).within("authorization_server.ca")?);
        }
        Ok(ResourceServer::with_signer(self.grant_endpoint.clone(), self.id.clone(), signer))
    }
}
