//! `agnap init --from`: moves a client's MCP servers behind the gateway.

mod client_config;
mod secrecy;
mod table;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::sandbox::{SECRET_ARGUMENT_ADVICE, Secrets};
use crate::argument_names::words;
use crate::cli::terminal::{self, remark};
use crate::files;
use crate::gateway::admin::read_mcp_servers;
use crate::gateway::connectors::mcp;
pub use client_config::{ClientConfig, known_client_configs};
use table::{SECRETS_FOLDER, Table, quoted};

/// The servers of one file, not yet written anywhere.
pub struct Import {
    source: ClientConfig,
    tables: Vec<Table>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Skipped {
    name: String,
    reason: String,
}

#[derive(Serialize)]
struct Imported {
    name: String,
    tools: usize,
    proposed_read_only: Vec<String>,
    confirmed: bool,
    /// Why it cannot be used yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

#[derive(Serialize)]
pub struct Report {
    from: PathBuf,
    servers: Vec<Imported>,
    skipped: Vec<Skipped>,
    secrets: Vec<PathBuf>,
    /// What takes the place of the imported servers in the client's file.
    replacement: Value,
    confined_command: Vec<String>,
}

/// The file that lists, for `agnap doctor`, what a gateway's configuration was imported from.
fn record_of(config: &Path) -> PathBuf {
    config.with_extension("imports.json")
}

pub fn imported_from(config: &Path) -> BTreeSet<PathBuf> {
    files::read_json(&record_of(config)).ok().and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default()
}

impl Import {
    /// Reads the servers in `from`. `config` is the gateway's file, and need not exist yet.
    pub fn plan(from: &Path, config: &Path, unconfined: bool) -> Result<Self> {
        let source = ClientConfig::read(from)?;
        let existing = config.exists().then(|| read_mcp_servers(config)).transpose()?.unwrap_or_default();
        let (mut tables, mut skipped) = (Vec::<Table>::new(), Vec::new());
        for (name, entry) in &source.servers {
            let table = Table::new(name, entry, &source, unconfined).and_then(|table| {
                let mut taken = existing.iter().map(mcp::Server::name).chain(tables.iter().map(|it| it.name.as_str()));
                let is_taken = taken.any(|name| name.eq_ignore_ascii_case(&table.name));
                ensure!(!is_taken, "the gateway has a server named {}", table.name);
                let kept = table.secrets.keys().find(|file| config.with_file_name(file).exists());
                kept.map_or(Ok(()), |file| Err(anyhow::anyhow!("{} exists", file.display())))?;
                Ok(table)
            });
            match table {
                Ok(table) => tables.push(table),
                Err(reason) => skipped.push(Skipped { name: name.clone(), reason: reason.to_string() }),
            }
        }
        let reasons: Vec<_> = skipped.iter().map(|it| format!("\n  {}: {}", it.name, it.reason)).collect();
        ensure!(!tables.is_empty(), "no server of {} can be imported:{}", from.display(), reasons.concat());
        Ok(Self { source, tables, skipped })
    }

    /// Adds the servers to the configuration, and starts each once to pin its tools. `yes` confirms the marks.
    pub async fn write(mut self, config: &Path, yes: bool) -> Result<Report> {
        let mut secrets = Vec::new();
        for (file, secret) in self.tables.iter().flat_map(|table| &table.secrets) {
            files::create_private_dir(&config.with_file_name(SECRETS_FOLDER))?;
            files::write_private(&config.with_file_name(file), format!("{secret}\n").as_bytes())?;
            secrets.push(config.with_file_name(file));
        }
        // One table that the gateway refuses would keep it from starting at all.
        for table in &mut self.tables {
            let refused = mcp::check_table(&table.text(), config).err();
            table.missing.extend(refused.map(|cause| format!("mend what the gateway refuses ({cause})")));
        }
        let mut sources = imported_from(config);
        sources.insert(self.source.path.clone());
        files::write_private(&record_of(config), &serde_json::to_vec_pretty(&sources)?)?;
        let head = files::read_text(config)?;
        let save = |tables: &[Table]| {
            let text = tables.iter().fold(head.clone(), |text, table| text + table.text().as_str());
            fs::write(config, text).with_context(|| format!("cannot write {}", config.display()))
        };
        save(&self.tables)?;

        let loaded = read_mcp_servers(config)?;
        crate::cli::gateway::launcher::confine(config, &loaded)?;
        let mut found = Secrets::default();
        found.add_config(config)?;
        found.secret_arguments().for_each(|cause| remark(format!("Warning: {cause}; {SECRET_ARGUMENT_ADVICE}.")));
        let mut servers = Vec::new();
        for table in &mut self.tables {
            let name = table.name.clone();
            let mut imported =
                Imported { name, tools: 0, proposed_read_only: Vec::new(), confirmed: false, problem: None };
            match loaded.iter().find(|server| server.name() == table.name) {
                Some(server) => imported.connect_and_pin(server, yes).await?,
                None => {
                    let missing = table.missing.join(", ");
                    imported.problem =
                        Some(format!("{missing}, then take the # off its lines in {}", config.display()));
                }
            }
            if !imported.proposed_read_only.is_empty() {
                let names: Vec<_> = imported.proposed_read_only.iter().map(|name| quoted(name)).collect();
                let comment = if imported.confirmed { "" } else { "# " };
                table.lines.push(format!("{comment}read_only = [{}]", names.join(", ")));
            }
            servers.push(imported);
        }
        save(&self.tables)?;
        let (replacement, confined_command) = self.commands(config)?;
        Ok(Report { from: self.source.path, servers, skipped: self.skipped, secrets, replacement, confined_command })
    }

    fn commands(&self, config: &Path) -> Result<(Value, Vec<String>)> {
        let settings: toml::Table = files::read_toml(config)?;
        let url = settings.get("public_url").and_then(toml::Value::as_str).context("the gateway has no public_url")?;
        // Desktop clients start with a PATH of their own.
        let mut entry = json!({"command": env::current_exe()?, "args": ["mcp", "--gateway", url]});
        if self.source.is_vs_code {
            entry["type"] = "stdio".into();
        }
        let list = if self.source.is_vs_code { "servers" } else { "mcpServers" };
        let config = std::path::absolute(config)?.display().to_string();
        let command =
            ["agnap", "run", "--gateway", url, "--config", &config, "--access", "task.json", "--", "YOUR_AGENT"];
        Ok((json!({list: {"agnap": entry}}), command.map(str::to_owned).into()))
    }
}

impl Imported {
    async fn connect_and_pin(&mut self, server: &mcp::Server, yes: bool) -> Result<()> {
        remark(format!("Asking `{}` for its tools…", self.name));
        let tools = match server.fetch_tools().await {
            Ok(tools) => tools,
            Err(cause) => {
                self.problem = Some(format!("{cause}. The gateway pins its tools once it answers"));
                return Ok(());
            }
        };
        server.pin_first(&tools)?;
        self.tools = tools.len();
        let reading = tools.iter().filter(|(name, definition)| seems_read_only(name, definition));
        self.proposed_read_only = reading.map(|(name, _)| name.clone()).collect();
        if !self.proposed_read_only.is_empty() {
            let question =
                format!("These seem only to read: {}. Mark them read-only?", self.proposed_read_only.join(", "));
            self.confirmed = yes || terminal::ask(&question)?.unwrap_or(false);
        }
        Ok(())
    }

    fn lines(&self, config: &Path) -> Vec<String> {
        let (name, tools, proposed) = (&self.name, self.tools, self.proposed_read_only.join(", "));
        let mut lines = vec![match &self.problem {
            Some(problem) => format!("  {name}: not usable yet: {problem}"),
            None => format!("  {name}: {tools} tools"),
        }];
        match (proposed.is_empty(), self.confirmed) {
            (true, _) => {}
            (false, true) => lines.push(format!("    Marked read-only: {proposed}")),
            (false, false) => lines.extend([
                format!("    These seem only to read: {proposed}"),
                format!("    To confirm that, take the # off `read_only` in {}.", config.display()),
            ]),
        }
        lines
    }
}

impl Report {
    pub fn lines(&self, config: &Path, start: &str) -> Vec<String> {
        let from = self.from.display();
        let mut lines = vec![format!("Imported from {from}:")];
        lines.extend(self.servers.iter().flat_map(|server| server.lines(config)));
        lines.extend(self.skipped.iter().map(|it| format!("  {}: left out, as {}", it.name, it.reason)));
        if !self.secrets.is_empty() {
            lines.push(format!("Their secrets are in {}.", config.with_file_name(SECRETS_FOLDER).display()));
        }
        let mut step = |title: String, body: &str| {
            lines.extend([String::new(), title]);
            lines.extend(body.lines().map(|line| format!("     {line}")));
        };
        step("1. Start the server and the gateway:".into(), start);
        let replace = format!("2. In {from}, replace those servers, and so their secrets, with:");
        step(replace, &format!("{:#}", self.replacement));
        let config = terminal::shell_words([config.display().to_string()]);
        step("3. Say what a task may do:".into(), &format!("agnap access new edit-folder FOLDER --config {config}"));
        let confined = "4. An agent with a shell can read these secrets unless it is confined, so start it with:";
        step(confined.into(), &terminal::shell_words(&self.confined_command));
        lines
    }
}

const READING: [&str; 14] = [
    "read", "get", "list", "search", "find", "show", "describe", "view", "status", "diff", "log", "tree", "info",
    "stat",
];
const CHANGING: [&str; 31] = [
    "write", "edit", "create", "update", "delete", "remove", "move", "rename", "set", "add", "put", "post", "send",
    "run", "exec", "execute", "push", "merge", "reset", "checkout", "apply", "upload", "install", "kill", "drop",
    "insert", "append", "replace", "mark", "clear", "pay",
];
/// Arguments that carry something to store or to run.
const PAYLOADS: [&str; 9] = ["content", "contents", "body", "edits", "command", "script", "code", "sql", "destination"];

/// Whether a tool seems only to read. A server can claim anything, so this is a proposal for the operator.
fn seems_read_only(name: &str, definition: &mcp::Definition) -> bool {
    let has = |listed: &[&str]| words(name).iter().any(|word| listed.contains(&word.as_str()));
    let arguments = definition.schema().get("properties").and_then(Value::as_object);
    let takes_payload = arguments.is_some_and(|named| named.keys().any(|name| PAYLOADS.contains(&name.as_str())));
    let claim = definition.as_json().pointer("/annotations/readOnlyHint").and_then(Value::as_bool);
    claim.unwrap_or_else(|| has(&READING)) && !has(&CHANGING) && !takes_payload
}
