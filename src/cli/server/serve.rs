//! `agnap serve`.

use std::path::{Path, PathBuf};

use crate::cli::gateway::BoundGateway;
use crate::cli::{options, terminal};
use crate::defaults::SERVER_CONFIG;
use crate::net::listen::shutdown_signal;
use crate::server::{LOCAL_KEY_FILE, LOCAL_RESOURCE_SERVER, Server};

#[derive(clap::Args)]
pub struct Command {
    /// The configuration file. Without one: loopback, SQLite in ./agnap-data, and one resource server, `local`
    #[arg(long, env = "AGNAP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also run a gateway, with this configuration
    #[arg(long, value_name = "FILE")]
    gateway: Option<PathBuf>,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = options::load_config(self.config.as_deref())?;
        let local_key = self.config.is_none().then(|| config.data_dir.join(LOCAL_KEY_FILE));
        let server = Server::bind(config).await?;
        // After the server, which makes the key that a gateway for `local` reads.
        let gateway = match &self.gateway {
            Some(path) => Some(BoundGateway::new(path).await?),
            None => None,
        };
        terminal::bytes(welcome(&server, local_key.as_deref()).as_bytes())?;
        match gateway {
            Some(gateway) => gateway.serve_beside(server).await,
            None => Ok(server.run(shutdown_signal()).await?),
        }
    }
}

fn welcome(server: &Server, local_key: Option<&Path>) -> String {
    let url = server.public_url();
    let mut text = format!("agnap is listening on {}\n\n", server.address());
    text += &format!("  Grant endpoint  {url}/gnap\n  Owners' inbox   {url}/owner\n");
    if let Some(link) = server.setup_link() {
        text +=
            &format!("\nThere is no owner yet. Open this link, which works once, to create the first:\n\n  {link}\n");
    }
    if let Some(key) = local_key {
        text += &format!(
            "\nThe resource server `{LOCAL_RESOURCE_SERVER}` serves everything for the first owner, with the key {}.\n\
             To see an agent ask, in another terminal in this folder:\n\n  \
             agnap agent request --right read\n",
            key.display()
        );
        if Path::new(SERVER_CONFIG).exists() {
            text += &format!(
                "\nThe {SERVER_CONFIG} in this folder is not in use. To use it, add --config {SERVER_CONFIG}.\n"
            );
        }
    }
    text
}
