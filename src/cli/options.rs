//! Options that several verbs share.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use url::Url;

use super::terminal::remark;
use crate::authority::{Right, json, parse_access};
use crate::protocol::{DelegationMode, DelegationPolicy, MAX_DELEGATION_DEPTH};
use crate::public_url::PublicUrl;
use crate::server::Config;
use crate::{defaults, files};

#[derive(clap::Args)]
pub struct ServerOption {
    /// The server's public URL
    #[arg(long, env = "AGNAP_SERVER", default_value = defaults::SERVER_URL, value_name = "URL", global = true)]
    pub server: PublicUrl,
}

/// The user's folder of agnap settings, such as `~/.config/agnap`.
pub fn settings_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".config")))?.join("agnap"))
}

pub fn grant_endpoint(server: &PublicUrl) -> Result<Url> {
    Ok(server.join("/gnap").parse()?)
}

#[derive(clap::Args)]
pub struct AccessOptions {
    /// Access rights: a file with a JSON array, or the array itself
    #[arg(long, value_name = "FILE|JSON")]
    access: Option<String>,
    /// A right that is a plain string, such as `read`; may be repeated
    #[arg(long = "right", value_name = "NAME")]
    rights: Vec<String>,
}

impl AccessOptions {
    pub fn optional(&self) -> Result<Option<Vec<Right>>> {
        let mut rights = match self.access.as_deref() {
            Some(text) if text.trim_start().starts_with(['[', '{']) => {
                parse_access(&json::parse(text.as_bytes()).context("--access")?).context("--access")?
            }
            Some(path) => files::read_access(path.as_ref())?,
            None => Vec::new(),
        };
        for name in &self.rights {
            rights.push(Right::from_json(&name.as_str().into()).context("--right")?);
        }
        Ok((!rights.is_empty()).then_some(rights))
    }

    pub fn required(&self) -> Result<Vec<Right>> {
        self.optional()?.context("say what access is wanted, with --access FILE or --right NAME")
    }
}

#[derive(clap::Args)]
pub struct ConfigOption {
    /// The server's configuration [default: the server whose data is in ./agnap-data, or else ./agnap.toml]
    #[arg(long, env = "AGNAP_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

impl ConfigOption {
    pub fn load(&self) -> Result<Config> {
        let here = Some(Path::new(defaults::SERVER_CONFIG)).filter(|file| self.config.is_none() && file.exists());
        // `agnap serve` without --config reads no file, so its data shows that the one here may not be in use.
        if here.is_some() && Path::new(defaults::LOCAL_DATA_DIR).exists() {
            remark("Using ./agnap-data. For the server of the agnap.toml here, add --config agnap.toml.");
            return load_config(None);
        }
        load_config(self.config.as_deref().or(here))
    }
}

pub fn load_config(file: Option<&Path>) -> Result<Config> {
    Ok(file.map_or_else(|| Ok(Config::local(defaults::LOCAL_DATA_DIR)), Config::load)?.with_environment()?)
}

#[derive(clap::Args)]
pub struct GatewayConfigOption {
    /// The gateway's configuration
    #[arg(long = "config", env = "AGNAP_GATEWAY_CONFIG", default_value = defaults::GATEWAY_CONFIG)]
    #[arg(value_name = "FILE", global = true)]
    pub path: PathBuf,
}

#[derive(clap::Args)]
pub struct DelegationOptions {
    /// How the agent may delegate: at once, with your approval each time, or not at all
    #[arg(long, value_name = "MODE", value_parser = wire_name::<DelegationMode>(&["automatic", "manual", "none"]))]
    delegation: Option<DelegationMode>,
    /// How many levels of sub-agents there may be
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=i64::from(MAX_DELEGATION_DEPTH)))]
    max_depth: Option<u8>,
}

impl DelegationOptions {
    /// The policy with what the options change in it, if they change anything.
    pub fn over(&self, current: DelegationPolicy) -> Option<DelegationPolicy> {
        (self.delegation.is_some() || self.max_depth.is_some()).then(|| DelegationPolicy {
            mode: self.delegation.unwrap_or(current.mode),
            max_depth: self.max_depth.unwrap_or(current.max_depth),
        })
    }
}

/// An option whose values are spelled as on the wire.
pub fn wire_name<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}
