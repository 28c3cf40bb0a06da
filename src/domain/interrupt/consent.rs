//! A request as a front end showed it, and what its owner's reply makes of it.

use std::collections::BTreeSet;

use crate::authority::Right;
use crate::domain::{Error, first_containing, why_wider};
use crate::protocol::{DelegationMode, DelegationPolicy, Timestamp};

/// One revision of a request, as it was shown.
#[derive(Clone, PartialEq)]
pub struct ShownRequest {
    pub revision: u64,
    pub policy_version: String,
    pub policy_hash: String,
    pub permissions: Vec<Permission>,
    pub is_ask: bool,
    /// Roots only: the delegation policy, which an approval fixes.
    pub delegation: Option<DelegationPolicy>,
    pub expires_at: Timestamp,
}

/// One action of a request, which an owner can dispute by its `claim_id`.
#[derive(Clone, PartialEq)]
pub struct Permission {
    pub claim_id: String,
    /// The position of its right in `access`.
    pub item: usize,
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConsentVerdict {
    Accepted,
    Rejected,
    /// Accepted with less access, or with another delegation policy.
    Conditional,
}

/// An owner's reply, not yet checked against the request.
pub struct ConsentReply {
    pub verdict: ConsentVerdict,
    pub policy_hash: String,
    pub disputed: Option<BTreeSet<String>>,
    pub access: Option<Vec<Right>>,
    /// A mode, and a depth unless that stays as it was shown.
    pub delegation: Option<(DelegationMode, Option<u8>)>,
}

/// An owner's reply, checked and ready to apply.
#[derive(Clone, PartialEq)]
pub struct Choice {
    pub verdict: ConsentVerdict,
    pub disputed: BTreeSet<String>,
    pub access: Option<Vec<Right>>,
    pub delegation: Option<DelegationPolicy>,
    /// The id of the consent interrupt, from which the consent record's id is made.
    pub interrupt: String,
}

/// An approval that waits for the answer to its challenge.
#[derive(Clone, PartialEq)]
pub struct HeldApproval {
    pub request: ShownRequest,
    pub choice: Choice,
    pub prompt: String,
    pub challenge_hash: String,
}

/// A consent record of a thread, and the length of the task's log when it was made.
#[derive(Clone, PartialEq)]
pub struct ConsentRef {
    pub record_id: String,
    pub seq: u64,
    pub granted: bool,
}

impl ShownRequest {
    /// Checks a reply to `interrupt` against the `requested` rights of this revision.
    pub fn choice(&self, requested: &[Right], reply: &ConsentReply, interrupt: &str) -> Result<Choice, Error> {
        if reply.policy_hash != self.policy_hash {
            return Err(Error::conflict("`policy_hash` is not that of the policy which this interrupt is about"));
        }
        let delegation = self.delegation_after(reply)?;
        let (disputed, access) = match (reply.verdict, &reply.disputed, &reply.access) {
            (ConsentVerdict::Conditional, None, None) if reply.delegation.is_some() => (BTreeSet::new(), None),
            (ConsentVerdict::Accepted, None, None) => (BTreeSet::new(), None),
            (ConsentVerdict::Rejected, None, None) => (self.claims_outside(&[]), None),
            (ConsentVerdict::Conditional, Some(ids), None) => (ids.clone(), Some(self.without(requested, ids)?)),
            (ConsentVerdict::Conditional, None, Some(access)) => {
                let given = if self.is_ask { within_ask(requested, access)? } else { access.clone() };
                (self.claims_outside(access), Some(given))
            }
            _ => {
                let description = "`conditional` takes `delegation`, one of `disputed_claim_ids` and `access`, or both; no other decision does";
                return Err(Error::invalid(description));
            }
        };
        Ok(Choice { verdict: reply.verdict, disputed, access, delegation, interrupt: interrupt.to_owned() })
    }

    /// Returns the delegation policy that was shown, unless a conditional reply changes it.
    fn delegation_after(&self, reply: &ConsentReply) -> Result<Option<DelegationPolicy>, Error> {
        let chosen = match (self.delegation, reply.delegation) {
            (shown, None) => shown,
            (Some(shown), Some((mode, depth))) => {
                Some(DelegationPolicy { mode, max_depth: depth.unwrap_or(shown.max_depth) })
            }
            (None, Some(_)) => return Err(Error::invalid("`delegation` is set on the root, for its whole task")),
        };
        if chosen != self.delegation && reply.verdict != ConsentVerdict::Conditional {
            return Err(Error::invalid("a `delegation` other than the policy's needs `conditional`"));
        }
        Ok(chosen.filter(|_| reply.verdict != ConsentVerdict::Rejected))
    }

    /// Returns the ids of the permissions whose action `access` does not name at all.
    fn claims_outside(&self, access: &[Right]) -> BTreeSet<String> {
        let given: BTreeSet<_> = access.iter().flat_map(Right::action_names).collect();
        let outside = self.permissions.iter().filter(|permission| !given.contains(permission.name.as_str()));
        outside.map(|permission| permission.claim_id.clone()).collect()
    }

    /// Returns the requested rights less the disputed permissions.
    fn without(&self, requested: &[Right], disputed: &BTreeSet<String>) -> Result<Vec<Right>, Error> {
        if let Some(id) = disputed.iter().find(|id| self.permissions.iter().all(|known| known.claim_id != **id)) {
            return Err(Error::invalid(format!("`{id}` is not the `claim_id` of a permission in this policy")));
        }
        let kept = self.permissions.iter().filter(|permission| !disputed.contains(&permission.claim_id));
        let kept: BTreeSet<_> = kept.map(|permission| (permission.item, permission.name.as_str())).collect();
        let rest = requested.iter().enumerate().filter_map(|(item, right)| match right.is_operation() {
            true => right.restrict(|operation| kept.contains(&(item, operation))),
            false => kept.contains(&(item, right.name())).then(|| right.clone()),
        });
        Ok(rest.collect())
    }
}

/// Returns each given right with the limits of the item that it narrows. A decision may give more than an ask, and
/// gives each right a budget of its own, but a consent record speaks only of the policy that was shown.
fn within_ask(requested: &[Right], given: &[Right]) -> Result<Vec<Right>, Error> {
    let mut budgets = BTreeSet::new();
    let narrow = |right: &Right| {
        let wider = || Error::invalid(format!("`access` is wider than the request: {}", why_wider(right, requested)));
        let position = first_containing(requested, right).ok_or_else(wider)?;
        let item = &requested[position];
        let mut limited = right.operations().filter(|operation| item.ceilings().on(operation).next().is_some());
        match limited.find(|operation| !budgets.insert((position, operation.to_string()))) {
            Some(operation) => Err(Error::invalid(format!(
                "`access` would multiply the ask's ceiling on `{operation}`: give that operation in one item"
            ))),
            None => Ok(right.under(item.validity(), item.ceilings())),
        }
    };
    given.iter().map(narrow).collect()
}
