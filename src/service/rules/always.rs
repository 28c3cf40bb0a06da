//! Rules that come from a task: by answering an ask with `always`, or by allowing the whole task again.

use super::{check_may_add, own_rule, read_only};
use crate::authority::Right;
use crate::authority::limits::MAX_ITEMS;
use crate::domain::allowance::widening;
use crate::domain::audit::{self, Detail, Event, detail};
use crate::domain::directory::keys;
use crate::domain::grant::decision::{load_own, no_such_grant};
use crate::domain::grant::model::RuleRef;
use crate::domain::{Error, Grant, GrantChain, GrantId, KeyUse, Origin, OwnerRef, Rule, RuleItem, Txn};
use crate::proof::PublicKey;
use crate::protocol::{Decision, GrantKind, GrantView, NewRule, Otherwise, Scope, Verdict};
use crate::service::acting::{edit_as, no_longer_an_owner};

const MAX_SUGGESTED_NAME_CHARS: usize = 40;

/// Returns a name that is like the client's own, and that the task's owner has not used.
fn suggested_name(chain: &GrantChain) -> String {
    let given = chain.root_grant().display.name.as_deref().unwrap_or_default().to_lowercase();
    let words: Vec<_> = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "agent".to_owned() } else { words.join("-") };
    stem.truncate(MAX_SUGGESTED_NAME_CHARS);
    let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| chain.owner.as_ref().is_none_or(|owner| !owner.rules.contains_key(name))).unwrap_or_default()
}

/// Returns the key that a rule for this task would name, and whether it is an attestor's.
fn rule_key(root: &Grant) -> (&PublicKey, bool) {
    root.attestor.as_ref().map_or((root.key.key(), false), |attestor| (attestor, true))
}

/// Drafts the rule that would allow a task again: its key, and its access without an end.
pub fn rule_like(chain: &GrantChain, view: &GrantView) -> Result<NewRule, Error> {
    let (key, attestor) = rule_key(chain.root_grant());
    let held = view.approved_access.as_ref().unwrap_or(&view.access);
    let access = held.iter().map(Right::without_validity).collect::<Result<_, _>>().map_err(Error::invalid)?;
    let (name, key, delegation) = (suggested_name(chain), key.clone(), view.delegation);
    Ok(NewRule { name, key, attestor, access, otherwise: Otherwise::default(), delegation, requests_per_minute: 0 })
}

/// The rule that an answer of `always` goes to.
pub struct AlwaysRule {
    pub rule: Rule,
    pub is_new: bool,
}

/// Whether the task's agent brought its owner to it by a link or a code, and not by a rule.
fn came_by_link(chain: &GrantChain) -> bool {
    matches!(chain.root_grant().origin, Origin::Root { rule: None, .. })
}

/// Returns the rule that `always` would go to in this task, or why there can be none.
pub fn rule_for(txn: &mut Txn, chain: &GrantChain) -> Result<AlwaysRule, Error> {
    let owner = chain.owner.as_ref().and_then(|owner| txn.owner(&owner.reference())).ok_or_else(no_longer_an_owner)?;
    let (key, attestor) = chain.rule().map_or(rule_key(chain.root_grant()), |rule| (&rule.key, rule.attestor));
    let key_use = KeyUse::of(txn, key.thumbprint());
    match key_use.rule_of(&owner.name).map(|name| own_rule(txn, &owner, name)).transpose()? {
        Some(rule) if rule.attestor == attestor && rule.from_config => Err(read_only(&rule.name)),
        Some(rule) if rule.attestor == attestor => Ok(AlwaysRule { rule: Rule::clone(&rule), is_new: false }),
        _ => {
            let name = suggested_name(chain);
            check_may_add(&owner, &name, &key_use, came_by_link(chain))?;
            let rule = Rule { attestor, delegation: chain.delegation(), ..Rule::new(&owner.name, &name, key.clone()) };
            Ok(AlwaysRule { rule, is_new: true })
        }
    }
}

/// Returns the decision with the access that its scope stands for.
pub fn with_scope(chain: &GrantChain, decision: &Decision) -> Result<Decision, Error> {
    let mut decision = decision.clone();
    if decision.scope != Scope::Once {
        if chain.grant().kind() != GrantKind::Ask || decision.decision != Verdict::Approve {
            return Err(Error::invalid("`scope` goes only with the approval of an ask"));
        }
        if let Some(pending) = chain.grant().undecided().filter(|_| decision.access.is_none()) {
            decision.access = Some(widening::suggested(&pending.tokens.items().cloned().collect::<Vec<_>>())?);
        }
    }
    Ok(decision)
}

/// Adds the answer to an ask to the standing rule of its task.
pub fn remember(txn: &mut Txn, owner: &OwnerRef, ask: &GrantId, access: &[Right]) -> Result<(), Error> {
    let mut root = load_own(txn, owner, &GrantId::parse(ask.root()).ok_or_else(no_such_grant)?)?;
    let rule = edit_as(txn, owner, |edit, _| {
        let mut rule = rule_for(edit.txn, &root)?.rule;
        // Read again under the directory's lock, so that no edit of them is lost.
        edit.txn.lock::<Rule>(&Rule::id(&rule.owner, &rule.name));
        edit.txn.lock::<KeyUse>(rule.key.thumbprint());
        for right in access {
            match rule.items.iter_mut().find(|item| item.right == *right) {
                Some(item) => item.answers_asks = true,
                None => rule.items.push(RuleItem { answers_asks: true, ..right.clone().into() }),
            }
        }
        if rule.items.len() > MAX_ITEMS {
            let description = format!("the standing rule `{}` is full: it may have {MAX_ITEMS} items", rule.name);
            return Err(Error::conflict(description));
        }
        if came_by_link(&root) {
            keys::introduce(edit.txn, &rule.key, &owner.name);
        }
        edit.put_rule(rule)
    })?;
    let entry = Detail { reason: Some(format!("added to the standing rule `{}`", rule.name)), ..detail("always") };
    audit::record(txn, ask, Event::Decision, &owner.actor(), entry);

    // A task whose earlier rule is gone stays without one, or what that rule gave would come back.
    if let Origin::Root { rule: reference @ None, .. } = &mut root.grant_mut().origin {
        *reference = Some(RuleRef { name: rule.name.clone(), since: rule.since });
        root.save(txn);
    }
    Ok(())
}
