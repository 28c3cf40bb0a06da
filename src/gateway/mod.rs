//! The execution boundary: it holds the credentials, and runs a call only once the authorization server has reserved it.

#[cfg(feature = "cli")]
mod admin;
mod config;
pub(crate) mod connectors;
mod credentials;
mod faces;
pub mod pipeline;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use self::config::Config;
use crate::backoff::Backoff;
use crate::client::layer::Guard;
use crate::client::{ClientError, ResourceServer};
use crate::files::{self, FileError};
use crate::net::listen::{Proxies, PublicUrl, ServeOptions, Transport};
use crate::public_url::is_loopback;
#[cfg(fuzzing)]
pub use connectors::http::path::expand_path;
use pipeline::catalog::Catalog;

const ANNOUNCE_RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(10) };
/// Announcing again mends a server that was set up anew.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(600);
/// At shutdown, how long settlements get once the last call has ended.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A gateway, loaded from its `gateway.toml`. It needs the authorization server only once calls arrive.
pub struct Gateway {
    listen: SocketAddr,
    transport: Transport,
    public_url: PublicUrl,
    public_catalog: bool,
    server: ResourceServer,
    guard: Guard,
    catalog: Catalog,
    /// Each call holds a receiver while it runs, and gives up if anything is sent.
    running: watch::Sender<()>,
}

impl Gateway {
    /// Reads the configuration and everything that it names, and reports the first fault.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let Config {
            listen,
            public_url,
            public_catalog,
            tls,
            trusted_proxies,
            client_cert_header,
            timeouts,
            limits,
            metrics_listen,
            authorization_server,
            http,
            mcp,
            policy,
        } = files::read_toml(path)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let proxies = Proxies { trusted: trusted_proxies, client_cert_header };
        let mut transport = Transport::load(&public_url, tls.as_ref(), proxies, timeouts, folder)
            .map_err(|cause| FileError::new(path, cause))?;
        let urgent_paths = vec!["/health/".to_owned()];
        transport.options =
            ServeOptions { service: Some("agnap-gateway"), limits, urgent_paths, metrics_listen, collector: None };
        let server = authorization_server.connect(folder).map_err(|cause| FileError::new(path, cause))?;
        let catalog = Catalog::load(http, mcp, policy, path).map_err(|cause| FileError::new(path, cause))?;
        let guard = Guard::new(server.clone(), public_url.clone());
        let is_local = || public_url.origin().parse().is_ok_and(|url| is_loopback(&url));
        let public_catalog = public_catalog.unwrap_or_else(is_local);
        Ok(Self {
            listen,
            transport,
            public_url,
            public_catalog,
            server,
            guard,
            catalog,
            running: watch::Sender::new(()),
        })
    }

    pub fn listen_address(&self) -> SocketAddr {
        self.listen
    }

    pub fn public_url(&self) -> &PublicUrl {
        &self.public_url
    }

    /// The operations that are switched on, in order.
    pub fn operations(&self) -> impl Iterator<Item = String> {
        self.catalog.enabled().into_keys()
    }

    /// Asks the MCP servers that it has never seen for their tools, and pins those. [`Self::serve`] starts with this.
    pub async fn discover(&self) -> io::Result<()> {
        try_join_all(self.catalog.mcp.iter().map(connectors::mcp::Server::pin_if_new))
            .await
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Tells the authorization server the operations' titles and which only read. [`Self::serve`] keeps doing so.
    pub async fn announce(&self) -> Result<(), ClientError> {
        self.server.describe_operations(&self.catalog.announcement()).await
    }

    /// Serves until `shutdown` completes, then finishes the calls in flight and settles them.
    pub async fn serve(
        self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        self.discover().await?;
        let gateway = Arc::new(self);
        // In a task of their own, which goes on while the last calls finish.
        let mut watchers = tokio::task::JoinSet::new();
        let watched = Arc::clone(&gateway);
        watchers.spawn(async move { join_all(watched.catalog.mcp.iter().map(connectors::mcp::Server::watch)).await });
        let (stopping, stopping_since) = oneshot::channel();
        let shutdown = async move {
            shutdown.await;
            _ = stopping.send(Instant::now());
        };
        let served = tokio::select! {
            served = gateway.transport.clone().serve(listener, faces::operations::router(Arc::clone(&gateway)), shutdown) => served,
            never = gateway.keep_announcing() => match never {},
        };
        // A call whose agent hung up is still running, though no connection waits for it.
        let since = stopping_since.await.unwrap_or_else(|_| Instant::now());
        if timeout_at(since + gateway.transport.timeouts.shutdown(), gateway.running.closed()).await.is_err() {
            let calls = gateway.running.receiver_count();
            tracing::warn!(calls, "calls were cut off, and their outcomes are unknown until they are reconciled");
            gateway.running.send_replace(());
        }
        watchers.shutdown().await;
        tokio::join!(
            gateway.guard.flush(SETTLE_TIMEOUT),
            join_all(gateway.catalog.mcp.iter().map(connectors::mcp::Server::close))
        );
        served
    }

    async fn keep_announcing(&self) -> std::convert::Infallible {
        let mut failures = 0_u32;
        loop {
            let Err(error) = self.announce().await else {
                tracing::debug!("the authorization server knows this gateway's operations");
                failures = 0;
                _ = tokio::time::timeout(ANNOUNCE_EVERY, self.catalog.changed.notified()).await;
                continue;
            };
            if failures == 0 {
                tracing::warn!(%error, "could not tell the authorization server the operations; will keep trying");
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(ANNOUNCE_RETRY.delay(failures)).await;
        }
    }
}
