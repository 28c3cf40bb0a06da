//! The execution boundary: it holds the credentials, and runs a call only once the authorization server has reserved it.

#[cfg(feature = "cli")]
pub(crate) mod admin;
mod config;
pub(crate) mod connectors;
mod credentials;
mod faces;
mod load;
mod pipeline;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::client::{ClientError, ResourceServer};
use crate::files::{self, FileError};
use crate::net::listen::{PublicUrl, Transport};
#[cfg(fuzzing)]
pub use connectors::http::path::expand_path;
use load::Config;
use pipeline::Pipeline;

const ANNOUNCE_RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(10) };
/// How often the operations are announced again, for a server that was set up anew.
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
    pipeline: Pipeline,
}

impl Gateway {
    /// Reads the configuration and everything that it names, and reports the first fault.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        files::read_toml::<Config>(path)?.load(path).map_err(|cause| FileError::new(path, cause))
    }

    pub fn listen_address(&self) -> SocketAddr {
        self.listen
    }

    pub fn public_url(&self) -> &PublicUrl {
        &self.public_url
    }

    /// The operations that are switched on, in order.
    pub fn operations(&self) -> impl Iterator<Item = String> {
        self.pipeline.catalog.enabled().into_keys()
    }

    /// Asks the MCP servers that it has never seen for their tools, and pins those. [`Self::serve`] starts with this.
    pub async fn discover(&self) -> io::Result<()> {
        let sources = self.pipeline.catalog.sources.iter();
        try_join_all(sources.map(|source| source.discover())).await.map(drop).map_err(io::Error::other)
    }

    /// Tells the authorization server the operations' titles and which only read. [`Self::serve`] keeps doing so.
    pub async fn announce(&self) -> Result<(), ClientError> {
        self.server.describe_operations(&self.pipeline.catalog.announcement()).await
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
        let catalog = Arc::clone(&gateway.pipeline.catalog);
        watchers.spawn(async move { _ = join_all(catalog.sources.iter().map(|source| source.watch())).await });
        let (stopping, stopping_since) = oneshot::channel();
        let shutdown = async move {
            shutdown.await;
            _ = stopping.send(Instant::now());
        };
        let served = tokio::select! {
            served = gateway.transport.clone().serve(listener, faces::router(Arc::clone(&gateway)), shutdown) => served,
            never = gateway.keep_announcing() => match never {},
        };
        // A call whose agent hung up is still running, though no connection waits for it.
        let since = stopping_since.await.unwrap_or_else(|_| Instant::now());
        let running = gateway.pipeline.guard.running();
        if timeout_at(since + gateway.transport.timeouts.shutdown(), running.closed()).await.is_err() {
            let calls = running.receiver_count();
            tracing::warn!(calls, "calls were cut off, and their outcomes are unknown until they are reconciled");
            running.send_replace(());
        }
        watchers.shutdown().await;
        tokio::join!(gateway.pipeline.guard.flush(SETTLE_TIMEOUT), gateway.close_sources());
        served
    }

    async fn close_sources(&self) {
        join_all(self.pipeline.catalog.sources.iter().map(|source| source.close())).await;
    }

    async fn keep_announcing(&self) -> std::convert::Infallible {
        let mut failures = 0_u32;
        loop {
            let Err(error) = self.announce().await else {
                tracing::debug!("the authorization server knows this gateway's operations");
                failures = 0;
                _ = tokio::time::timeout(ANNOUNCE_EVERY, self.pipeline.catalog.changed.notified()).await;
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
