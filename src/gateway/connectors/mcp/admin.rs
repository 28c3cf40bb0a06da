//! What an operator's commands do with an MCP server: confine it, list its tools, and accept them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::child::Launcher;
use super::pins::{Definition, Definitions};
use super::{Config, Server};
use crate::files::FileError;
use crate::gateway::config::folder_of;
use crate::protocol::Effect;

/// Why a gateway would refuse this `[[mcp]]` table, if it stood in `file`.
pub(crate) fn check_table(table: &str, file: &Path) -> Result<(), String> {
    let tables: BTreeMap<String, Vec<Config>> = toml::from_str(table).map_err(|error| error.to_string())?;
    let mut configs = tables.into_values().flatten();
    configs.try_for_each(|config| config.load(folder_of(file)).map(drop)).map_err(|cause| cause.to_string())
}

impl Server {
    pub fn is_read_only(&self, tool: &str) -> bool {
        self.effects.get(tool) == Some(&Effect::Read)
    }

    /// Where to put what confines the server's process, before it first starts. `None` if nothing is to confine it.
    pub fn launcher(&self) -> Option<&OnceLock<Launcher>> {
        self.upstream.program()?.launcher.as_ref()
    }

    /// Checks that the server's program exists, if it has one.
    pub fn find_program(&self) -> Result<(), String> {
        self.upstream.program().map_or(Ok(()), |program| program.find().map(drop))
    }

    /// Starts the server, asks it for its tools, and ends it. The error is for the operator.
    pub async fn fetch_tools(&self) -> Result<Arc<Definitions>, String> {
        let offered = self.offered().await;
        self.upstream.close().await;
        offered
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
