//! Managing owners: `agnap accounts` with the database, and `agnap owner accounts` with an administrator's key.

use anyhow::Result;
use serde_json::json;

use crate::cli::audit::{print_download, print_export};
use crate::cli::options::ConfigOption;
use crate::cli::terminal::{Format, table};
use crate::client::Owner;
use crate::protocol::{Invitation, NewOwner, OwnerChange, OwnerView};
use crate::server::Operator;

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the owners
    List,
    /// Add an owner, and print the link by which they choose a password
    Invite {
        name: String,
        /// Where their notifications go
        #[arg(long, value_name = "ADDRESS")]
        email: Option<String>,
        /// Make them an administrator
        #[arg(long)]
        admin: bool,
    },
    /// Take away an owner's password, passkeys, API key and sessions, and print a new link
    Recover { name: String },
    /// Change an owner's address or role
    Set {
        name: String,
        /// Where their notifications go; "" for nowhere
        #[arg(long, value_name = "ADDRESS", required_unless_present = "admin")]
        email: Option<String>,
        /// Whether they are an administrator
        #[arg(long)]
        admin: Option<bool>,
    },
    /// End all grants and requests of an owner, and suspend their standing rules
    Stop { name: String },
    /// Shut an owner out, and end their grants, rules and sessions for good
    Disable { name: String },
    /// Let a disabled owner sign in again
    Enable { name: String },
    /// Delete an owner, and end their grants, rules and sessions
    Remove { name: String },
    /// Export the log of changes to owners, rules and resource servers, for `agnap audit verify`
    Changes,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let operator = Operator::open(&self.config.load()?).await?;
        let outcome = self.verb.run(Access::Database(&operator), self.format).await;
        operator.close().await;
        outcome
    }
}

/// The way to the owners.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Database(&'a Operator),
    Api(&'a Owner),
}

impl Verb {
    pub async fn run(self, access: Access<'_>, format: Format) -> Result<()> {
        let disabled = |disabled| OwnerChange { disabled: Some(disabled), ..OwnerChange::default() };
        let (name, change, done) = match self {
            Self::List => {
                let list = match access {
                    Access::Database(operator) => operator.owners().await?,
                    Access::Api(owner) => owner.owners().await?,
                };
                return format.print(&list, rows(&list.owners));
            }
            Self::Invite { name, email, admin } => {
                let new = NewOwner { name, email, admin };
                let invitation = match access {
                    Access::Database(operator) => operator.invite(new).await?,
                    Access::Api(owner) => owner.invite_owner(&new).await?,
                };
                return print_invitation(&invitation, format);
            }
            Self::Recover { name } => {
                let invitation = match access {
                    Access::Database(operator) => operator.recover(&name).await?,
                    Access::Api(owner) => owner.recover_owner(&name).await?,
                };
                return print_invitation(&invitation, format);
            }
            Self::Changes => match access {
                Access::Database(operator) => return operator.export_changes(print_export).await,
                Access::Api(owner) => return print_download(owner.changes().await?).await,
            },
            Self::Stop { name } => {
                let stopped = match access {
                    Access::Database(operator) => operator.stop(&name).await?,
                    Access::Api(owner) => owner.stop_owner(&name).await?,
                };
                let rules = stopped.suspended_rules.len();
                let said = format!("Ended every grant and request of {name}. Standing rules suspended: {rules}.");
                return format.print(&stopped, [said]);
            }
            Self::Remove { name } => {
                match access {
                    Access::Database(operator) => operator.remove(&name).await?,
                    Access::Api(owner) => owner.remove_owner(&name).await?,
                }
                return format.print(&json!({"name": name, "removed": true}), [format!("Removed {name}.")]);
            }
            Self::Set { name, email, admin } => (name, OwnerChange { email, admin, disabled: None }, "is changed."),
            Self::Disable { name } => {
                (name, disabled(true), "is disabled. Their grants, rules and sessions have ended.")
            }
            Self::Enable { name } => (name, disabled(false), "can sign in again."),
        };
        let changed = match access {
            Access::Database(operator) => operator.change(&name, change).await?,
            Access::Api(owner) => owner.change_owner(&name, &change).await?,
        };
        format.print(&changed, [format!("{name} {done}")])
    }
}

fn print_invitation(invitation: &Invitation, format: Format) -> Result<()> {
    let name = &invitation.name;
    let lines = match invitation.link.as_ref().zip(invitation.expires_at.as_ref()) {
        Some((link, until)) => vec![
            format!("Give this link to {name} alone. It lets them choose a password, once, until {until}:"),
            format!("  {}", link.expose()),
        ],
        None => vec![format!(
            "The passkeys, sessions and added API key of {name} are gone. \
             They sign in as before, through their provider or with their `password_file`."
        )],
    };
    format.print(invitation, lines)
}

fn rows(owners: &[OwnerView]) -> Vec<String> {
    let rows = owners.iter().map(|owner| {
        let source = match (owner.declared, owner.single_sign_on) {
            (true, _) => "file",
            (false, true) => "provider",
            (false, false) => "added",
        };
        [
            owner.name.clone(),
            if owner.admin { "administrator" } else { "owner" }.to_owned(),
            if owner.disabled { "disabled" } else { "active" }.to_owned(),
            source.to_owned(),
            owner.email.clone().unwrap_or_else(|| "-".to_owned()),
            owner.resource_servers.join(", "),
        ]
    });
    table(["NAME", "ROLE", "STATE", "FROM", "E-MAIL", "RESOURCE SERVERS"], rows)
}
