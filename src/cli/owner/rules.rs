//! `agnap owner rule` and `agnap owner stop`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::options::{AccessOptions, DelegationOptions, wire_name};
use crate::cli::terminal::{Format, describe, table};
use crate::client::Owner;
use crate::files::read_public_key;
use crate::protocol::{DelegationPolicy, NewRule, Otherwise, RuleChange, RuleView};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your standing rules
    List,
    /// Show one rule in plain words, with its usage
    Show(Name),
    /// Let a key have some access without asking you
    Add {
        /// A name for the rule
        name: String,
        /// The agent's public key
        #[arg(long, value_name = "FILE", required_unless_present = "attestor", conflicts_with = "attestor")]
        client: Option<PathBuf>,
        /// The public key of a runtime that vouches for agents' keys
        #[arg(long, value_name = "FILE")]
        attestor: Option<PathBuf>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Change what the options name, and leave the rest
    Edit {
        #[command(flatten)]
        rule: Name,
        #[command(flatten)]
        terms: Terms,
    },
    /// Send a rule's requests to your inbox. What it has issued stays
    Suspend(Name),
    /// Let a suspended rule issue again
    Resume(Name),
    /// Remove a rule, and end what it has issued
    Remove(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The rule's name, from `agnap owner rule list`
    name: String,
}

#[derive(clap::Args)]
pub struct Terms {
    #[command(flatten)]
    access: AccessOptions,
    /// What becomes of a request that does not fit
    #[arg(long, value_parser = wire_name::<Otherwise>(&["ask", "narrow", "deny"]))]
    otherwise: Option<Otherwise>,
    #[command(flatten)]
    delegation: DelegationOptions,
    /// The most requests a minute, or 0 for no limit
    #[arg(long, value_name = "N")]
    requests_per_minute: Option<u32>,
}

impl Command {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let rule = match self {
            Self::List => return list(owner, format).await,
            Self::Show(Name { name }) => owner.rule(&name).await?,
            Self::Add { name, client, attestor, terms } => {
                let new = NewRule {
                    name,
                    attestor: attestor.is_some(),
                    key: read_public_key(&client.or(attestor).context("name a key with --client or --attestor")?)?,
                    access: terms.access.required()?,
                    otherwise: terms.otherwise.unwrap_or_default(),
                    delegation: terms.delegation.over(DelegationPolicy::default()).unwrap_or_default(),
                    requests_per_minute: terms.requests_per_minute.unwrap_or(0),
                };
                owner.create_rule(&new).await?
            }
            Self::Edit { rule: Name { name }, terms } => {
                let change = RuleChange {
                    access: terms.access.optional()?,
                    otherwise: terms.otherwise,
                    delegation: terms.delegation.over(owner.rule(&name).await?.delegation),
                    requests_per_minute: terms.requests_per_minute,
                    ..RuleChange::default()
                };
                owner.change_rule(&name, &change).await?
            }
            Self::Suspend(Name { name }) => owner.change_rule(&name, &RuleChange::suspended(true)).await?,
            Self::Resume(Name { name }) => owner.change_rule(&name, &RuleChange::suspended(false)).await?,
            Self::Remove(Name { name }) => {
                owner.remove_rule(&name).await?;
                let said = format!("Removed the rule {name}, and ended what it had issued.");
                return format.print(&json!({"name": name, "removed": true}), [said]);
            }
        };
        format.print(&rule, details(&rule))
    }
}

pub async fn stop_everything(owner: &Owner, format: Format) -> Result<()> {
    let stopped = owner.stop_everything().await?;
    let rules = stopped.suspended_rules.iter();
    let rules = rules.map(|name| format!("The rule {name} is suspended until `agnap owner rule resume {name}`."));
    format.print(&stopped, ["Every grant and request of yours has ended.".to_owned()].into_iter().chain(rules))
}

fn state(rule: &RuleView) -> &'static str {
    match (rule.suspended, rule.contested) {
        (true, _) => "suspended",
        (_, true) => "not in force: another owner has a rule for this key",
        _ => "active",
    }
}

fn role(rule: &RuleView) -> &'static str {
    if rule.attestor { "attestor" } else { "client" }
}

fn origin(rule: &RuleView) -> &'static str {
    if rule.declared { "configuration file" } else { "you" }
}

async fn list(owner: &Owner, format: Format) -> Result<()> {
    let list = owner.rules().await?;
    if list.rules.is_empty() {
        return format.print(&list, ["No standing rules."]);
    }
    let row =
        |rule: &RuleView| [&rule.name, state(rule), role(rule), &rule.thumbprint, origin(rule)].map(str::to_owned);
    format.print(&list, table(["NAME", "STATE", "ROLE", "KEY", "SET BY"], list.rules.iter().map(row)))
}

fn details(rule: &RuleView) -> Vec<String> {
    let rate = match rule.requests_per_minute {
        0 => "no limit".to_owned(),
        rate => format!("at most {rate} a minute"),
    };
    let facts = [
        ("Rule", format!("{} ({})", rule.name, state(rule))),
        ("Key", format!("{} ({})", rule.thumbprint, role(rule))),
        ("Set by", origin(rule).to_owned()),
        ("Otherwise", format!("{:?}", rule.otherwise).to_lowercase()),
        ("Delegation", describe::delegation(rule.delegation)),
        ("Requests", rate),
    ];
    describe::facts(facts)
        .into_iter()
        .chain(["Access:".to_owned()])
        .chain(describe::access(&rule.access))
        .chain(describe::usage(&rule.usage))
        .collect()
}
