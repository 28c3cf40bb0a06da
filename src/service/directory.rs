//! Reading and changing the owners, resource servers and rules.

use std::sync::Arc;

use super::Service;
use crate::grant::Txn;
use crate::grant::directory::{Directory, Entries};
use crate::grant::sets::expand_rules;
use crate::grant::txn::{Record, Table};
use crate::protocol::GnapError;

/// Stands while grants that a change to the directory may have ended have yet to be looked through.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct ReviewDue(pub u64);

impl Record for ReviewDue {
    const TABLE: Table = Table::Registry;
    const PREFIX: &'static str = "review";
}

pub fn locked_directory(txn: &mut Txn) -> Arc<Directory> {
    txn.get::<Directory>("").unwrap_or_default()
}

/// Changes the directory within a decision, and gives it as it then stands.
pub fn revise(
    txn: &mut Txn,
    edit: impl FnOnce(&mut Entries) -> Result<(), GnapError>,
) -> Result<Arc<Directory>, GnapError> {
    let old = locked_directory(txn);
    let mut entries = Entries::clone(&old);
    edit(&mut entries)?;
    expand_rules(txn, &mut entries);
    let Some(new) = old.revised(entries).map_err(GnapError::invalid_request)?.map(Arc::new) else { return Ok(old) };
    let owner_left =
        old.owners.iter().any(|(name, owner)| new.owners.get(name).is_none_or(|now| now.since != owner.since));
    let owner_stopped = new.owners.values().any(|owner| owner.stopped_in == new.epoch);
    if owner_left || owner_stopped || old.rules.iter().any(|(name, rule)| new.rules.get(name) != Some(rule)) {
        txn.get::<ReviewDue>("");
        txn.put("", ReviewDue(new.epoch));
    }
    txn.put::<Directory>("", new.clone());
    Ok(new)
}

impl Service {
    pub async fn directory(&self) -> Result<Arc<Directory>, GnapError> {
        self.store.read(|txn| Ok(txn.directory())).await
    }

    /// For a look-up that a later decision makes again: a hit in the cached directory saves a query.
    pub(super) async fn find_in_directory<T>(
        &self,
        find: impl Fn(&Directory) -> Option<T>,
    ) -> Result<Option<T>, GnapError> {
        match self.store.cached::<Directory>("").and_then(|directory| find(&directory)) {
            Some(found) => Ok(Some(found)),
            None => Ok(find(&*self.directory().await?)),
        }
    }

    /// Makes the declared entries those of the configuration file. Entries made at run time stay.
    pub async fn declare(&self, declared: Entries) -> Result<Arc<Directory>, GnapError> {
        let replace = move |entries: &mut Entries| {
            let mut owners = declared.owners.clone();
            for (name, owner) in &mut owners {
                let Some(earlier) = entries.owners.get(name) else { continue };
                if earlier.upstream.is_some() {
                    return Err(GnapError::invalid_request(format!(
                        "[[owner]] `{name}` is the name of somebody who signs in through the provider: \
                         choose another, or first run `agnap accounts remove {name}`"
                    )));
                }
                owner.key = owner.key.take().or_else(|| earlier.key.clone().filter(|_| !earlier.key_declared));
                owner.disabled = earlier.disabled;
                let still_declared = earlier.ended_rules.iter().filter(|rule| declared.rules.contains_key(*rule));
                owner.ended_rules = still_declared.cloned().collect();
            }
            let mut servers = declared.resource_servers.clone();
            for (id, server) in servers.iter_mut().filter(|(_, server)| server.built_in) {
                let earlier = entries.resource_servers.get(id).filter(|earlier| earlier.built_in);
                server.owners = earlier.map(|earlier| earlier.owners.clone()).unwrap_or_default();
            }
            entries.owners.retain(|_, owner| !owner.declared);
            entries.owners.extend(owners);
            entries.resource_servers.retain(|_, server| !server.declared);
            entries.resource_servers.extend(servers);
            let mut rules = declared.rules.clone();
            for (name, rule) in &mut rules {
                rule.suspended = entries.rules.get(name).is_some_and(|old| old.suspended && old.owner == rule.owner);
            }
            entries.rules.retain(|_, rule| !rule.declared && entries.owners.contains_key(&rule.owner));
            entries.rules.extend(rules);
            entries.clients = declared.clients.clone();
            Ok(())
        };
        self.store.write(move |txn| revise(txn, &replace)).await
    }
}
