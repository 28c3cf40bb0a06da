//! The sessions' HTTP endpoint on loopback. Each session has a path that nobody can guess, and on Linux a session of
//! `agnap run` also answers its own processes only.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use axum::{Json, Router};
use http::Method;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::handle::{ChildEndpoint, Listing, NewChild, SessionHandle};
use super::processes;
use super::session::Session;
use crate::authority::json;
use crate::client::layer::{read_body, read_call};
use crate::client::session::{SessionError, SessionResult};
use crate::mcp::McpServer;
use crate::proof::sha256;
use crate::protocol::preferred_wait;
use crate::random;

const BACKLOG: u32 = 1024;
const MAX_SESSIONS: usize = 256;
const MAX_WAIT: Duration = Duration::from_secs(600);

pub(super) struct Endpoint {
    address: SocketAddr,
    /// The sessions, by the digest of the secret in their path.
    mounted: Mutex<HashMap<[u8; 32], Arc<MountedSession>>>,
}

struct MountedSession {
    session: Arc<Session>,
    mcp: StreamableHttpService<McpServer<SessionHandle>, LocalSessionManager>,
}

/// The other end of a connection.
#[derive(Clone)]
struct Peer {
    address: SocketAddr,
    /// Its process and that one's ancestors, from the bottom up. Empty unless it descends from this process.
    lineage: Arc<OnceCell<Vec<u32>>>,
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        if let Err(error) = stream.io().set_nodelay(true) {
            tracing::debug!(%error, "could not set TCP_NODELAY");
        }
        Self { address: *stream.remote_addr(), lineage: Arc::default() }
    }
}

impl Endpoint {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (address, listener) = (socket.local_addr()?, socket.listen(BACKLOG)?);
        let endpoint = Arc::new(Self { address, mounted: Mutex::default() });
        let router = Router::new().fallback(answer).with_state(endpoint.clone());
        tokio::spawn(axum::serve(listener, router.into_make_service_with_connect_info::<Peer>()).into_future());
        Ok(endpoint)
    }

    /// Serves a session, and returns its URL.
    pub fn mount(&self, session: Arc<Session>) -> SessionResult<String> {
        let mut mounted = self.mounted.lock();
        if mounted.len() >= MAX_SESSIONS {
            tokio::spawn(async move { session.close().await });
            let description = format!("a session may have {MAX_SESSIONS} sub-agents at a time");
            return Err(SessionError::TooManySessions(description));
        }
        let (secret, server) = (random::id(), McpServer::new(SessionHandle::Local(session.clone())));
        let config = StreamableHttpServerConfig::default().enforce_origin_validation();
        let mcp = StreamableHttpService::new(move || Ok(server.for_connection()), Arc::default(), config);
        mounted.insert(sha256(secret.as_bytes()), Arc::new(MountedSession { session, mcp }));
        Ok(format!("http://{}/{secret}", self.address))
    }

    async fn unmount(&self, session: &Arc<Session>) {
        session.close().await;
        self.mounted.lock().retain(|_, entry| !entry.session.is_within(session));
    }

    async fn route(self: Arc<Self>, peer: Peer, request: Request) -> SessionResult<Response> {
        let path = request.uri().path().trim_start_matches('/').to_owned();
        let (secret, route) = path.split_once('/').unwrap_or((&path, ""));
        let entry = self.mounted.lock().get(&sha256(secret.as_bytes())).cloned().ok_or(SessionError::Ended)?;
        let (session, process) = (&entry.session, self.admit(&peer, &entry.session).await?);
        if route == "mcp" {
            return Ok(entry.mcp.handle(request).await.map(Body::new));
        }
        let (request, body) = request.into_parts();
        let body = read_body(body).await?;
        Ok(match (&request.method, route) {
            (&Method::GET, "operations") => Json(Listing { operations: session.operations().await }).into_response(),
            (&Method::POST, "sessions") => {
                let body = json::parse(&body).map_err(SessionError::invalid)?;
                let NewChild { name, access } = serde_json::from_value(body).map_err(SessionError::invalid)?;
                let child = session.child(name, access).await?;
                let endpoint = child.open_endpoint(process).await?;
                if let Some(process) = process {
                    // A nested `agnap run` that is killed cannot say so.
                    tokio::spawn(async move {
                        processes::exit_of(process).await;
                        self.unmount(&child).await;
                    });
                }
                Json(ChildEndpoint { endpoint }).into_response()
            }
            (&Method::DELETE, "") => {
                self.unmount(session).await;
                Json(json!({})).into_response()
            }
            _ => {
                let key = request.headers.get("idempotency-key").map(|key| key.to_str().map(str::to_owned));
                let (call, key) = (read_call(&request, &body)?, key.transpose().map_err(SessionError::invalid)?);
                let wait = preferred_wait(&request.headers).unwrap_or_default().min(MAX_WAIT);
                Json(session.call(call, key, wait).await?).into_response()
            }
        })
    }

    /// Returns the peer's process if the session is bound to one. A process belongs to the nearest session above it.
    async fn admit(&self, peer: &Peer, session: &Session) -> SessionResult<Option<u32>> {
        let Some(top) = session.process() else { return Ok(None) };
        let (from, to) = (peer.address, self.address);
        let find = async || spawn_blocking(move || processes::lineage_of_peer(from, to)).await.unwrap_or_default();
        let lineage = peer.lineage.get_or_init(find).await;
        let mounted = self.mounted.lock();
        let nearest = lineage.iter().find(|id| mounted.values().any(|entry| entry.session.process() == Some(**id)));
        if nearest != Some(&top) {
            return Err(SessionError::WrongSession);
        }
        Ok(lineage.first().copied())
    }
}

async fn answer(
    State(endpoint): State<Arc<Endpoint>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
) -> Response {
    let answer = endpoint.route(peer, request).await;
    answer.unwrap_or_else(|error| (error.wire_code().0, Json(json!({"error": error.to_json()}))).into_response())
}
