//! A client's entry for one server, as an `[[mcp]]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::client_config::{ClientConfig, Entry, named_words, text};
use super::secrecy::is_secret;
use crate::files;
use crate::public_url::is_loopback;

pub const SECRETS_FOLDER: &str = "secrets";
const MAX_NAME_CHARS: usize = 60;

pub struct Table {
    pub name: String,
    pub lines: Vec<String>,
    /// The secrets to write, by path under the configuration's folder.
    pub secrets: BTreeMap<PathBuf, String>,
    /// What the operator must supply before the table can be used.
    pub missing: Vec<String>,
}

pub fn quoted(text: &str) -> String {
    // JSON's escapes are TOML's too, and unlike TOML's own writer they keep a value on one line.
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn plain_name(name: &str) -> String {
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|part| !part.is_empty());
    let name: String = parts.collect::<Vec<_>>().join("-").chars().take(MAX_NAME_CHARS).collect();
    if name.is_empty() { "server".to_owned() } else { name }
}

/// The `NAME` of a value that is all `${env:NAME}` or `${NAME}`.
fn variable_name(value: &str) -> Option<&str> {
    let inner = value.strip_prefix("${")?.strip_suffix('}')?;
    let name = inner.strip_prefix("env:").unwrap_or(inner);
    name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')).then_some(name)
}

impl Table {
    /// Converts a client's entry. The error says why the server is left out.
    pub fn new(name: &str, entry: &Value, source: &ClientConfig, unconfined: bool) -> Result<Self> {
        // serde's own message would quote a value, which may be a secret.
        let entry = Entry::deserialize(entry).ok().context("its entry is not in a form that clients use")?;
        ensure!(!entry.disabled, "it is disabled");
        let name = plain_name(name);
        let lines = vec!["[[mcp]]".to_owned(), format!("name = {}", quoted(&name))];
        let mut table = Self { name, lines, secrets: BTreeMap::new(), missing: Vec::new() };
        match (&entry.command, &entry.url) {
            (Some(command), _) => table.add_command(command, &entry, source, unconfined)?,
            (_, Some(url)) if entry.r#type.as_deref().map_or(url.ends_with("/sse"), |kind| kind == "sse") => {
                bail!("it uses the older SSE transport; give its Streamable HTTP address, which often ends in /mcp")
            }
            (_, Some(url)) if sends_secret_in_clear(url, &entry, source) => {
                bail!("it would send a credential unencrypted; use https, or add it yourself with `allow_plain_http`")
            }
            (_, Some(url)) => table.add_url(url, &entry, source),
            (None, None) => bail!("it has no `command` and no `url`"),
        }
        Ok(table)
    }

    fn add_command(&mut self, command: &str, entry: &Entry, source: &ClientConfig, unconfined: bool) -> Result<()> {
        let expand = |text: &str| source.expand(text).unwrap_or_else(|partly| partly);
        // Cursor takes a whole command line here.
        let is_one_word =
            entry.args.as_ref().is_some_and(|args| !args.is_empty()) || Path::new(&expand(command)).exists();
        let mut words = if is_one_word { None } else { shlex::split(command) }.unwrap_or(vec![command.to_owned()]);
        words.extend(entry.args.iter().flatten().map(text));
        let is_agnap =
            words.first().is_some_and(|program| Path::new(program).file_stem().is_some_and(|it| it == "agnap"));
        ensure!(!is_agnap, "it is agnap itself");
        let cwd = entry.cwd.as_deref().map(|cwd| source.workspace.join(expand(cwd)));

        // Not run in the workspace unless it says so: a launcher takes packages from there, where an agent can write.
        let anchored = |word: &str| match source.workspace.join(word) {
            path if cwd.is_none() && !word.is_empty() && path.exists() && (word.contains(['/', '.'])) => {
                path.components().collect::<PathBuf>().display().to_string()
            }
            _ => word.to_owned(),
        };
        let settings: Vec<_> = (named_words(&words).enumerate())
            .map(|(index, (name, word))| self.setting(&format!("argument-{index}"), name, &anchored(word), source))
            .collect();
        self.lines.push(format!("command = [{}]", settings.join(", ")));
        self.lines.extend(unconfined.then(|| "confine = false".to_owned()));
        self.lines.extend(cwd.map(|cwd| format!("cwd = {}", quoted(&cwd.display().to_string()))));
        self.lines.push(r#"inherit_env = ["PATH", "HOME", "USER"]"#.to_owned());

        let mut env = match &entry.env_file {
            Some(file) => read_env_file(&source.workspace.join(expand(file)))?,
            None => BTreeMap::new(),
        };
        env.extend(entry.env.iter().flatten().map(|(name, value)| (name.clone(), text(value))));
        for (name, value) in env {
            self.add_named("env", &name, &value, source);
        }
        Ok(())
    }

    fn add_url(&mut self, url: &str, entry: &Entry, source: &ClientConfig) {
        let setting = self.setting("url", "", url, source);
        self.lines.push(format!("url = {setting}"));
        for (name, value) in entry.headers.iter().flatten() {
            let value = text(value);
            match value.strip_prefix("Bearer ").filter(|_| name.eq_ignore_ascii_case("authorization")) {
                Some(token) => {
                    let setting = self.secret("token", token, source);
                    self.lines.push(format!("credential = {setting}"));
                }
                None => self.add_named("headers", name, &value, source),
            }
        }
    }

    fn add_named(&mut self, table: &str, name: &str, value: &str, source: &ClientConfig) {
        let key = if plain_name(name) == name { name.to_owned() } else { quoted(name) };
        let setting = self.setting(name, name, value, source);
        self.lines.push(format!("{table}.{key} = {setting}"));
    }

    fn setting(&mut self, label: &str, name: &str, written: &str, source: &ClientConfig) -> String {
        match source.expand(written) {
            Ok(value) if !is_secret(name, &value) => quoted(&value),
            _ => self.secret(label, written, source),
        }
    }

    fn secret(&mut self, label: &str, written: &str, source: &ClientConfig) -> String {
        let expanded = source.expand(written);
        if let Some(variable) = variable_name(written) {
            self.missing.extend(expanded.is_err().then(|| format!("set {variable} for the gateway")));
            return format!("{{ env = {} }}", quoted(variable));
        }
        let mut file = format!("{SECRETS_FOLDER}/{}.{}", self.name, plain_name(label));
        while self.secrets.keys().any(|taken| taken.as_os_str().eq_ignore_ascii_case(&file)) {
            file.push('_');
        }
        self.missing.extend(expanded.is_err().then(|| format!("replace the ${{…}} in {file}")));
        self.secrets.insert(file.clone().into(), expanded.unwrap_or_else(|partly| partly));
        format!("{{ file = {} }}", quoted(&file))
    }

    /// The table as TOML. One that lacks a value is a comment, so that the gateway starts without it.
    pub fn text(&self) -> String {
        let prefix = if self.missing.is_empty() { "" } else { "# " };
        self.lines.iter().fold("\n".to_owned(), |text, line| format!("{text}{prefix}{line}\n"))
    }
}

fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>> {
    let text = files::read_text(path)?;
    // The parser's own message would quote the line.
    let pairs = dotenvy::from_read_iter(text.as_bytes()).collect::<Result<_, _>>().ok();
    pairs.with_context(|| format!("{} holds a line that is not NAME=value", path.display()))
}

fn sends_secret_in_clear(url: &str, entry: &Entry, source: &ClientConfig) -> bool {
    let url = source.expand(url).unwrap_or_else(|partly| partly);
    let is_clear = Url::parse(&url).is_ok_and(|url| url.scheme() == "http" && !is_loopback(&url));
    is_clear
        && (is_secret("", &url) || entry.headers.iter().flatten().any(|(name, value)| is_secret(name, &text(value))))
}
