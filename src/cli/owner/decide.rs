//! `agnap owner approve` and `deny`.

use std::num::NonZeroU32;

use anyhow::{Result, bail};

use super::Id;
use super::grants::details;
use crate::authority::Right;
use crate::cli::options::{AccessOptions, DelegationOptions, wire_name};
use crate::cli::terminal::{self, Format, describe, remark};
use crate::client::{ClientError, Owner};
use crate::protocol::{Decision, ErrorCode, GrantState, GrantView, Scope, Verdict};

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    grant: Id,
    /// The revision that you saw. Without it, a terminal shows the request and asks; a script approves only a first revision
    #[arg(long)]
    revision: Option<u64>,
    #[command(flatten)]
    delegation: DelegationOptions,
    /// End the grant after this long, if it would last longer
    #[arg(long, value_name = "SECONDS")]
    lifetime: Option<NonZeroU32>,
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
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let (id, access) = (&self.grant.id, self.access.optional()?);
        let grant = pending(owner, id).await?;
        let delegation = self.delegation.over(grant.delegation);
        let access = access.or(grant.wider_access.clone().filter(|_| self.scope != Scope::Once));
        let revision = match self.revision {
            Some(revision) => revision,
            None if terminal::is_interactive() => {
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
        let approved = send_approval(owner, id, decision).await?;
        let headline = format!("Approved revision {revision} of {id}. It allows:");
        format.print(&approved, [headline].into_iter().chain(describe::access(&approved.access)))
    }
}

#[derive(clap::Args)]
pub struct Deny {
    #[command(flatten)]
    grant: Id,
    /// Refuse only this revision [default: the current one]
    #[arg(long)]
    revision: Option<u64>,
}

impl Deny {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let id = &self.grant.id;
        let revision = match self.revision {
            Some(revision) => revision,
            None => pending(owner, id).await?.revision,
        };
        format.print(&owner.deny(id, revision).await?, [format!("Denied revision {revision} of {id}.")])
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
    match terminal::ask("Approve?")? {
        Some(true) => Ok(grant.revision),
        _ => bail!("not approved; the request stays pending, and `agnap owner deny {}` refuses it", grant.id),
    }
}

/// Sends an approval. The server words the challenge, since it depends on what is approved.
async fn send_approval(owner: &Owner, id: &str, mut decision: Decision) -> Result<GrantView> {
    let prompt = match owner.decide(id, &decision).await {
        Err(ClientError::Gnap { error, .. }) if error.code == ErrorCode::ChallengeRequired => error.description,
        outcome => return Ok(outcome?),
    };
    if decision.challenge_response.is_some() || !terminal::is_interactive() {
        bail!("not approved. {prompt} (give the answer with --confirm)");
    }
    remark(prompt);
    decision.challenge_response = Some(terminal::prompt(">")?);
    Ok(owner.decide(id, &decision).await?)
}
