//! The authorization server: its configuration, and its routes by caller.

mod agui;
mod backup;
mod config;
mod console;
mod error;
mod gnap;
mod http;
mod open_payments;
mod operator;
mod owner_api;
mod resource;
mod session;
mod setup;
mod text;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

pub use self::backup::{back_up, restore};
pub use self::config::{Config, LOCAL_KEY_FILE, LOCAL_RESOURCE_SERVER};
use self::error::ApiError;
use self::http::App;
pub use self::operator::Operator;
pub use crate::clock::Clock;
pub use crate::domain::error::{Cause, Error};
use crate::files::FileError;
use crate::net::listen::{ServeOptions, Transport};
use crate::net::telemetry::metrics::Scrape;
use crate::public_url::PublicUrl;
use crate::service::Service;
pub use crate::service::signing::rotate_signing_keys;
pub use crate::store::BackupSummary;

/// How long the database gets to close, once the last request has ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    Database(String),
}

/// A server that is ready, and answers once it is [`run`](Self::run).
pub struct Server {
    service: Arc<Service>,
    listener: TcpListener,
    transport: Transport,
    address: SocketAddr,
    setup_link: Option<String>,
    open_payments: bool,
}

impl Server {
    pub async fn bind(config: Config) -> Result<Self, StartError> {
        let listener =
            crate::net::listen::bind(config.listen).map_err(|error| StartError::Listen(config.listen, error))?;
        Self::open(config, listener, Clock::system()).await
    }

    /// Like [`Self::bind`], with a listener and a clock of your own.
    pub async fn open(config: Config, listener: TcpListener, clock: Clock) -> Result<Self, StartError> {
        let address = listener.local_addr().map_err(|error| StartError::Listen(config.listen, error))?;
        let service = Arc::new(setup::open(&config, address, clock, false).await?);
        let mut transport = config.transport(&service.settings.public_url)?;
        transport.options = serve_options(&config, service.clone());
        let setup_link = service.new_setup_link().await.map_err(|error| StartError::Database(error.description))?;
        Ok(Self { service, listener, transport, address, setup_link, open_payments: config.open_payments })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn public_url(&self) -> &PublicUrl {
        &self.service.settings.public_url
    }

    /// Returns a one-time link that makes the first owner, if there is none yet.
    pub fn setup_link(&self) -> Option<&str> {
        self.setup_link.as_deref()
    }

    pub fn cleanup(&self) -> Cleanup {
        Cleanup(self.service.clone())
    }

    /// Serves until `shutdown` completes, then finishes the requests in flight.
    pub async fn run(self, shutdown: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
        let Self { service, listener, transport, open_payments, .. } = self;
        let stopping = service.clone();
        let shutdown = async move {
            shutdown.await;
            stopping.release_long_polls();
        };
        let mut jobs = tokio::task::JoinSet::new();
        let [cleaning, hashing, checking] = [(); 3].map(|()| service.clone());
        jobs.spawn(async move { cleaning.run_cleanup().await });
        jobs.spawn(service.clone().run_notifier());
        jobs.spawn(service.clone().deliver_pushes());
        jobs.spawn(async move { hashing.retry_config_passwords().await });
        jobs.spawn(async move { checking.run_rollback_checks().await });
        let served = transport.serve(listener, router(service.clone(), open_payments), shutdown).await;
        jobs.shutdown().await;
        if tokio::time::timeout(CLOSE_TIMEOUT, service.close(true)).await.is_err() {
            tracing::warn!("the database did not close in time; all that was acknowledged is stored");
        }
        served
    }
}

/// A handle that runs the cleanup on demand. A running server also does so by itself, each second.
#[derive(Clone)]
pub struct Cleanup(Arc<Service>);

impl Cleanup {
    /// Writes down every expiry and end that is due, deletes what is past retention, and sends notifications.
    pub async fn run_once(&self) -> Result<(), Error> {
        self.0.cleanup_once().await?;
        self.0.notify_owners().await
    }
}

fn serve_options(config: &Config, service: Arc<Service>) -> ServeOptions {
    let base = service.settings.public_url.path();
    // All that an owner needs in order to revoke, and settlements, without which calls become unknown.
    let urgent = ["/owner", "/sign-in", "/assets/", resource::SETTLE].map(|route| format!("{base}{route}"));
    ServeOptions {
        service: Some("agnap-server"),
        limits: config.limits,
        urgent_paths: urgent.into_iter().chain(["/health/".to_owned()]).collect(),
        metrics_listen: config.metrics_listen,
        collector: Some(Arc::new(move |scrape: &mut Scrape| service.collect_metrics(scrape))),
    }
}

fn router(service: Arc<Service>, open_payments: bool) -> Router {
    let base = service.settings.public_url.path();
    let owners = console::routes().merge(agui::routes()).nest("/owner/api", owner_api::routes());
    Router::new()
        .route("/health/live", get(async || Json(serde_json::json!({"status": "live"}))))
        .route("/health/ready", get(ready))
        .merge(gnap::routes(base))
        .merge(if open_payments { open_payments::routes(base) } else { Router::new() })
        .merge(resource::routes(base))
        .merge(if base.is_empty() { owners } else { Router::new().nest(base, owners) })
        .method_not_allowed_fallback(error::wrong_method)
        .fallback(not_found)
        .with_state(service)
}

async fn ready(State(service): App) -> Result<Json<serde_json::Value>, ApiError> {
    service.check_ready().await?;
    Ok(Json(serde_json::json!({"status": "ready"})))
}

async fn not_found(State(service): App) -> ApiError {
    let description = format!("nothing is served here; the grant endpoint is {}", service.settings.grant_endpoint());
    Error::new(Cause::NotFound, description).into()
}
