//! The MCP configuration of a stock client: Claude Desktop, Claude Code, Cursor, VS Code and their like.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::secrecy::is_secret;
use crate::files;

const IN_PROJECT: [&str; 3] = [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json"];
const IN_HOME: [&str; 4] =
    [".claude.json", ".cursor/mcp.json", ".codeium/windsurf/mcp_config.json", ".gemini/settings.json"];
const IN_SETTINGS: [&str; 3] = ["Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/settings.json"];
const SETTINGS_FOLDERS: [&str; 3] = [".config", "Library/Application Support", "AppData/Roaming"];
const SERVER_LISTS: [&str; 4] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp.servers"];

pub struct ClientConfig {
    pub path: PathBuf,
    /// What `${workspaceFolder}` and relative paths mean.
    pub workspace: PathBuf,
    /// Whether the file is VS Code's, which calls its list `servers`.
    pub is_vs_code: bool,
    pub servers: Vec<(String, Value)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub r#type: Option<String>,
    pub disabled: bool,
    pub command: Option<String>,
    pub args: Option<Vec<Value>>,
    pub env: Option<BTreeMap<String, Value>>,
    pub env_file: Option<String>,
    pub cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    pub headers: Option<BTreeMap<String, Value>>,
}

/// The files that clients keep for this folder and this user, where they list a server.
pub fn known_client_configs() -> Vec<ClientConfig> {
    let mut paths: Vec<PathBuf> = IN_PROJECT.map(PathBuf::from).into();
    if let Some(home) = env::home_dir() {
        paths.extend(IN_HOME.map(|name| home.join(name)));
        paths.extend(SETTINGS_FOLDERS.iter().flat_map(|folder| IN_SETTINGS.map(|name| home.join(folder).join(name))));
    }
    paths.iter().filter_map(|path| ClientConfig::read(path).ok()).collect()
}

impl ClientConfig {
    pub fn read(path: &Path) -> Result<Self> {
        // Editors allow comments and trailing commas in these files.
        let document: Value = jsonc_parser::parse_to_serde_value(&files::read_text(path)?, &Default::default())
            .with_context(|| format!("{} is not JSON", path.display()))?;
        // Claude Code keeps a list for each project.
        let projects = document.get("projects").and_then(Value::as_object).into_iter().flat_map(|all| all.values());
        let lists = SERVER_LISTS.iter().filter_map(|pointer| document.pointer(pointer));
        let lists = lists.chain(projects.filter_map(|project| project.get("mcpServers")));
        let servers: Vec<_> = lists.filter_map(Value::as_object).flat_map(Clone::clone).collect();
        if servers.is_empty() {
            bail!("{} lists no MCP server under `mcpServers` or `servers`", path.display());
        }
        let path = path.canonicalize()?;
        let folder = path.parent().unwrap_or(&path);
        let is_hidden = folder.ends_with(".vscode") || folder.ends_with(".cursor");
        let workspace = folder.parent().filter(|_| is_hidden).unwrap_or(folder).to_owned();
        let is_vs_code = document.get("mcpServers").is_none() && document.get("projects").is_none();
        Ok(Self { path, workspace, is_vs_code, servers })
    }

    /// Where in the file a secret stands, as `server.NAME`.
    pub fn secret_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (server, entry) in &self.servers {
            let Ok(entry) = Entry::deserialize(entry) else { continue };
            let mut name_if_secret = |shown: &str, name: &str, value: &str| {
                names.extend((!value.contains("${") && is_secret(name, value)).then(|| format!("{server}.{shown}")));
            };
            for (name, value) in entry.env.iter().chain(&entry.headers).flatten() {
                name_if_secret(name, name, &text(value));
            }
            let words: Vec<_> = entry.args.iter().flatten().map(text).collect();
            named_words(&words).for_each(|(name, word)| name_if_secret("args", name, word));
            entry.url.inspect(|url| name_if_secret("url", "", url));
        }
        names.dedup();
        names
    }

    /// Fills in the variables that clients know. `Err` holds the text with those left that have no value here.
    pub fn expand(&self, written: &str) -> Result<String, String> {
        let (mut expanded, mut rest, mut is_whole) = (String::new(), written, true);
        while let Some((before, (variable, after))) =
            rest.split_once("${").and_then(|(a, b)| Some((a, b.split_once('}')?)))
        {
            let value = self.variable(variable);
            is_whole &= value.is_some();
            expanded.extend([before, &value.unwrap_or_else(|| format!("${{{variable}}}"))]);
            rest = after;
        }
        expanded += rest;
        if is_whole { Ok(expanded) } else { Err(expanded) }
    }

    fn variable(&self, variable: &str) -> Option<String> {
        match variable {
            "workspaceFolder" | "workspaceRoot" => Some(self.workspace.display().to_string()),
            "workspaceFolderBasename" => Some(self.workspace.file_name()?.display().to_string()),
            "userHome" => Some(env::home_dir()?.display().to_string()),
            "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR.into()),
            _ => {
                let (name, default) =
                    variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
                env::var(name.strip_prefix("env:").unwrap_or(name)).ok().or(default.map(str::to_owned))
            }
        }
    }
}

/// A value as text. Ports and switches are often written as numbers and booleans.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Each word of a command line, after what names it: `--key` in `--key=…` and `--key …`, `Cookie` in `Cookie: …`.
pub fn named_words(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    let before = std::iter::once("").chain(words.iter().map(String::as_str));
    before.zip(words).map(|(before, word)| {
        let own = word.split_once(['=', ':']).map(|(name, _)| name).filter(|name| !name.contains('/'));
        let option =
            Some(before).filter(|before| before.starts_with('-') && !before.contains('=') && !word.starts_with('-'));
        let name = [own, option].into_iter().flatten().find(|name| is_secret(name, "some text"));
        (name.unwrap_or(""), word.as_str())
    })
}
