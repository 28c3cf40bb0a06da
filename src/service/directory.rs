//! Reading the directory, and applying the configuration file to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Service;
use super::acting::{ActingOwner, no_longer_an_owner};
use crate::domain::directory::config_file::{self, Entries};
use crate::domain::directory::names::check_name;
use crate::domain::directory::{GROUP_PREFIX, Overlaps};
use crate::domain::{Directory, Error, Owner, Record, ResourceServer, Rule, Txn};

const PAGE: usize = 500;

impl Service {
    pub async fn directory(&self) -> Result<Arc<Directory>, Error> {
        self.look_up(|txn| txn.directory()).await
    }

    pub async fn own_record(&self, acting: &ActingOwner) -> Result<Arc<Owner>, Error> {
        self.store.read(|txn| txn.owner(&acting.owner).ok_or_else(no_longer_an_owner)).await
    }

    /// Returns the readable records among those with these ids.
    pub async fn records<R: Record>(&self, ids: &[String]) -> Result<Vec<Arc<R>>, Error> {
        let mut records = Vec::new();
        for page in ids.chunks(PAGE) {
            records.extend(self.look_up(|txn| txn.find_each(page, |txn, id| txn.get(id))).await?);
        }
        Ok(records)
    }

    /// Returns every owner, by name. Only an administrator's or the operator's work may need this.
    pub async fn all_owners(&self) -> Result<Vec<Arc<Owner>>, Error> {
        let (mut owners, mut after) = (Vec::new(), String::new());
        loop {
            let mut names = self.store.ids::<Owner>("", &after, PAGE).await?;
            owners.extend(self.records(&names).await?);
            match names.pop().filter(|_| names.len() + 1 == PAGE) {
                Some(last) => after = last,
                None => return Ok(owners),
            }
        }
    }

    /// Checks that no two resource servers would serve one operation for an owner. It looks through the owners only
    /// if two have an operation in common.
    pub(super) async fn check_overlaps(
        &self,
        servers: &BTreeMap<String, ResourceServer>,
        stays: impl Fn(&Owner) -> bool,
    ) -> Result<(), Error> {
        let overlaps = Overlaps::among(servers);
        let owners = if overlaps.is_empty() { Vec::new() } else { self.all_owners().await? };
        owners.iter().filter(|owner| stays(owner)).try_for_each(|owner| overlaps.check(owner)).map_err(Error::invalid)
    }

    /// Replaces what came from the configuration file with these entries. Entries made at run time stay.
    pub async fn apply_config(&self, entries: Arc<Entries>) -> Result<(), Error> {
        let servers = entries.resource_servers_over(&*self.directory().await?);
        self.check_overlaps(&servers, |owner| !owner.from_config || entries.owners.contains_key(&owner.name)).await?;
        self.store.write_many(entries.count(), move |txn: &mut Txn| config_file::apply(txn, &entries)).await
    }

    /// Logs what the configuration file says that has no effect.
    pub async fn warn_of_unused_entries(&self, entries: &Entries) -> Result<(), Error> {
        let directory = self.directory().await?;
        let listed: Vec<_> = (directory.resource_servers.values())
            .flat_map(|server| server.owners.iter().map(move |name| (&server.id, name)))
            .filter(|(_, name)| *name != "*" && !name.starts_with(GROUP_PREFIX))
            .collect();
        let names = listed.iter().map(|(_, name)| *name).chain(entries.rules.values().map(|rule| &rule.owner));
        let names =
            Vec::from_iter(BTreeSet::from_iter(names.filter(|name| check_name("an owner", name).is_ok()).cloned()));
        let owners = self.records::<Owner>(&names).await?;
        let owners: BTreeMap<_, _> = owners.iter().map(|owner| (&owner.name, owner)).collect();
        for (id, name) in listed.iter().filter(|(_, name)| !owners.contains_key(name)) {
            tracing::warn!("resource server `{id}` lists `{name}`, who is not an owner yet");
        }
        for (rule, owner) in entries.rules.values().filter_map(|rule| Some((rule, *owners.get(&rule.owner)?))) {
            let (name, epoch) = (&rule.name, directory.epoch_of(owner));
            let stored = self.store.cached::<Rule>(&Rule::id(&owner.name, name));
            let mut items = stored.as_deref().unwrap_or(rule).items.iter();
            if owner.ended_rules.contains(name) {
                let advice = "take it out of the file, or rename it to renew it";
                tracing::warn!("rule `{name}` ended when `{}` was disabled: {advice}", owner.name);
            } else if let Some(unserved) = items.find_map(|item| directory.unserved(owner, epoch, &item.right)) {
                tracing::warn!(
                    "rule `{name}` allows `{unserved}`, which no resource server of `{}` serves",
                    owner.name
                );
            }
        }
        Ok(())
    }
}
