//! The one way to change the directory. It keeps epochs, indexes and the log of changes in step with the entries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::changes::{self, ChangeLog};
use super::keys::{KeyUse, Role};
use super::log_text::{differences, settings, terms, verb, with_key};
use super::names::{check_email, check_name};
use super::{
    Directory, Epoch, Overlaps, Owner, RegisteredClient, ResourceServer, Rule, RuleStatus, account, index, sets,
};
use crate::domain::audit::{Detail, detail};
use crate::domain::grant::request::check_display;
use crate::domain::{AnyRecord, AuditPreview, Error, OwnerSweep, Txn, ledger};
use crate::protocol::Stopped;

/// One change to the directory, which may touch many entries.
pub struct Edit<'a, 't> {
    pub txn: &'a mut Txn<'t>,
    /// Who makes the change, as the log names them.
    actor: &'a str,
    epoch: Epoch,
    has_changed: bool,
    /// The keys and owners to check once all is done, since entries may swap keys or resource servers.
    keys: BTreeSet<String>,
    owners: BTreeSet<String>,
}

/// Makes a change under the directory's lock, in a new epoch.
pub fn edit<T>(txn: &mut Txn, actor: &str, change: impl FnOnce(&mut Edit) -> Result<T, Error>) -> Result<T, Error> {
    let epoch = ChangeLog::get_for_update(txn).epoch + 1;
    let mut edit = Edit { txn, actor, epoch, has_changed: false, keys: BTreeSet::new(), owners: BTreeSet::new() };
    let result = change(&mut edit)?;
    edit.finish().map_err(Error::invalid)?;
    Ok(result)
}

impl Edit<'_, '_> {
    fn finish(mut self) -> Result<(), String> {
        if !self.has_changed {
            return Ok(());
        }
        let directory = self.directory();
        let overlaps = Overlaps::among(&directory.resource_servers);
        self.owners
            .iter()
            .filter_map(|name| self.txn.get_for_update::<Owner>(name))
            .try_for_each(|owner| overlaps.check(&owner))?;
        self.keys.iter().filter_map(|key| self.txn.get_for_update::<KeyUse>(key)).try_for_each(|key| key.check())?;
        self.txn.update("", |log: &mut ChangeLog| log.epoch = self.epoch);
        Ok(())
    }

    pub fn directory(&mut self) -> Arc<Directory> {
        self.txn.get_for_update("").unwrap_or_default()
    }

    pub fn owner(&mut self, name: &str) -> Option<Arc<Owner>> {
        check_name("an owner", name).ok().and_then(|()| self.txn.get_for_update(name))
    }

    /// Adds an entry to the log of changes.
    pub fn log(&mut self, what: &str, subject: String) {
        changes::record(self.txn, self.actor, what, subject);
    }

    fn change_key(&mut self, thumbprint: &str, change: impl FnOnce(&mut KeyUse)) {
        let is_unused = self.txn.update(thumbprint, |key: &mut KeyUse| {
            change(key);
            key.roles.is_empty() && key.introduced.is_empty()
        });
        if is_unused {
            self.txn.delete::<KeyUse>(thumbprint);
        }
        self.keys.insert(thumbprint.to_owned());
    }

    /// Takes a role from the key with one thumbprint, and gives it to that with the other.
    fn move_role(&mut self, role: Role, from: Option<&str>, to: Option<&str>) {
        if from != to {
            from.into_iter().for_each(|from| self.change_key(from, |key| _ = key.roles.remove(&role)));
            to.into_iter().for_each(|to| self.change_key(to, |key| _ = key.roles.insert(role.clone())));
        }
    }

    fn queue_sweep(&mut self, owner: &Owner) {
        self.txn.put(&OwnerSweep::after_change(&owner.reference(), self.epoch), OwnerSweep {});
    }

    /// Changes an existing owner's record in place, and dates it.
    fn update_owner(&mut self, name: &str, change: impl FnOnce(&mut Owner)) {
        let (directory, epoch) = (self.directory(), self.epoch);
        self.has_changed = true;
        self.txn.update(name, |owner: &mut Owner| {
            let served_since =
                directory.resource_servers.values().filter_map(|it| Some((it.id.clone(), it.owner_since(owner)?)));
            (owner.served_since, owner.epoch) = (served_since.collect(), epoch);
            change(owner);
        });
    }

    /// Adds an owner. The first is an administrator, and is whom `local` serves.
    pub fn add_owner(&mut self, mut owner: Owner) -> Result<Arc<Owner>, Error> {
        if ChangeLog::get_for_update(self.txn).awaits_first_owner() {
            owner.admin = true;
            let mut servers = self.directory().resource_servers.clone();
            servers.values_mut().filter(|server| server.built_in).for_each(|it| it.owners = vec![owner.name.clone()]);
            self.set_resource_servers(servers)?;
        }
        self.put_owner(owner)
    }

    /// Adds an owner, or replaces the one of this name. Disabling ends their rules for good.
    pub fn put_owner(&mut self, mut new: Owner) -> Result<Arc<Owner>, Error> {
        check_name("an owner", &new.name).map_err(Error::invalid)?;
        let (directory, old) = (self.directory(), self.owner(&new.name));
        if new.email != old.as_ref().and_then(|old| old.email.clone()) {
            new.email.as_deref().map_or(Ok(()), check_email).map_err(Error::invalid)?;
        }
        match &old {
            // Keys compare by their material alone, so a new `kid` shows only in the stored form.
            Some(old) if **old == new && json!(old.key) == json!(new.key) => return Ok(old.clone()),
            Some(old) if old.disabled == new.disabled => {}
            Some(old) => {
                new.since = self.epoch;
                self.queue_sweep(old);
                for name in std::mem::take(&mut new.rules).into_keys() {
                    let was_from_config = self.remove_rule(&old.name, &name).is_some_and(|rule| rule.from_config);
                    new.ended_rules.extend(was_from_config.then_some(name));
                }
            }
            None => (new.created, new.since) = (self.epoch, self.epoch),
        }
        let serving = directory.resource_servers.values().filter(|server| new.is_among(&server.owners));
        let since =
            |server: &ResourceServer| old.as_ref().and_then(|old| server.owner_since(old)).unwrap_or(self.epoch);
        (new.served_since, new.epoch) =
            (serving.map(|server| (server.id.clone(), since(server))).collect(), self.epoch);
        let new = Arc::new(new);
        self.replace_owner(&new.name, old.as_deref(), Some(&new));
        self.txn.put::<Owner>(&new.name, new.clone());
        match old.map(|old| differences(&old, &new)) {
            None => {
                self.log("owner_added", format!("owner {}{}", new.name, if new.admin { ", administrator" } else { "" }))
            }
            Some(changed) if changed.is_empty() => {}
            Some(changed) => self.log("owner_changed", format!("owner {}: {}", new.name, changed.join("; "))),
        }
        Ok(new)
    }

    /// Brings all that is derived from an owner's record in step with it.
    fn replace_owner(&mut self, name: &str, old: Option<&Owner>, new: Option<&Owner>) {
        let indexes = |owner: Option<&Owner>| owner.map(Owner::indexes).unwrap_or_default();
        index::update(self.txn, name, &indexes(old), &indexes(new));
        let [from, to] = [old, new].map(|owner| Some(owner?.key.as_ref()?.thumbprint()));
        self.move_role(Role::Owner(name.to_owned()), from, to);
        old.and_then(OwnerSweep::of_groups).iter().for_each(|id| self.txn.delete::<OwnerSweep>(id));
        new.and_then(OwnerSweep::of_groups).iter().for_each(|id| self.txn.put(id, OwnerSweep {}));
        let [before, after] = [old, new].map(|owner| u64::from(owner.is_some_and(Owner::counts_as_first)));
        self.txn.update("", |log: &mut ChangeLog| log.first_owners = (log.first_owners + after).saturating_sub(before));
        self.owners.insert(name.to_owned());
        self.has_changed = true;
    }

    /// Deletes an owner with their rules and their account. The cleanup then clears what their grants tell of them.
    pub fn remove_owner(&mut self, owner: &Owner) {
        owner.rules.keys().for_each(|name| drop(self.remove_rule(&owner.name, name)));
        self.replace_owner(&owner.name, Some(owner), None);
        self.queue_sweep(owner);
        self.txn.delete::<Owner>(&owner.name);
        account::purge(self.txn, owner);
        self.log("owner_removed", format!("owner {}", owner.name));
    }

    /// Ends every grant and request of the owner, and suspends the rules that would issue new ones.
    pub fn stop_owner(&mut self, owner: &Owner) -> Stopped {
        self.update_owner(&owner.name, |owner| {
            owner.stop_epoch = owner.epoch;
            owner.rules.values_mut().for_each(|rule| rule.suspended = true);
        });
        self.queue_sweep(owner);
        self.log("owner_stopped", format!("owner {}", owner.name));
        Stopped { suspended_rules: owner.rules.keys().cloned().collect() }
    }

    /// Adds a rule, or replaces its owner's rule of this name.
    pub fn put_rule(&mut self, mut new: Rule) -> Result<Arc<Rule>, Error> {
        check_name("a rule", &new.name).map_err(Error::invalid)?;
        let id = Rule::id(&new.owner, &new.name);
        let old = self.txn.get_for_update::<Rule>(&id);
        sets::expand_rule(self.txn, &mut new);
        let same = old.as_deref().filter(|old| (&old.key, old.attestor) == (&new.key, new.attestor));
        new.since = same.map_or(self.epoch, |old| old.since);
        new.narrowings = same.map(|old| old.narrowings.clone()).unwrap_or_default();
        new.budget = old.as_ref().map_or(if new.from_config { 0 } else { self.epoch }, |old| old.budget);
        if let Some(old) = old.as_ref().filter(|old| ***old == new && json!(old.key) == json!(new.key)) {
            return Ok(old.clone());
        }
        same.into_iter().for_each(|old| new.note_narrowing(old, self.epoch));

        let Some(owner) = self.owner(&new.owner) else {
            return Err(Error::invalid(format!("rule `{}` belongs to `{}`, who is not an owner", new.name, new.owner)));
        };
        if old.as_ref().is_some_and(|old| (old.since, &old.items) != (new.since, &new.items)) {
            self.queue_sweep(&owner);
        }
        if new.from_config && old.is_none() {
            ledger::adopt_format_1_counters(self.txn, &new);
        }
        let status =
            RuleStatus { thumbprint: new.key.thumbprint().to_owned(), suspended: owner.has_suspended(&new.name) };
        drop(owner);
        self.update_owner(&new.owner, |owner| _ = owner.rules.insert(new.name.clone(), status));
        self.change_key(new.key.thumbprint(), |key| _ = key.roles.insert(new.role()));
        if let Some(old) = old.as_ref().filter(|old| (&old.key, old.from_config) != (&new.key, new.from_config)) {
            self.change_key(old.key.thumbprint(), |key| _ = key.roles.remove(&old.role()));
        }
        index::update(self.txn, &id, &old.as_deref().map(Rule::indexes).unwrap_or_default(), &new.indexes());

        let access = AuditPreview::of_access(new.items.iter().map(|item| &item.right));
        let what = if old.is_some() { "rule_changed" } else { "rule_added" };
        // The constraints are the owner's own data, so the log keeps only their digest.
        let entry = Detail { digest: Some(access.digest), ..detail(what) };
        changes::record_detail(self.txn, self.actor, entry, terms(&new));
        let new = Arc::new(new);
        self.txn.put::<Rule>(&id, new.clone());
        Ok(new)
    }

    pub fn suspend_rule(&mut self, owner: &str, name: &str, suspended: bool) {
        if self.owner(owner).is_some_and(|owner| owner.rules.get(name).is_some_and(|it| it.suspended != suspended)) {
            self.update_owner(owner, |owner| {
                owner.rules.get_mut(name).into_iter().for_each(|it| it.suspended = suspended)
            });
            self.log(if suspended { "rule_suspended" } else { "rule_resumed" }, format!("rule {name} of {owner}"));
        }
    }

    /// Removes a rule, and with it what it has issued. Returns the rule, unless its record was unreadable.
    pub fn remove_rule(&mut self, owner: &str, name: &str) -> Option<Arc<Rule>> {
        let (id, entry) = (Rule::id(owner, name), self.owner(owner)?);
        let thumbprint = entry.rules.get(name)?.thumbprint.clone();
        self.queue_sweep(&entry);
        drop(entry);
        let rule = self.txn.if_readable(|txn| txn.get_for_update::<Rule>(&id)).flatten();
        self.txn.delete::<Rule>(&id);
        self.update_owner(owner, |owner| _ = owner.rules.remove(name));
        self.change_key(&thumbprint, |key| {
            key.roles.retain(
                |role| !matches!(role, Role::Rule { owner: of, name: named, .. } if of == owner && named == name),
            );
            key.first_used.take_if(|first| first == owner);
        });
        if let Some(rule) = &rule {
            index::update(self.txn, &id, &rule.indexes(), &[]);
            ledger::forget_rule(self.txn, rule);
        }
        self.log("rule_removed", format!("rule {name} of {owner}"));
        rule
    }

    /// Adds, replaces or, given `None`, removes the registered client with this id.
    pub fn set_client(&mut self, id: &str, new: Option<&RegisteredClient>) -> Result<(), Error> {
        check_name("a client", id).map_err(Error::invalid)?;
        let display = new.iter().flat_map(|client| &client.display).try_for_each(check_display);
        display.map_err(|error| Error::invalid(format!("client `{id}`: {}", error.description)))?;
        let old = self.txn.get_for_update::<RegisteredClient>(id);
        let both = [old.as_deref(), new];
        let [before, after] = both.map(|client| client.map(|client| client.encode().ok()));
        if before == after {
            return Ok(());
        }
        let [before, after] = both.map(|client| client.map(RegisteredClient::indexes).unwrap_or_default());
        index::update(self.txn, id, &before, &after);
        let [from, to] = both.map(|client| client.map(|client| client.key.thumbprint()));
        self.move_role(Role::Client(id.to_owned()), from, to);
        match new {
            Some(new) => self.txn.put(id, new.clone()),
            None => self.txn.delete::<RegisteredClient>(id),
        }
        self.log(&format!("client_{}", verb(from, to)), format!("client {id}{}", with_key(to)));
        self.has_changed = true;
        Ok(())
    }

    /// Replaces all the resource servers. The caller has checked them against the owners that this edit leaves alone:
    /// see [`Overlaps`].
    pub fn set_resource_servers(&mut self, mut servers: BTreeMap<String, ResourceServer>) -> Result<(), Error> {
        let old = self.directory();
        for (id, server) in &mut servers {
            server.id.clone_from(id);
            server.listings = old.resource_servers.get(id).map(|old| old.listings.clone()).unwrap_or_default();
            server.note_listings(self.epoch);
            server.check().map_err(Error::invalid)?;
        }
        let new = Directory { epoch: self.epoch, resource_servers: servers };
        let mut has_changed = old.epoch == 0;
        for id in BTreeSet::from_iter(old.resource_servers.keys().chain(new.resource_servers.keys())) {
            let both = [&*old, &new].map(|directory| directory.resource_servers.get(id));
            let [before, after] = both.map(|server| server.map(|it| (it, json!([it.key, it.proved_as]))));
            if before == after {
                continue;
            }
            let [from, to] = both.map(|server| server.map(|server| server.key.thumbprint()));
            self.move_role(Role::ResourceServer(id.clone()), from, to);
            let what = format!("resource_server_{}", verb(from, to));
            let entry = both[1].map_or(detail(&what), |server| settings(server).detail(&what));
            changes::record_detail(self.txn, self.actor, entry, format!("resource server {id}{}", with_key(to)));
            has_changed = true;
        }
        if has_changed {
            self.txn.put("", new);
            self.has_changed = true;
        }
        Ok(())
    }
}
