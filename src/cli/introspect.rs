//! `agnap introspect`: a resource server's side, from a shell.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::agent::grant_file::{GrantFile, GrantOption};
use super::key;
use super::options::{self, AccessOptions};
use super::terminal::{Format, describe};
use crate::client::{ClientError, ResourceServer};
use crate::defaults;
use crate::protocol::{ActiveToken, ErrorCode, Secret, Timestamp};
use crate::public_url::PublicUrl;

#[derive(clap::Args)]
pub struct Command {
    /// The access token [default: the one in the grant file]
    token: Option<String>,
    #[command(flatten)]
    grant: GrantOption,
    /// The server's public URL [default: the grant file's, or http://localhost:4400]
    #[arg(long, env = "AGNAP_SERVER", value_name = "URL")]
    server: Option<PublicUrl>,
    /// The resource server's id
    #[arg(long, env = "AGNAP_RESOURCE_SERVER", default_value = "local")]
    id: String,
    /// The resource server's private key
    #[arg(long, env = "AGNAP_RESOURCE_SERVER_KEY", default_value = "agnap-data/local.jwk", value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "Count the token as active only if it holds")]
    access: AccessOptions,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let access = self.access.optional()?;
        let advice = "run this in the folder where `agnap serve` runs, or name a resource server with --id and --key";
        let key = key::read(&self.key, advice)?;
        let (token, server) = match self.token {
            Some(token) => (Secret::new(token), defaults::SERVER_URL.parse()?),
            None => {
                let mut file = GrantFile::open(&self.grant.path)?;
                (current_token(&mut file).await?, file.server)
            }
        };
        let grant_endpoint = options::grant_endpoint(&self.server.unwrap_or(server))?;
        let resource_server = ResourceServer::new(grant_endpoint, self.id, key);
        match resource_server.introspect(token.expose(), access.as_deref()).await? {
            Some(active) => self.format.print(&active, lines(&active)),
            None => self.format.print(&json!({ "active": false }), ["inactive"]),
        }
    }
}

/// The grant's live token, or its last one if the grant has ended.
async fn current_token(file: &mut GrantFile) -> Result<Secret> {
    match file.live_token().await {
        Ok(token) => Ok(token.value),
        Err(error) if error.downcast_ref().and_then(ClientError::code) == Some(ErrorCode::InvalidRotation) => {
            file.grant.token().map(|token| token.value.clone()).ok_or(error)
        }
        Err(error) => Err(error),
    }
}

fn lines(token: &ActiveToken) -> impl Iterator<Item = String> {
    let facts = describe::facts([
        ("Owner", token.sub.clone()),
        ("Root grant", token.root_grant.clone()),
        ("Key", token.key.as_ref().map_or("none: it is a bearer token", |key| key.thumbprint()).to_owned()),
        ("Expires", Timestamp::from_seconds(token.exp).to_string()),
    ]);
    let head = ["active".to_owned()].into_iter().chain(facts).chain(["Allows:".to_owned()]);
    head.chain(describe::access(&token.access)).chain(describe::usage(&token.remaining))
}
