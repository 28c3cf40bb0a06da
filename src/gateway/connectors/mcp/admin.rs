//! What an operator's commands do with an MCP server: confine it, look at its tools, and accept them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::child::{Launcher, Program};
use super::pins::{Definition, Definitions};
use super::{McpConfig, Server, load_all};
use crate::files::{self, FileError};
use crate::gateway::config::Config;
use crate::protocol::Effect;

/// The MCP servers of a gateway's configuration, without the rest of it.
pub(crate) fn read_servers(file: &Path) -> Result<Vec<Server>, FileError> {
    let Config { mcp, .. } = files::read_toml(file)?;
    load_all(mcp, &mut BTreeMap::new(), file, &Arc::default()).map_err(|cause| FileError::new(file, cause))
}

/// Why a gateway would refuse this `[[mcp]]` table, if it stood in `file`.
pub(crate) fn check_table(table: &str, file: &Path) -> Result<(), String> {
    let tables: BTreeMap<String, Vec<McpConfig>> = toml::from_str(table).map_err(|error| error.to_string())?;
    let folder = file.parent().unwrap_or(Path::new(""));
    tables
        .into_values()
        .flatten()
        .try_for_each(|config| config.load(folder).map(drop).map_err(|cause| cause.to_string()))
}

impl Server {
    pub fn is_read_only(&self, tool: &str) -> bool {
        self.effects.get(tool) == Some(&Effect::Read)
    }

    pub fn wants_launcher(&self) -> bool {
        self.upstream.program().is_some_and(Program::wants_launcher)
    }

    /// Before the server is first started.
    pub fn launch_with(&self, launcher: &Launcher) {
        self.upstream.program().inspect(|program| program.launch_with(launcher));
    }

    /// Passes for a URL.
    pub fn find_program(&self) -> Result<(), String> {
        self.upstream.program().map_or(Ok(()), |program| program.find().map(drop))
    }

    /// Starts the server, asks it for its tools, and ends it. The error is for the operator.
    pub async fn fetch_tools(&self) -> Result<Arc<Definitions>, String> {
        let ready = self.upstream.ready().await;
        self.close().await;
        Ok(ready?.1)
    }

    /// Pins each tool's new definition, or its absence.
    pub fn accept(&self, changes: impl Iterator<Item = (String, Option<Definition>)>) -> Result<(), FileError> {
        self.pins.update(|pins| {
            let tools = pins.entry(self.name().to_owned()).or_default();
            for (name, definition) in changes {
                match definition {
                    Some(definition) => tools.insert(name, definition),
                    None => tools.remove(&name),
                };
            }
        })
    }
}
