//! Listing, creating, changing and removing an owner's standing rules.

pub mod always;

use std::sync::Arc;

use super::Service;
use super::acting::{ActingOwner, edit_as, no_longer_an_owner};
use crate::authority::Right;
use crate::domain::directory::names::check_name;
use crate::domain::{Cause, Edit, Error, KeyUse, Owner, OwnerRef, Rule, RuleItem, Txn, ledger};
use crate::proof::digest;
use crate::protocol::{NewRule, RuleChange, RuleList, RuleView};

/// How many rules an owner may have. The owner's record lists them, and is written with each change to one.
const MAX_RULES: usize = 200;

fn read_only(name: &str) -> Error {
    let file = "the server's configuration file";
    Error::conflict(format!("the standing rule `{name}` is set in {file}, and only changes there"))
}

fn no_such_rule() -> Error {
    Error::new(Cause::NotFound, "you have no such standing rule")
}

fn own_rule(txn: &mut Txn, owner: &Owner, name: &str) -> Result<Arc<Rule>, Error> {
    let id = owner.rules.contains_key(name).then(|| Rule::id(&owner.name, name));
    id.and_then(|id| txn.get(&id)).ok_or_else(no_such_rule)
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
        declared: rule.from_config,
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

/// Checks that the owner may add a rule of this name for this key. See [`KeyUse::check_is_free_for`].
fn check_may_add(owner: &Owner, name: &str, key_use: &KeyUse, is_introduced: bool) -> Result<(), Error> {
    check_name("a rule", name).map_err(Error::invalid)?;
    if owner.rules.contains_key(name) {
        return Err(Error::conflict(format!("the name `{name}` is taken: choose another")));
    }
    // A name is a segment of a URL, where `.` and `..` mean something else.
    if name.starts_with('.') {
        return Err(Error::invalid("the name of a rule cannot start with a dot"));
    }
    if owner.rules.len() >= MAX_RULES {
        return Err(Error::conflict(format!("an owner may have {MAX_RULES} standing rules: remove one first")));
    }
    key_use.check_is_free_for(&owner.name, is_introduced)
}

fn create(edit: &mut Edit, owner: &Owner, new: &NewRule) -> Result<RuleView, Error> {
    let key_use = edit.txn.get_for_update::<KeyUse>(new.key.thumbprint()).unwrap_or_default();
    check_may_add(owner, &new.name, &key_use, false)?;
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
    if old.from_config && rule != *old {
        return Err(read_only(name));
    }
    let rule = edit.put_rule(rule)?;
    change.suspended.into_iter().for_each(|suspended| edit.suspend_rule(&owner.name, name, suspended));
    Ok(view(edit.txn, &rule))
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

    /// Edits, suspends or resumes a rule: see [`RuleChange::suspended`].
    pub async fn change_rule(&self, acting: &ActingOwner, name: &str, edit: RuleChange) -> Result<RuleView, Error> {
        let name = name.to_owned();
        self.write_as_owner(acting, move |txn, owner| change(txn, owner, &name, &edit)).await
    }

    /// Removes a rule, even an unreadable one, and so ends what it has issued.
    pub async fn remove_rule(&self, acting: &ActingOwner, name: &str) -> Result<(), Error> {
        let name = name.to_owned();
        let remove = move |edit: &mut Edit, owner: &Owner| {
            owner.rules.get(&name).ok_or_else(no_such_rule)?;
            match edit.remove_rule(&owner.name, &name) {
                Some(rule) if rule.from_config => Err(read_only(&name)),
                _ => Ok(()),
            }
        };
        self.write_as_owner(acting, move |txn, owner| edit_as(txn, owner, &remove)).await
    }
}
