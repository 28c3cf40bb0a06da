//! `agnap owner`: an owner's side, from a shell.

mod decide;
mod governance;
mod grants;
mod reconcile;
mod rules;
mod servers;
mod timeline;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::key;
use super::options::ServerOption;
use super::server::accounts;
use super::terminal::Format;
use crate::client::Owner;

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    server: ServerOption,
    /// The owner's private key
    #[arg(long, env = "AGNAP_OWNER_KEY", default_value = "owner.jwk", value_name = "FILE", global = true)]
    key: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List your grants, newest first
    List(grants::List),
    /// Show one grant in plain words, with its usage and children
    Show(Id),
    /// Approve a pending request
    Approve(decide::Approve),
    /// Refuse a pending request
    Deny(decide::Deny),
    /// End a grant and all its descendants
    Revoke(Id),
    /// List the calls whose outcome is unknown, or say how one came out
    Reconcile(reconcile::Command),
    /// Export the audit log of a grant's task as JSON Lines
    Audit(Id),
    /// As an administrator: invite, recover and disable owners
    #[command(subcommand)]
    Accounts(accounts::Verb),
    /// As an administrator: manage resource servers
    #[command(subcommand)]
    Servers(servers::Verb),
    /// Show what the agents of a grant's task did and were refused
    Timeline(timeline::Command),
    /// End all your grants and requests at once, and suspend your standing rules
    Stop,
    /// List, make, edit, suspend, resume and remove your standing rules
    #[command(subcommand)]
    Rule(rules::Command),
    #[command(flatten)]
    Governance(governance::Verb),
}

#[derive(clap::Args)]
struct Id {
    /// The grant's id, from `agnap owner list`
    id: String,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let advice = "name yours with --key, or make one with `agnap key new owner.jwk` and set `key = \"owner.pub.jwk\"` \
                    in your [[owner]] table of the server's configuration";
        let owner = Owner::new(self.server.server.to_string().parse()?, key::read(&self.key, advice)?);
        let format = self.format;
        match self.verb {
            Verb::List(list) => list.run(&owner, format).await,
            Verb::Show(Id { id }) => {
                let grant = owner.grant(&id).await?;
                format.print(&grant, grants::details(&grant))
            }
            Verb::Approve(approve) => approve.run(&owner, format).await,
            Verb::Deny(deny) => deny.run(&owner, format).await,
            Verb::Revoke(Id { id }) => {
                owner.revoke(&id).await?;
                format.print(&json!({ "id": id, "state": "revoked" }), [format!("Revoked {id} and its descendants.")])
            }
            Verb::Governance(verb) => verb.run(&owner, format).await,
            Verb::Reconcile(call) => call.run(&owner, format).await,
            Verb::Timeline(timeline) => timeline.run(&owner, format).await,
            Verb::Stop => rules::stop_everything(&owner, format).await,
            Verb::Rule(rule) => rule.run(&owner, format).await,
            Verb::Accounts(verb) => verb.run(accounts::Access::Api(&owner), format).await,
            Verb::Servers(verb) => verb.run(&owner, format).await,
            Verb::Audit(Id { id }) => super::audit::print_download(owner.audit(&id).await?).await,
        }
    }
}
