//! Applying the configuration file to the directory. Entries that were made at run time stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::changes::OPERATOR;
use super::{Directory, Edit, Owner, RegisteredClient, ResourceServer, Rule, edit};
use crate::domain::txn::RecordReader;
use crate::domain::{AnyRecord, Decode, Error, Key, Lock, Record, Seed, Settings, Txn};
use crate::protocol::Timestamp;

/// What the configuration file holds.
#[derive(Clone, Default)]
pub struct Entries {
    pub owners: BTreeMap<String, Owner>,
    pub resource_servers: BTreeMap<String, ResourceServer>,
    /// The rules, by [`Rule::id`].
    pub rules: BTreeMap<String, Rule>,
    pub clients: BTreeMap<String, RegisteredClient>,
}

/// The ids of what the file held at the last start, to find what has left it.
#[derive(Default, PartialEq)]
pub struct ConfigIds {
    pub owners: BTreeSet<String>,
    pub rules: BTreeSet<String>,
    pub clients: BTreeSet<String>,
}

directory_record!(ConfigIds, "declared");

impl Entries {
    pub fn count(&self) -> usize {
        self.owners.len() + self.resource_servers.len() + self.rules.len() + self.clients.len()
    }

    /// Checks that the entries could be applied to an empty directory.
    pub fn check(&self, settings: &Settings) -> Result<(), Error> {
        struct Empty;
        impl RecordReader for Empty {
            fn read(&mut self, _: Key, _: Option<Lock>, _: Decode) -> Option<Arc<dyn AnyRecord>> {
                None
            }
        }
        apply(&mut Txn::new(&mut Empty, settings, Timestamp::default(), Seed::new([0; 32])), self)
    }

    /// Returns all the resource servers, once those of the file have replaced the ones that it held before.
    pub fn resource_servers_over(&self, directory: &Directory) -> BTreeMap<String, ResourceServer> {
        let mut servers = directory.resource_servers.clone();
        servers.retain(|_, server| !server.from_config);
        servers.extend(self.resource_servers.clone());
        for (id, server) in servers.iter_mut().filter(|(_, server)| server.built_in) {
            let earlier = directory.resource_servers.get(id).filter(|earlier| earlier.built_in);
            server.owners = earlier.map(|earlier| earlier.owners.clone()).unwrap_or_default();
        }
        servers
    }
}

/// Returns the ids whose records are readable, or absent. The others stay as they are, and hold up no start.
///
/// All are read before any is used, so that the store fetches them together.
fn readable<'a, R: Record>(txn: &mut Txn, ids: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    ids.filter(|id| txn.if_readable(|txn| txn.get_for_update::<R>(id)).is_some()).collect()
}

pub fn apply(txn: &mut Txn, entries: &Entries) -> Result<(), Error> {
    edit(txn, OPERATOR, |edit| {
        let before = edit.txn.get_for_update::<ConfigIds>("").unwrap_or_default();
        let now = ConfigIds {
            owners: entries.owners.keys().cloned().collect(),
            rules: entries.rules.keys().cloned().collect(),
            clients: entries.clients.keys().cloned().collect(),
        };
        let rules = readable::<Rule>(edit.txn, before.rules.union(&now.rules).map(String::as_str));
        let names = before.owners.union(&now.owners).map(String::as_str);
        let owners = readable::<Owner>(edit.txn, names.chain(rules.iter().map(|id| Owner::name_in(id))));
        let clients = readable::<RegisteredClient>(edit.txn, before.clients.union(&now.clients).map(String::as_str));

        let servers = entries.resource_servers_over(&edit.directory());
        edit.set_resource_servers(servers)?;
        for name in &owners {
            match entries.owners.get(*name) {
                Some(owner) => apply_owner(edit, owner)?,
                None => edit.owner(name).filter(|owner| owner.from_config).iter().for_each(|it| edit.remove_owner(it)),
            }
        }
        for id in rules.iter().filter(|id| owners.contains(Owner::name_in(id))) {
            match entries.rules.get(*id) {
                Some(rule) => apply_rule(edit, rule)?,
                None => remove_rule(edit, id)?,
            }
        }
        // A rule that has left the file must end even if its record is unreadable.
        for id in before.rules.difference(&now.rules).filter(|id| !rules.contains(id.as_str())) {
            if let Some((owner, name)) = id.split_once('/')
                && edit.txn.if_readable(|txn| txn.get_for_update::<Owner>(owner)).is_some()
            {
                edit.remove_rule(owner, name);
            }
        }
        clients.iter().try_for_each(|id| edit.set_client(id, entries.clients.get(*id)))?;
        if *before != now {
            edit.txn.put("", now);
        }
        Ok(())
    })
}

fn apply_owner(edit: &mut Edit, owner: &Owner) -> Result<(), Error> {
    let name = &owner.name;
    let Some(earlier) = edit.owner(name) else { return edit.put_owner(owner.clone()).map(drop) };
    if earlier.upstream.is_some() {
        return Err(Error::invalid(format!(
            "[[owner]] `{name}` is the name of somebody who signs in through the provider: \
             choose another, or first run `agnap accounts remove {name}`"
        )));
    }
    let Owner { email, admin, key, key_from_config, .. } = owner.clone();
    let key = key.or_else(|| earlier.key.clone().filter(|_| !earlier.key_from_config));
    edit.put_owner(Owner { email, admin, key, key_from_config, from_config: true, ..Owner::clone(&earlier) }).map(drop)
}

fn apply_rule(edit: &mut Edit, rule: &Rule) -> Result<(), Error> {
    match edit.owner(&rule.owner).filter(|owner| owner.disabled || owner.ended_rules.contains(&rule.name)) {
        Some(owner) => {
            let mut owner = Owner::clone(&owner);
            owner.ended_rules.insert(rule.name.clone());
            edit.put_owner(owner).map(drop)
        }
        None => edit.put_rule(rule.clone()).map(drop),
    }
}

fn remove_rule(edit: &mut Edit, id: &str) -> Result<(), Error> {
    let Some((owner, name)) = id.split_once('/') else { return Ok(()) };
    if edit.txn.get_for_update::<Rule>(id).is_some_and(|rule| rule.from_config) {
        edit.remove_rule(owner, name);
    }
    if let Some(owner) = edit.owner(owner).filter(|owner| owner.ended_rules.contains(name)) {
        let mut owner = Owner::clone(&owner);
        owner.ended_rules.remove(name);
        edit.put_owner(owner)?;
    }
    Ok(())
}
