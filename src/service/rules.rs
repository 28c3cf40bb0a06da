//! An owner's standing rules, and stopping everything.

use std::sync::Arc;

use super::Service;
use super::directory::no_longer_an_owner;
use super::owner::ActingOwner;
use crate::authority::Right;
use crate::authority::limits::MAX_ITEMS;
use crate::domain::allowance::widening;
use crate::domain::audit::{self, detail};
use crate::domain::directory::keys::{self, KeyUse};
use crate::domain::directory::names::check_name;
use crate::domain::directory::{Edit, Owner, OwnerRef, Rule, RuleItem, edit};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::grant::decision::{load_own, no_such_grant};
use crate::domain::grant::model::{Grant, Origin, RuleRef};
use crate::domain::ids::GrantId;
use crate::domain::{Txn, ledger};
use crate::proof::{PublicKey, digest};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{Decision, GrantKind, NewRule, RuleChange, RuleList, RuleView, Scope, Stopped, Verdict};

/// An owner's record lists their rules, and is written with each change to one.
const MAX_RULES_OF_OWNER: usize = 200;
const MAX_SUGGESTED_NAME_CHARS: usize = 40;

fn read_only(name: &str) -> Error {
    Error::conflict(format!(
        "the standing rule `{name}` is set in the server's configuration file, and only changes there"
    ))
}

fn no_such_rule() -> Error {
    Error::new(Cause::NotFound, "you have no such standing rule")
}

fn own_rule(txn: &mut Txn, owner: &Owner, name: &str) -> Result<Arc<Rule>, Error> {
    let id = owner.rules.contains_key(name).then(|| Rule::id(&owner.name, name));
    id.and_then(|id| txn.get(&id)).ok_or_else(no_such_rule)
}

/// Changes the directory as this owner, whose entry is read under its lock.
fn edit_as<T>(
    txn: &mut Txn,
    owner: &OwnerRef,
    change: impl FnOnce(&mut Edit, &Owner) -> Result<T, Error>,
) -> Result<T, Error> {
    edit(txn, &owner.actor(), |edit| {
        let entry =
            edit.owner(&owner.name).filter(|entry| entry.since == owner.since).ok_or_else(no_longer_an_owner)?;
        change(edit, &entry)
    })
}

fn revision_of(rule: &Rule) -> String {
    digest(rule.items.iter().map(|item| item.fingerprint.as_str()).collect::<String>().as_bytes())
}

fn view(txn: &mut Txn, rule: &Rule) -> RuleView {
    RuleView {
        name: rule.name.clone(),
        revision: revision_of(rule),
        thumbprint: rule.key.thumbprint().to_owned(),
        attestor: rule.attestor,
        access: rule.items.iter().map(|item| item.right.clone()).collect(),
        answers_asks: (0..).zip(&rule.items).filter(|(_, item)| item.answers_asks).map(|(at, _)| at).collect(),
        otherwise: rule.otherwise,
        delegation: rule.delegation,
        requests_per_minute: rule.requests_per_minute.unwrap_or(0),
        declared: rule.declared,
        suspended: txn.owner_named(&rule.owner).is_some_and(|owner| owner.has_suspended(&rule.name)),
        contested: KeyUse::of(txn, rule.key.thumbprint()).owner_in_force() != Some(&rule.owner),
        usage: ledger::rule_usage(txn, rule),
    }
}

fn check_served(txn: &mut Txn, owner: &Owner, access: &[Right]) -> Result<(), Error> {
    let directory = txn.directory();
    match access.iter().find_map(|right| directory.unserved(owner, directory.epoch_of(owner), right)) {
        Some(name) => Err(Error::invalid(format!("no resource server of yours serves `{name}`"))),
        None => Ok(()),
    }
}

fn check_room(owner: &Owner, name: &str) -> Result<(), Error> {
    if owner.rules.contains_key(name) {
        return Err(Error::conflict(format!("the name `{name}` is taken: choose another")));
    }
    // A name is a segment of a URL, where `.` and `..` mean something else.
    if name.starts_with('.') {
        return Err(Error::invalid("the name of a rule cannot start with a dot"));
    }
    if owner.rules.len() >= MAX_RULES_OF_OWNER {
        return Err(Error::conflict(format!(
            "an owner may have {MAX_RULES_OF_OWNER} standing rules: remove one first"
        )));
    }
    Ok(())
}

fn create(edit: &mut Edit, owner: &Owner, new: &NewRule) -> Result<RuleView, Error> {
    check_name("a rule", &new.name).map_err(Error::invalid)?;
    check_room(owner, &new.name)?;
    edit.txn
        .get_for_update::<KeyUse>(new.key.thumbprint())
        .unwrap_or_default()
        .check_is_free_for(&owner.name, false)?;
    check_served(edit.txn, owner, &new.access)?;
    let rule = edit.put_rule(Rule {
        attestor: new.attestor,
        items: new.access.iter().cloned().map(Into::into).collect(),
        otherwise: new.otherwise,
        delegation: new.delegation,
        requests_per_minute: Some(new.requests_per_minute).filter(|rate| *rate > 0),
        ..Rule::new(&owner.name, &new.name, new.key.clone())
    })?;
    Ok(view(edit.txn, &rule))
}

pub(super) fn change(txn: &mut Txn, owner: &OwnerRef, name: &str, change: &RuleChange) -> Result<RuleView, Error> {
    edit_as(txn, owner, |edit, owner| apply_change(edit, owner, name, change))
}

fn apply_change(edit: &mut Edit, owner: &Owner, name: &str, change: &RuleChange) -> Result<RuleView, Error> {
    let id = owner.rules.contains_key(name).then(|| Rule::id(&owner.name, name));
    let old = &*id.and_then(|id| edit.txn.get_for_update::<Rule>(&id)).ok_or_else(no_such_rule)?;
    if change.revision.as_ref().is_some_and(|revision| *revision != revision_of(old)) {
        return Err(Error::conflict("the rule has changed since you read it: look at it again"));
    }
    let mut rule = old.clone();
    rule.otherwise = change.otherwise.unwrap_or(old.otherwise);
    rule.delegation = change.delegation.unwrap_or(old.delegation);
    rule.requests_per_minute = change.requests_per_minute.or(old.requests_per_minute).filter(|rate| *rate > 0);
    if let Some(access) = &change.access {
        check_served(edit.txn, owner, access)?;
        let item = |right: &Right| RuleItem {
            answers_asks: old.items.iter().any(|item| item.answers_asks && item.right.permits(right)),
            ..right.clone().into()
        };
        rule.items = access.iter().map(item).collect();
    }
    if old.declared && rule != *old {
        return Err(read_only(name));
    }
    let rule = edit.put_rule(rule)?;
    change.suspended.into_iter().for_each(|suspended| edit.suspend_rule(&owner.name, name, suspended));
    Ok(view(edit.txn, &rule))
}

/// A name that is like the client's own, and that the task's owner has not used.
pub fn suggested_name(chain: &GrantChain) -> String {
    let root = chain.root_grant();
    let given = root.display.name.as_deref().unwrap_or_default().to_lowercase();
    let words: Vec<_> = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "agent".to_owned() } else { words.join("-") };
    stem.truncate(MAX_SUGGESTED_NAME_CHARS);
    let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| chain.owner.as_ref().is_none_or(|owner| !owner.rules.contains_key(name))).unwrap_or_default()
}

/// The key that a rule for this task would name, and whether it is an attestor's.
pub fn rule_key(root: &Grant) -> (&PublicKey, bool) {
    root.attestor.as_ref().map_or((root.key.key(), false), |attestor| (attestor, true))
}

/// The rule that an answer of `always` goes to.
pub struct AlwaysRule {
    pub rule: Rule,
    /// It has yet to be made.
    pub is_new: bool,
}

/// Whether the task's agent brought its owner to it by a link or a code, and not by a rule.
fn came_by_link(chain: &GrantChain) -> bool {
    matches!(chain.root_grant().origin, Origin::Root { rule: None, .. })
}

pub(super) fn rule_for_always(txn: &mut Txn, chain: &GrantChain) -> Result<AlwaysRule, Error> {
    let owner = chain.owner.as_ref().and_then(|owner| txn.owner(&owner.reference())).ok_or_else(no_longer_an_owner)?;
    let (key, attestor) = chain.rule().map_or(rule_key(chain.root_grant()), |rule| (&rule.key, rule.attestor));
    let key_use = KeyUse::of(txn, key.thumbprint());
    match key_use.rule_of(&owner.name).map(|name| own_rule(txn, &owner, name)).transpose()? {
        Some(rule) if rule.attestor == attestor && rule.declared => Err(read_only(&rule.name)),
        Some(rule) if rule.attestor == attestor => Ok(AlwaysRule { rule: Rule::clone(&rule), is_new: false }),
        _ => {
            let name = suggested_name(chain);
            check_room(&owner, &name)?;
            key_use.check_is_free_for(&owner.name, came_by_link(chain))?;
            let rule = Rule { attestor, delegation: chain.delegation(), ..Rule::new(&owner.name, &name, key.clone()) };
            Ok(AlwaysRule { rule, is_new: true })
        }
    }
}

/// The decision with the access that its scope stands for.
pub(super) fn with_scope(chain: &GrantChain, decision: &Decision) -> Result<Decision, Error> {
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
pub(super) fn remember(txn: &mut Txn, owner: &OwnerRef, ask: &GrantId, access: &[Right]) -> Result<(), Error> {
    let mut root = load_own(txn, owner, &GrantId::parse(ask.root()).ok_or_else(no_such_grant)?)?;
    let rule = edit_as(txn, owner, |edit, _| {
        let mut rule = rule_for_always(edit.txn, &root)?.rule;
        // Read again under the directory's lock, so that no edit of them is lost.
        edit.txn.get_for_update::<Rule>(&Rule::id(&rule.owner, &rule.name));
        edit.txn.get_for_update::<KeyUse>(rule.key.thumbprint());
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

impl Service {
    pub async fn rules(&self, acting: &ActingOwner) -> Result<RuleList, Error> {
        let list = |txn: &mut Txn| {
            let owner = txn.owner(&acting.owner).ok_or_else(no_longer_an_owner)?;
            let describe =
                |txn: &mut Txn, name: &&String| own_rule(txn, &owner, name).ok().map(|rule| view(txn, &rule));
            Ok(RuleList { rules: txn.find_each(&Vec::from_iter(owner.rules.keys()), describe) })
        };
        self.store.read(list).await
    }

    pub async fn rule(&self, acting: &ActingOwner, name: &str) -> Result<RuleView, Error> {
        let read = |txn: &mut Txn| {
            let owner = txn.owner(&acting.owner).ok_or_else(no_such_rule)?;
            own_rule(txn, &owner, name).map(|rule| view(txn, &rule))
        };
        self.store.read(read).await
    }

    pub async fn create_rule(&self, acting: &ActingOwner, new: NewRule) -> Result<RuleView, Error> {
        self.write_as_owner(acting, move |txn, owner| edit_as(txn, owner, |edit, owner| create(edit, owner, &new)))
            .await
    }

    /// Also suspends and resumes: see [`RuleChange::suspended`].
    pub async fn change_rule(&self, acting: &ActingOwner, name: &str, edit: RuleChange) -> Result<RuleView, Error> {
        let name = name.to_owned();
        self.write_as_owner(acting, move |txn, owner| change(txn, owner, &name, &edit)).await
    }

    /// What the rule has issued ends with it. A rule whose record is unreadable can be removed too.
    pub async fn remove_rule(&self, acting: &ActingOwner, name: &str) -> Result<(), Error> {
        let name = name.to_owned();
        let remove = move |edit: &mut Edit, owner: &Owner| {
            owner.rules.get(&name).ok_or_else(no_such_rule)?;
            match edit.remove_rule(&owner.name, &name) {
                Some(rule) if rule.declared => Err(read_only(&name)),
                _ => Ok(()),
            }
        };
        self.write_as_owner(acting, move |txn, owner| edit_as(txn, owner, &remove)).await
    }

    /// Ends every grant and request of the owner by one write, and suspends the rules that would issue new ones.
    pub async fn stop_everything(&self, acting: &ActingOwner) -> Result<Stopped, Error> {
        let stop = |edit: &mut Edit, owner: &Owner| {
            edit.stop_owner(owner);
            Ok(Stopped { suspended_rules: owner.rules.keys().cloned().collect() })
        };
        self.write_as_owner(acting, move |txn, owner| edit_as(txn, owner, stop))
            .await
            .inspect(|_| self.cleanup_wakeup.notify_one())
    }
}
