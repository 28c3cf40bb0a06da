//! Finding agnap's secrets on this machine: from configuration files, and from the processes that serve a session.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use toml::Value;

use crate::agent::processes;
use crate::defaults::{GATEWAY_CONFIG, LOCAL_DATA_DIR, SERVER_CONFIG};
use crate::files;
use crate::public_url::is_loopback;

/// Browsers' profiles under the home folder. With the owner's sign-in cookie, a command could approve its own requests.
const BROWSER_PROFILES: [&str; 8] = [
    ".mozilla",
    ".config/mozilla",
    ".config/chromium",
    ".config/google-chrome",
    ".config/microsoft-edge",
    ".config/BraveSoftware",
    "snap/firefox",
    "snap/chromium",
];

/// The files and variables that a confined process is kept from.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Paths that are neither readable nor writable.
    pub hidden: BTreeSet<PathBuf>,
    /// Hidden files that the gateway replaces as it runs.
    pub(super) replaced: BTreeSet<PathBuf>,
    /// Files that are no secret, but decide what the gateway runs or the server allows.
    pub(super) read_only: BTreeSet<PathBuf>,
    /// The access file's absolute path. The next run requests it again, so it is read-only where mounts can make it so.
    /// It is not worth closing the working folder for.
    pub task: Option<PathBuf>,
    /// Folders of configuration, to hide whole where the command can do without them.
    pub(super) folders: BTreeSet<PathBuf>,
    pub variables: BTreeSet<String>,
    pub(super) values: BTreeSet<String>,
    /// Where the gateway's stdio tools start.
    pub tool_folders: BTreeSet<PathBuf>,
    /// Those of `read_only` that a tool may have to write, such as its database.
    pub(super) tool_data: BTreeSet<PathBuf>,
    /// The tools that have a secret in their command line.
    pub(super) exposing_tools: BTreeSet<String>,
    pub unconfined_tools: BTreeSet<String>,
    pub configs: BTreeSet<PathBuf>,
}

/// How a server or gateway was, or would be, started.
struct Invocation {
    folder: PathBuf,
    arguments: Vec<String>,
    environment: HashMap<String, String>,
}

impl Invocation {
    fn here(arguments: Vec<String>) -> Result<Self> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let environment = env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        Ok(Self { folder: env::current_dir()?, arguments, environment })
    }

    fn option(&self, name: &str) -> Option<&str> {
        let mut arguments = self.arguments.iter();
        while let Some(argument) = arguments.next() {
            match argument.strip_prefix(name) {
                Some("") => return arguments.next().map(String::as_str),
                Some(rest) if rest.starts_with('=') => return rest.get(1..),
                _ => {}
            }
        }
        None
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl Secrets {
    pub fn hide(&mut self, path: &Path) -> Result<()> {
        self.hidden.insert(std::path::absolute(path)?);
        Ok(())
    }

    /// Adds what agnap would use if it were started here.
    pub fn add_local(&mut self) -> Result<()> {
        let invocation = Invocation::here(Vec::new())?;
        self.add_private_keys(&invocation.folder);
        let profiles = env::home_dir().into_iter().flat_map(|home| BROWSER_PROFILES.map(|name| home.join(name)));
        self.hidden.extend(profiles.filter(|folder| folder.exists()));
        self.add_invocation(&invocation)
    }

    /// Adds what this process was started with.
    pub fn add_own(&mut self) -> Result<()> {
        let arguments = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        self.add_invocation(&Invocation::here(arguments)?)
    }

    /// Adds what the server or gateway at `url` uses, if it runs here as a process that this user may inspect.
    pub fn add_running(&mut self, url: &url::Url) -> Result<()> {
        let Some(port) = url.port_or_known_default().filter(|_| is_loopback(url)) else {
            return Ok(());
        };
        for id in processes::listeners(port) {
            let arguments = processes::strings(id, "cmdline");
            let is_agnap = arguments.get(1).is_some_and(|verb| verb == "serve" || verb == "gateway");
            let Some(folder) = processes::link(id, "cwd").filter(|_| is_agnap) else { continue };
            self.read_only.extend(processes::link(id, "exe").filter(|binary| binary.exists()));
            self.add_invocation(&Invocation { folder, arguments, environment: processes::environment(id) })?;
        }
        Ok(())
    }

    /// Files that are no secret, but decide what the gateway runs or the server allows.
    pub fn trusted(&self) -> impl Iterator<Item = &Path> {
        self.read_only.difference(&self.tool_data).map(PathBuf::as_path)
    }

    fn add_invocation(&mut self, invocation: &Invocation) -> Result<()> {
        let named = [invocation.option("--config"), invocation.option("--gateway")];
        let configs =
            named.into_iter().chain(["AGNAP_CONFIG", "AGNAP_GATEWAY_CONFIG"].map(|it| invocation.variable(it)));
        for config in configs.flatten().chain([SERVER_CONFIG, GATEWAY_CONFIG]).map(|name| invocation.folder.join(name))
        {
            if config.is_file() {
                self.add_config(&config)?;
            }
        }
        let others = ["AGNAP_DATA_DIR", "AGNAP_OWNER_KEY", "AGNAP_AGENT_KEY", "AGNAP_RESOURCE_SERVER_KEY"];
        let others = others.into_iter().filter_map(|name| invocation.variable(name)).chain([LOCAL_DATA_DIR]);
        self.hidden.extend(others.map(|name| invocation.folder.join(name)).filter(|path| path.exists()));
        // A credential may also be in our environment under another name.
        let named = self.variables.iter().map(String::as_str).chain(["AGNAP_DATABASE"]);
        let values: Vec<_> = named.filter_map(|name| invocation.variable(name)).collect();
        self.values.extend(values.iter().copied().map(str::to_owned));
        let folders = || self.tool_folders.iter().chain([&invocation.folder]);
        self.hidden.extend(values.iter().flat_map(|value| folders().filter_map(|folder| named_file(folder, value))));
        Ok(())
    }

    /// Adds a server's or a gateway's configuration, all that it names, and the other one if it lies beside it.
    pub fn add_config(&mut self, path: &Path) -> Result<()> {
        let path = std::path::absolute(path)?;
        if !self.configs.insert(path.clone()) {
            return Ok(());
        }
        let config: toml::Table = files::read_toml(&path)?;
        let folder = path.parent().unwrap_or(&path);
        if !config.contains_key("authorization_server") && !config.contains_key("data_dir") {
            self.hidden.extend(Some(folder.join("data")).filter(|data| data.exists()));
        }
        config.iter().for_each(|(key, value)| self.add_setting(folder, key, value));
        self.add_private_keys(folder);
        // The pin file, and an editor's copies of the configuration.
        let stem = path.file_stem().map(|stem| format!("{}.", stem.display())).unwrap_or_default();
        self.hidden.extend(files_in(folder, |name| name.starts_with(&stem)));
        self.folders.insert(folder.to_owned());
        self.hidden.insert(path.clone());
        let beside = [SERVER_CONFIG, GATEWAY_CONFIG].map(|name| folder.join(name));
        beside.iter().filter(|config| config.is_file()).try_for_each(|config| self.add_config(config))
    }

    /// Adds what a setting names. It goes by names, so that it covers a new one that is named as the others are.
    pub(super) fn add_setting(&mut self, folder: &Path, key: &str, value: &Value) {
        let text = match value {
            Value::Table(tool) if key == "mcp" && tool.contains_key("command") => return self.add_tool(folder, tool),
            Value::Table(_) if matches!(key, "schema" | "access" | "arguments") => return,
            Value::Table(table) => return table.iter().for_each(|(key, value)| self.add_setting(folder, key, value)),
            Value::Array(values) => return values.iter().for_each(|value| self.add_setting(folder, key, value)),
            Value::String(text) => text,
            _ => return,
        };
        let path = folder.join(text);
        match key {
            "env" => {
                self.values.extend(env::var(text));
                self.variables.insert(text.clone());
            }
            "database" => self.values.extend([text.clone()]),
            "data_dir" => self.hidden.extend([path]),
            _ if text.ends_with(".pub.jwk") => {
                self.hidden.extend(Some(path.with_extension("").with_extension("jwk")).filter(|key| key.exists()));
                self.read_only.insert(path);
            }
            _ if key == "file" || key == "refresh_token_file" || is_named_as_secret(key) && path.exists() => {
                self.values.extend(files::read_text(&path).map(|secret| secret.trim().to_owned()));
                self.replaced.extend((key == "refresh_token_file").then(|| path.clone()));
                self.hidden.insert(path);
            }
            // An access file, an OpenAPI document.
            _ if path.is_file() => self.read_only.extend([path]),
            _ => {}
        }
    }

    pub fn add_private_keys(&mut self, folder: &Path) {
        self.hidden.extend(files_in(folder, |name| name.ends_with(".jwk") && !name.ends_with(".pub.jwk")));
    }
}

fn is_named_as_secret(setting: &str) -> bool {
    setting == "key" || setting.ends_with("_key") || setting.ends_with("_file") && setting != "access_file"
}

fn files_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| is_wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
}

/// The existing file that a word names, also as in `--key=FILE`.
pub(super) fn named_file(cwd: &Path, word: &str) -> Option<PathBuf> {
    let names = [word].into_iter().chain(word.split_once('=').map(|(_, value)| value));
    names.map(|name| cwd.join(name)).find(|path| path.is_file())
}
