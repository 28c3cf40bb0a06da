//! Reading the directory, and applying the configuration file to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Service;
use super::owner::ActingOwner;
use crate::domain::Txn;
use crate::domain::directory::config_file::{self, Entries};
use crate::domain::directory::{Directory, Overlaps, Owner, ResourceServer};
use crate::domain::error::{Cause, Error};
use crate::domain::txn::Record;

const PAGE: usize = 500;

pub(super) fn no_longer_an_owner() -> Error {
    Error::new(Cause::Unauthenticated, "your account was removed or disabled")
}

impl Service {
    pub async fn directory(&self) -> Result<Arc<Directory>, Error> {
        self.store.read(|txn| Ok(txn.directory())).await
    }

    pub async fn own_record(&self, acting: &ActingOwner) -> Result<Arc<Owner>, Error> {
        self.store.read(|txn| txn.owner(&acting.owner).ok_or_else(no_longer_an_owner)).await
    }

    /// The readable records among those with these ids.
    pub async fn records<R: Record>(&self, ids: &[String]) -> Result<Vec<Arc<R>>, Error> {
        let mut records = Vec::new();
        for page in ids.chunks(PAGE) {
            records.extend(self.store.read(|txn| Ok::<_, Error>(txn.find_each(page, |txn, id| txn.get(id)))).await?);
        }
        Ok(records)
    }

    /// Every owner, by name. Only an administrator's or the operator's work may need this.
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

    /// Refuses resource servers of which two would serve one operation for an owner. It looks through the owners only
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

    /// Makes the declared entries those of the configuration file. Entries made at run time stay.
    pub async fn apply_config(&self, entries: Arc<Entries>) -> Result<(), Error> {
        let servers = entries.resource_servers_over(&*self.directory().await?);
        self.check_overlaps(&servers, |owner| !owner.declared || entries.owners.contains_key(&owner.name)).await?;
        self.store.write_many(entries.count(), move |txn: &mut Txn| config_file::apply(txn, &entries)).await
    }
}
