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
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub(crate) use super::load::Limits;
use super::load::Load;
use super::telemetry::metrics::Gauges;
use super::telemetry::observer::Observer;
#[cfg(feature = "cli")]
pub(crate) use super::telemetry::observer::REQUEST_LOG;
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
    pub(crate) operation: Operation,
}

/// How a server or a gateway is protected and watched.
#[derive(Clone, Default)]
pub(crate) struct Operation {
    /// Its name in traces. Without one, there is no trace and no log of requests.
    pub service: Option<&'static str>,
    pub limits: Limits,
    /// Requests whose paths start with one of these are shed last.
    pub urgent_paths: Vec<String>,
    pub metrics_listen: Option<SocketAddr>,
    pub gauges: Option<Gauges>,
}

/// What the connections of one listener share.
struct Serving {
    transport: Transport,
    router: Router,
    observer: Option<Arc<Observer>>,
    /// Each connection holds a receiver.
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Open,
    Finishing,
    Cut,
}

impl Phase {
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
        Ok(Self {
            tls: tls.map(|tls| tls.acceptor(folder)).transpose()?,
            proxies,
            timeouts,
            operation: Operation::default(),
        })
    }

    /// Serves until `shutdown` completes, then gives requests in flight [`Timeouts::shutdown_seconds`] to finish.
    pub async fn serve(
        self,
        mut listener: TcpListener,
        router: Router,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let load = Arc::new(Load::new(self.operation.limits));
        let observer = Observer::start(&self.operation, &load).await?;
        if self.operation.service.is_some() {
            tracing::debug!(address = %listener.local_addr()?, "listening");
        }
        let router = if observer.is_some() { Observer::noting_routes(router) } else { router };
        // Until it is given its state, a router builds each handler anew for each request.
        let (router, phase) = (router.with_state(()), watch::Sender::new(Phase::Open));
        let (serving, mut shutdown) = (Arc::new(Serving { transport: self, router, observer, phase }), pin!(shutdown));
        loop {
            // axum's `accept` rides out errors such as a lack of file descriptors.
            let (stream, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut listener) => accepted,
                () = &mut shutdown => break,
            };
            if let Some(seat) = load.connect() {
                let activity = Activity::new(seat, &serving.transport.timeouts);
                tokio::spawn(connection::serve(serving.clone(), activity, stream, peer, serving.phase.subscribe()));
            }
        }
        drop(listener);
        if let requests @ 1.. = load.requests.load(Relaxed) {
            let seconds = serving.transport.timeouts.shutdown_seconds;
            tracing::info!(requests, "stopping once the requests in flight are over, or in {seconds} seconds");
        }
        serving.phase.send_replace(Phase::Finishing);
        if timeout(serving.transport.timeouts.shutdown(), serving.phase.closed()).await.is_err() {
            tracing::warn!("`shutdown_seconds` are over, so the requests that are left are cut off");
            serving.phase.send_replace(Phase::Cut);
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
