//! Options that several verbs share.

use anyhow::{Context, Result, bail};
use url::Url;

use crate::authority::{Right, json, parse_access};
use crate::files;
use crate::public_url::PublicUrl;

pub const DEFAULT_SERVER: &str = "http://localhost:4400";

#[derive(clap::Args)]
pub struct ServerOption {
    /// The server's public URL
    #[arg(long, env = "AGNAP_SERVER", default_value = DEFAULT_SERVER, value_name = "URL", global = true)]
    pub server: PublicUrl,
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
        match self.optional()? {
            Some(rights) => Ok(rights),
            None => bail!("say what access is wanted, with --access FILE or --right NAME"),
        }
    }
}
