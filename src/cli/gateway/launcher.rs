//! Starting a gateway's stdio tools out of reach of agnap's own secrets.
//!
//! An agent with a shell can swap a link into a path between the gateway's check and the tool's open.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::agent::sandbox::{Sandbox, Secrets};
use crate::gateway::connectors::mcp::{Launch, Launcher, Server};
use crate::{defaults, files};

/// Has each server's process confined when it starts. One that cannot be confined does not start.
pub fn confine<'a>(config: &Path, servers: impl IntoIterator<Item = &'a Server>) -> Result<()> {
    let slots: Vec<_> = servers.into_iter().filter_map(Server::launcher).collect();
    if slots.is_empty() {
        return Ok(());
    }
    let secrets = own_secrets(config)?;
    let launcher: Launcher = Arc::new(move |cwd, words| {
        launch(&secrets.kept_from_tool(cwd, words), cwd).map_err(|cause| {
            format!("it cannot be confined (with `confine = false` it runs, and can read agnap's secrets): {cause:#}")
        })
    });
    slots.iter().for_each(|slot| _ = slot.set(Arc::clone(&launcher)));
    Ok(())
}

fn own_secrets(config: &Path) -> Result<Secrets> {
    let mut secrets = Secrets::default();
    secrets.add_config(config)?;
    secrets.add_own()?;
    let settings: toml::Table = files::read_toml(config)?;
    let server = settings.get("authorization_server").and_then(|it| it.get("grant_endpoint")?.as_str()?.parse().ok());
    server.map(|url| secrets.add_running(&url)).transpose()?;
    if let Some(folder) = crate::cli::options::settings_folder() {
        secrets.add_private_keys(&folder);
        secrets.hide(&folder.join(defaults::ATTESTOR_KEY))?;
    }
    Ok(secrets)
}

fn launch(secrets: &Secrets, cwd: &Path) -> Result<Launch> {
    let sandbox = Sandbox::for_tool(secrets, cwd)?;
    if sandbox.closed_folders().is_some() {
        tracing::warn!("an MCP server cannot make or remove files directly in the folders above agnap's secrets");
    }
    sandbox.gaps().inspect(|gaps| tracing::info!("on this kernel an MCP server {gaps}"));
    Ok(Launch { command: sandbox.command()?, is_intact: Box::new(move || sandbox.is_intact()) })
}
