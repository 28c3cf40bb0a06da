//! `agnap init`: a server and a gateway that know each other.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::import::{Import, known_client_configs};
use crate::cli::key;
use crate::cli::terminal::{Format, shell_words};
use crate::defaults::{GATEWAY_CONFIG, SERVER_CONFIG};
use crate::files;
use crate::proof::Algorithm;

const KEY_FILE: &str = "tools.jwk";

#[derive(clap::Args)]
pub struct Command {
    /// Where the files go; made if it is missing
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Import the servers of this MCP configuration, also into a gateway that is already there; each is started once
    #[arg(long, visible_alias = "import", value_name = "FILE")]
    from: Option<PathBuf>,
    /// Accept the proposed read-only marks without asking
    #[arg(long, short, requires = "from")]
    yes: bool,
    /// Give the imported commands `confine = false`, which they need where agnap cannot confine, as on macOS and Windows
    #[arg(long, requires = "from")]
    unconfined: bool,
    /// The server's port
    #[arg(long, default_value_t = 4400, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The gateway's port
    #[arg(long, default_value_t = 4401, value_parser = clap::value_parser!(u16).range(1..), value_name = "PORT")]
    gateway_port: u16,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        if self.port == self.gateway_port {
            bail!("the server and the gateway need a port each");
        }
        let folder = self.folder.strip_prefix(".").unwrap_or(&self.folder);
        let [server, gateway, private_key, public_key] = pair_paths(folder);
        let import = self.from.as_deref().map(|from| Import::plan(from, &gateway, self.unconfined)).transpose()?;
        let mut lines = Vec::new();
        if import.is_none() || !gateway.exists() {
            write_pair(folder, self.port, self.gateway_port)?;
            let [server, gateway, key] = [&server, &gateway, &private_key].map(|path| path.display());
            lines.push(format!("Wrote {server}, {gateway} and the gateway's key, {key}."));
        }
        let [server_file, gateway_file] = [&server, &gateway].map(|path| path.to_string_lossy());
        let start = shell_words(["agnap", "serve", "--config", &server_file, "--gateway", &gateway_file]);
        let report = match import {
            Some(import) => Some(import.write(&gateway, self.yes).await?),
            None => None,
        };
        match &report {
            Some(report) => lines.extend(report.lines(&gateway, &start)),
            None => {
                lines.push(format!("Add a service to the end of {}, then start both:", gateway.display()));
                lines.push(format!("  {start}"));
                for source in known_client_configs() {
                    let (folder, from) = (self.folder.to_string_lossy(), source.path.to_string_lossy());
                    let command = shell_words(["agnap", "init", &folder, "--from", &from]);
                    lines.push(format!("To import the MCP servers that you have: {command}"));
                }
            }
        }
        let data = json!({
            "server": server, "gateway": gateway, "private_key": private_key, "public_key": public_key, "import": report,
        });
        self.format.print(&data, lines)
    }
}

fn pair_paths(folder: &Path) -> [PathBuf; 4] {
    let [server, gateway, key] = [SERVER_CONFIG, GATEWAY_CONFIG, KEY_FILE].map(|name| folder.join(name));
    [server, gateway, key.clone(), key::public_path(&key)]
}

/// Writes both configurations and both halves of the key, and returns their paths. No file is ever replaced.
pub fn write_pair(folder: &Path, port: u16, gateway_port: u16) -> Result<[PathBuf; 4]> {
    let paths = pair_paths(folder);
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        bail!("{} exists, so nothing was written; give another folder, as in `agnap init FOLDER`", taken.display());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    key::create(&folder.join(KEY_FILE), Algorithm::Ed25519)?;
    let texts = [server_config(port), gateway_config(port, gateway_port)];
    for (path, text) in paths.iter().zip(texts) {
        files::write_new(path, text.as_bytes(), 0o666).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(paths)
}

fn server_config(port: u16) -> String {
    format!(
        r#"# The authorization server. While it has no owner, it prints a link that makes the first.
listen = "127.0.0.1:{port}"
public_url = "http://localhost:{port}"
data_dir = "data"

# The gateway of {GATEWAY_CONFIG}.
[[resource_server]]
id = "tools"
key = "tools.pub.jwk"
owners = ["*"]  # who may grant access to it, and so use its credentials: names, or * for every owner
reserves = true
operations = ["*"]
"#
    )
}

fn gateway_config(port: u16, gateway_port: u16) -> String {
    format!(
        r#"# The gateway. Keep this folder, and the credentials that it names, where no agent can read them.
listen = "127.0.0.1:{gateway_port}"
public_url = "http://localhost:{gateway_port}"

[authorization_server]
grant_endpoint = "http://localhost:{port}/gnap"
id = "tools"
key = "{KEY_FILE}"

# One [[http]] for each service, such as:
#
# [[http]]
# base_url = "https://api.github.com"
# credential = {{ env = "GITHUB_TOKEN" }}
#
# [http.operations."issues.comment"]
# title = "Post a comment"
# method = "POST"
# path = "/repos/{{owner}}/{{repo}}/issues/{{issue}}/comments"
# body = ["body"]
# schema.properties = {{ issue.type = "integer", body.type = "string" }}
#
# One [[mcp]] for each MCP server, such as:
#
# [[mcp]]
# name = "files"
# command = ["npx", "-y", "@modelcontextprotocol/server-filesystem", "/srv/notes"]
# inherit_env = ["PATH", "HOME"]
# read_only = ["read_text_file", "list_directory"]
"#
    )
}
