//! `agnap owner list` and `show`.

use std::num::NonZeroUsize;

use anyhow::Result;

use crate::authority::visible;
use crate::cli::options::wire_name;
use crate::cli::terminal::{Format, describe, name_of, remark, table};
use crate::client::Owner;
use crate::protocol::{GrantList, GrantQuery, GrantState, GrantView};

const PAGE_SIZE: usize = 100;
/// How much of a client's name, or of the names of its rights, a row of the list shows.
const CELL_CHARS: usize = 40;

#[derive(clap::Args)]
pub struct List {
    /// Only grants in this state
    #[arg(long, value_parser = wire_name::<GrantState>(&["pending", "approved", "denied", "revoked", "cancelled", "expired"]))]
    state: Option<GrantState>,
    /// Only the children and asks of this grant
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only the root grant of each task
    #[arg(long, conflicts_with = "parent")]
    tasks: bool,
    /// The most grants to list
    #[arg(long, default_value = "100")]
    limit: NonZeroUsize,
}

impl List {
    pub async fn run(self, owner: &Owner, format: Format) -> Result<()> {
        let mut list = GrantList { grants: Vec::new(), next: None };
        loop {
            let limit = Some(PAGE_SIZE.min(self.limit.get() - list.grants.len()));
            let (state, parent, roots) = (self.state, self.parent.clone(), self.tasks);
            let page = owner.grants(&GrantQuery { state, parent, roots, after: list.next, limit }).await?;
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
            name_of(grant.kind),
            shortened(grant.client.name.as_deref().unwrap_or("-")),
            shortened(&names.collect::<Vec<_>>().join(", ")),
        ]
    });
    table(["ID", "STATE", "REV", "KIND", "NAME (UNVERIFIED)", "ACCESS"], rows)
}

fn shortened(text: &str) -> String {
    let text = visible(text);
    text.chars().take(CELL_CHARS).chain(text.chars().nth(CELL_CHARS).map(|_| '…')).collect()
}

pub fn details(grant: &GrantView) -> Vec<String> {
    let facts = [
        ("Grant", Some(format!("{} ({})", grant.id, name_of(grant.kind)))),
        ("State", Some(format!("{}, revision {}", grant.state, grant.revision))),
        ("Name", grant.client.name.as_ref().map(|name| format!("(unverified) “{name}”"))),
        ("Key", Some(grant.client.thumbprint.clone())),
        ("Parent", grant.parent.clone()),
        ("Rule", grant.rule.clone()),
        ("Created", Some(grant.created_at.clone())),
        ("Expires", Some(grant.expires_at.clone())),
        ("Delegation", Some(describe::delegation(grant.delegation))),
        ("Challenge", grant.challenge.as_ref().map(|challenge| challenge.prompt.clone())),
    ];
    let mut lines = describe::facts(facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))));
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
