//! `agnap owner front-end` and `threshold`.

use anyhow::Result;
use serde_json::json;

use crate::cli::terminal::{Format, remark, table};
use crate::client::Owner;
use crate::protocol::{NewFrontEnd, Threshold};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Make, list and revoke the tokens with which AG-UI front ends decide in your name
    #[command(subcommand)]
    FrontEnd(FrontEnd),
    /// Show what you can approve only after a challenge, or replace your own threshold
    Threshold(SetThreshold),
}

#[derive(clap::Subcommand)]
pub enum FrontEnd {
    /// Make a token and print it, this once
    New {
        /// What you will know the front end by
        name: String,
        /// How long the token lasts [default: 30]
        #[arg(long)]
        days: Option<u16>,
    },
    /// List the live tokens
    List,
    /// End a token
    Revoke {
        /// From `agnap owner front-end list`
        id: String,
    },
}

#[derive(clap::Args)]
pub struct SetThreshold {
    /// An operation that always needs a challenge, such as `files.delete` or `payment.*`; may be repeated
    #[arg(long = "operation", value_name = "NAME")]
    operations: Vec<String>,
    /// The most that needs none, such as `payment.create.amount=100`; may be repeated
    #[arg(long = "amount", value_name = "KEY=AMOUNT", value_parser = keyed_amount)]
    amounts: Vec<(String, String)>,
    /// Remove your own threshold
    #[arg(long, conflicts_with_all = ["operations", "amounts"])]
    clear: bool,
}

fn keyed_amount(text: &str) -> Result<(String, String), &'static str> {
    let (key, amount) = text.rsplit_once('=').ok_or("write it as operation.argument=amount")?;
    Ok((key.to_owned(), amount.to_owned()))
}

impl Verb {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        match self {
            Self::FrontEnd(FrontEnd::New { name, days }) => {
                let issued = owner.add_front_end(&NewFrontEnd { name, days }).await?;
                remark("Whoever holds this token can approve in your name, so keep it where no agent can read it.");
                format.print(&issued, [issued.token.expose()])
            }
            Self::FrontEnd(FrontEnd::List) => {
                let list = owner.front_ends().await?;
                let rows = list.front_ends.iter().cloned().map(|one| [one.id, one.name, one.expires_at]);
                let none = list.front_ends.is_empty().then(|| vec!["No front ends.".to_owned()]);
                format.print(&list, none.unwrap_or_else(|| table(["ID", "NAME", "EXPIRES"], rows)))
            }
            Self::FrontEnd(FrontEnd::Revoke { id }) => {
                owner.revoke_front_end(&id).await?;
                format.print(&json!({ "id": id, "state": "revoked" }), [format!("Revoked front end {id}.")])
            }
            Self::Threshold(SetThreshold { operations, amounts, clear }) => {
                let new = Threshold { operations, amounts: amounts.into_iter().collect() };
                let only_shows = !clear && new == Threshold::default();
                let both = if only_shows { owner.thresholds().await? } else { owner.set_threshold(&new).await? };
                format.print(&both, [describe("Yours", &both.owner), describe("The operator's", &both.operator)])
            }
        }
    }
}

fn describe(whose: &str, threshold: &Threshold) -> String {
    let amounts = threshold.amounts.iter().map(|(key, amount)| format!("{key} over {amount}"));
    let entries: Vec<_> = threshold.operations.iter().cloned().chain(amounts).collect();
    format!("{whose}: {}", if entries.is_empty() { "none".to_owned() } else { entries.join(", ") })
}
