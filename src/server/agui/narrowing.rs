//! From ACAP's claims to GNAP's rights and back, for an owner who accepts only a part of a request.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::authority::Right;
use crate::domain::allowance::why_wider;
use crate::domain::error::Error;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permission {
    pub claim_id: String,
    pub item: usize,
    pub name: String,
}

/// The permissions whose operation `access` does not name at all.
pub fn claims_outside(permissions: &[Permission], access: &[Right]) -> BTreeSet<String> {
    let given: BTreeSet<_> = access.iter().flat_map(Right::action_names).collect();
    let outside = permissions.iter().filter(|permission| !given.contains(permission.name.as_str()));
    outside.map(|permission| permission.claim_id.clone()).collect()
}

pub fn without(
    permissions: &[Permission],
    requested: &[Right],
    disputed: &BTreeSet<String>,
) -> Result<Vec<Right>, Error> {
    if let Some(id) = disputed.iter().find(|id| permissions.iter().all(|known| known.claim_id != **id)) {
        return Err(Error::invalid(format!("`{id}` is not the `claim_id` of a permission in this policy")));
    }
    let kept = permissions.iter().filter(|permission| !disputed.contains(&permission.claim_id));
    let kept: BTreeSet<_> = kept.map(|permission| (permission.item, permission.name.as_str())).collect();
    let rest = requested.iter().enumerate().filter_map(|(item, right)| match right.is_operation() {
        true => right.restrict(|operation| kept.contains(&(item, operation))),
        false => kept.contains(&(item, right.name())).then(|| right.clone()),
    });
    Ok(rest.collect())
}

/// Each given right with the limits of the item that it narrows. The decision itself lets an owner give more than an
/// ask, and gives each right a budget of its own, but a record speaks only of its policy.
pub fn within_ask(requested: &[Right], given: &[Right]) -> Result<Vec<Right>, Error> {
    let mut budgets = BTreeSet::new();
    let mut narrowed = Vec::new();
    for right in given {
        let items = || requested.iter().enumerate();
        let holds = |(_, item): &(usize, &Right)| item.permits(right) && item.contains(right).is_ok();
        let (position, item) =
            items().find(|(_, item)| *item == right).or_else(|| items().find(holds)).ok_or_else(|| {
                Error::invalid(format!("`access` is wider than the request: {}", why_wider(right, requested)))
            })?;
        for operation in right.operations().filter(|operation| item.ceilings().on(operation).next().is_some()) {
            if !budgets.insert((position, operation)) {
                return Err(Error::invalid(format!(
                    "`access` would multiply the ask's ceiling on `{operation}`: give that operation in one item"
                )));
            }
        }
        narrowed.push(right.under(item.validity(), item.ceilings()));
    }
    Ok(narrowed)
}
