//! The secrets that the gateway adds to requests.

mod fragments;
mod oauth;
mod parts;
mod scrub;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use futures_util::future::OptionFuture;
use http::{HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;

use super::config::{ConfigError, Within};
use crate::client::layer::ReservedCall;
use crate::files::{self, FileError};
use crate::protocol::Secret;
use oauth::{OAuth, OAuthConfig};
pub(super) use parts::{header_parts, static_header_secrets};
pub(super) use scrub::Scrubber;

const MAX_SECRET_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CredentialConfig {
    header: Option<String>,
    prefix: Option<String>,
    env: Option<String>,
    file: Option<PathBuf>,
    oauth: Option<OAuthConfig>,
}

/// The credentials for one service.
pub(crate) enum Credentials {
    None,
    Shared(Arc<Credential>),
    PerOwner(BTreeMap<String, Arc<Credential>>),
}

pub(crate) struct Credential {
    header: HeaderName,
    prefix: String,
    source: SecretSource,
    /// The header that was last used, as a scrubber takes a while to build.
    last: Mutex<Option<Arc<CredentialHeader>>>,
}

enum SecretSource {
    Stored(StoredSecret),
    OAuth(Box<OAuth>),
}

/// A credential, ready to send.
pub(crate) struct CredentialHeader {
    origin: Weak<Credential>,
    secret: Secret,
    pub name: HeaderName,
    pub value: HeaderValue,
    pub scrubber: Scrubber,
}

/// Why there is no credential. Its text is for the operator's log, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct CredentialError(String);

impl From<FileError> for CredentialError {
    fn from(error: FileError) -> Self {
        Self(error.to_string())
    }
}

impl Credentials {
    pub fn load(
        shared: Option<CredentialConfig>,
        per_owner: BTreeMap<String, CredentialConfig>,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let of_owner = |(owner, config): (String, _)| {
            Credential::load(config, folder).within(format!("credentials.{owner}")).map(|loaded| (owner, loaded))
        };
        match (shared, per_owner.is_empty()) {
            (None, true) => Ok(Self::None),
            (Some(shared), true) => Ok(Self::Shared(Credential::load(shared, folder).within("credential")?)),
            (None, false) => per_owner.into_iter().map(of_owner).collect::<Result<_, _>>().map(Self::PerOwner),
            (Some(_), false) => Err(ConfigError::new("give `credential` or `credentials`, not both")),
        }
    }

    /// The credential of a call's owner. It takes a reserved call, so a denied call fetches nothing, and only the token
    /// picks the credential.
    pub async fn for_call(&self, reserved: &ReservedCall) -> Result<Option<Arc<CredentialHeader>>, CredentialError> {
        let Self::PerOwner(by_owner) = self else { return self.for_listing().await };
        let missing = || CredentialError(format!("`credentials` has none for the owner {:?}", reserved.owner()));
        by_owner.get(reserved.owner()).ok_or_else(missing)?.header().await.map(Some)
    }

    /// The credential with which the gateway lists a server's tools: the shared one, or that of the first owner by name.
    pub async fn for_listing(&self) -> Result<Option<Arc<CredentialHeader>>, CredentialError> {
        let credential = match self {
            Self::None => None,
            Self::Shared(credential) => Some(credential),
            Self::PerOwner(by_owner) => by_owner.values().next(),
        };
        OptionFuture::from(credential.map(Credential::header)).await.transpose()
    }
}

impl Credential {
    fn load(config: CredentialConfig, folder: &Path) -> Result<Arc<Self>, ConfigError> {
        let source = match (config.env, config.file, config.oauth) {
            (None, None, Some(oauth)) => SecretSource::OAuth(OAuth::load(oauth, folder).within("oauth")?.into()),
            (env, file, None) if env.is_some() != file.is_some() => {
                SecretSource::Stored(StoredSecretConfig { env, file }.load(folder)?)
            }
            _ => return Err(ConfigError::new("give one of `env`, `file` and `oauth`")),
        };
        let is_bearer = config.header.is_none() || matches!(source, SecretSource::OAuth(_));
        let prefix = config.prefix.unwrap_or_else(|| if is_bearer { "Bearer " } else { "" }.to_owned());
        HeaderValue::from_str(&prefix).within("prefix")?;
        let header = config.header.as_deref().unwrap_or("authorization").parse().within("header")?;
        Ok(Arc::new(Self { header, prefix, source, last: Mutex::default() }))
    }

    async fn header(self: &Arc<Self>) -> Result<Arc<CredentialHeader>, CredentialError> {
        let secret = match &self.source {
            SecretSource::Stored(stored) => stored.current().await?,
            SecretSource::OAuth(oauth) => oauth.access_token().await?,
        };
        let mut last = self.last.lock();
        if let Some(header) = last.as_ref().filter(|header| header.secret.expose() == secret.expose()) {
            return Ok(Arc::clone(header));
        }
        let text = [&self.prefix, secret.expose()].concat();
        let mut value = HeaderValue::try_from(&text)
            .map_err(|_| CredentialError("the credential holds characters that no header can".to_owned()))?;
        value.set_sensitive(true);
        let scrubber = Scrubber::for_header(&text, secret.expose())?;
        let header =
            CredentialHeader { origin: Arc::downgrade(self), secret, name: self.header.clone(), value, scrubber };
        Ok(Arc::clone(last.insert(Arc::new(header))))
    }
}

impl CredentialHeader {
    /// Tells the configured credentials apart, and stays the same when a secret is renewed.
    pub fn origin_id(&self) -> usize {
        self.origin.as_ptr().addr()
    }

    /// Notes the status of a failed request. After a 401 the next call gets a new token, if there is a way to.
    pub async fn note_status(&self, status: Option<u16>) {
        let origin = self.origin.upgrade().filter(|_| status == Some(StatusCode::UNAUTHORIZED.as_u16()));
        if let Some(SecretSource::OAuth(oauth)) = origin.as_ref().map(|credential| &credential.source) {
            oauth.forget(&self.secret).await;
        }
    }

    /// The same credential as it is now, for another attempt.
    pub async fn current(self: Arc<Self>) -> Result<Arc<Self>, CredentialError> {
        let Some(origin) = self.origin.upgrade() else { return Ok(self) };
        origin.header().await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredSecretConfig {
    env: Option<String>,
    file: Option<PathBuf>,
}

enum StoredSecret {
    Fixed(Secret),
    File(PathBuf),
}

impl StoredSecretConfig {
    fn load(self, folder: &Path) -> Result<StoredSecret, ConfigError> {
        match (self.env, self.file) {
            (Some(name), None) => {
                let place = format!("the environment variable {name}");
                let text = std::env::var(&name).map_err(|_| ConfigError::new(format!("{place} is not set")))?;
                Ok(StoredSecret::Fixed(clean_secret(&text).within(place)?))
            }
            (None, Some(file)) => {
                let path = folder.join(file);
                read_secret(&path)?;
                Ok(StoredSecret::File(path))
            }
            _ => Err(ConfigError::new("give one of `env` and `file`")),
        }
    }
}

impl StoredSecret {
    async fn current(&self) -> Result<Secret, CredentialError> {
        match self {
            Self::Fixed(secret) => Ok(secret.clone()),
            // Read every time: a timestamp can miss a change, and asking for it costs about as much.
            Self::File(path) => on_file(path, read_secret).await,
        }
    }
}

/// Runs file I/O off the threads that serve calls.
async fn on_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> Result<T, FileError> + Send + 'static,
) -> Result<T, CredentialError> {
    let owned = path.to_owned();
    Ok(tokio::task::spawn_blocking(move || work(&owned)).await.map_err(|error| FileError::new(path, error))??)
}

fn read_secret(path: &Path) -> Result<Secret, FileError> {
    clean_secret(&files::read_text(path)?).map_err(|cause| FileError::new(path, cause))
}

fn clean_secret(text: &str) -> Result<Secret, &'static str> {
    match text.trim() {
        "" => Err("the secret is empty"),
        secret if secret.len() > MAX_SECRET_BYTES => Err("the secret is longer than 16 KiB"),
        secret if !secret.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            Err("the secret must be one line of printable ASCII")
        }
        secret => Ok(Secret::new(secret)),
    }
}
