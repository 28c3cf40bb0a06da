//! Managing owners and resource servers, by an administrator or by the operator.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Service;
use super::audit::export::AuditExport;
use super::owner::ActingOwner;
use crate::domain::Txn;
use crate::domain::directory::account::{edit_account, revoke_front_end_tokens};
use crate::domain::directory::changes::OPERATOR;
use crate::domain::directory::{Directory, Edit, GROUP_PREFIX, Owner, OwnerRef, Patterns, ResourceServer, edit};
use crate::domain::error::{Cause, Error};
use crate::protocol::{
    Editable, Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, ResourceServerList, ResourceServerSettings,
    ResourceServerView, Stopped,
};

#[derive(Clone, Copy)]
pub enum AdminActor<'a> {
    /// Has the configuration and the database, and needs no credential.
    Operator,
    /// Refused unless they are an administrator.
    Owner(&'a ActingOwner),
}

/// The acting administrator, or `None` for the operator.
type Actor<'a> = Option<&'a OwnerRef>;

type Servers = BTreeMap<String, ResourceServer>;

fn check_admin(entry: Option<Arc<Owner>>, owner: &OwnerRef) -> Result<(), Error> {
    match entry {
        Some(entry) if entry.admin && entry.since == owner.since => Ok(()),
        _ => Err(Error::denied("only an administrator may do this")),
    }
}

/// So the administrator who makes a change is left standing, and the last one cannot be locked out.
fn check_not_self(actor: Actor, name: &str, verb: &str) -> Result<(), Error> {
    match actor {
        Some(actor) if actor.name == name => {
            Err(Error::conflict(format!("you cannot {verb} yourself: ask another administrator")))
        }
        _ => Ok(()),
    }
}

fn not_found(kind: &str, name: &str) -> Error {
    Error::new(Cause::NotFound, format!("there is no {kind} {name:?}"))
}

fn declared(name: &str) -> Error {
    Error::conflict(format!("`{name}` stands in the server's configuration file, so change it there"))
}

fn owner_in(edit: &mut Edit, name: &str) -> Result<Owner, Error> {
    edit.owner(name).map(Arc::unwrap_or_clone).ok_or_else(|| not_found("owner", name))
}

fn owner_view(directory: &Directory, owner: &Owner) -> OwnerView {
    OwnerView {
        name: owner.name.clone(),
        email: owner.email.clone(),
        admin: owner.admin,
        disabled: owner.disabled,
        declared: owner.declared,
        single_sign_on: owner.upstream.is_some(),
        groups: owner.groups().to_vec(),
        resource_servers: directory.serving(owner).map(|server| server.id.clone()).collect(),
    }
}

fn editable(server: &ResourceServer) -> Editable {
    match (server.built_in, server.declared) {
        (true, _) => Editable::Owners,
        (false, true) => Editable::Nothing,
        (false, false) => Editable::All,
    }
}

impl ResourceServer {
    /// One that an administrator has added.
    pub fn new(id: &str, settings: ResourceServerSettings) -> Self {
        let ResourceServerSettings { key, owners, reserves, ceilings, operations, rights } = settings;
        Self {
            id: id.to_owned(),
            key,
            owners,
            reserves,
            ceilings,
            operations: Patterns(operations),
            rights: Patterns(rights),
            proved_as: None,
            tokens: Default::default(),
            declared: false,
            built_in: false,
            listings: Default::default(),
        }
    }
}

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
    Ok(ResourceServerView { id: id.to_owned(), settings, editable: editable(server) })
}

fn check_wholly_editable(servers: &Servers, id: &str) -> Result<(), Error> {
    match servers.get(id).map(editable) {
        None | Some(Editable::All) => Ok(()),
        Some(Editable::Owners) => {
            Err(Error::conflict(format!("`{id}` is built in, and only its owners can be changed")))
        }
        Some(Editable::Nothing) => Err(declared(id)),
    }
}

/// A mistyped name would otherwise wait for whoever comes to bear it.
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
    async fn directory_for(&self, admin_actor: AdminActor<'_>) -> Result<Arc<Directory>, Error> {
        let read = |txn: &mut Txn| {
            if let AdminActor::Owner(acting) = admin_actor {
                check_admin(txn.owner(&acting.owner), &acting.owner)?;
            }
            Ok(txn.directory())
        };
        self.store.read(read).await
    }

    /// The administrator is checked under the directory's lock, so that two cannot disable each other.
    async fn manage<T: Send + 'static>(
        &self,
        admin_actor: AdminActor<'_>,
        summary: String,
        change: impl Fn(&mut Edit, Actor) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (result, by) = match admin_actor {
            AdminActor::Operator => {
                (self.store.write(move |txn| edit(txn, OPERATOR, |edit| change(edit, None))).await?, "the operator")
            }
            AdminActor::Owner(acting) => {
                let checked = move |txn: &mut Txn, owner: &OwnerRef| {
                    edit(txn, &owner.actor(), |edit| {
                        check_admin(edit.owner(&owner.name), owner)?;
                        change(edit, Some(owner))
                    })
                };
                (self.write_as_owner(acting, checked).await?, acting.name())
            }
        };
        tracing::info!(by, "{summary}");
        self.cleanup_wakeup.notify_one();
        Ok(result)
    }

    /// Changes the resource servers, unless two would then serve one operation for an owner.
    async fn manage_servers(
        &self,
        admin_actor: AdminActor<'_>,
        summary: String,
        change: impl Fn(&mut Txn, &mut Servers) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<Arc<Directory>, Error> {
        self.directory_for(admin_actor).await?;
        let changed = move |txn: &mut Txn, directory: &Directory| {
            let mut servers = directory.resource_servers.clone();
            change(txn, &mut servers).map(|()| servers)
        };
        let proposed = self.store.read(|txn| {
            let directory = txn.directory();
            changed(txn, &directory)
        });
        self.check_overlaps(&proposed.await?, |_| true).await?;
        self.manage(admin_actor, summary, move |edit, _| {
            let directory = edit.directory();
            let servers = changed(edit.txn, &directory)?;
            edit.set_resource_servers(servers).map(|()| edit.directory())
        })
        .await
    }

    pub async fn check_administrator(&self, acting: &ActingOwner) -> Result<(), Error> {
        self.directory_for(AdminActor::Owner(acting)).await.map(drop)
    }

    pub async fn owners(&self, admin_actor: AdminActor<'_>) -> Result<OwnerList, Error> {
        let directory = self.directory_for(admin_actor).await?;
        Ok(OwnerList { owners: self.all_owners().await?.iter().map(|owner| owner_view(&directory, owner)).collect() })
    }

    pub async fn owner_view(&self, admin_actor: AdminActor<'_>, name: &str) -> Result<OwnerView, Error> {
        let directory = self.directory_for(admin_actor).await?;
        let owner = self.store.read(|txn| txn.owner_named(name).ok_or_else(|| not_found("owner", name))).await?;
        Ok(owner_view(&directory, &owner))
    }

    pub async fn invite_owner(&self, admin_actor: AdminActor<'_>, new: NewOwner) -> Result<Invitation, Error> {
        self.manage(admin_actor, format!("invited owner {:?}", new.name), move |edit, _| {
            let NewOwner { name, email, admin } = new.clone();
            if edit.owner(&name).is_some() {
                let description = format!("there is already an owner `{name}`; a recovery gives them a new link");
                return Err(Error::conflict(description));
            }
            let owner = edit.add_owner(Owner { name, email, admin, ..Owner::default() })?;
            edit_account(edit.txn, &owner.account_id(), |txn, account| Ok(account.invite(txn, &owner.name)))
        })
        .await
    }

    pub async fn change_owner(
        &self,
        admin_actor: AdminActor<'_>,
        name: String,
        change: OwnerChange,
    ) -> Result<OwnerView, Error> {
        self.manage(admin_actor, format!("changed owner {name:?}"), move |edit, actor| {
            let mut owner = owner_in(edit, &name)?;
            if owner.declared && (change.email.is_some() || change.admin.is_some()) {
                return Err(declared(&name));
            }
            if change.disabled == Some(true) || change.admin == Some(false) {
                check_not_self(actor, &name, "disable or demote")?;
            }
            if let Some(email) = &change.email {
                owner.email = Some(email.clone()).filter(|email| !email.is_empty());
            }
            owner.admin = change.admin.unwrap_or(owner.admin);
            owner.disabled = change.disabled.unwrap_or(owner.disabled);
            let owner = edit.put_owner(owner)?;
            Ok(owner_view(&edit.directory(), &owner))
        })
        .await
    }

    /// Ends all the owner's grants and requests and suspends their rules, as their own stop does.
    pub async fn stop_owner(&self, admin_actor: AdminActor<'_>, name: String) -> Result<Stopped, Error> {
        self.manage(admin_actor, format!("stopped the tasks of owner {name:?}"), move |edit, _| {
            let owner = owner_in(edit, &name)?;
            edit.stop_owner(&owner);
            Ok(Stopped { suspended_rules: owner.rules.into_keys().collect() })
        })
        .await
    }

    /// Takes away the owner's password, passkeys, API key and sessions. Their grants and rules stay.
    pub async fn recover_owner(&self, admin_actor: AdminActor<'_>, name: String) -> Result<Invitation, Error> {
        self.manage(admin_actor, format!("reset the credentials of owner {name:?}"), move |edit, actor| {
            check_not_self(actor, &name, "recover")?;
            let mut owner = owner_in(edit, &name)?;
            if owner.declared && actor.is_some() {
                return Err(declared(&name));
            }
            owner.key.take_if(|_| !owner.key_declared);
            let owner = edit.put_owner(owner)?;
            edit.log("credentials_reset", format!("owner {name}"));
            revoke_front_end_tokens(edit.txn, &owner.reference());
            edit_account(edit.txn, &owner.account_id(), |txn, account| {
                account.reset();
                Ok(match account.has_password() || owner.upstream.is_some() {
                    true => Invitation { name: name.clone(), link: None, expires_at: None },
                    false => account.invite(txn, &name),
                })
            })
        })
        .await
    }

    pub async fn remove_owner(&self, admin_actor: AdminActor<'_>, name: String) -> Result<(), Error> {
        self.manage(admin_actor, format!("removed owner {name:?}"), move |edit, actor| {
            check_not_self(actor, &name, "remove")?;
            let owner = owner_in(edit, &name)?;
            if owner.declared {
                return Err(declared(&name));
            }
            edit.remove_owner(&owner);
            let mut servers = edit.directory().resource_servers.clone();
            for server in servers.values_mut().filter(|server| editable(server) != Editable::Nothing) {
                server.owners.retain(|listed| *listed != name);
            }
            edit.set_resource_servers(servers)
        })
        .await
    }

    /// The chain of changes to owners, accounts, rules, clients and resource servers.
    pub async fn export_changes(&self, admin_actor: AdminActor<'_>) -> Result<AuditExport, Error> {
        self.directory_for(admin_actor).await?;
        self.export_change_log().await
    }

    pub async fn resource_servers(&self, admin_actor: AdminActor<'_>) -> Result<ResourceServerList, Error> {
        let directory = self.directory_for(admin_actor).await?;
        let servers = directory.resource_servers.keys().map(|id| server_view(&directory, id));
        Ok(ResourceServerList { resource_servers: servers.collect::<Result<_, _>>()? })
    }

    pub async fn resource_server_view(
        &self,
        admin_actor: AdminActor<'_>,
        id: &str,
    ) -> Result<ResourceServerView, Error> {
        server_view(&*self.directory_for(admin_actor).await?, id)
    }

    /// Adds a resource server or, with `may_replace`, takes the place of the one with this id.
    pub async fn put_resource_server(
        &self,
        admin_actor: AdminActor<'_>,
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
        server_view(&*self.manage_servers(admin_actor, format!("set resource server {id:?}"), put).await?, &id)
    }

    pub async fn set_served_owners(
        &self,
        admin_actor: AdminActor<'_>,
        id: String,
        owners: Vec<String>,
    ) -> Result<ResourceServerView, Error> {
        let (summary, changed) = (format!("set the owners of resource server {id:?} to {owners:?}"), id.clone());
        let set = move |txn: &mut Txn, servers: &mut Servers| {
            check_listed(txn, &owners)?;
            let server = servers.get_mut(&changed).ok_or_else(|| not_found("resource server", &changed))?;
            server.owners.clone_from(&owners);
            if editable(server) == Editable::Nothing { Err(declared(&changed)) } else { Ok(()) }
        };
        server_view(&*self.manage_servers(admin_actor, summary, set).await?, &id)
    }

    pub async fn remove_resource_server(&self, admin_actor: AdminActor<'_>, id: String) -> Result<(), Error> {
        self.manage(admin_actor, format!("removed resource server {id:?}"), move |edit, _| {
            let mut servers = edit.directory().resource_servers.clone();
            check_wholly_editable(&servers, &id)?;
            servers.remove(&id).ok_or_else(|| not_found("resource server", &id))?;
            edit.set_resource_servers(servers)
        })
        .await
    }
}
