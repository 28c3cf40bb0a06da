//! `agnap owner servers`: managing resource servers with an administrator's key.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::authority::json;
use crate::cli::terminal::{Format, table};
use crate::client::Owner;
use crate::files;
use crate::protocol::{Editable, ResourceServerSettings, ResourceServerView};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the resource servers
    List,
    /// Add a resource server, or replace all the settings of one
    Set(Set),
    /// Say who may grant access to a resource server. What anybody else has granted there ends
    Owners {
        id: String,
        /// Names, group:NAME, or * for every owner
        #[arg(required = true)]
        owners: Vec<String>,
    },
    /// Remove a resource server, and end all access to it
    Remove { id: String },
}

#[derive(clap::Args)]
pub struct Set {
    id: String,
    /// The resource server's public key
    #[arg(long, value_name = "FILE")]
    public_key: PathBuf,
    /// Who may grant access to it: a name, group:NAME, or *; may be repeated
    #[arg(long = "owner", value_name = "NAME", required = true)]
    owners: Vec<String>,
    /// An operation that it serves, such as issues.*; may be repeated
    #[arg(long = "operation", value_name = "NAME")]
    operations: Vec<String>,
    /// Another right that it serves; may be repeated
    #[arg(long = "right", value_name = "NAME")]
    rights: Vec<String>,
    /// It reserves every call, as a gateway does
    #[arg(long)]
    reserves: bool,
    /// Its own ceilings, over all owners and grants
    #[arg(long, value_name = "JSON", default_value = "{}")]
    ceilings: String,
}

impl Verb {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let server = match self {
            Self::List => {
                let list = owner.resource_servers().await?;
                return format.print(&list, rows(&list.resource_servers));
            }
            Self::Remove { id } => {
                owner.remove_resource_server(&id).await?;
                return format.print(&json!({"id": id, "removed": true}), [format!("Removed {id}.")]);
            }
            Self::Owners { id, owners } => owner.set_served_owners(&id, owners).await?,
            Self::Set(Set { id, public_key, owners, operations, rights, reserves, ceilings }) => {
                let key = files::read_public_key(&public_key)?;
                let ceilings = json::parse(ceilings.as_bytes()).context("--ceilings")?;
                let ceilings = serde_json::from_value(ceilings).context("--ceilings")?;
                let settings = ResourceServerSettings { key, owners, reserves, ceilings, operations, rights };
                owner.put_resource_server(&id, &settings).await?
            }
        };
        format.print(&server, rows(std::slice::from_ref(&server)))
    }
}

fn rows(servers: &[ResourceServerView]) -> Vec<String> {
    let rows = servers.iter().map(|ResourceServerView { id, settings, editable }| {
        let source = match editable {
            Editable::All => "added",
            Editable::Owners => "built in",
            Editable::Nothing => "file",
        };
        [
            id.clone(),
            source.to_owned(),
            settings.owners.join(", "),
            settings.operations.join(", "),
            settings.rights.join(", "),
        ]
    });
    table(["ID", "FROM", "OWNERS", "OPERATIONS", "RIGHTS"], rows)
}
