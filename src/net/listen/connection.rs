//! One connection, from its handshake to its end.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::extract::ConnectInfo;
use http::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::activity::Activity;
use super::timeouts::seconds;
use super::{Serving, ShutdownPhase, exchange};
use crate::proof::Certificate;

/// The most bytes of headers. hyper's own limits are 408 KiB for HTTP/1, and 16 KiB for HTTP/2, which a detached JWS can fill.
const MAX_HEADER_BYTES: u32 = 128 << 10;

pub(super) async fn serve(
    serving: Arc<Serving>,
    activity: Activity,
    stream: TcpStream,
    peer: SocketAddr,
    mut stopping: watch::Receiver<ShutdownPhase>,
) {
    if let Err(error) = stream.set_nodelay(true) {
        tracing::debug!(%error, "could not set TCP_NODELAY");
    }
    let Some(tls) = &serving.transport.tls else {
        return Connection { serving, activity, peer, certificate: None }.serve(stream, stopping).await;
    };
    // Boxed, so that a plain connection's task does not hold room for the state of TLS.
    let handshake = Box::pin(timeout(seconds(serving.transport.timeouts.handshake_seconds), tls.accept(stream)));
    let stream = tokio::select! {
        finished = handshake => match finished.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => Box::new(stream),
            Err(error) => return tracing::debug!(%error, %peer, "the TLS handshake failed"),
        },
        () = activity.evicted() => return,
        () = ShutdownPhase::Finishing.reached(&mut stopping) => return,
    };
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = presented.and_then(|der| super::tls::usable(der));
    Connection { serving, activity, peer, certificate }.serve(stream, stopping).await;
}

struct Connection {
    serving: Arc<Serving>,
    activity: Activity,
    peer: SocketAddr,
    certificate: Option<Certificate>,
}

impl Connection {
    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        mut stopping: watch::Receiver<ShutdownPhase>,
    ) {
        let (activity, timeouts) = (&self.activity, self.serving.transport.timeouts);
        activity.await_headers(&timeouts);
        let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
            self.identify(&mut request);
            exchange::answer(self.serving.clone(), activity, request)
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEADER_BYTES as usize);
        builder.http2().max_header_list_size(MAX_HEADER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = activity.evicted() => return,
            () = activity.timed_out() => {}
            () = ShutdownPhase::Finishing.reached(&mut stopping) => {}
        }
        // HTTP/2 says GOAWAY, and what is in flight may finish. A peer that does not let it is cut off.
        connection.as_mut().graceful_shutdown();
        activity.wind_down(&timeouts);
        tokio::select! {
            _ = connection => {}
            () = ShutdownPhase::Cut.reached(&mut stopping) => {}
            () = activity.evicted() => {}
            () = activity.timed_out() => {}
        }
    }

    fn identify(&self, request: &mut Request<Incoming>) {
        let proxies = &self.serving.transport.proxies;
        // A proxy's own certificate says nothing of the callers that it passes on.
        let (address, certificate) = match proxies.trusts(self.peer.ip()) {
            true => (proxies.caller(self.peer, request.headers()), proxies.certificate(request.headers())),
            false => (self.peer, self.certificate.clone()),
        };
        request.extensions_mut().insert(ConnectInfo(address));
        if let Some(certificate) = certificate {
            request.extensions_mut().insert(certificate);
        }
    }
}
