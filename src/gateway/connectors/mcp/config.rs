//! `[[mcp]]` in `gateway.toml`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::child::Program;
use super::path_resolver::PathResolver;
use super::session::Limits;
use super::upstream::{Transport, Upstream};
use crate::files;
use crate::gateway::config::{ConfigError, Within, ensure};
use crate::gateway::credentials::{CredentialConfig, Credentials, Scrubber, header_parts, static_header_secrets};
use crate::gateway::pipeline::CountedStatuses;
use crate::gateway::transport;
use crate::public_url::is_loopback;

const DEFAULT_TIMEOUT_SECONDS: u64 = 45;
const DEFAULT_RECHECK_SECONDS: u64 = 5;
const DEFAULT_MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 64;
/// The shortest part of a secret that is redacted alone. A shorter one would match by chance.
const MIN_PART_BYTES: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub(super) name: String,
    command: Option<Vec<Setting>>,
    #[serde(default)]
    env: BTreeMap<String, Setting>,
    /// Variables of the gateway's own that are no secret, such as `PATH`.
    #[serde(default)]
    inherit_env: Vec<String>,
    cwd: Option<PathBuf>,
    /// Whether the process is kept from agnap's secrets.
    confine: Option<bool>,
    url: Option<Setting>,
    #[serde(default)]
    allow_plain_http: bool,
    credential: Option<CredentialConfig>,
    #[serde(default)]
    credentials: BTreeMap<String, CredentialConfig>,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    #[serde(default)]
    pub(super) read_only: BTreeSet<String>,
    #[serde(default)]
    pub(super) idempotent: BTreeSet<String>,
    #[serde(default)]
    pub(super) counted_statuses: CountedStatuses,
    /// Whether the tool sees the gateway's file system.
    local: Option<bool>,
    path_base: Option<PathBuf>,
    timeout_seconds: Option<u64>,
    recheck_seconds: Option<u64>,
    max_response_bytes: Option<usize>,
}

/// Text as it stands, or a secret that is kept elsewhere.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a string, { file = \"…\" } or { env = \"…\" }")]
enum Setting {
    Plain(String),
    Secret(SecretSetting),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SecretSetting {
    File(PathBuf),
    Env(String),
}

/// Reads settings, and remembers the secret ones.
struct Settings<'a> {
    folder: &'a Path,
    secrets: Vec<String>,
}

impl Settings<'_> {
    fn read(&mut self, setting: Setting) -> Result<String, ConfigError> {
        let secret = match setting {
            Setting::Plain(text) => return Ok(text),
            Setting::Secret(SecretSetting::File(file)) => files::read_text(&self.folder.join(file))?.trim().to_owned(),
            Setting::Secret(SecretSetting::Env(name)) => std::env::var(&name)
                .map_err(|_| ConfigError::new(format!("the environment variable {name} is not set")))?,
        };
        ensure!(!secret.is_empty(), "the secret is empty");
        self.secrets.push(secret.clone());
        self.secrets.extend(secret_parts(&secret));
        Ok(secret)
    }
}

/// What a tool may quote alone: the token of `Bearer …` or `--key=…`, a line of a key, the password in a URL.
fn secret_parts(secret: &str) -> Vec<String> {
    let is_token = |part: &&str| part.len() >= MIN_PART_BYTES && part.contains(|c: char| c.is_ascii_digit());
    let parts = secret.split(|c: char| c.is_whitespace() || "=&?\"'".contains(c)).filter(is_token);
    let mut parts: Vec<_> = parts.filter(|part| *part != secret).map(str::to_owned).collect();
    parts.extend(secret.strip_prefix("Bearer ").map(str::to_owned));
    if let Ok(url) = Url::parse(secret) {
        parts.extend(credentials_in(&url));
        parts.extend(url.password().map(decoded));
        parts.extend(url.path().split('/').filter(is_token).map(decoded));
    }
    parts
}

/// What a URL holds in the places that are meant for a credential.
fn credentials_in(url: &Url) -> Vec<String> {
    let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let in_query = pairs.flat_map(|(name, value)| {
        // A server may or may not read `+` as a space.
        [value, &value.replace('+', " ")].map(|value| static_header_secrets(&decoded(name), &decoded(value))).concat()
    });
    let in_authority = decoded(url.password().unwrap_or(url.username()));
    in_query.chain([in_authority]).filter(|part| part.len() >= MIN_PART_BYTES).collect()
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Config {
    /// Reads the secrets that the table names, and starts nothing.
    pub(super) fn load(self, folder: &Path) -> Result<(Upstream, Option<PathResolver>, Credentials), ConfigError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_name = (1..=MAX_NAME_BYTES).contains(&self.name.len()) && self.name.bytes().all(is_plain);
        ensure!(is_name, "a name is 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
        let limits = Limits {
            timeout: transport::call_timeout(self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS), &self.name)?,
            recheck: Duration::from_secs(self.recheck_seconds.unwrap_or(DEFAULT_RECHECK_SECONDS)),
            max_response_bytes: self.max_response_bytes.unwrap_or(DEFAULT_MAX_RESPONSE_BYTES).max(1),
        };
        let folder = &std::path::absolute(folder.join(".")).map_err(ConfigError::new)?;
        let mut settings = Settings { folder, secrets: Vec::new() };
        let mut folders: Vec<_> = self.path_base.iter().map(|base| folder.join(base)).collect();
        let mut home = std::env::home_dir();
        let has_credential = self.credential.is_some() || !self.credentials.is_empty();
        let (transport, is_local) = match (self.command, self.url) {
            (Some(command), None) if !has_credential && self.headers.is_empty() => {
                let words = command.into_iter().map(|word| settings.read(word));
                let words = words.collect::<Result<_, _>>().within("command")?;
                let mut env: BTreeMap<String, OsString> = (self.inherit_env.into_iter())
                    .filter_map(|name| std::env::var_os(&name).map(|value| (name, value)))
                    .collect();
                for (name, value) in self.env {
                    let value = settings.read(value).within(format_args!("env.{name}"))?;
                    env.insert(name, value.into());
                }
                home = env.get("HOME").map(PathBuf::from).or(home);
                let cwd = self.cwd.map(|cwd| folder.join(cwd));
                let program =
                    Program::new(words, env, cwd.as_ref().unwrap_or(folder).clone(), self.confine.unwrap_or(true))?;
                folders.extend(program.folders(home.as_deref()).into_iter().chain(cwd));
                (Transport::Stdio(program), true)
            }
            (None, Some(url)) if self.env.is_empty() && self.inherit_env.is_empty() && self.cwd.is_none() => {
                let url = endpoint(&settings.read(url).within("url")?).within("url")?;
                let mut headers = HashMap::new();
                for (name, value) in self.headers {
                    let (name, value) = header(&name, value, &mut settings).within(format_args!("headers.{name}"))?;
                    headers.insert(name, value);
                }
                let has_credential = has_credential || !settings.secrets.is_empty() || holds_credential(&url);
                transport::check_encryption(&url, has_credential, self.allow_plain_http).within("url")?;
                settings.secrets.extend(credentials_in(&url));
                let client = transport::client(&url, limits.timeout * 2)?;
                let is_local = is_loopback(&url);
                (Transport::Http { url, client, headers }, is_local)
            }
            (Some(_), None) => return Err(ConfigError::new("a `command` gets its credentials through `env`")),
            (None, Some(_)) => return Err(ConfigError::new("`env`, `inherit_env` and `cwd` go with a `command`")),
            _ => return Err(ConfigError::new("give one of `command` and `url`")),
        };
        let resolver = self.local.unwrap_or(is_local).then(|| PathResolver::new(folders, home));
        let credentials = Credentials::load(self.credential, self.credentials, folder)?;
        let scrubber = Scrubber::new(settings.secrets.iter().map(String::as_str)).map_err(ConfigError::new)?;
        Ok((Upstream::new(self.name, transport, limits, scrubber), resolver, credentials))
    }
}

fn endpoint(text: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(text).map_err(ConfigError::new)?;
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with https:// or http://");
    Ok(url)
}

fn holds_credential(url: &Url) -> bool {
    !url.username().is_empty()
        || url.password().is_some()
        || url.query_pairs().any(|(name, value)| !static_header_secrets(&name, &value).is_empty())
}

fn header(name: &str, value: Setting, settings: &mut Settings) -> Result<(HeaderName, HeaderValue), ConfigError> {
    let name: HeaderName = name.parse().map_err(ConfigError::new)?;
    let is_secret = matches!(value, Setting::Secret(_));
    if !is_secret && matches!(name.as_str(), "authorization" | "cookie") {
        return Err(ConfigError::new("give it as { file = … } or { env = … }, so that it is removed from answers"));
    }
    let text = settings.read(value)?;
    settings.secrets.extend(if is_secret { header_parts(&text) } else { static_header_secrets(name.as_str(), &text) });
    let mut value = HeaderValue::try_from(text).map_err(ConfigError::new)?;
    value.set_sensitive(is_secret);
    Ok((name, value))
}
