//! Client instances that the operator registered (RFC 9635 §2.3).

use serde::{Deserialize, Serialize};

use super::directory::{Directory, Entries, ResourceServer};
use super::directory_checks::check_name;
use super::model::Grant;
use super::request::check_display;
use crate::proof::{BoundKey, Certificate};
use crate::protocol::ClientDisplay;

/// Its id stands for it as `client`, and for its key as `key`. Registration allows nothing: rules do that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegisteredClient {
    pub key: BoundKey,
    pub display: Option<ClientDisplay>,
}

impl ResourceServer {
    /// What it must prove when it names itself by its id (RFC 9767 §3.2).
    pub fn key_by_reference(&self) -> BoundKey {
        self.proved_as.clone().unwrap_or_else(|| BoundKey::httpsig(self.key.clone()))
    }
}

impl Directory {
    /// The operator's words for this key's holder, which come before its own.
    pub fn registered_display(&self, key: &BoundKey) -> Option<&ClientDisplay> {
        self.client_for_key(key.thumbprint())?.display.as_ref()
    }

    /// Whether the name that a grant shows is one that the operator still gives its key.
    pub fn vouches_for_display(&self, grant: &Grant) -> bool {
        self.registered_display(&grant.key) == Some(&grant.display)
    }

    /// The registered certificate that a `cert#S256` names.
    pub fn certificate(&self, thumbprint: &str) -> Option<Certificate> {
        let clients = self.clients.values().map(|client| &client.key);
        let keys = clients.chain(self.resource_servers.values().filter_map(|server| server.proved_as.as_ref()));
        keys.filter_map(BoundKey::certificate).find(|certificate| certificate.thumbprint() == thumbprint).cloned()
    }
}

impl Entries {
    pub(super) fn check_clients(&self) -> Result<(), String> {
        self.clients.iter().try_for_each(|(id, client)| {
            check_name("a client", id)?;
            let display = client.display.iter().try_for_each(check_display);
            display.map_err(|error| format!("client `{id}`: {}", error.description))
        })
    }
}
