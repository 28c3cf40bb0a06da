//! Managing owners and resource servers, by an administrator or by the operator.

use std::sync::Arc;

use super::Service;
use super::accounts::{Account, edit_account};
use super::directory::{locked_directory, revise};
use super::front_ends::revoke_front_ends;
use super::owner::ActingOwner;
use crate::grant::Txn;
use crate::grant::directory::{Directory, Entries, GROUP_PREFIX, Owner, OwnerRef, Patterns, ResourceServer};
use crate::protocol::{
    Editable, ErrorCode, GnapError, Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, ResourceServerList,
    ResourceServerSettings, ResourceServerView,
};

#[derive(Clone, Copy)]
pub enum Manager<'a> {
    /// Has the configuration and the database, and needs no credential.
    Operator,
    /// Refused unless they are an administrator.
    Owner(&'a ActingOwner),
}

/// The acting administrator, or `None` for the operator.
type Actor<'a> = Option<&'a OwnerRef>;

fn check_admin(entries: &Entries, owner: &OwnerRef) -> Result<(), GnapError> {
    match entries.owners.get(&owner.name) {
        Some(entry) if entry.admin && entry.since == owner.since => Ok(()),
        _ => Err(GnapError::request_denied("only an administrator may do this")),
    }
}

/// So the administrator who makes a change is left standing, and the last one cannot be locked out.
fn check_not_self(actor: Actor, name: &str, verb: &str) -> Result<(), GnapError> {
    match actor {
        Some(actor) if actor.name == name => {
            Err(GnapError::conflict(format!("you cannot {verb} yourself: ask another administrator")))
        }
        _ => Ok(()),
    }
}

fn not_found(kind: &str, name: &str) -> GnapError {
    GnapError::new(ErrorCode::NotFound, format!("there is no {kind} {name:?}"))
}

fn declared(name: &str) -> GnapError {
    GnapError::conflict(format!("`{name}` stands in the server's configuration file, so change it there"))
}

fn owner_in<'a>(entries: &'a mut Entries, name: &str) -> Result<&'a mut Owner, GnapError> {
    entries.owners.get_mut(name).ok_or_else(|| not_found("owner", name))
}

fn owner_view(directory: &Directory, name: &str) -> Result<OwnerView, GnapError> {
    let owner = directory.owners.get(name).ok_or_else(|| not_found("owner", name))?;
    let serving = directory.resource_servers.iter().filter(|(_, server)| server.seats.contains_key(name));
    Ok(OwnerView {
        name: name.to_owned(),
        email: owner.email.clone(),
        admin: owner.admin,
        disabled: owner.disabled,
        declared: owner.declared,
        single_sign_on: owner.upstream.is_some(),
        groups: owner.groups().to_vec(),
        resource_servers: serving.map(|(id, _)| id.clone()).collect(),
    })
}

fn editable(server: &ResourceServer) -> Editable {
    match (server.built_in, server.declared) {
        (true, _) => Editable::Owners,
        (false, true) => Editable::Nothing,
        (false, false) => Editable::All,
    }
}

impl From<ResourceServerSettings> for ResourceServer {
    /// One that an administrator has added.
    fn from(settings: ResourceServerSettings) -> Self {
        let ResourceServerSettings { key, owners, reserves, ceilings, operations, rights } = settings;
        Self {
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
            seats: Default::default(),
        }
    }
}

fn server_view(directory: &Directory, id: &str) -> Result<ResourceServerView, GnapError> {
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

fn check_wholly_editable(entries: &Entries, id: &str) -> Result<(), GnapError> {
    match entries.resource_servers.get(id).map(editable) {
        None | Some(Editable::All) => Ok(()),
        Some(Editable::Owners) => {
            Err(GnapError::conflict(format!("`{id}` is built in, and only its owners can be changed")))
        }
        Some(Editable::Nothing) => Err(declared(id)),
    }
}

/// A mistyped name would otherwise wait for whoever comes to bear it.
fn check_listed(entries: &Entries, owners: &[String]) -> Result<(), GnapError> {
    let is_known =
        |name: &&String| *name == "*" || name.starts_with(GROUP_PREFIX) || entries.owners.contains_key(*name);
    match owners.iter().find(|name| !is_known(name)) {
        Some(name) => Err(GnapError::invalid_request(format!(
            "{name:?} is not an owner's name, a group such as group:staff, or *"
        ))),
        None => Ok(()),
    }
}

impl Service {
    async fn directory_for(&self, manager: Manager<'_>) -> Result<Arc<Directory>, GnapError> {
        let directory = self.directory().await?;
        if let Manager::Owner(acting) = manager {
            check_admin(&directory, &acting.owner)?;
        }
        Ok(directory)
    }

    /// The administrator is checked under the directory's lock, so that two cannot disable each other.
    async fn manage<T: Send + 'static>(
        &self,
        manager: Manager<'_>,
        change: String,
        decide: impl Fn(&mut Txn, Actor) -> Result<T, GnapError> + Send + 'static,
    ) -> Result<T, GnapError> {
        let (result, by) = match manager {
            Manager::Operator => (self.store.write(move |txn| decide(txn, None)).await?, "the operator"),
            Manager::Owner(acting) => {
                let checked = move |txn: &mut Txn, owner: &OwnerRef| {
                    check_admin(&locked_directory(txn), owner)?;
                    decide(txn, Some(owner))
                };
                (self.write_as_owner(acting, checked).await?, acting.name())
            }
        };
        tracing::info!(by, "{change}");
        self.chores.notify_one();
        Ok(result)
    }

    pub async fn check_administrator(&self, acting: &ActingOwner) -> Result<(), GnapError> {
        self.directory_for(Manager::Owner(acting)).await.map(drop)
    }

    pub async fn owners(&self, manager: Manager<'_>) -> Result<OwnerList, GnapError> {
        let directory = self.directory_for(manager).await?;
        let owners = directory.owners.keys().map(|name| owner_view(&directory, name));
        Ok(OwnerList { owners: owners.collect::<Result<_, _>>()? })
    }

    pub async fn owner_view(&self, manager: Manager<'_>, name: &str) -> Result<OwnerView, GnapError> {
        owner_view(&*self.directory_for(manager).await?, name)
    }

    pub async fn invite_owner(&self, manager: Manager<'_>, new: NewOwner) -> Result<Invitation, GnapError> {
        self.manage(manager, format!("invited {new:?}"), move |txn, _| {
            let name = &new.name;
            let directory = revise(txn, |entries| {
                if entries.owners.contains_key(name) {
                    return Err(GnapError::conflict(format!(
                        "there is already an owner `{name}`; a recovery gives them a new link"
                    )));
                }
                entries.add_owner(name, Owner { email: new.email.clone(), admin: new.admin, ..Owner::default() });
                Ok(())
            })?;
            let owner = directory.owners.get(name).ok_or_else(|| not_found("owner", name))?;
            edit_account(txn, &Account::id(name, owner), |txn, account| Ok(account.invite(txn, name)))
        })
        .await
    }

    pub async fn change_owner(
        &self,
        manager: Manager<'_>,
        name: String,
        change: OwnerChange,
    ) -> Result<OwnerView, GnapError> {
        self.manage(manager, format!("changed owner {name:?}: {change:?}"), move |txn, actor| {
            let directory = revise(txn, |entries| {
                let owner = owner_in(entries, &name)?;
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
                Ok(())
            })?;
            owner_view(&directory, &name)
        })
        .await
    }

    /// Takes away the owner's password, passkeys, API key and sessions. Their grants and rules stay.
    pub async fn recover_owner(&self, manager: Manager<'_>, name: String) -> Result<Invitation, GnapError> {
        self.manage(manager, format!("reset the credentials of owner {name:?}"), move |txn, actor| {
            check_not_self(actor, &name, "recover")?;
            let directory = revise(txn, |entries| {
                let owner = owner_in(entries, &name)?;
                if owner.declared && actor.is_some() {
                    return Err(declared(&name));
                }
                owner.key.take_if(|_| !owner.key_declared);
                Ok(())
            })?;
            let owner = directory.owners.get(&name).ok_or_else(|| not_found("owner", &name))?;
            revoke_front_ends(txn, &OwnerRef { name: name.clone(), since: owner.since });
            edit_account(txn, &Account::id(&name, owner), |txn, account| {
                account.reset();
                Ok(match account.has_password() || owner.upstream.is_some() {
                    true => Invitation { name: name.clone(), link: None, expires_at: None },
                    false => account.invite(txn, &name),
                })
            })
        })
        .await
    }

    pub async fn remove_owner(&self, manager: Manager<'_>, name: String) -> Result<(), GnapError> {
        self.manage(manager, format!("removed owner {name:?}"), move |txn, actor| {
            check_not_self(actor, &name, "remove")?;
            let mut account_id = String::new();
            revise(txn, |entries| {
                let owner = entries.owners.remove(&name).ok_or_else(|| not_found("owner", &name))?;
                account_id = Account::id(&name, &owner);
                entries.rules.retain(|_, rule| rule.owner != name);
                for server in
                    entries.resource_servers.values_mut().filter(|server| editable(server) != Editable::Nothing)
                {
                    server.owners.retain(|listed| *listed != name);
                }
                if owner.declared { Err(declared(&name)) } else { Ok(()) }
            })?;
            if txn.get::<Account>(&account_id).is_some() {
                txn.delete::<Account>(&account_id);
            }
            Ok(())
        })
        .await
    }

    pub async fn resource_servers(&self, manager: Manager<'_>) -> Result<ResourceServerList, GnapError> {
        let directory = self.directory_for(manager).await?;
        let servers = directory.resource_servers.keys().map(|id| server_view(&directory, id));
        Ok(ResourceServerList { resource_servers: servers.collect::<Result<_, _>>()? })
    }

    pub async fn resource_server_view(&self, manager: Manager<'_>, id: &str) -> Result<ResourceServerView, GnapError> {
        server_view(&*self.directory_for(manager).await?, id)
    }

    /// Adds a resource server or, with `may_replace`, takes the place of the one with this id.
    pub async fn put_resource_server(
        &self,
        manager: Manager<'_>,
        id: String,
        settings: ResourceServerSettings,
        may_replace: bool,
    ) -> Result<ResourceServerView, GnapError> {
        let server = ResourceServer::from(settings);
        self.manage(manager, format!("set resource server {id:?}"), move |txn, _| {
            let directory = revise(txn, |entries| {
                check_wholly_editable(entries, &id)?;
                check_listed(entries, &server.owners)?;
                match entries.resource_servers.insert(id.clone(), server.clone()) {
                    Some(_) if !may_replace => {
                        Err(GnapError::conflict(format!("there is already a resource server `{id}`")))
                    }
                    _ => Ok(()),
                }
            })?;
            server_view(&directory, &id)
        })
        .await
    }

    pub async fn set_served_owners(
        &self,
        manager: Manager<'_>,
        id: String,
        owners: Vec<String>,
    ) -> Result<ResourceServerView, GnapError> {
        self.manage(manager, format!("set the owners of resource server {id:?} to {owners:?}"), move |txn, _| {
            let directory = revise(txn, |entries| {
                check_listed(entries, &owners)?;
                let server = entries.resource_servers.get_mut(&id).ok_or_else(|| not_found("resource server", &id))?;
                server.owners.clone_from(&owners);
                if editable(server) == Editable::Nothing { Err(declared(&id)) } else { Ok(()) }
            })?;
            server_view(&directory, &id)
        })
        .await
    }

    pub async fn remove_resource_server(&self, manager: Manager<'_>, id: String) -> Result<(), GnapError> {
        self.manage(manager, format!("removed resource server {id:?}"), move |txn, _| {
            revise(txn, |entries| {
                check_wholly_editable(entries, &id)?;
                entries.resource_servers.remove(&id).map(drop).ok_or_else(|| not_found("resource server", &id))
            })
            .map(drop)
        })
        .await
    }
}
