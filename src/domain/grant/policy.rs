//! Whether a request is issued at once, goes to the owner, or is denied.

use std::collections::HashSet;

use crate::authority::Right;
use crate::domain::{Error, GrantChain, Otherwise, Placement, Plan, RequestedTokens, Rule, why_wider};
use crate::protocol::{DelegationMode, GrantKind};

pub enum PolicyOutcome {
    /// Issue it at once. `actor` says, for the audit log, whose earlier word allows it.
    Issue {
        plan: Plan,
        actor: String,
    },
    AskOwner,
}

/// Applies the standing rule, or the delegation policy, to a request.
pub fn evaluate(chain: &GrantChain, requested: &RequestedTokens) -> Result<PolicyOutcome, Error> {
    let plan = Plan::new(chain, requested)?;
    if plan.only_narrows() {
        return Ok(PolicyOutcome::Issue { plan, actor: "server".into() });
    }
    match (chain.grant().kind(), chain.rule()) {
        (GrantKind::Child, _) => match chain.delegation().mode {
            DelegationMode::Automatic => Ok(PolicyOutcome::Issue { plan, actor: "server".into() }),
            DelegationMode::Manual => Ok(PolicyOutcome::AskOwner),
            DelegationMode::None => Err(Error::denied("the owner allows no delegation in this task")),
        },
        (GrantKind::Root, Some(rule)) => under_rule(chain, requested, plan, rule)
            .map(|outcome| if chain.rule_is_suspended() { PolicyOutcome::AskOwner } else { outcome }),
        (GrantKind::Ask, Some(rule)) if !chain.rule_is_suspended() && plan.needing_approval().next().is_none() => {
            Ok(PolicyOutcome::Issue { plan, actor: format!("rule:{}", rule.name) })
        }
        _ => Ok(PolicyOutcome::AskOwner),
    }
}

fn under_rule(
    chain: &GrantChain,
    requested: &RequestedTokens,
    plan: Plan,
    rule: &Rule,
) -> Result<PolicyOutcome, Error> {
    let name = &rule.name;
    let actor = format!("rule:{name}");
    let Some(beyond) = plan.needing_approval().next().cloned() else { return Ok(PolicyOutcome::Issue { plan, actor }) };
    let denial = || {
        let why = why_wider(&beyond, rule.items.iter().map(|item| &item.right));
        Error::denied(format!("the requested access does not fit the standing rule `{name}`: {why}"))
    };
    match rule.otherwise {
        Otherwise::Ask => Ok(PolicyOutcome::AskOwner),
        Otherwise::Deny => Err(denial()),
        Otherwise::Narrow => {
            let cut = |right: &Right| match plan.items.iter().find(|(item, _)| item == right) {
                Some((_, Placement::NeedsApproval)) => common_parts(right, rule),
                _ => vec![right.clone()],
            };
            let narrowed = requested.with_items(|items| items.iter().flat_map(cut).collect()).ok_or_else(denial)?;
            let plan = Plan::new(chain, &narrowed)?;
            if plan.needing_approval().next().is_some() {
                Err(denial())
            } else {
                Ok(PolicyOutcome::Issue { plan, actor })
            }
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
