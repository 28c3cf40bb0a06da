//! Every operation of the gateway, by name.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;
use time::OffsetDateTime;
use tokio::sync::Notify;

use super::connector::Operation;
use super::policy::Policies;
use crate::authority::Right;
use crate::client::call::OperationListing;
use crate::client::layer::{Refusal, RefusalCode};
use crate::gateway::config::{ConfigError, Within};
use crate::protocol::{Effect, OperationInfo};

/// The longest title that the authorization server takes.
const MAX_TITLE_CHARS: usize = 200;

pub(crate) type OperationMap = BTreeMap<String, Arc<Operation>>;

/// A server whose operations are pinned, and change while the gateway runs. They are named `<its name>.<tool>`.
pub(crate) trait OperationSource: Any + Send + Sync {
    fn name(&self) -> &str;

    fn operations(&self) -> Arc<OperationMap>;

    /// Pins its operations if it has never been seen, before the gateway serves. An error needs the operator.
    fn discover(&self) -> BoxFuture<'_, Result<(), ConfigError>>;

    /// Keeps it ready for calls, for as long as this is polled.
    fn watch(&self) -> BoxFuture<'_, ()>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub policies: Policies,
    pub fixed: OperationMap,
    pub sources: Vec<Box<dyn OperationSource>>,
    /// Notified whenever a source's operations change.
    pub changed: Arc<Notify>,
    /// The addresses that `agnap doctor` tries.
    pub services: Vec<url::Url>,
}

impl Catalog {
    /// Checks, once every connector has loaded, that each name has one meaning and each policy an operation.
    pub fn check(&self) -> Result<(), ConfigError> {
        for name in self.fixed.keys() {
            check_name(name)?;
            if let Some(source) = self.source_of(name) {
                return Err(ConfigError::new(format!("the name {name:?} belongs to the server {:?}", source.name())));
            }
        }
        self.policies.refuse_stray(|name| self.fixed.contains_key(name) || self.source_of(name).is_some())
    }

    /// Adds an operation that stays as it is while the gateway runs.
    pub fn add(&mut self, name: String, operation: Operation) -> Result<(), ConfigError> {
        let earlier = self.fixed.insert(name.clone(), Arc::new(operation));
        earlier.map_or(Ok(()), |_| Err(ConfigError::new(format!("two operations are named {name:?}"))))
    }

    fn source_of(&self, operation: &str) -> Option<&dyn OperationSource> {
        let (server, _) = operation.split_once('.')?;
        self.sources.iter().map(Box::as_ref).find(|source| source.name() == server)
    }

    pub fn get(&self, name: &str) -> Result<Arc<Operation>, Refusal> {
        let (operation, hint) = match self.source_of(name) {
            Some(source) => (source.operations().get(name).cloned(), "; a new tool needs `agnap tools accept` first"),
            None => (self.fixed.get(name).cloned(), ""),
        };
        let unknown = || format!("this gateway has no operation {name:?}{hint}");
        operation.ok_or_else(|| Refusal::new(RefusalCode::UnknownOperation, unknown()))
    }

    /// The operations that no policy switches off.
    pub fn enabled(&self) -> OperationMap {
        let mut enabled = self.fixed.clone();
        enabled.extend(self.sources.iter().flat_map(|source| Arc::unwrap_or_clone(source.operations())));
        enabled.retain(|_, operation| !operation.policy.is_off());
        enabled
    }

    /// What the authorization server is told of the operations.
    pub fn announcement(&self) -> Vec<OperationInfo> {
        let info = |(name, operation): (String, Arc<Operation>)| OperationInfo {
            name,
            title: operation.title.as_ref().map(|title| title.chars().take(MAX_TITLE_CHARS).collect()),
            read_only: operation.effect == Effect::Read,
        };
        self.enabled().into_iter().map(info).collect()
    }

    /// The operations that these rights name and that are in force now.
    pub fn listing(&self, access: &[Right], now: OffsetDateTime) -> Vec<OperationListing> {
        let granted: BTreeSet<&str> =
            access.iter().filter(|right| right.validity().includes(now)).flat_map(Right::operations).collect();
        self.listing_of(|name| granted.contains(name))
    }

    pub fn listing_of(&self, wanted: impl Fn(&str) -> bool) -> Vec<OperationListing> {
        let listing = |(name, operation): (String, Arc<Operation>)| OperationListing {
            name,
            title: operation.title.clone(),
            description: operation.description.clone(),
            read_only: operation.effect == Effect::Read,
            mcp: operation.connector.is_mcp(),
            schema: operation.schema.document(),
        };
        self.enabled().into_iter().filter(|(name, _)| wanted(name)).map(listing).collect()
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), ConfigError> {
    let item = json!({"type": "agent_operation", "operations": {name: {}}});
    Right::from_json(&item).map(drop).within(format_args!("no grant could name the operation {name:?}"))
}
