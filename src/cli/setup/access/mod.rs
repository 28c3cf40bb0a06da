//! `agnap access new`: an access file for a common task, from the schemas of a gateway's operations.

mod folder;
mod repository;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::agent::sandbox::Secrets;
use crate::authority::parse_access;
use crate::cli::terminal::{self, Format};
use crate::client::Signer;
use crate::client::call::{OperationListing, PublicCatalog};
use crate::gateway::Gateway;
use crate::proof::{Algorithm, PrivateKey};
use crate::public_url::PublicUrl;
use crate::{defaults, files};
use folder::Folder;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Write an access file for a common task
    New(New),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Task {
    /// Read, list and search a folder, except its .env files
    ReadFolder,
    /// Also write, edit and move files there, except in .git
    EditFolder,
    /// Read a hosted repository, given as OWNER/NAME, or a local one
    ReadRepository,
}

#[derive(clap::Args)]
pub struct New {
    task: Task,
    /// The folder or the repository
    #[arg(default_value = ".")]
    target: String,
    /// The file to write
    #[arg(long, default_value = "task.json", value_name = "FILE")]
    out: PathBuf,
    /// Add to the file if it exists
    #[arg(long, conflicts_with = "force")]
    add: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Also keep out what this glob matches, such as '*.pem'; may be repeated
    #[arg(long, value_name = "GLOB")]
    except: Vec<String>,
    /// Use only operations named NAME.…, such as one MCP server's; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Read the operations from this gateway configuration [default: gateway.toml if it is here, else ask --gateway]
    #[arg(long, env = "AGNAP_GATEWAY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's public URL [default: http://localhost:4401]
    #[arg(long, env = "AGNAP_GATEWAY_URL", value_name = "URL")]
    gateway: Option<PublicUrl>,
    #[command(flatten)]
    format: Format,
}

/// What a task makes of one operation.
enum Fit {
    /// With these constraints on its arguments.
    Granted(Map<String, Value>),
    /// It touches the task's subject, but cannot be granted safely.
    LeftOut(&'static str),
    Unrelated,
}

#[derive(Serialize)]
struct LeftOut<'a> {
    operation: &'a str,
    reason: &'static str,
}

const NOT_READ_ONLY: &str = "not marked read-only in the gateway's configuration";

fn anything() -> Value {
    json!({"wildcard": true})
}

impl New {
    pub async fn run(self) -> Result<()> {
        let out = self.out.display();
        ensure!(self.add || self.force || !self.out.exists(), "{out} exists; give --add, --force or another --out");
        let (mut operations, secrets) = self.operations().await?;
        let is_chosen =
            |name: &str| self.only.iter().any(|only| name.strip_prefix(only).is_some_and(|it| it.starts_with('.')));
        operations.retain(|operation| self.only.is_empty() || is_chosen(&operation.name));

        let (fits, mut lines): (Vec<_>, _) = if self.task == Task::ReadRepository && !Path::new(&self.target).is_dir() {
            let (owner, name) = repository::parse(&self.target)?;
            ensure!(self.except.is_empty(), "--except is for a folder, and cannot keep out files of {owner}/{name}");
            let fits = operations.iter().map(|operation| repository::fit(operation, owner, name));
            (fits.collect(), vec![format!("  Repository: {owner}/{name}")])
        } else {
            let may_edit = self.task == Task::EditFolder;
            let folder = Folder::new(self.target.as_ref(), may_edit, &self.except, &secrets, &self.out)?;
            (folder.fit_all(&operations), folder.summary())
        };
        let (mut granted, mut left_out) = (Map::new(), Vec::new());
        for (operation, fit) in operations.iter().zip(fits) {
            match fit {
                Fit::Granted(constraints) => _ = granted.insert(operation.name.clone(), constraints.into()),
                Fit::LeftOut(reason) => left_out.push(LeftOut { operation: &operation.name, reason }),
                Fit::Unrelated => {}
            }
        }
        // Without its marks, the file would allow writing and no reading.
        if !operations.iter().any(|operation| operation.read_only && granted.contains_key(&operation.name)) {
            bail!(
                "none of the gateway's {} operations both fits this task and is marked read-only; list the tools that \
                 only read under `read_only` in its configuration, where `agnap init` leaves its proposal as a comment. \
                 `agnap doctor` finds a server that does not answer",
                operations.len()
            );
        }
        lines.push(format!("  Operations: {}", granted.keys().map(String::as_str).collect::<Vec<_>>().join(", ")));
        lines.extend(left_out.iter().map(|it| format!("  Left out: {} ({})", it.operation, it.reason)));

        let mut access = match self.add && self.out.exists() {
            true => serde_json::from_value(files::read_json(&self.out)?).with_context(|| out.to_string())?,
            false => Vec::new(),
        };
        access.push(json!({"type": "agent_operation", "operations": granted}));
        let access = Value::from(access);
        parse_access(&access)?;
        fs::write(&self.out, format!("{access:#}\n")).with_context(|| format!("cannot write {out}"))?;
        lines.insert(0, format!("Wrote {out}."));
        let file = terminal::shell_words([out.to_string()]);
        lines.push(format!("Use it with `agnap run --access {file} -- YOUR_AGENT`, or `agnap mcp --access {file}`."));
        self.format.print(&json!({"file": self.out, "access": access, "left_out": left_out}), lines)
    }

    /// The gateway's operations, and its own files, which a file server must not hand to an agent.
    async fn operations(&self) -> Result<(Vec<OperationListing>, Secrets)> {
        let mut secrets = Secrets::default();
        secrets.add_local()?;
        crate::cli::options::settings_folder().map(|folder| secrets.hide(&folder)).transpose()?;
        let here = Some(Path::new(defaults::GATEWAY_CONFIG)).filter(|config| self.gateway.is_none() && config.exists());
        if let Some(config) = self.config.as_deref().or(here) {
            let gateway = Gateway::load(config)?;
            crate::cli::gateway::launcher::confine(config, gateway.mcp_servers())?;
            let operations = gateway.list_offline().await?;
            secrets.add_config(config)?;
            return Ok((operations, secrets));
        }
        let gateway = self.gateway.clone().map_or_else(|| defaults::GATEWAY_URL.parse(), Ok)?;
        let catalog = PublicCatalog::fetch(&gateway, &Signer::new(PrivateKey::generate(Algorithm::Ed25519)?)).await;
        let catalog =
            catalog.with_context(|| format!("cannot ask the gateway at {gateway}; start it, or give --config FILE"))?;
        secrets.add_running(&gateway.origin().parse()?)?;
        Ok((catalog.operations.context("this gateway does not list its operations; give --config FILE")?, secrets))
    }
}
