//! Whether a request is issued at once, goes to the owner, or is refused.

use std::collections::HashSet;

use super::chain::Line;
use super::model::Wanted;
use crate::authority::Right;
use crate::domain::allowance::{Place, Plan, why_wider};
use crate::domain::directory::{Otherwise, Rule};
use crate::protocol::{DelegationMode, GnapError, GrantKind};

pub enum Ruling {
    /// `actor` says, for the audit log, whose earlier word allows it.
    Issue {
        plan: Plan,
        actor: String,
    },
    AskOwner,
}

pub fn rule_on(line: &Line, wanted: &Wanted) -> Result<Ruling, GnapError> {
    let plan = Plan::new(line, wanted)?;
    if plan.only_narrows() {
        return Ok(Ruling::Issue { plan, actor: "server".into() });
    }
    match (line.grant().kind(), line.rule()) {
        (GrantKind::Child, _) => match line.delegation().mode {
            DelegationMode::Automatic => Ok(Ruling::Issue { plan, actor: "server".into() }),
            DelegationMode::Manual => Ok(Ruling::AskOwner),
            DelegationMode::None => Err(GnapError::request_denied("the owner allows no delegation in this task")),
        },
        (GrantKind::Root, Some(rule)) => under_rule(line, wanted, plan, rule)
            .map(|ruling| if line.rule_is_suspended() { Ruling::AskOwner } else { ruling }),
        (GrantKind::Ask, Some(rule)) if !line.rule_is_suspended() && plan.additional().next().is_none() => {
            Ok(Ruling::Issue { plan, actor: format!("rule:{}", rule.name) })
        }
        _ => Ok(Ruling::AskOwner),
    }
}

fn under_rule(line: &Line, wanted: &Wanted, plan: Plan, rule: &Rule) -> Result<Ruling, GnapError> {
    let name = &rule.name;
    let actor = format!("rule:{name}");
    let Some(beyond) = plan.additional().next().cloned() else { return Ok(Ruling::Issue { plan, actor }) };
    let refusal = || {
        let why = why_wider(&beyond, rule.items.iter().map(|item| &item.right));
        GnapError::request_denied(format!("the requested access does not fit the standing rule `{name}`: {why}"))
    };
    match rule.otherwise {
        Otherwise::Ask => Ok(Ruling::AskOwner),
        Otherwise::Deny => Err(refusal()),
        Otherwise::Narrow => {
            let cut = |right: &Right| match plan.items.iter().find(|(item, _)| item == right) {
                Some((_, Place::Additional)) => common_parts(right, rule),
                _ => vec![right.clone()],
            };
            let narrowed = wanted.with_items(|items| items.iter().flat_map(cut).collect()).ok_or_else(refusal)?;
            let plan = Plan::new(line, &narrowed)?;
            if plan.additional().next().is_some() { Err(refusal()) } else { Ok(Ruling::Issue { plan, actor }) }
        }
    }
}

/// Rights within both the request and the rule: of each operation, whichever of the two is the narrower.
fn common_parts(requested: &Right, rule: &Rule) -> Vec<Right> {
    let allowed = rule.items.iter().map(|item| &item.right);
    if !requested.is_operation() {
        return allowed.filter(|item| requested.permits(item)).cloned().collect();
    }
    let within = |narrow: &Right, wide: &Right, skip: &HashSet<String>| {
        let operation_fits = |name: &str| {
            !skip.contains(name)
                && wide.names_operation(name)
                && narrow.restrict(|other| other == name).is_some_and(|one| wide.permits(&one))
        };
        narrow.restrict(operation_fits).map(|part| part.under(wide.validity(), wide.ceilings()))
    };
    let mut granted_whole = HashSet::new();
    let mut parts = Vec::new();
    for item in allowed {
        if let Some(part) = within(requested, item, &granted_whole) {
            granted_whole.extend(part.operations().map(str::to_owned));
            parts.push(part);
        }
        parts.extend(within(item, requested, &granted_whole));
    }
    parts
}
