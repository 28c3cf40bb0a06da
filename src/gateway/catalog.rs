//! Every operation of the gateway, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use time::OffsetDateTime;

use super::config::{ConfigError, Within};
use super::connector::Operation;
use super::http::HttpConfig;
use super::policy::{Policy, PolicyConfig};
use crate::authority::Right;
use crate::client::call::OperationListing;
use crate::protocol::OperationInfo;

/// The authorization server takes no longer title.
const MAX_TITLE_CHARS: usize = 200;

pub(super) struct Catalog(BTreeMap<String, Entry>);

pub(super) struct Entry {
    pub operation: Operation,
    pub policy: Policy,
}

impl Catalog {
    pub fn load(
        http: Vec<HttpConfig>,
        policies: BTreeMap<String, PolicyConfig>,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let mut catalog = Self(BTreeMap::new());
        for (index, connector) in http.into_iter().enumerate() {
            for (name, operation) in connector.load(folder).within(format_args!("[[http]] number {}", index + 1))? {
                catalog.add(name, operation)?;
            }
        }
        for (name, policy) in policies {
            // A misspelt name would leave the real operation without its limits.
            let place = format!("policy.{name:?}");
            let entry = catalog.0.get_mut(&name).ok_or("there is no such operation").within(&place)?;
            entry.policy = Policy::new(&name, policy, &entry.operation.schema).within(&place)?;
        }
        Ok(catalog)
    }

    fn add(&mut self, name: String, operation: Operation) -> Result<(), ConfigError> {
        Right::from_json(&json!({"type": "agent_operation", "operations": {&name: {}}}))
            .within(format_args!("no grant could name the operation {name:?}"))?;
        if self.0.contains_key(&name) {
            return Err(ConfigError::new(format!("two operations are named {name:?}")));
        }
        self.0.insert(name, Entry { operation, policy: Policy::default() });
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.0.get(name)
    }

    pub fn enabled(&self) -> impl Iterator<Item = (&str, &Operation)> {
        self.0.iter().filter(|(_, entry)| !entry.policy.is_off()).map(|(name, entry)| (name.as_str(), &entry.operation))
    }

    pub fn announcement(&self) -> Vec<OperationInfo> {
        self.enabled()
            .map(|(name, operation)| OperationInfo {
                name: name.to_owned(),
                title: operation.title.as_ref().map(|title| title.chars().take(MAX_TITLE_CHARS).collect()),
                read_only: operation.read_only,
            })
            .collect()
    }

    /// The operations that these rights name and that are in force now.
    pub fn listing(&self, access: &[Right], now: OffsetDateTime) -> Vec<OperationListing> {
        let granted: BTreeSet<&str> =
            access.iter().filter(|right| right.validity().includes(now)).flat_map(Right::operations).collect();
        self.listing_of(|name| granted.contains(name))
    }

    pub fn listing_of(&self, wanted: impl Fn(&str) -> bool) -> Vec<OperationListing> {
        self.enabled()
            .filter(|(name, _)| wanted(name))
            .map(|(name, operation)| OperationListing {
                name: name.to_owned(),
                title: operation.title.clone(),
                description: operation.description.clone(),
                read_only: operation.read_only,
                schema: operation.schema.document(),
            })
            .collect()
    }
}
