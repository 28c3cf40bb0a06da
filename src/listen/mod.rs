//! Serving HTTP and HTTPS, for the server and the gateway alike.
//!
//! Each request gets two extensions: `ConnectInfo<SocketAddr>`, the caller's address, and, if the caller proved one, its
//! [`Certificate`](crate::proof::Certificate). Behind a trusted proxy both are the proxy's word.

mod connection;
mod proxy;
mod timeouts;
mod tls;

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub use self::proxy::{Network, Proxies};
pub use self::timeouts::{LateBody, Timeouts};
pub use self::tls::TlsConfig;
use crate::files::FileError;
pub use crate::public_url::PublicUrl;

/// How connections are taken. The default is plain HTTP with no proxy.
#[derive(Clone, Default)]
pub struct Transport {
    tls: Option<TlsAcceptor>,
    proxies: Proxies,
    timeouts: Timeouts,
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
    /// Reads the certificate and key, whose paths start from `folder`.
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
        Ok(Self { tls: tls.map(|tls| tls.acceptor(folder)).transpose()?, proxies, timeouts })
    }

    /// Serves until `shutdown` completes, then lets requests in flight finish.
    pub async fn serve(
        self,
        mut listener: TcpListener,
        router: Router,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        // Until it is given its state, a router builds each handler anew for each request.
        let (transport, router) = (Arc::new(self), router.with_state(()));
        let (stopping, mut shutdown) = (watch::Sender::new(()), pin!(shutdown));
        loop {
            // axum's `accept` rides out errors such as a lack of file descriptors.
            let (stream, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut listener) => accepted,
                () = &mut shutdown => break,
            };
            tokio::spawn(connection::serve(transport.clone(), router.clone(), stream, peer, stopping.subscribe()));
        }
        drop(listener);
        stopping.send_replace(());
        stopping.closed().await;
        Ok(())
    }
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
