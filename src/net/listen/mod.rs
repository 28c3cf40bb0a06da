//! Serving HTTP and HTTPS, for the server and the gateway alike.
//!
//! Each request gets two extensions: `ConnectInfo<SocketAddr>`, the caller's address, and, if the caller proved one, its
//! [`Certificate`](crate::proof::Certificate). Behind a trusted proxy both are the proxy's word.

mod activity;
mod bodies;
mod connection;
mod exchange;
mod proxy;
mod timeouts;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub(crate) use super::load::Limits;
use super::load::Load;
use super::telemetry::metrics::Collector;
use super::telemetry::observer::Observer;
use crate::files::FileError;
pub use crate::public_url::PublicUrl;
use activity::Activity;
pub use bodies::LateBody;
pub use proxy::{Network, Proxies};
pub use timeouts::Timeouts;
pub use tls::TlsConfig;

/// Connections that the system holds until they are accepted. tokio's 128 would make much of a burst wait a second.
const BACKLOG: u32 = 4096;

/// How connections are taken. The default is plain HTTP with no proxy.
#[derive(Clone, Default)]
pub struct Transport {
    tls: Option<TlsAcceptor>,
    proxies: Proxies,
    pub(crate) timeouts: Timeouts,
    pub(crate) options: ServeOptions,
}

/// The limits and telemetry of a server or a gateway.
#[derive(Clone, Default)]
pub(crate) struct ServeOptions {
    /// Its name in traces. Without one, there is no trace and no log of requests.
    pub service: Option<&'static str>,
    pub limits: Limits,
    /// Requests whose paths start with one of these are shed last.
    pub urgent_paths: Vec<String>,
    pub metrics_listen: Option<SocketAddr>,
    pub collector: Option<Collector>,
}

/// What the connections of one listener share.
struct Serving {
    transport: Transport,
    router: Router,
    observer: Option<Arc<Observer>>,
    /// Each connection holds a receiver.
    phase: watch::Sender<ShutdownPhase>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum ShutdownPhase {
    Open,
    Finishing,
    Cut,
}

impl ShutdownPhase {
    async fn reached(self, phase: &mut watch::Receiver<Self>) {
        _ = phase.wait_for(|now| *now >= self).await;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("`client_cert_header` needs `trusted_proxies`: the header is believed from nobody else")]
    NoProxies,
    #[error("with [tls], `public_url` must start with https://")]
    PlainUrl,
}

impl Transport {
    /// Reads the certificate and key, whose paths start from `folder`. They are read again when they change.
    pub fn load(
        public_url: &PublicUrl,
        tls: Option<&TlsConfig>,
        proxies: Proxies,
        timeouts: Timeouts,
        folder: &Path,
    ) -> Result<Self, TransportError> {
        if proxies.client_cert_header && proxies.trusted.is_empty() {
            return Err(TransportError::NoProxies);
        }
        if tls.is_some() && !public_url.is_https() {
            return Err(TransportError::PlainUrl);
        }
        let tls = tls.map(|tls| tls.acceptor(folder)).transpose()?;
        Ok(Self { tls, proxies, timeouts, options: ServeOptions::default() })
    }

    /// Serves until `shutdown` completes, then gives requests in flight [`Timeouts::shutdown_seconds`] to finish.
    pub async fn serve(
        self,
        mut listener: TcpListener,
        router: Router,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let load = Arc::new(Load::new(self.options.limits));
        let ServeOptions { service, metrics_listen, collector, .. } = self.options.clone();
        let observer = Observer::start(service, metrics_listen, collector, &load).await?;
        if service.is_some() {
            tracing::debug!(address = %listener.local_addr()?, "listening");
        }
        let router = if observer.is_some() { Observer::recording_routes(router) } else { router };
        // Until it is given its state, a router builds each handler anew for each request.
        let (router, phase) = (router.with_state(()), watch::Sender::new(ShutdownPhase::Open));
        let (serving, mut shutdown) = (Arc::new(Serving { transport: self, router, observer, phase }), pin!(shutdown));
        loop {
            // axum's `accept` rides out errors such as a lack of file descriptors.
            let (stream, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut listener) => accepted,
                () = &mut shutdown => break,
            };
            if let Some(permit) = load.connect() {
                let activity = Activity::new(permit, &serving.transport.timeouts);
                tokio::spawn(connection::serve(serving.clone(), activity, stream, peer, serving.phase.subscribe()));
            }
        }
        drop(listener);
        if let requests @ 1.. = load.requests.used() {
            let seconds = serving.transport.timeouts.shutdown_seconds;
            tracing::info!(requests, "stopping once the requests in flight are over, or in {seconds} seconds");
        }
        serving.phase.send_replace(ShutdownPhase::Finishing);
        if timeout(serving.transport.timeouts.shutdown(), serving.phase.closed()).await.is_err() {
            tracing::warn!("`shutdown_seconds` are over, so the requests that are left are cut off");
            serving.phase.send_replace(ShutdownPhase::Cut);
        }
        if let Some(observer) = &serving.observer {
            observer.flush().await;
        }
        Ok(())
    }
}

/// As [`TcpListener::bind`], with room for a burst of connections.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// [`Transport::serve`] with the defaults.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    Transport::default().serve(listener, router, shutdown).await
}

/// Completes on Ctrl-C or SIGTERM.
pub async fn shutdown_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => return,
            _ = terminate.recv() => return,
        }
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
}
