//! Access tokens by OAuth 2 client credentials (RFC 6749 §4.4) or a refresh token (§6).

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::{CredentialError, StoredSecret, StoredSecretConfig, clean_secret, on_file, read_secret};
use crate::files::{self, FileError};
use crate::gateway::config::{ConfigError, Within, ensure, require_tls};
use crate::gateway::transport;
use crate::net::oauth_client::{AuthorizationGrant, ClientAuth, OAuthClient, Tokens};
use crate::net::outbound::{ChosenBy, Outbound};
use crate::protocol::Secret;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 * 1024;
/// A token is replaced this long before it ends, or halfway through a shorter life.
const RENEW_EARLY: Duration = Duration::from_secs(60);
const ASSUMED_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OAuthConfig {
    token_url: Url,
    client_id: String,
    client_secret: Option<StoredSecretConfig>,
    #[serde(default)]
    client_auth: ClientAuth,
    scope: Option<String>,
    /// Holds the refresh token. It is a file, because the provider may replace the token on every use.
    refresh_token_file: Option<PathBuf>,
    /// Further form fields, such as `audience`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

pub(super) struct OAuth {
    outbound: Outbound,
    token_url: Url,
    client_id: String,
    client_secret: Option<StoredSecret>,
    client_auth: ClientAuth,
    parameters: BTreeMap<String, String>,
    refresh_token_file: Option<PathBuf>,
    /// Held while a token is fetched: a refresh token that is used twice may be revoked.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The access token, and when to renew it.
    token: Option<(Secret, Instant)>,
    failure: Option<(CredentialError, Instant)>,
    unsaved: Option<Unsaved>,
}

/// A new refresh token that could not be written yet.
struct Unsaved {
    in_file: Secret,
    successor: Secret,
}

impl OAuth {
    pub fn load(config: OAuthConfig, folder: &Path) -> Result<Self, ConfigError> {
        require_tls(&config.token_url).within("token_url")?;
        let client_secret =
            config.client_secret.map(|secret| secret.load(folder)).transpose().within("client_secret")?;
        let refresh_token_file = config.refresh_token_file.map(|file| folder.join(file));
        let has_grant = client_secret.is_some() || refresh_token_file.is_some();
        ensure!(has_grant, "give `client_secret`, `refresh_token_file` or both");
        refresh_token_file.as_deref().map_or(Ok(()), check_replaceable).within("refresh_token_file")?;
        let mut parameters = config.parameters;
        parameters.extend(config.scope.map(|scope| ("scope".to_owned(), scope)));
        Ok(Self {
            outbound: Outbound::configured(&[], |builder| transport::configure(builder, TIMEOUT), MAX_ANSWER_BYTES),
            token_url: config.token_url,
            client_id: config.client_id,
            client_secret,
            client_auth: config.client_auth,
            parameters,
            refresh_token_file,
            state: Mutex::default(),
        })
    }

    pub async fn access_token(&self) -> Result<Secret, CredentialError> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        if let Some((token, _)) = state.token.clone().filter(|(_, renew_at)| asked < *renew_at) {
            self.save(&mut state).await;
            return Ok(token);
        }
        // Calls that waited for a failed attempt share its failure, and do not each wait for one of their own.
        if let Some((failure, _)) = state.failure.as_ref().filter(|(_, failed_at)| asked < *failed_at) {
            return Err(failure.clone());
        }
        let fetched = self.fetch(&mut state).await;
        state.failure = fetched.as_ref().err().map(|failure| (failure.clone(), Instant::now()));
        fetched
    }

    pub async fn forget(&self, rejected: &Secret) {
        self.state.lock().await.token.take_if(|(token, _)| token.expose() == rejected.expose());
    }

    async fn fetch(&self, state: &mut State) -> Result<Secret, CredentialError> {
        let answer = match &self.refresh_token_file {
            Some(path) => self.refresh(path, state).await?,
            None => self.request(AuthorizationGrant::ClientCredentials).await?,
        };
        let token = clean_secret(answer.access_token.expose())
            .map_err(|cause| CredentialError(format!("{} gave no usable access_token: {cause}", self.token_url)))?;
        let lifetime = answer.expires_in.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME);
        state.token = Some((token.clone(), Instant::now() + lifetime - RENEW_EARLY.min(lifetime / 2)));
        Ok(token)
    }

    async fn refresh(&self, path: &Path, state: &mut State) -> Result<Tokens, CredentialError> {
        // Gateways that share the file take turns, and each reads what the one before it wrote.
        let _lock = on_file(path, lock_beside).await?;
        let in_file = on_file(path, read_secret).await?;
        state.unsaved.take_if(|unsaved| unsaved.in_file.expose() != in_file.expose());
        let current = state.unsaved.as_ref().map_or(&in_file, |unsaved| &unsaved.successor);
        let answer = self.request(AuthorizationGrant::RefreshToken(current)).await?;
        // Before anything else in the answer is judged, for the old token may already be dead.
        if let Some(successor) = answer.refresh_token.clone().filter(|token| token.expose() != current.expose()) {
            state.unsaved = Some(Unsaved { in_file, successor });
        }
        self.save(state).await;
        Ok(answer)
    }

    async fn save(&self, state: &mut State) {
        let (Some(path), Some(unsaved)) = (&self.refresh_token_file, &state.unsaved) else { return };
        let (in_file, successor) = (unsaved.in_file.clone(), unsaved.successor.clone());
        let write = move |path: &Path| match read_secret(path) {
            // The operator has put in another token since.
            Ok(found) if found.expose() != in_file.expose() => Ok(()),
            _ => replace(path, &successor),
        };
        match on_file(path, write).await {
            Ok(()) => state.unsaved = None,
            Err(error) => tracing::error!(%error, "could not save the new refresh token; it is kept in memory"),
        }
    }

    async fn request(&self, grant: AuthorizationGrant<'_>) -> Result<Tokens, CredentialError> {
        let secret = match &self.client_secret {
            Some(stored) => Some(stored.current().await?),
            None => None,
        };
        let parameters = self.parameters.iter().map(|(name, value)| (&**name, &**value)).collect();
        let client = OAuthClient { id: &self.client_id, secret: secret.as_ref(), auth: self.client_auth, parameters };
        let tokens = client.request_tokens(grant, &self.token_url, &self.outbound, ChosenBy::Operator).await;
        tokens.map_err(|cause| CredentialError(format!("no token from {}: {cause}", self.token_url)))
    }
}

/// Checks that the token's file can be written. To find that out only after a rotation would lose the token.
fn check_replaceable(path: &Path) -> Result<(), FileError> {
    let _lock = lock_beside(path)?;
    replace(path, &read_secret(path)?)
}

fn replace(path: &Path, token: &Secret) -> Result<(), FileError> {
    // Through a link, not over it.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    files::write_private(&target, format!("{}\n", token.expose()).as_bytes())?;
    // The renaming must outlast a power cut too. Not every system can sync a folder.
    if let Some(folder) = target.parent() {
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(())
}

/// Locks a file beside the token's, since that one is replaced whole.
fn lock_beside(path: &Path) -> Result<File, FileError> {
    let path = path.with_added_extension("lock");
    let lock = || {
        let file = File::options().append(true).create(true).open(&path)?;
        file.lock().map(|()| file)
    };
    lock().map_err(|error| FileError::new(&path, error))
}
