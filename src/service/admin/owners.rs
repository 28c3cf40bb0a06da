//! Listing, inviting, changing, stopping, recovering and removing owners.

use std::sync::Arc;

use super::{AdminActor, not_found, set_in_file};
use crate::domain::directory::account::{edit_account, revoke_front_end_tokens};
use crate::domain::{Directory, Edit, Error, Owner, OwnerRef};
use crate::protocol::{Editable, Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, Stopped};
use crate::service::Service;

/// Keeps an administrator from acting on themselves, so that the last one cannot be locked out.
fn check_not_self(actor: Option<&OwnerRef>, name: &str, verb: &str) -> Result<(), Error> {
    match actor {
        Some(actor) if actor.name == name => {
            Err(Error::conflict(format!("you cannot {verb} yourself: ask another administrator")))
        }
        _ => Ok(()),
    }
}

fn owner_in(edit: &mut Edit, name: &str) -> Result<Owner, Error> {
    edit.owner(name).map(Arc::unwrap_or_clone).ok_or_else(|| not_found("owner", name))
}

fn view(directory: &Directory, owner: &Owner) -> OwnerView {
    OwnerView {
        name: owner.name.clone(),
        email: owner.email.clone(),
        admin: owner.admin,
        disabled: owner.disabled,
        declared: owner.from_config,
        single_sign_on: owner.upstream.is_some(),
        groups: owner.groups().to_vec(),
        resource_servers: directory.serving(owner).map(|server| server.id.clone()).collect(),
    }
}

impl Service {
    pub async fn owners(&self, by: AdminActor<'_>) -> Result<OwnerList, Error> {
        let directory = self.directory_for(by).await?;
        Ok(OwnerList { owners: self.all_owners().await?.iter().map(|owner| view(&directory, owner)).collect() })
    }

    pub async fn owner_view(&self, by: AdminActor<'_>, name: &str) -> Result<OwnerView, Error> {
        let directory = self.directory_for(by).await?;
        let owner = self.store.read(|txn| txn.owner_named(name).ok_or_else(|| not_found("owner", name))).await?;
        Ok(view(&directory, &owner))
    }

    pub async fn invite_owner(&self, by: AdminActor<'_>, new: NewOwner) -> Result<Invitation, Error> {
        self.administer(by, format!("invited owner {:?}", new.name), move |edit, _| {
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
        by: AdminActor<'_>,
        name: String,
        change: OwnerChange,
    ) -> Result<OwnerView, Error> {
        self.administer(by, format!("changed owner {name:?}"), move |edit, actor| {
            let mut owner = owner_in(edit, &name)?;
            if owner.from_config && (change.email.is_some() || change.admin.is_some()) {
                return Err(set_in_file(&name));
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
            Ok(view(&edit.directory(), &owner))
        })
        .await
    }

    /// Ends all the owner's grants and requests and suspends their rules, as their own stop does.
    pub async fn stop_owner(&self, by: AdminActor<'_>, name: String) -> Result<Stopped, Error> {
        self.administer(by, format!("stopped the tasks of owner {name:?}"), move |edit, _| {
            let owner = owner_in(edit, &name)?;
            Ok(edit.stop_owner(&owner))
        })
        .await
    }

    /// Takes away the owner's password, passkeys, API key and sessions. Their grants and rules stay.
    pub async fn recover_owner(&self, by: AdminActor<'_>, name: String) -> Result<Invitation, Error> {
        self.administer(by, format!("reset the credentials of owner {name:?}"), move |edit, actor| {
            check_not_self(actor, &name, "recover")?;
            let mut owner = owner_in(edit, &name)?;
            if owner.from_config && actor.is_some() {
                return Err(set_in_file(&name));
            }
            owner.key.take_if(|_| !owner.key_from_config);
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

    pub async fn remove_owner(&self, by: AdminActor<'_>, name: String) -> Result<(), Error> {
        self.administer(by, format!("removed owner {name:?}"), move |edit, actor| {
            check_not_self(actor, &name, "remove")?;
            let owner = owner_in(edit, &name)?;
            if owner.from_config {
                return Err(set_in_file(&name));
            }
            edit.remove_owner(&owner);
            let mut servers = edit.directory().resource_servers.clone();
            for server in servers.values_mut().filter(|server| server.editable() != Editable::Nothing) {
                server.owners.retain(|listed| *listed != name);
            }
            edit.set_resource_servers(servers)
        })
        .await
    }
}
