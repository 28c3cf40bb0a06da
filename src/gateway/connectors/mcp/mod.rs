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

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::argument_names::names_a_path;
use crate::files::FileError;
use crate::gateway::config::{ConfigError, Within, ensure, folder_of};
use crate::gateway::credentials::Credentials;
use crate::gateway::pipeline::{
    Catalog, CountedStatuses, Fragment, Operation, OperationMap, OperationSource, Policies, Schema, check_name,
};
use crate::protocol::Effect;
pub(crate) use config::Config;
use path_arguments::PathArguments;
use path_resolver::PathResolver;
pub(crate) use pins::Definition;
use pins::{Definitions, FileVersion, Pins};
use tool::McpTool;
use upstream::Upstream;
#[cfg(feature = "cli")]
pub(crate) use {admin::check_table, child::Launch, child::Launcher};

const WATCH_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    upstream: Arc<Upstream>,
    resolver: Option<Arc<PathResolver>>,
    /// The effect of each tool that is not a plain write.
    effects: BTreeMap<String, Effect>,
    counted_statuses: CountedStatuses,
    policies: Policies,
    credentials: Arc<Credentials>,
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
    operations: Arc<OperationMap>,
}

pub(crate) fn load(configs: Vec<Config>, file: &Path, catalog: &mut Catalog) -> Result<(), ConfigError> {
    load_servers(configs, file, catalog)?.into_iter().for_each(|server| catalog.sources.push(Box::new(server)));
    Ok(())
}

pub(crate) fn load_servers(configs: Vec<Config>, file: &Path, catalog: &Catalog) -> Result<Vec<Server>, ConfigError> {
    let mut servers: Vec<Server> = Vec::new();
    for config in configs {
        let name = &config.name;
        ensure!(servers.iter().all(|server| server.name() != name), "two [[mcp]] servers are named {name:?}");
        servers.push(Server::load(config, file, catalog)?);
    }
    Ok(servers)
}

impl Server {
    fn load(mut config: Config, file: &Path, catalog: &Catalog) -> Result<Self, ConfigError> {
        let place = format!("[[mcp]] {:?}", config.name);
        let idempotent = config.idempotent.iter().map(|tool| (tool.clone(), Effect::IdempotentWrite));
        let effects = idempotent.chain(config.read_only.iter().map(|tool| (tool.clone(), Effect::Read))).collect();
        let counted_statuses = std::mem::take(&mut config.counted_statuses);
        let (upstream, resolver, credentials) = config.load(folder_of(file)).within(place)?;
        let server = Self {
            upstream: Arc::new(upstream),
            resolver: resolver.map(Arc::new),
            effects,
            counted_statuses,
            policies: catalog.policies.clone(),
            credentials: Arc::new(credentials),
            pins: Pins::beside(file),
            served: Mutex::default(),
            changed: Arc::clone(&catalog.changed),
            was_tried: false.into(),
        };
        server.reload_pins(&mut server.served.lock())?;
        Ok(server)
    }

    pub fn name(&self) -> &str {
        &self.upstream.name
    }

    fn reload_pins(&self, served: &mut Served) -> Result<(), ConfigError> {
        served.version = self.pins.version();
        let pinned = self.pins.read()?.remove(self.name());
        if let Some(tools) = pinned.as_ref().filter(|_| pinned != served.pinned) {
            served.operations = Arc::new(self.build(tools, served.pinned.is_none())?);
            served.pinned = pinned;
            self.changed.notify_one();
        }
        Ok(())
    }

    fn build(&self, tools: &Definitions, is_first: bool) -> Result<OperationMap, ConfigError> {
        let (mut operations, prefix) = (OperationMap::new(), format!("{}.", self.name()));
        for (tool, definition) in tools {
            let name = format!("{prefix}{tool}");
            let root = Fragment { schema: definition.schema().clone(), uses: Vec::new() };
            match check_name(&name).and_then(|()| Schema::new(root, Arc::default())) {
                Ok(schema) => {
                    _ = operations.insert(name.clone(), self.operation(&name, tool, definition, schema)?.into())
                }
                Err(error) => tracing::warn!(operation = name, "the tool is left out: {error}"),
            }
        }
        // Only at the start: a running gateway must still follow the removal of a tool that has a policy.
        if is_first {
            self.policies.refuse_stray(|name| !name.starts_with(&prefix) || operations.contains_key(name))?;
        }
        for tool in self.effects.keys().filter(|tool| !tools.contains_key(*tool)) {
            tracing::warn!(server = self.name(), tool, "`read_only` or `idempotent` names a tool that is not pinned");
        }
        Ok(operations)
    }

    fn operation(&self, name: &str, tool: &str, pinned: &Definition, schema: Schema) -> Result<Operation, ConfigError> {
        let (policy, arguments) = (self.policies.of(name, &schema)?, schema.argument_names());
        let effect = self.effects.get(tool).copied().unwrap_or(Effect::Write);
        let likely = arguments.iter().filter(|name| names_a_path(name)).cloned().collect();
        let connector = Arc::new(McpTool {
            upstream: Arc::clone(&self.upstream),
            resolver: self.resolver.clone(),
            name: tool.to_owned(),
            pinned: pinned.clone(),
            read_only: effect == Effect::Read,
            arguments,
            path_arguments: PathArguments { bounded: policy.path_arguments(name), likely },
        });
        let (title, description) = (pinned.text("title"), pinned.text("description"));
        let (counted_statuses, credentials) = (self.counted_statuses.clone(), Arc::clone(&self.credentials));
        Ok(Operation { title, description, effect, counted_statuses, schema, policy, credentials, connector })
    }

    /// The tools that the server has now. The error is for the operator.
    async fn offered(&self) -> Result<Arc<Definitions>, String> {
        let credential = self.credentials.for_listing().await.map_err(|error| format!("no credential: {error}"))?;
        Ok(self.upstream.ready(credential).await?.1)
    }

    pub fn pinned(&self) -> Option<Definitions> {
        self.served.lock().pinned.clone()
    }

    /// Pins these tools, unless another process has been first.
    pub fn pin_first(&self, tools: &Definitions) -> Result<(), FileError> {
        self.pins.update(|pins| _ = pins.entry(self.name().to_owned()).or_insert_with(|| tools.clone()))
    }

    /// Reaches the server, and pins its tools if they are seen for the first time. The outer error needs the operator,
    /// and the inner may pass.
    async fn connect_and_pin(&self) -> Result<Result<(), String>, ConfigError> {
        let offered = match self.offered().await {
            Ok(offered) => offered,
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
}

impl OperationSource for Server {
    fn name(&self) -> &str {
        self.name()
    }

    /// The pinned tools. An acceptance takes effect with the next call.
    fn operations(&self) -> Arc<OperationMap> {
        let version = self.pins.version();
        let mut served = self.served.lock();
        if served.version != version
            && let Err(error) = self.reload_pins(&mut served)
        {
            tracing::error!(server = self.name(), "the pinned tools stay as they were: {error}");
        }
        Arc::clone(&served.operations)
    }

    fn discover(&self) -> BoxFuture<'_, Result<(), ConfigError>> {
        let is_new = self.served.lock().pinned.is_none() && !self.was_tried.swap(true, Ordering::Relaxed);
        // If the server does not answer, `watch` logs the cause and keeps trying.
        Box::pin(async move { if is_new { self.connect_and_pin().await.map(drop) } else { Ok(()) } })
    }

    /// Keeps a child process running, and tries a server that has not answered yet.
    fn watch(&self) -> BoxFuture<'_, ()> {
        let (mut has_connected, mut last_cause) = (false, None);
        Box::pin(async move {
            loop {
                self.operations();
                let cause = match has_connected {
                    false => self.connect_and_pin().await.unwrap_or_else(|error| Err(error.to_string())).err(),
                    true if self.upstream.program().is_some() => self.upstream.connection(None).await.err(),
                    true => None,
                };
                if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                    tracing::warn!(server = self.name(), "the MCP server cannot be used: {cause}");
                }
                has_connected |= cause.is_none();
                last_cause = cause;
                tokio::time::sleep(WATCH_EVERY).await;
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.upstream.close())
    }
}
