//! The definitions of tools that the operator has accepted, in a file beside the configuration.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::authority::json;
use crate::files::{self, FileError};

/// The members that a model reads or a check relies on. Icons and `_meta` are neither pinned nor passed on.
const PINNED_MEMBERS: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// A server's tools, by name.
pub(crate) type Definitions = BTreeMap<String, Definition>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub(crate) struct Definition {
    written: Value,
    canonical: String,
}

impl Definition {
    #[cfg(feature = "cli")]
    pub fn as_json(&self) -> &Value {
        &self.written
    }

    pub fn text(&self, member: &str) -> Option<String> {
        self.written.get(member)?.as_str().map(str::to_owned)
    }

    pub fn schema(&self) -> &Value {
        self.written.get("inputSchema").unwrap_or(&Value::Null)
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

impl From<Value> for Definition {
    fn from(mut written: Value) -> Self {
        if let Some(members) = written.as_object_mut() {
            members.retain(|name, _| PINNED_MEMBERS.contains(&name.as_str()));
        }
        Self { canonical: json::canonical(&written), written }
    }
}

impl From<Definition> for Value {
    fn from(definition: Definition) -> Self {
        definition.written
    }
}

/// A value that differs once the file has been replaced. `None` while there is no file.
pub(super) type FileVersion = Option<(Option<SystemTime>, u64)>;

pub(super) struct Pins {
    config: PathBuf,
    pub path: PathBuf,
}

impl Pins {
    /// The pins of a configuration: `gateway.toml` has them in `gateway.pins.json`.
    pub fn beside(config: &Path) -> Self {
        Self { config: config.to_owned(), path: config.with_extension("pins.json") }
    }

    pub fn version(&self) -> FileVersion {
        fs::metadata(&self.path).ok().map(|file| (file.modified().ok(), file.len()))
    }

    /// The pinned tools of each server.
    pub fn read(&self) -> Result<BTreeMap<String, Definitions>, FileError> {
        if !self.path.try_exists().map_err(|error| FileError::new(&self.path, error))? {
            return Ok(BTreeMap::new());
        }
        serde_json::from_str(&files::read_text(&self.path)?).map_err(|error| FileError::new(&self.path, error))
    }

    pub fn update(&self, change: impl FnOnce(&mut BTreeMap<String, Definitions>)) -> Result<(), FileError> {
        // Gateways and the command line may write at once. The lock is on the configuration, which is not replaced.
        let lock = File::open(&self.config).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.map_err(|error| FileError::new(&self.config, error))?;
        let mut pins = self.read()?;
        change(&mut pins);
        let text = serde_json::to_string_pretty(&pins).map_err(|error| FileError::new(&self.path, error))?;
        files::write_private(&self.path, (text + "\n").as_bytes())
    }
}
