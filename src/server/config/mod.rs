//! `agnap.toml`.

pub mod entries;
pub mod integrations;

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use super::StartError;
use crate::authority::{Ceilings, Right};
use crate::files;
use crate::net::listen::{Limits, Network, Timeouts, TlsConfig};
use crate::net::outbound::address::AllowedTarget;
use crate::proof::ProofMethod;
use crate::protocol::{DelegationPolicy, Otherwise, Secret, Threshold, TokenFormat};
use crate::public_url::PublicUrl;
use entries::ClientConfig;
use integrations::{EmailConfig, OidcConfig, WebhookConfig};

/// The one resource server of a server without a configuration file.
pub const LOCAL_RESOURCE_SERVER: &str = "local";
/// Its private key, in the data folder.
pub const LOCAL_KEY_FILE: &str = "local.jwk";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    /// By default, `http://localhost`, or `https://localhost` with [`TlsConfig`], and the port that is listened on.
    pub public_url: Option<PublicUrl>,
    pub data_dir: PathBuf,
    /// A `postgres://` URL, in place of SQLite.
    pub database: Option<Secret>,
    pub(super) tls: Option<TlsConfig>,
    pub(super) trusted_proxies: Vec<Network>,
    pub(super) client_cert_header: bool,
    pub(super) timeouts: Timeouts,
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
    pub(super) owners: Vec<OwnerConfig>,
    #[serde(rename = "resource_server")]
    pub(super) resource_servers: Vec<ResourceServerConfig>,
    #[serde(rename = "client")]
    pub(super) clients: Vec<ClientConfig>,
    #[serde(rename = "rule")]
    pub(super) rules: Vec<RuleConfig>,
    pub(super) oidc: Option<OidcConfig>,
    #[serde(rename = "webhook")]
    pub(super) webhooks: Vec<WebhookConfig>,
    pub(super) email: Option<EmailConfig>,
    /// The folder of the file, which its relative paths start from. `None` without a file.
    #[serde(skip)]
    pub(super) folder: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OwnerConfig {
    pub name: String,
    pub email: Option<String>,
    #[serde(default)]
    pub admin: bool,
    pub password_file: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// It spells out the members of `ResourceServerSettings`, since a flattened struct loses the line of each error.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ResourceServerConfig {
    pub id: String,
    pub key: PathBuf,
    #[serde(default)]
    pub proof: ProofMethod,
    pub owners: Vec<String>,
    #[serde(default)]
    pub reserves: bool,
    #[serde(default)]
    pub ceilings: Ceilings,
    #[serde(default)]
    pub operations: Vec<String>,
    #[serde(default)]
    pub rights: Vec<String>,
    #[serde(default)]
    pub bearer_tokens: bool,
    pub token_format: Option<TokenFormat>,
    pub encryption_key: Option<PathBuf>,
    #[serde(default)]
    pub may_derive: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleConfig {
    pub name: String,
    pub owner: String,
    pub client: Option<PathBuf>,
    pub attestor: Option<PathBuf>,
    pub access: Option<Vec<Right>>,
    pub access_file: Option<PathBuf>,
    #[serde(default)]
    pub otherwise: Otherwise,
    #[serde(default)]
    pub delegation: DelegationPolicy,
    #[serde(default)]
    pub finish_uris: Vec<String>,
    pub requests_per_minute: Option<NonZeroU32>,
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
    /// Loopback, SQLite in `data_dir`, and one resource server, `local`, that serves everything.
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

    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        self.folder.as_deref().unwrap_or(Path::new("")).join(path)
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, StartError> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|error| StartError::Config(format!("{name}: {error}")))).transpose()
}
