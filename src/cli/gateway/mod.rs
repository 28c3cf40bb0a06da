//! `agnap gateway`, and the gateway inside `agnap serve --gateway`.

pub mod launcher;
pub mod tools;

use std::path::Path;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::process::announce;
use crate::gateway::Gateway;
use crate::net::listen::shutdown_signal;
use crate::server::Server;

/// A gateway that has its configuration and its port.
pub struct BoundGateway {
    gateway: Gateway,
    listener: TcpListener,
}

impl BoundGateway {
    pub async fn new(config: &Path) -> Result<Self> {
        if !config.exists() {
            bail!("there is no gateway configuration at {}; `agnap init` writes one", config.display());
        }
        let gateway = Gateway::load(config)?;
        launcher::confine(config, gateway.mcp_servers())?;
        let address = gateway.listen_address();
        let listener = crate::net::listen::bind(address)
            .with_context(|| format!("the gateway cannot listen on {address} (`listen` in {})", config.display()))?;
        gateway.discover().await.with_context(|| config.display().to_string())?;
        Ok(Self { gateway, listener })
    }

    /// Serves both. The server stops last, since the gateway needs it for its last settlements.
    pub async fn serve_beside(self, server: Server) -> Result<()> {
        let (gateway_runs, gateway_ended) = oneshot::channel::<()>();
        let gateway = async {
            let _runs = gateway_runs;
            self.serve().await
        };
        let server = async { Ok(server.run(async { _ = gateway_ended.await }).await?) };
        tokio::try_join!(gateway, server).map(drop)
    }

    pub async fn serve(self) -> Result<()> {
        let url = self.gateway.public_url();
        match self.gateway.operations().count() {
            0 => announce(format!("The gateway at {url} has no operations yet. Add a service to its configuration.")),
            1 => announce(format!("The gateway serves 1 operation at {url}")),
            count => announce(format!("The gateway serves {count} operations at {url}")),
        }
        self.gateway.serve(self.listener, shutdown_signal()).await.context("the gateway stopped")
    }
}
