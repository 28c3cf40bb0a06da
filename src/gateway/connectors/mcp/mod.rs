//! The connector for MCP servers. Their tools become operations, and nothing else of theirs is reachable.

#[cfg(feature = "cli")]
mod admin;
mod child;
mod config;
mod http;
mod path_arguments;
mod path_resolver;
mod pins;
mod session;
mod tool;
mod upstream;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{CountedStatuses, Operation};
use crate::argument_names::names_a_path;
use crate::files::FileError;
use crate::gateway::config::{ConfigError, Within};
use crate::gateway::pipeline::catalog::{Entries, Entry, check_name, refuse_stray_policies};
use crate::gateway::pipeline::policy::{Policy, PolicyConfig};
use crate::gateway::pipeline::schema::{Fragment, Schema};
use crate::protocol::Effect;
#[cfg(feature = "cli")]
pub(crate) use admin::{check_table, read_servers};
#[cfg(feature = "cli")]
pub(crate) use child::{Launch, Launcher};
pub use config::McpConfig;
use path_arguments::PathArguments;
use path_resolver::PathResolver;
pub(crate) use pins::Definition;
use pins::{Definitions, FileVersion, Pins};
use tool::{McpTool, argument_names};
use upstream::Upstream;

const WATCH_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    upstream: Arc<Upstream>,
    resolver: Option<Arc<PathResolver>>,
    /// By tool, for those that are not plain writes.
    effects: BTreeMap<String, Effect>,
    counted_statuses: CountedStatuses,
    /// By operation.
    policies: BTreeMap<String, PolicyConfig>,
    pins: Pins,
    served: Mutex<Served>,
    changed: Arc<Notify>,
    was_tried: AtomicBool,
}

#[derive(Default)]
struct Served {
    version: FileVersion,
    /// `None` until the server has been seen.
    pinned: Option<Definitions>,
    entries: Arc<Entries>,
}

/// Takes the servers' policies out of `policies`. `changed` is told whenever their operations change.
pub(crate) fn load_all(
    configs: Vec<McpConfig>,
    policies: &mut BTreeMap<String, PolicyConfig>,
    file: &Path,
    changed: &Arc<Notify>,
) -> Result<Vec<Server>, ConfigError> {
    let mut servers: Vec<Server> = Vec::new();
    for config in configs {
        if servers.iter().any(|server| server.name() == config.name) {
            return Err(ConfigError::new(format!("two [[mcp]] servers are named {:?}", config.name)));
        }
        servers.push(Server::load(config, policies, file, Arc::clone(changed))?);
    }
    Ok(servers)
}

impl Server {
    fn load(
        mut config: McpConfig,
        policies: &mut BTreeMap<String, PolicyConfig>,
        file: &Path,
        changed: Arc<Notify>,
    ) -> Result<Self, ConfigError> {
        let place = format!("[[mcp]] {:?}", config.name);
        let idempotent = config.idempotent.iter().map(|tool| (tool.clone(), Effect::IdempotentWrite));
        let effects = idempotent.chain(config.read_only.iter().map(|tool| (tool.clone(), Effect::Read))).collect();
        let counted_statuses = std::mem::take(&mut config.counted_statuses);
        let (upstream, resolver) = config.load(file.parent().unwrap_or(Path::new(""))).within(place)?;
        let prefix = format!("{}.", upstream.name);
        let policies = policies.extract_if(.., |name, _| name.starts_with(&prefix)).collect();
        let (upstream, resolver, pins) = (Arc::new(upstream), resolver.map(Arc::new), Pins::beside(file));
        let server = Self {
            upstream,
            resolver,
            effects,
            counted_statuses,
            policies,
            pins,
            served: Mutex::default(),
            changed,
            was_tried: false.into(),
        };
        server.reload_pins(&mut server.served.lock())?;
        Ok(server)
    }

    pub fn name(&self) -> &str {
        &self.upstream.name
    }

    pub(crate) fn serves(&self, operation: &str) -> bool {
        operation.split_once('.').is_some_and(|(server, _)| server == self.name())
    }

    /// The pinned tools. An acceptance takes effect with the next call.
    pub(crate) fn entries(&self) -> Arc<Entries> {
        let version = self.pins.version();
        let mut served = self.served.lock();
        if served.version != version
            && let Err(error) = self.reload_pins(&mut served)
        {
            tracing::error!(server = self.name(), "the pinned tools stay as they were: {error}");
        }
        Arc::clone(&served.entries)
    }

    fn reload_pins(&self, served: &mut Served) -> Result<(), ConfigError> {
        served.version = self.pins.version();
        let pinned = self.pins.read()?.remove(self.name());
        if let Some(tools) = pinned.as_ref().filter(|_| pinned != served.pinned) {
            served.entries = Arc::new(self.build(tools, served.pinned.is_none())?);
            served.pinned = pinned;
            self.changed.notify_one();
        }
        Ok(())
    }

    fn build(&self, tools: &Definitions, is_first: bool) -> Result<Entries, ConfigError> {
        let mut entries = Entries::new();
        for (tool, definition) in tools {
            let name = format!("{}.{tool}", self.name());
            let root = Fragment { schema: definition.schema().clone(), uses: Vec::new() };
            match check_name(&name).and_then(|()| Schema::new(root, Arc::default())) {
                Ok(schema) => _ = entries.insert(name.clone(), Arc::new(self.entry(&name, tool, definition, schema)?)),
                Err(error) => tracing::warn!(operation = name, "the tool is left out: {error}"),
            }
        }
        // Only at the start: a running gateway must still follow the removal of a tool that has a policy.
        if is_first {
            refuse_stray_policies(self.policies.keys().filter(|name| !entries.contains_key(*name)))?;
        }
        for tool in self.effects.keys().filter(|tool| !tools.contains_key(*tool)) {
            tracing::warn!(server = self.name(), tool, "`read_only` or `idempotent` names a tool that is not pinned");
        }
        Ok(entries)
    }

    fn entry(&self, name: &str, tool: &str, pinned: &Definition, schema: Schema) -> Result<Entry, ConfigError> {
        let policy = self.policies.get(name).map(|config| Policy::new(name, config.clone(), &schema));
        let policy = policy.transpose().within(format_args!("policy.{name:?}"))?.unwrap_or_default();
        let arguments = argument_names(pinned.schema());
        let likely = arguments.iter().filter(|name| names_a_path(name)).cloned().collect();
        let path_arguments = PathArguments { bounded: policy.path_arguments(name), likely };
        let effect = self.effects.get(tool).copied().unwrap_or(Effect::Write);
        let (read_only, counted_statuses) = (effect == Effect::Read, self.counted_statuses.clone());
        let (upstream, resolver) = (Arc::clone(&self.upstream), self.resolver.clone());
        let tool = McpTool {
            upstream,
            resolver,
            name: tool.to_owned(),
            pinned: pinned.clone(),
            read_only,
            arguments,
            path_arguments,
        };
        let (title, description) = (pinned.text("title"), pinned.text("description"));
        let operation = Operation { title, description, effect, counted_statuses, schema, tool: Box::new(tool) };
        Ok(Entry { operation, policy })
    }

    pub fn pinned(&self) -> Option<Definitions> {
        self.served.lock().pinned.clone()
    }

    /// Pins these tools, unless another process has been first.
    pub fn pin_first(&self, tools: &Definitions) -> Result<(), FileError> {
        self.pins.update(|pins| _ = pins.entry(self.name().to_owned()).or_insert_with(|| tools.clone()))
    }

    /// Reaches the server, and pins its tools if this is the first sight of them. The outer error needs the operator,
    /// and the inner may pass.
    async fn connect_and_pin(&self) -> Result<Result<(), String>, ConfigError> {
        let offered = match self.upstream.ready().await {
            Ok((_, offered)) => offered,
            Err(cause) => return Ok(Err(cause)),
        };
        match self.pinned() {
            Some(pinned) if pinned == *offered => {}
            Some(_) => {
                tracing::warn!(server = self.name(), "new and changed tools are refused; see `agnap tools diff`")
            }
            None => {
                self.pin_first(&offered).within("the tools cannot be pinned")?;
                self.reload_pins(&mut self.served.lock())?;
                tracing::info!(server = self.name(), "pinned {} tools in {}", offered.len(), self.pins.path.display());
            }
        }
        Ok(Ok(()))
    }

    /// Before the gateway serves. A server that is already pinned holds nothing up.
    pub(crate) async fn pin_if_new(&self) -> Result<(), ConfigError> {
        if self.served.lock().pinned.is_none() && !self.was_tried.swap(true, Ordering::Relaxed) {
            // `watch` logs the cause, and keeps trying.
            _ = self.connect_and_pin().await?;
        }
        Ok(())
    }

    /// Keeps a child process running, and tries a server that has not answered yet.
    pub(crate) async fn watch(&self) {
        let (mut has_connected, mut last_cause) = (false, None);
        loop {
            self.entries();
            let cause = match has_connected {
                false => self.connect_and_pin().await.unwrap_or_else(|error| Err(error.to_string())).err(),
                true if self.upstream.program().is_some() => self.upstream.connection().await.err(),
                true => None,
            };
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                tracing::warn!(server = self.name(), "the MCP server cannot be used: {cause}");
            }
            has_connected |= cause.is_none();
            last_cause = cause;
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    pub async fn close(&self) {
        self.upstream.close().await;
    }
}
