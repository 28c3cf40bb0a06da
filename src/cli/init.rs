//! `agnap init`: a server and a gateway that know each other.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::key;
use super::output::Format;
use crate::proof::Algorithm;

const SERVER_FILE: &str = "agnap.toml";
const GATEWAY_FILE: &str = "gateway.toml";
const KEY_FILE: &str = "tools.jwk";

#[derive(clap::Args)]
pub struct Command {
    /// Where the files go; made if it is missing
    #[arg(default_value = ".")]
    folder: PathBuf,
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
    pub fn run(self) -> Result<()> {
        if self.port == self.gateway_port {
            bail!("the server and the gateway need a port each");
        }
        let folder = self.folder.strip_prefix(".").unwrap_or(&self.folder);
        let [server, gateway, private_key, public_key] = write_pair(folder, self.port, self.gateway_port)?;
        let data = json!({"server": server, "gateway": gateway, "private_key": private_key, "public_key": public_key});
        let [server, gateway, private_key] = [&server, &gateway, &private_key].map(|path| path.display());
        let lines = [
            format!("Wrote {server}, {gateway} and the gateway's key, {private_key}."),
            format!("Add a service to the end of {gateway}, then start both:"),
            format!("  agnap serve --config {server} --gateway {gateway}"),
        ];
        self.format.print(&data, lines)
    }
}

/// Returns the server's and the gateway's configuration, and the private and public key. No file is ever replaced.
pub fn write_pair(folder: &Path, port: u16, gateway_port: u16) -> Result<[PathBuf; 4]> {
    let [server, gateway, key] = [SERVER_FILE, GATEWAY_FILE, KEY_FILE].map(|name| folder.join(name));
    let paths = [server, gateway, key.clone(), key::public_path(&key)];
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        bail!("{} exists, so nothing was written; give another folder, as in `agnap init FOLDER`", taken.display());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    key::create(&key, Algorithm::Ed25519)?;
    let texts = [server_config(port), gateway_config(port, gateway_port)];
    for (path, text) in paths.iter().zip(texts) {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(paths)
}

fn server_config(port: u16) -> String {
    format!(
        r#"# The authorization server. While it has no owner, it prints a link that makes the first.
listen = "127.0.0.1:{port}"
public_url = "http://localhost:{port}"
data_dir = "data"

# The gateway of {GATEWAY_FILE}.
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
"#
    )
}
