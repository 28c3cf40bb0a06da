//! What `agnap.toml` says of keys and how they arrive: `[[client]]`, proof methods, TLS and proxies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::domain::directory::RegisteredClient;
use crate::files;
use crate::net::listen::{Proxies, Transport};
use crate::proof::{BoundKey, ProofMethod};
use crate::protocol::ClientDisplay;
use crate::public_url::PublicUrl;
use crate::server::setup::insert_once;
use crate::server::{Config, StartError};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientConfig {
    id: String,
    key: PathBuf,
    #[serde(default)]
    proof: ProofMethod,
    display: Option<DisplayConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct DisplayConfig {
    name: String,
    uri: Option<String>,
}

impl Config {
    pub(crate) fn transport(&self, public_url: &PublicUrl) -> Result<Transport, StartError> {
        let proxies = Proxies { trusted: self.trusted_proxies.clone(), client_cert_header: self.client_cert_header };
        Transport::load(public_url, self.tls.as_ref(), proxies, self.timeouts, &self.resolve(Path::new("")))
            .map_err(|error| StartError::Config(error.to_string()))
    }

    /// `mtls` only if a client certificate can reach the server.
    pub(crate) fn proof_methods(&self) -> Vec<ProofMethod> {
        let offers_mtls = self.client_cert_header || self.tls.as_ref().is_some_and(|tls| tls.mtls);
        ProofMethod::ALL.into_iter().filter(|method| offers_mtls || *method != ProofMethod::Mtls).collect()
    }

    /// The key that `holder`'s id stands for.
    pub(crate) fn registered_key(&self, holder: &str, path: &Path, proof: ProofMethod) -> Result<BoundKey, StartError> {
        if !self.proof_methods().contains(&proof) {
            return Err(StartError::Config(format!(
                "`{holder}` has `proof = \"{proof}\"`, which needs `mtls = true` under [tls], or `client_cert_header`"
            )));
        }
        Ok(files::read_bound_key(&self.resolve(path), proof)?)
    }

    pub(crate) fn registered_clients(&self) -> Result<BTreeMap<String, RegisteredClient>, StartError> {
        let mut clients = BTreeMap::new();
        for ClientConfig { id, key, proof, display } in &self.clients {
            let display = display.clone().map(|DisplayConfig { name, uri }| ClientDisplay { name: Some(name), uri });
            let client = RegisteredClient { key: self.registered_key(id, key, *proof)?, display };
            insert_once(&mut clients, "client", id, client)?;
        }
        Ok(clients)
    }
}
