//! An owner's standing rules, and stopping everything.

use super::Service;
use super::directory::{locked_directory, revise};
use super::owner::ActingOwner;
use crate::authority::Right;
use crate::authority::limits::MAX_ITEMS;
use crate::grant::audit::{self, detail};
use crate::grant::decision::{load_own, no_such_grant};
use crate::grant::directory::{Directory, OwnerRef, Rule, RuleItem};
use crate::grant::directory_checks::check_name;
use crate::grant::ids::GrantId;
use crate::grant::line::Line;
use crate::grant::model::{Grant, Origin, RuleRef};
use crate::grant::{Txn, ledger, widening};
use crate::proof::{PublicKey, digest};
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{
    Decision, ErrorCode, GnapError, GrantKind, NewRule, Otherwise, RuleChange, RuleList, RuleView, Scope, Stopped,
    Verdict,
};

/// All rules are one record, which each instance reads again after a change.
const MAX_RULES_OF_OWNER: usize = 200;
const MAX_SUGGESTED_NAME_CHARS: usize = 40;

fn read_only(name: &str) -> GnapError {
    GnapError::conflict(format!(
        "the standing rule `{name}` is set in the server's configuration file, and only changes there"
    ))
}

/// Another owner's rule is as good as missing.
fn own_rule<'a>(directory: &'a Directory, owner: &OwnerRef, name: &str) -> Result<&'a Rule, GnapError> {
    (directory.rules.get(name).filter(|rule| rule.owner == owner.name && directory.has_owner(owner)))
        .ok_or_else(|| GnapError::new(ErrorCode::NotFound, "you have no such standing rule"))
}

fn revision_of(rule: &Rule) -> String {
    digest(rule.items.iter().map(|item| item.fingerprint.as_str()).collect::<String>().as_bytes())
}

fn view(txn: &mut Txn, name: &str, rule: &Rule) -> RuleView {
    RuleView {
        name: name.to_owned(),
        revision: revision_of(rule),
        thumbprint: rule.key.thumbprint().to_owned(),
        attestor: rule.attestor,
        access: rule.items.iter().map(|item| item.right.clone()).collect(),
        answers_asks: (0..).zip(&rule.items).filter(|(_, item)| item.answers_asks).map(|(at, _)| at).collect(),
        otherwise: rule.otherwise,
        delegation: rule.delegation,
        requests_per_minute: rule.requests_per_minute.unwrap_or(0),
        declared: rule.declared,
        suspended: rule.suspended,
        usage: ledger::rule_usage(txn, name, rule),
    }
}

fn check_served(directory: &Directory, owner: &OwnerRef, access: &[Right]) -> Result<(), GnapError> {
    match access.iter().find_map(|right| directory.unserved(&owner.name, directory.epoch, right)) {
        Some(name) => Err(GnapError::invalid_request(format!("no resource server of yours serves `{name}`"))),
        None => Ok(()),
    }
}

fn store_rule(txn: &mut Txn, name: &str, rule: Rule) -> Result<RuleView, GnapError> {
    let stored = view(txn, name, &rule);
    revise(txn, |entries| {
        entries.rules.insert(name.to_owned(), rule);
        Ok(())
    })?;
    Ok(stored)
}

/// Says nothing of who else holds the key.
fn check_key_is_free(directory: &Directory, owner: &OwnerRef, key: &PublicKey) -> Result<(), GnapError> {
    let rule = directory.rule_for_key(key.thumbprint());
    if let Some((name, _)) = rule.filter(|(_, rule)| rule.owner == owner.name) {
        return Err(GnapError::conflict(format!(
            "this key already has your standing rule `{name}`, and a key has only one"
        )));
    }
    let is_taken = rule.is_some()
        || directory.owners.values().any(|other| other.key.as_ref() == Some(key))
        || directory.resource_servers.values().any(|server| server.key == *key);
    if is_taken { Err(GnapError::conflict("this key already has another role on the server")) } else { Ok(()) }
}

fn blank_rule(directory: &Directory, owner: &OwnerRef, new: &NewRule) -> Result<Rule, GnapError> {
    if !directory.has_owner(owner) {
        return Err(GnapError::new(ErrorCode::InvalidOwner, "you are no longer an owner"));
    }
    if directory.rules.contains_key(&new.name) {
        return Err(GnapError::conflict(format!("the name `{}` is taken: choose another", new.name)));
    }
    // A name is a segment of a URL, where `.` and `..` mean something else.
    if new.name.starts_with('.') {
        return Err(GnapError::invalid_request("the name of a rule cannot start with a dot"));
    }
    if directory.rules.values().filter(|rule| rule.owner == owner.name).count() >= MAX_RULES_OF_OWNER {
        return Err(GnapError::conflict(format!(
            "an owner may have {MAX_RULES_OF_OWNER} standing rules: remove one first"
        )));
    }
    check_key_is_free(directory, owner, &new.key)?;
    Ok(Rule {
        owner: owner.name.clone(),
        key: new.key.clone(),
        attestor: new.attestor,
        items: Vec::new(),
        otherwise: new.otherwise,
        delegation: new.delegation,
        finish_uris: Vec::new(),
        requests_per_minute: Some(new.requests_per_minute).filter(|rate| *rate > 0),
        declared: false,
        suspended: false,
        since: 0,
    })
}

fn create(txn: &mut Txn, owner: &OwnerRef, new: &NewRule) -> Result<RuleView, GnapError> {
    check_name("a rule", &new.name).map_err(GnapError::invalid_request)?;
    let directory = locked_directory(txn);
    let mut rule = blank_rule(&directory, owner, new)?;
    check_served(&directory, owner, &new.access)?;
    rule.items = new.access.iter().cloned().map(Into::into).collect();
    ledger::forget_rule(txn, &new.name);
    store_rule(txn, &new.name, rule)
}

pub(super) fn change(txn: &mut Txn, owner: &OwnerRef, name: &str, change: &RuleChange) -> Result<RuleView, GnapError> {
    let directory = locked_directory(txn);
    let old = own_rule(&directory, owner, name)?;
    if change.revision.as_ref().is_some_and(|revision| *revision != revision_of(old)) {
        return Err(GnapError::conflict("the rule has changed since you read it: look at it again"));
    }
    let mut rule = old.clone();
    rule.otherwise = change.otherwise.unwrap_or(old.otherwise);
    rule.delegation = change.delegation.unwrap_or(old.delegation);
    rule.requests_per_minute = change.requests_per_minute.or(old.requests_per_minute).filter(|rate| *rate > 0);
    if let Some(access) = &change.access {
        check_served(&directory, owner, access)?;
        let item = |right: &Right| RuleItem {
            answers_asks: old.items.iter().any(|item| item.answers_asks && item.right.permits(right)),
            ..right.clone().into()
        };
        rule.items = access.iter().map(item).collect();
    }
    if old.declared && rule != *old {
        return Err(read_only(name));
    }
    rule.suspended = change.suspended.unwrap_or(old.suspended);
    store_rule(txn, name, rule)
}

/// A free name that is like the client's own.
pub fn suggested_name(directory: &Directory, root: &Grant) -> String {
    let given = root.display.name.as_deref().unwrap_or_default().to_lowercase();
    let words: Vec<_> = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "agent".to_owned() } else { words.join("-") };
    stem.truncate(MAX_SUGGESTED_NAME_CHARS);
    let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| !directory.rules.contains_key(name)).unwrap_or_default()
}

/// The key that a rule for this task would name, and whether it is an attestor's.
pub fn rule_key(root: &Grant) -> (&PublicKey, bool) {
    root.attestor.as_ref().map_or((root.key.key(), false), |attestor| (attestor, true))
}

/// The rule that an answer of `always` goes to, which may have yet to be made.
pub fn rule_for_always(directory: &Directory, owner: &OwnerRef, line: &Line) -> Result<(String, Rule), GnapError> {
    let root = line.root_grant();
    let (key, attestor) = line.rule().map_or(rule_key(root), |(_, rule)| (&rule.key, rule.attestor));
    match directory.rule_for_key(key.thumbprint()) {
        Some((name, rule)) if rule.owner == owner.name && rule.attestor == attestor => {
            if rule.declared {
                Err(read_only(name))
            } else {
                Ok((name.clone(), rule.clone()))
            }
        }
        _ => {
            let new = NewRule {
                name: suggested_name(directory, root),
                key: key.clone(),
                attestor,
                access: Vec::new(),
                otherwise: Otherwise::Ask,
                delegation: line.delegation(),
                requests_per_minute: 0,
            };
            blank_rule(directory, owner, &new).map(|rule| (new.name, rule))
        }
    }
}

/// The decision with the access that its scope stands for.
pub(super) fn with_scope(line: &Line, decision: &Decision) -> Result<Decision, GnapError> {
    let mut decision = decision.clone();
    if decision.scope != Scope::Once {
        if line.grant().kind() != GrantKind::Ask || decision.decision != Verdict::Approve {
            return Err(GnapError::invalid_request("`scope` goes only with the approval of an ask"));
        }
        if let Some(pending) = line.grant().undecided().filter(|_| decision.access.is_none()) {
            decision.access = Some(widening::suggested(&pending.wanted.items().cloned().collect::<Vec<_>>())?);
        }
    }
    Ok(decision)
}

/// Adds the answer to an ask to the standing rule of its task.
pub(super) fn remember(txn: &mut Txn, owner: &OwnerRef, ask: &GrantId, access: &[Right]) -> Result<(), GnapError> {
    let mut root = load_own(txn, owner, &GrantId::parse(ask.root()).ok_or_else(no_such_grant)?)?;
    let directory = locked_directory(txn);
    let (name, mut rule) = rule_for_always(&directory, owner, &root)?;
    if !directory.rules.contains_key(&name) {
        ledger::forget_rule(txn, &name);
    }
    for right in access {
        match rule.items.iter_mut().find(|item| item.right == *right) {
            Some(item) => item.answers_asks = true,
            None => rule.items.push(RuleItem { answers_asks: true, ..right.clone().into() }),
        }
    }
    if rule.items.len() > MAX_ITEMS {
        return Err(GnapError::conflict(format!("the standing rule `{name}` is full: it may have {MAX_ITEMS} items")));
    }
    store_rule(txn, &name, rule)?;
    let entry = Detail { reason: Some(format!("added to the standing rule `{name}`")), ..detail("always") };
    audit::record(txn, ask, Event::Decision, &format!("owner:{}", owner.name), entry);

    // A task whose earlier rule is gone stays without one, or what that rule gave would come back.
    let since = own_rule(&locked_directory(txn), owner, &name)?.since;
    if let Origin::Root { rule: reference @ None, .. } = &mut root.grant_mut().origin {
        *reference = Some(RuleRef { name, since });
        root.save(txn);
    }
    Ok(())
}

impl Service {
    pub async fn rules(&self, acting: &ActingOwner) -> Result<RuleList, GnapError> {
        let list = |txn: &mut Txn| {
            let directory = txn.directory();
            let own = directory.rules.iter().filter(|(name, _)| own_rule(&directory, &acting.owner, name).is_ok());
            Ok(RuleList { rules: own.map(|(name, rule)| view(txn, name, rule)).collect() })
        };
        self.store.read(list).await
    }

    pub async fn rule(&self, acting: &ActingOwner, name: &str) -> Result<RuleView, GnapError> {
        let read = |txn: &mut Txn| {
            let directory = txn.directory();
            own_rule(&directory, &acting.owner, name).map(|rule| view(txn, name, rule))
        };
        self.store.read(read).await
    }

    pub async fn create_rule(&self, acting: &ActingOwner, new: NewRule) -> Result<RuleView, GnapError> {
        self.write_as_owner(acting, move |txn, owner| create(txn, owner, &new)).await
    }

    /// Also suspends and resumes: see [`RuleChange::suspended`].
    pub async fn change_rule(&self, acting: &ActingOwner, name: &str, edit: RuleChange) -> Result<RuleView, GnapError> {
        let name = name.to_owned();
        self.write_as_owner(acting, move |txn, owner| change(txn, owner, &name, &edit)).await
    }

    /// What the rule has issued ends with it.
    pub async fn remove_rule(&self, acting: &ActingOwner, name: &str) -> Result<(), GnapError> {
        let name = name.to_owned();
        let remove = move |txn: &mut Txn, owner: &OwnerRef| {
            if own_rule(&locked_directory(txn), owner, &name)?.declared {
                return Err(read_only(&name));
            }
            ledger::forget_rule(txn, &name);
            revise(txn, |entries| {
                entries.rules.remove(&name);
                Ok(())
            })
            .map(drop)
        };
        self.write_as_owner(acting, remove).await
    }

    /// Ends every grant and request of the owner by one write, and suspends the rules that would issue new ones.
    pub async fn stop_everything(&self, acting: &ActingOwner) -> Result<Stopped, GnapError> {
        let stop = |txn: &mut Txn, owner: &OwnerRef| {
            let next_epoch = locked_directory(txn).epoch + 1;
            let mut suspended_rules = Vec::new();
            revise(txn, |entries| {
                let entry = entries.owners.get_mut(&owner.name).filter(|entry| entry.since == owner.since);
                entry.ok_or_else(no_such_grant)?.stopped_in = next_epoch;
                for (name, rule) in entries.rules.iter_mut().filter(|(_, rule)| rule.owner == owner.name) {
                    rule.suspended = true;
                    suspended_rules.push(name.clone());
                }
                Ok(())
            })?;
            Ok(Stopped { suspended_rules })
        };
        self.write_as_owner(acting, stop).await.inspect(|_| self.chores.notify_one())
    }
}
