//! The server's configuration file, `agnap.toml`.

pub mod entries;
mod integrations;

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use super::StartError;
use crate::files;
use crate::net::listen::{Limits, Network, Proxies, Timeouts, TlsConfig, Transport};
use crate::net::outbound::address::AllowedTarget;
use crate::proof::ProofMethod;
use crate::protocol::{Secret, Threshold};
use crate::public_url::PublicUrl;
use entries::{ClientConfig, OwnerConfig, ResourceServerConfig, RuleConfig};
use integrations::{EmailConfig, OidcConfig, WebhookConfig};

/// The one resource server of a server without a configuration file.
pub const LOCAL_RESOURCE_SERVER: &str = "local";
/// The file with its private key, in the data folder.
pub const LOCAL_KEY_FILE: &str = "local.jwk";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    /// The URL that clients use. By default `localhost` on the port listened on, with `https` if there is a `[tls]`.
    pub public_url: Option<PublicUrl>,
    pub data_dir: PathBuf,
    /// A `postgres://` URL, in place of SQLite.
    pub database: Option<Secret>,
    pub(super) tls: Option<TlsConfig>,
    trusted_proxies: Vec<Network>,
    client_cert_header: bool,
    timeouts: Timeouts,
    pub(super) limits: Limits,
    pub(super) metrics_listen: Option<SocketAddr>,
    pub(super) undecided_per_task: NonZeroU32,
    pub(super) undecided_per_rule: NonZeroU32,
    pub(super) poll_wait_seconds: NonZeroU32,
    pub(super) token_lifetime_seconds: NonZeroU32,
    pub(super) request_lifetime_seconds: NonZeroU32,
    pub(super) grant_lifetime_seconds: NonZeroU32,
    pub(super) reservation_timeout_seconds: NonZeroU32,
    pub(super) clock_skew_seconds: NonZeroU32,
    pub(super) retention_days: NonZeroU32,
    /// Private addresses that a client may have the server call.
    pub(super) outbound_allow: Vec<AllowedTarget>,
    /// Whether to serve a second grant endpoint, for Open Payments clients.
    pub(super) open_payments: bool,
    /// The `kid`s of earlier signing keys that must no longer be trusted.
    pub(super) withdrawn_signing_keys: Vec<String>,
    /// What no owner approves without answering a challenge.
    pub(super) challenge: Threshold,
    #[serde(rename = "owner")]
    owners: Vec<OwnerConfig>,
    #[serde(rename = "resource_server")]
    resource_servers: Vec<ResourceServerConfig>,
    #[serde(rename = "client")]
    clients: Vec<ClientConfig>,
    #[serde(rename = "rule")]
    rules: Vec<RuleConfig>,
    oidc: Option<OidcConfig>,
    #[serde(rename = "webhook")]
    webhooks: Vec<WebhookConfig>,
    email: Option<EmailConfig>,
    /// The folder of the file, which its relative paths start from. `None` without a file.
    #[serde(skip)]
    pub(super) folder: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Self {
            listen: (Ipv4Addr::LOCALHOST, 4400).into(),
            public_url: None,
            data_dir: "data".into(),
            database: None,
            tls: None,
            trusted_proxies: Vec::new(),
            client_cert_header: false,
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            metrics_listen: None,
            undecided_per_task: positive(200),
            undecided_per_rule: positive(1000),
            poll_wait_seconds: positive(5),
            token_lifetime_seconds: positive(600),
            request_lifetime_seconds: positive(3600),
            grant_lifetime_seconds: positive(86_400),
            reservation_timeout_seconds: positive(120),
            clock_skew_seconds: positive(120),
            retention_days: positive(30),
            outbound_allow: Vec::new(),
            open_payments: false,
            withdrawn_signing_keys: Vec::new(),
            challenge: Threshold::default(),
            owners: Vec::new(),
            resource_servers: Vec::new(),
            clients: Vec::new(),
            rules: Vec::new(),
            oidc: None,
            webhooks: Vec::new(),
            email: None,
            folder: None,
        }
    }
}

impl Config {
    /// Returns the configuration without a file: loopback, SQLite in `data_dir`, and one resource server, `local`, that serves everything.
    pub fn local(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), ..Self::default() }
    }

    pub fn load(path: &Path) -> Result<Self, StartError> {
        let config: Self = files::read_toml(path)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        Ok(Self { data_dir: folder.join(&config.data_dir), folder: Some(folder.to_owned()), ..config })
    }

    /// Lets a variable such as `AGNAP_PUBLIC_URL` override the key of that name.
    pub fn with_environment(mut self) -> Result<Self, StartError> {
        self.listen = variable("AGNAP_LISTEN")?.unwrap_or(self.listen);
        self.metrics_listen = variable("AGNAP_METRICS_LISTEN")?.or(self.metrics_listen);
        self.public_url = variable("AGNAP_PUBLIC_URL")?.or(self.public_url);
        self.data_dir = variable("AGNAP_DATA_DIR")?.unwrap_or(self.data_dir);
        self.database = variable::<String>("AGNAP_DATABASE")?.map(Secret::new).or(self.database);
        self.client_cert_header = variable("AGNAP_CLIENT_CERT_HEADER")?.unwrap_or(self.client_cert_header);
        for (name, number) in [
            ("AGNAP_POLL_WAIT_SECONDS", &mut self.poll_wait_seconds),
            ("AGNAP_TOKEN_LIFETIME_SECONDS", &mut self.token_lifetime_seconds),
            ("AGNAP_REQUEST_LIFETIME_SECONDS", &mut self.request_lifetime_seconds),
            ("AGNAP_GRANT_LIFETIME_SECONDS", &mut self.grant_lifetime_seconds),
            ("AGNAP_RESERVATION_TIMEOUT_SECONDS", &mut self.reservation_timeout_seconds),
            ("AGNAP_CLOCK_SKEW_SECONDS", &mut self.clock_skew_seconds),
            ("AGNAP_UNDECIDED_PER_TASK", &mut self.undecided_per_task),
            ("AGNAP_UNDECIDED_PER_RULE", &mut self.undecided_per_rule),
            ("AGNAP_RETENTION_DAYS", &mut self.retention_days),
        ] {
            *number = variable(name)?.unwrap_or(*number);
        }
        Ok(self)
    }

    pub(super) fn transport(&self, public_url: &PublicUrl) -> Result<Transport, StartError> {
        let proxies = Proxies { trusted: self.trusted_proxies.clone(), client_cert_header: self.client_cert_header };
        Transport::load(public_url, self.tls.as_ref(), proxies, self.timeouts, &self.resolve(Path::new("")))
            .map_err(|error| StartError::Config(error.to_string()))
    }

    /// Returns the proof methods on offer: `mtls` only if a client certificate can reach the server.
    pub(super) fn proof_methods(&self) -> Vec<ProofMethod> {
        let offers_mtls = self.client_cert_header || self.tls.as_ref().is_some_and(|tls| tls.mtls);
        ProofMethod::ALL.into_iter().filter(|method| offers_mtls || *method != ProofMethod::Mtls).collect()
    }

    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        self.folder.as_deref().unwrap_or(Path::new("")).join(path)
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, StartError> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|error| StartError::Config(format!("{name}: {error}")))).transpose()
}
