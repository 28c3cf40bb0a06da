//! `agnap owner`: an owner's side, from a shell.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::options::{AccessOptions, ServerOption};
use super::output::{self, Format, remark, table};
use super::{describe, governance, key};
use crate::authority::Right;
use crate::client::Owner;
use crate::protocol::{
    Decision, DelegationMode, DelegationPolicy, GrantKind, GrantList, GrantQuery, GrantState, GrantView,
    MAX_DELEGATION_DEPTH, Outcome, Reconcile, ReservationState, Scope, Verdict,
};

const PAGE_SIZE: usize = 100;
/// How much of a client's name, or of the names of its rights, a row of the list shows.
const CELL_CHARS: usize = 40;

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
    List(List),
    /// Show one grant in plain words, with its usage and children
    Show(Id),
    /// Approve a pending request
    Approve(Approve),
    /// Refuse a pending request
    Deny {
        #[command(flatten)]
        grant: Id,
        /// Refuse only this revision [default: the current one]
        #[arg(long)]
        revision: Option<u64>,
    },
    /// End a grant and all its descendants
    Revoke(Id),
    /// List the calls whose outcome is unknown, or say how one came out
    Reconcile(ReconcileCall),
    /// Export the audit log of a grant's tree as JSON Lines
    Audit(Id),
    /// As an administrator: invite, recover and disable owners
    #[command(subcommand)]
    Accounts(super::accounts::Verb),
    /// As an administrator: manage resource servers
    #[command(subcommand)]
    Servers(super::servers::Verb),
    /// Show what the agents of a grant's tree did and were refused
    Timeline(super::owner_timeline::Command),
    /// End all your grants and requests at once, and suspend your standing rules
    Stop,
    /// List, make, edit, suspend, resume and remove your standing rules
    #[command(subcommand)]
    Rule(super::owner_rules::Command),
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
        let mend = "name yours with --key, or make one with `agnap key new owner.jwk` and set `key = \"owner.pub.jwk\"` \
                    in your [[owner]] table of the server's configuration";
        let owner = Owner::new(self.server.server.to_string().parse()?, key::read(&self.key, mend)?);
        let format = self.format;
        match self.verb {
            Verb::List(list) => list.run(&owner, format).await,
            Verb::Show(Id { id }) => {
                let grant = owner.grant(&id).await?;
                format.print(&grant, details(&grant))
            }
            Verb::Approve(approve) => approve.run(&owner, format).await,
            Verb::Deny { grant: Id { id }, revision } => {
                let revision = match revision {
                    Some(revision) => revision,
                    None => pending(&owner, &id).await?.revision,
                };
                format.print(&owner.deny(&id, revision).await?, [format!("Denied revision {revision} of {id}.")])
            }
            Verb::Revoke(Id { id }) => {
                owner.revoke(&id).await?;
                format.print(&json!({ "id": id, "state": "revoked" }), [format!("Revoked {id} and its descendants.")])
            }
            Verb::Governance(verb) => verb.run(&owner, format).await,
            Verb::Reconcile(call) => call.run(&owner, format).await,
            Verb::Timeline(timeline) => timeline.run(&owner, format).await,
            Verb::Stop => super::owner_rules::stop_everything(&owner, format).await,
            Verb::Rule(rule) => rule.run(&owner, format).await,
            Verb::Accounts(verb) => verb.run(super::accounts::Access::Api(&owner), format).await,
            Verb::Servers(verb) => verb.run(&owner, format).await,
            Verb::Audit(Id { id }) => export_audit(&owner, &id).await,
        }
    }
}

#[derive(clap::Args)]
struct List {
    /// Only grants in this state
    #[arg(long, value_parser = wire_name::<GrantState>(&["pending", "approved", "denied", "revoked", "cancelled", "expired"]))]
    state: Option<GrantState>,
    /// Only the children and asks of this grant
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only the grants at the top of a tree
    #[arg(long, conflicts_with = "parent")]
    tasks: bool,
    /// The most grants to list
    #[arg(long, default_value = "100")]
    limit: std::num::NonZeroUsize,
}

impl List {
    async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let mut list = GrantList { grants: Vec::new(), next: None };
        loop {
            let limit = Some(PAGE_SIZE.min(self.limit.get() - list.grants.len()));
            let page = owner
                .grants(&GrantQuery {
                    state: self.state,
                    parent: self.parent.clone(),
                    roots: self.tasks,
                    after: list.next,
                    limit,
                })
                .await?;
            list.grants.extend(page.grants);
            list.next = page.next;
            if list.next.is_none() || list.grants.len() >= self.limit.get() {
                break;
            }
        }
        format.print(&list, if list.grants.is_empty() { vec!["No grants.".to_owned()] } else { rows(&list.grants) })?;
        if list.next.is_some() {
            remark("There are older grants; raise --limit to see them.");
        }
        Ok(())
    }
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

#[derive(clap::Args)]
struct Approve {
    #[command(flatten)]
    grant: Id,
    /// The revision that you saw. Without it, a terminal shows the request and asks; a script approves only a first revision
    #[arg(long)]
    revision: Option<u64>,
    #[command(flatten)]
    delegation: DelegationOptions,
    /// End the grant after this long, if it would last longer
    #[arg(long, value_name = "SECONDS")]
    lifetime: Option<std::num::NonZeroU32>,
    /// For an ask: just what it asks, the same folder or repository for the rest of the task, or that as a standing rule
    #[arg(long, default_value = "once", value_parser = wire_name::<Scope>(&["once", "task", "always"]))]
    scope: Scope,
    /// The answer to the challenge of a risky request. Without it, a terminal asks
    #[arg(long, value_name = "ANSWER", allow_hyphen_values = true)]
    confirm: Option<String>,
    #[command(flatten, next_help_heading = "Approve this in place of what was requested")]
    access: AccessOptions,
}

impl Approve {
    async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let (id, access) = (&self.grant.id, self.access.optional()?);
        let grant = pending(owner, id).await?;
        let delegation = self.delegation.over(grant.delegation);
        let access = access.or(grant.wider_access.clone().filter(|_| self.scope != Scope::Once));
        let revision = match self.revision {
            Some(revision) => revision,
            None if io::stdin().is_terminal() && io::stderr().is_terminal() => {
                confirm(&GrantView { delegation: delegation.unwrap_or(grant.delegation), ..grant }, access.as_deref())?
            }
            // Only a first revision cannot have changed since the owner saw it.
            None if grant.revision == 1 => 1,
            None => bail!(
                "the request has changed since it was first made; read it with `agnap owner show {id}`, \
                 then name the revision that you read with --revision"
            ),
        };
        let decision = Decision {
            access,
            delegation,
            challenge_response: self.confirm,
            lifetime_seconds: self.lifetime,
            scope: self.scope,
            ..Decision::new(Verdict::Approve, revision)
        };
        let approved = governance::approve(owner, id, decision).await?;
        let headline = format!("Approved revision {revision} of {id}. It allows:");
        format.print(&approved, [headline].into_iter().chain(describe::access(&approved.access)))
    }
}

async fn pending(owner: &Owner, id: &str) -> Result<GrantView> {
    let grant = owner.grant(id).await?;
    match grant.state {
        GrantState::Pending => Ok(grant),
        GrantState::Approved => bail!("grant {id} is already approved; `agnap owner revoke {id}` ends it"),
        state => bail!("grant {id} is {state}, so there is nothing to decide"),
    }
}

/// Shows the request, and gives its revision if the owner says yes.
fn confirm(grant: &GrantView, instead: Option<&[Right]>) -> Result<u64> {
    details(grant).into_iter().for_each(remark);
    if let Some(access) = instead {
        remark("You approve this in its place:");
        describe::access(access).into_iter().for_each(remark);
    }
    eprint!("Approve? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(grant.revision),
        _ => bail!("not approved; the request stays pending, and `agnap owner deny {}` refuses it", grant.id),
    }
}

#[derive(clap::Args)]
struct ReconcileCall {
    /// The call's reservation id
    #[arg(requires = "outcome", allow_hyphen_values = true)]
    reservation: Option<String>,
    /// `used` if the call took effect; `released` if it did not, which gives its allowance back
    #[arg(value_parser = wire_name::<Outcome>(&["used", "released"]))]
    outcome: Option<Outcome>,
    /// Which resource server's call, if two chose the same id
    #[arg(long, value_name = "ID", requires = "reservation")]
    resource_server: Option<String>,
}

impl ReconcileCall {
    async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let Some((id, outcome)) = self.reservation.zip(self.outcome) else {
            return list_unknown_outcomes(owner, format).await;
        };
        let settled = owner.reconcile(&id, &Reconcile { outcome, resource_server: self.resource_server }).await?;
        match (outcome, settled.state) {
            (Outcome::Used, ReservationState::Used) | (Outcome::Released, ReservationState::Released) => {
                format.print(&settled, [format!("Call {id} is {}.", settled.state)])
            }
            (_, state) => bail!("call {id} stays {state}; `agnap owner reconcile` lists the calls that can be changed"),
        }
    }
}

async fn list_unknown_outcomes(owner: &Owner, format: Format) -> Result<()> {
    let mut all = owner.unknown_outcomes(None).await?;
    while let Some(after) = all.next {
        let page = owner.unknown_outcomes(Some(&after)).await?;
        all.reservations.extend(page.reservations);
        all.next = page.next;
    }
    if all.reservations.is_empty() {
        return format.print(&all, ["No call has an unknown outcome."]);
    }
    let rows = all
        .reservations
        .iter()
        .cloned()
        .map(|call| [call.id, call.reserved_at, call.resource_server, call.grant, call.operation, call.preview]);
    format.print(&all, table(["RESERVATION", "RESERVED", "SERVER", "GRANT", "OPERATION", "ARGUMENTS"], rows))
}

async fn export_audit(owner: &Owner, id: &str) -> Result<()> {
    let mut export = owner.audit(id).await?;
    if io::stdout().is_terminal() {
        return String::from_utf8(export.read_all().await?.body)?.lines().try_for_each(output::line);
    }
    // Byte for byte, since the chain hashes each line as it is.
    while let Some(chunk) = export.chunk().await? {
        output::bytes(&chunk)?;
    }
    Ok(())
}

fn rows(grants: &[GrantView]) -> Vec<String> {
    let rows = grants.iter().map(|grant| {
        let names = grant
            .access
            .iter()
            .flat_map(|right| right.operations().chain((!right.is_operation()).then(|| right.name())));
        [
            grant.id.clone(),
            grant.state.to_string(),
            grant.revision.to_string(),
            kind(grant.kind).to_owned(),
            shortened(grant.client.name.as_deref().unwrap_or("-")),
            shortened(&names.collect::<Vec<_>>().join(", ")),
        ]
    });
    table(["ID", "STATE", "REV", "KIND", "NAME (UNVERIFIED)", "ACCESS"], rows)
}

fn shortened(text: &str) -> String {
    let text = crate::authority::visible(text);
    text.chars().take(CELL_CHARS).chain(text.chars().nth(CELL_CHARS).map(|_| '…')).collect()
}

fn kind(kind: GrantKind) -> &'static str {
    match kind {
        GrantKind::Root => "root",
        GrantKind::Child => "child",
        GrantKind::Ask => "ask",
    }
}

pub fn delegation_words(DelegationPolicy { mode, max_depth }: DelegationPolicy) -> String {
    match mode {
        DelegationMode::Automatic => format!("without asking you, to a depth of {max_depth}"),
        DelegationMode::Manual => format!("with your approval each time, to a depth of {max_depth}"),
        DelegationMode::None => "not allowed".to_owned(),
    }
}

fn details(grant: &GrantView) -> Vec<String> {
    let facts = [
        ("Grant", Some(format!("{} ({})", grant.id, kind(grant.kind)))),
        ("State", Some(format!("{}, revision {}", grant.state, grant.revision))),
        ("Name", grant.client.name.as_ref().map(|name| format!("(unverified) “{name}”"))),
        ("Key", Some(grant.client.thumbprint.clone())),
        ("Parent", grant.parent.clone()),
        ("Rule", grant.rule.clone()),
        ("Created", Some(grant.created_at.clone())),
        ("Expires", Some(grant.expires_at.clone())),
        ("Delegation", Some(delegation_words(grant.delegation))),
        ("Challenge", grant.challenge.as_ref().map(|challenge| challenge.prompt.clone())),
    ];
    let mut lines: Vec<_> =
        facts.into_iter().filter_map(|(label, fact)| Some(format!("{label:<12}{}", fact?))).collect();
    if let Some(approved) = &grant.approved_access {
        lines.push("Holds now:".to_owned());
        lines.extend(describe::access(approved));
    }
    lines.push(if grant.state == GrantState::Pending { "Asks for:" } else { "Access:" }.to_owned());
    lines.extend(describe::access(grant.effective_access.as_ref().unwrap_or(&grant.access)));
    if let Some(wider) = &grant.wider_access {
        lines.push("With --scope task or always:".to_owned());
        lines.extend(describe::access(wider));
    }
    lines.extend(describe::usage(grant.usage.as_deref().unwrap_or_default()));
    if let Some(children @ [_, ..]) = grant.children.as_deref() {
        lines.push("Children:".to_owned());
        lines.extend(rows(children).into_iter().map(|row| format!("  {row}")));
    }
    lines
}

/// An option whose values are spelled as on the wire.
pub fn wire_name<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()).map_err(|error| anyhow!(error)))
}
