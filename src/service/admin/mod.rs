//! Managing owners and resource servers, by an administrator or by the operator.

mod owners;
mod servers;

use std::sync::Arc;

use super::{ActingOwner, AuditExport, Service};
use crate::domain::directory::changes::OPERATOR;
use crate::domain::directory::edit;
use crate::domain::{Cause, Directory, Edit, Error, Owner, OwnerRef, Txn};

/// Who asks for an administrative use case.
#[derive(Clone, Copy)]
pub enum AdminActor<'a> {
    /// The operator, who has the configuration and the database, and needs no credential.
    Operator,
    /// An owner, who is denied unless they are an administrator.
    Owner(&'a ActingOwner),
}

fn check_admin(record: Option<Arc<Owner>>, owner: &OwnerRef) -> Result<(), Error> {
    let admin = record.filter(|record| record.admin && record.since == owner.since);
    admin.map(drop).ok_or_else(|| Error::denied("only an administrator may do this"))
}

fn not_found(kind: &str, name: &str) -> Error {
    Error::new(Cause::NotFound, format!("there is no {kind} {name:?}"))
}

fn set_in_file(name: &str) -> Error {
    Error::conflict(format!("`{name}` stands in the server's configuration file, so change it there"))
}

impl Service {
    /// Returns the directory, if the actor may administer it.
    async fn directory_for(&self, by: AdminActor<'_>) -> Result<Arc<Directory>, Error> {
        let read = |txn: &mut Txn| {
            if let AdminActor::Owner(acting) = by {
                check_admin(txn.owner(&acting.owner), &acting.owner)?;
            }
            Ok(txn.directory())
        };
        self.store.read(read).await
    }

    /// Changes the directory. `change` gets the administrator, or `None` for the operator. They are checked under the
    /// directory's lock, so that two cannot disable each other.
    async fn administer<T: Send + 'static>(
        &self,
        by: AdminActor<'_>,
        summary: String,
        change: impl Fn(&mut Edit, Option<&OwnerRef>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (result, name) = match by {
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
        tracing::info!(by = name, "{summary}");
        self.cleanup_wakeup.notify_one();
        Ok(result)
    }

    pub async fn check_administrator(&self, acting: &ActingOwner) -> Result<(), Error> {
        self.directory_for(AdminActor::Owner(acting)).await.map(drop)
    }

    /// Exports the log of changes to owners, accounts, rules, clients and resource servers.
    pub async fn export_changes(&self, by: AdminActor<'_>) -> Result<AuditExport, Error> {
        self.directory_for(by).await?;
        self.export_change_log().await
    }
}
