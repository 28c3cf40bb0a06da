//! Listing, adding, changing and removing resource servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AdminActor, not_found, set_in_file};
use crate::domain::directory::GROUP_PREFIX;
use crate::domain::{Directory, Error, ResourceServer, Txn};
use crate::protocol::{Editable, ResourceServerList, ResourceServerSettings, ResourceServerView};
use crate::service::Service;

type Servers = BTreeMap<String, ResourceServer>;

fn server_view(directory: &Directory, id: &str) -> Result<ResourceServerView, Error> {
    let server = directory.resource_servers.get(id).ok_or_else(|| not_found("resource server", id))?;
    let settings = ResourceServerSettings {
        key: server.key.clone(),
        owners: server.owners.clone(),
        reserves: server.reserves,
        ceilings: server.ceilings.clone(),
        operations: server.operations.0.clone(),
        rights: server.rights.0.clone(),
    };
    Ok(ResourceServerView { id: id.to_owned(), settings, editable: server.editable() })
}

fn check_wholly_editable(servers: &Servers, id: &str) -> Result<(), Error> {
    match servers.get(id).map(ResourceServer::editable) {
        None | Some(Editable::All) => Ok(()),
        Some(Editable::Owners) => {
            Err(Error::conflict(format!("`{id}` is built in, and only its owners can be changed")))
        }
        Some(Editable::Nothing) => Err(set_in_file(id)),
    }
}

/// Checks that each listed name is an owner's. A mistyped one would otherwise wait for whoever comes to bear it.
fn check_listed(txn: &mut Txn, owners: &[String]) -> Result<(), Error> {
    let names = owners.iter().filter(|name| *name != "*" && !name.starts_with(GROUP_PREFIX));
    // All are read before any is missed, so that the store fetches them together.
    let unknown: Vec<_> = names.filter(|name| txn.owner_named(name).is_none()).collect();
    match unknown.first() {
        Some(name) => {
            Err(Error::invalid(format!("{name:?} is not an owner's name, a group such as group:staff, or *")))
        }
        None => Ok(()),
    }
}

impl Service {
    /// Changes the resource servers, unless two would then serve one operation for an owner.
    async fn change_servers(
        &self,
        by: AdminActor<'_>,
        summary: String,
        change: impl Fn(&mut Txn, &mut Servers) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<Arc<Directory>, Error> {
        self.directory_for(by).await?;
        let changed = move |txn: &mut Txn, directory: &Directory| {
            let mut servers = directory.resource_servers.clone();
            change(txn, &mut servers).map(|()| servers)
        };
        let proposed = self.store.read(|txn| {
            let directory = txn.directory();
            changed(txn, &directory)
        });
        self.check_overlaps(&proposed.await?, |_| true).await?;
        self.administer(by, summary, move |edit, _| {
            let directory = edit.directory();
            let servers = changed(edit.txn, &directory)?;
            edit.set_resource_servers(servers).map(|()| edit.directory())
        })
        .await
    }

    pub async fn resource_servers(&self, by: AdminActor<'_>) -> Result<ResourceServerList, Error> {
        let directory = self.directory_for(by).await?;
        let servers = directory.resource_servers.keys().map(|id| server_view(&directory, id));
        Ok(ResourceServerList { resource_servers: servers.collect::<Result<_, _>>()? })
    }

    pub async fn resource_server_view(&self, by: AdminActor<'_>, id: &str) -> Result<ResourceServerView, Error> {
        server_view(&*self.directory_for(by).await?, id)
    }

    /// Adds a resource server or, with `may_replace`, takes the place of the one with this id.
    pub async fn put_resource_server(
        &self,
        by: AdminActor<'_>,
        id: String,
        settings: ResourceServerSettings,
        may_replace: bool,
    ) -> Result<ResourceServerView, Error> {
        let server = ResourceServer::new(&id, settings);
        let put = move |txn: &mut Txn, servers: &mut Servers| {
            let id = &server.id;
            check_wholly_editable(servers, id)?;
            check_listed(txn, &server.owners)?;
            match servers.insert(id.clone(), server.clone()) {
                Some(_) if !may_replace => Err(Error::conflict(format!("there is already a resource server `{id}`"))),
                _ => Ok(()),
            }
        };
        server_view(&*self.change_servers(by, format!("set resource server {id:?}"), put).await?, &id)
    }

    pub async fn set_served_owners(
        &self,
        by: AdminActor<'_>,
        id: String,
        owners: Vec<String>,
    ) -> Result<ResourceServerView, Error> {
        let (summary, changed) = (format!("set the owners of resource server {id:?} to {owners:?}"), id.clone());
        let set = move |txn: &mut Txn, servers: &mut Servers| {
            check_listed(txn, &owners)?;
            let server = servers.get_mut(&changed).ok_or_else(|| not_found("resource server", &changed))?;
            server.owners.clone_from(&owners);
            if server.editable() == Editable::Nothing { Err(set_in_file(&changed)) } else { Ok(()) }
        };
        server_view(&*self.change_servers(by, summary, set).await?, &id)
    }

    pub async fn remove_resource_server(&self, by: AdminActor<'_>, id: String) -> Result<(), Error> {
        self.administer(by, format!("removed resource server {id:?}"), move |edit, _| {
            let mut servers = edit.directory().resource_servers.clone();
            check_wholly_editable(&servers, &id)?;
            servers.remove(&id).ok_or_else(|| not_found("resource server", &id))?;
            edit.set_resource_servers(servers)
        })
        .await
    }
}
