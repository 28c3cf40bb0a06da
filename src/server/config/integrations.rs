//! The tables of `agnap.toml` that connect the server to other services: `[oidc]`, `[[webhook]]` and `[email]`.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use crate::files::{self, FileError};
use crate::protocol::Secret;
use crate::public_url::is_secure;
use crate::server::{Config, StartError};
use crate::service::accounts::sso::Provider;
use crate::service::jobs::notify::Channel;
use crate::service::jobs::notify::webhook::{Webhook, signing_key};

const DEFAULT_GROUPS_LIFETIME_DAYS: u16 = 30;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OidcConfig {
    name: Option<String>,
    issuer: String,
    client_id: String,
    client_secret_file: Option<PathBuf>,
    scopes: Option<Vec<String>>,
    groups_claim: Option<String>,
    #[serde(default)]
    allowed_groups: Vec<String>,
    groups_lifetime_days: Option<NonZeroU16>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookConfig {
    url: Option<Secret>,
    url_file: Option<PathBuf>,
    secret_file: PathBuf,
    owners: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "email"), expect(dead_code))]
pub(crate) struct EmailConfig {
    from: String,
    host: String,
    port: Option<u16>,
    #[serde(default)]
    tls: TlsMode,
    ca_file: Option<PathBuf>,
    username: Option<String>,
    password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum TlsMode {
    #[default]
    StartTls,
    Implicit,
    None,
}

fn invalid(table: &str, cause: impl std::fmt::Display) -> StartError {
    StartError::Config(format!("{table}: {cause}"))
}

impl Config {
    /// Reads a one-line secret. A password field cannot hold a line break, so one at either end is an editor's.
    pub(crate) fn read_secret(&self, path: &Path) -> Result<Secret, FileError> {
        let path = self.resolve(path);
        match files::read_text(&path)?.trim_matches(['\r', '\n']) {
            secret if secret.is_empty() || secret.contains('\n') => {
                Err(FileError::new(&path, "it must hold one line: the password or secret"))
            }
            secret => Ok(Secret::new(secret)),
        }
    }

    pub(crate) fn provider(&self) -> Result<Option<Provider>, StartError> {
        let Some(oidc) = self.oidc.clone() else { return Ok(None) };
        let issuer = Url::parse(&oidc.issuer).ok().filter(is_secure);
        let issuer =
            issuer.ok_or_else(|| invalid("[oidc]", "`issuer` takes an https:// URL, or http:// for localhost"))?;
        let mut scopes = oidc.scopes.unwrap_or_else(|| vec!["profile".into(), "email".into()]);
        scopes.retain(|scope| scope != "openid");
        scopes.insert(0, "openid".into());
        let days = oidc.groups_lifetime_days.map_or(DEFAULT_GROUPS_LIFETIME_DAYS, NonZeroU16::get);
        Ok(Some(Provider {
            name: oidc.name.unwrap_or_else(|| issuer.host_str().unwrap_or_default().to_owned()),
            issuer: oidc.issuer,
            client_id: oidc.client_id,
            client_secret: oidc.client_secret_file.map(|path| self.read_secret(&path)).transpose()?,
            scopes,
            groups_claim: oidc.groups_claim.unwrap_or_else(|| "groups".into()),
            allowed_groups: oidc.allowed_groups,
            groups_lifetime: time::Duration::days(days.into()),
        }))
    }

    pub(crate) fn channels(&self) -> Result<Vec<Channel>, StartError> {
        let webhooks = self.webhooks.iter().map(|webhook| self.webhook(webhook));
        webhooks.chain(self.email.iter().map(|email| self.mailer(email))).collect()
    }

    fn webhook(&self, webhook: &WebhookConfig) -> Result<Channel, StartError> {
        let url = match (&webhook.url, &webhook.url_file) {
            (Some(url), None) => url.clone(),
            (None, Some(path)) => self.read_secret(path)?,
            _ => return Err(invalid("[[webhook]]", "it takes one of `url` and `url_file`")),
        };
        let url = Url::parse(url.expose()).ok().filter(is_secure);
        let key = signing_key(self.read_secret(&webhook.secret_file)?.expose().trim());
        Ok(Channel::Webhook(Webhook {
            url: url
                .ok_or_else(|| invalid("[[webhook]]", "its URL must start with https://, or http:// for localhost"))?,
            owners: webhook.owners.clone().unwrap_or_else(|| vec!["*".into()]),
            key: key.map_err(|cause| FileError::new(&self.resolve(&webhook.secret_file), cause))?,
        }))
    }

    #[cfg(not(feature = "email"))]
    fn mailer(&self, _: &EmailConfig) -> Result<Channel, StartError> {
        Err(invalid("[email]", "this program was built without the feature `email`"))
    }

    #[cfg(feature = "email")]
    fn mailer(&self, email: &EmailConfig) -> Result<Channel, StartError> {
        use lettre::transport::smtp::authentication::Credentials;
        use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
        use lettre::transport::smtp::{SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
        use lettre::{AsyncSmtpTransport, Tokio1Executor};

        use crate::service::jobs::notify::mail::Mailer;

        let parameters = || {
            let mut builder = TlsParameters::builder(email.host.clone());
            if let Some(path) = email.ca_file.as_deref().map(|path| self.resolve(path)) {
                let authority = Certificate::from_pem(files::read_text(&path)?.as_bytes());
                let authority = authority.map_err(|error| FileError::new(&path, error))?;
                builder = builder.certificate_store(CertificateStore::None).add_root_certificate(authority);
            }
            builder.build_rustls().map_err(|error| invalid("[email]", error))
        };
        let is_local =
            email.host == "localhost" || email.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let (tls, port) = match email.tls {
            TlsMode::StartTls => (Tls::Required(parameters()?), SUBMISSION_PORT),
            TlsMode::Implicit => (Tls::Wrapper(parameters()?), SUBMISSIONS_PORT),
            TlsMode::None if is_local => (Tls::None, SMTP_PORT),
            TlsMode::None => return Err(invalid("[email]", "`tls = \"none\"` is only for a relay on localhost")),
        };
        // The "danger" is that it starts without TLS.
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&email.host);
        let builder = builder.tls(tls).port(email.port.unwrap_or(port));
        let builder = match (&email.username, &email.password_file) {
            (Some(name), Some(path)) => {
                builder.credentials(Credentials::new(name.clone(), self.read_secret(path)?.expose().to_owned()))
            }
            (None, None) => builder,
            _ => return Err(invalid("[email]", "`username` and `password_file` go together")),
        };
        let from = email.from.parse().map_err(|error| invalid("[email] from", error))?;
        Ok(Channel::Mail(Box::new(Mailer { from, transport: builder.build() })))
    }
}
