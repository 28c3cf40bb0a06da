//! Every operation of the gateway, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use time::OffsetDateTime;
use tokio::sync::Notify;

use super::policy::{Policy, PolicyConfig};
use crate::authority::Right;
use crate::client::call::OperationListing;
use crate::client::layer::{Refusal, RefusalCode};
use crate::gateway::config::{ConfigError, Within};
use crate::gateway::connectors::Operation;
use crate::gateway::connectors::http::HttpConfig;
use crate::gateway::connectors::mcp::{self, McpConfig};
use crate::protocol::OperationInfo;

/// The authorization server takes no longer title.
const MAX_TITLE_CHARS: usize = 200;

pub(crate) type Entries = BTreeMap<String, Arc<Entry>>;

pub(crate) struct Catalog {
    fixed: Arc<Entries>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "`agnap doctor` tries them"))]
    pub services: Vec<url::Url>,
    /// Their operations change while the gateway runs, and `changed` is told.
    pub mcp: Vec<mcp::Server>,
    pub changed: Arc<Notify>,
}

pub(crate) struct Entry {
    pub operation: Operation,
    pub policy: Policy,
}

impl Catalog {
    /// `file` is the configuration.
    pub fn load(
        http: Vec<HttpConfig>,
        mcp: Vec<McpConfig>,
        mut policies: BTreeMap<String, PolicyConfig>,
        file: &Path,
    ) -> Result<Self, ConfigError> {
        let changed = Arc::default();
        let services = http.iter().map(|service| service.base_url.clone()).collect();
        let mcp = mcp::load_all(mcp, &mut policies, file, &changed)?;
        let (folder, mut fixed) = (file.parent().unwrap_or(Path::new("")), Entries::new());
        for (index, connector) in http.into_iter().enumerate() {
            for (name, operation) in connector.load(folder).within(format_args!("[[http]] number {}", index + 1))? {
                check_name(&name)?;
                if fixed.contains_key(&name) {
                    return Err(ConfigError::new(format!("two operations are named {name:?}")));
                }
                if let Some(server) = mcp.iter().find(|server| server.serves(&name)) {
                    return Err(ConfigError::new(format!("the name {name:?} belongs to [[mcp]] {:?}", server.name())));
                }
                let policy = policies.remove(&name).map(|policy| Policy::new(&name, policy, &operation.schema));
                let policy = policy.transpose().within(format_args!("policy.{name:?}"))?.unwrap_or_default();
                fixed.insert(name, Arc::new(Entry { operation, policy }));
            }
        }
        refuse_stray_policies(policies.keys())?;
        Ok(Self { fixed: Arc::new(fixed), services, mcp, changed })
    }

    pub fn get(&self, name: &str) -> Result<Arc<Entry>, Refusal> {
        let (entry, hint) = match self.mcp.iter().find(|server| server.serves(name)) {
            Some(server) => (server.entries().get(name).cloned(), "; a new tool needs `agnap tools accept` first"),
            None => (self.fixed.get(name).cloned(), ""),
        };
        let unknown = || format!("this gateway has no operation {name:?}{hint}");
        entry.ok_or_else(|| Refusal::new(RefusalCode::UnknownOperation, unknown()))
    }

    pub fn enabled(&self) -> Entries {
        let mut enabled = Entries::new();
        for entries in self.mcp.iter().map(mcp::Server::entries).chain([Arc::clone(&self.fixed)]) {
            let on = entries.iter().filter(|(_, entry)| !entry.policy.is_off());
            enabled.extend(on.map(|(name, entry)| (name.clone(), Arc::clone(entry))));
        }
        enabled
    }

    pub fn announcement(&self) -> Vec<OperationInfo> {
        self.enabled()
            .iter()
            .map(|(name, entry)| (name.as_str(), &entry.operation))
            .map(|(name, operation)| OperationInfo {
                name: name.to_owned(),
                title: operation.title.as_ref().map(|title| title.chars().take(MAX_TITLE_CHARS).collect()),
                read_only: operation.is_read_only(),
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
            .iter()
            .map(|(name, entry)| (name.as_str(), &entry.operation))
            .filter(|(name, _)| wanted(name))
            .map(|(name, operation)| OperationListing {
                name: name.to_owned(),
                title: operation.title.clone(),
                description: operation.description.clone(),
                read_only: operation.is_read_only(),
                mcp: operation.tool.is_mcp(),
                schema: operation.schema.document(),
            })
            .collect()
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), ConfigError> {
    let item = json!({"type": "agent_operation", "operations": {name: {}}});
    Right::from_json(&item).map(drop).within(format_args!("no grant could name the operation {name:?}"))
}

/// A misspelt name would leave the real operation without its limits.
pub(crate) fn refuse_stray_policies<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), ConfigError> {
    names.next().map_or(Ok(()), |name| Err(ConfigError::new(format!("policy.{name:?}: there is no such operation"))))
}
