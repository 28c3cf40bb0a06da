//! Managing owners with the configuration and the database, and no credential.

use super::{Clock, Config, StartError, setup};
use crate::domain::Error;
use crate::protocol::{Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, Stopped};
use crate::service::{AdminActor, Service};

/// The operator's use cases. They work beside any number of running servers, which see each change at once.
pub struct Operator(Service);

impl Operator {
    /// Opens the database. Its entries stay those of the server's last start, even if the file has changed since.
    pub async fn open(config: &Config) -> Result<Self, StartError> {
        if config.folder.is_none() {
            setup::require_database(config)?;
        }
        setup::open(config, config.listen, Clock::system(), true).await.map(Self)
    }

    pub async fn owners(&self) -> Result<OwnerList, Error> {
        self.0.owners(AdminActor::Operator).await
    }

    pub async fn invite(&self, new: NewOwner) -> Result<Invitation, Error> {
        self.0.invite_owner(AdminActor::Operator, new).await
    }

    /// Takes away the owner's password, passkeys, API key and sessions, but for what the configuration file sets.
    pub async fn recover(&self, name: &str) -> Result<Invitation, Error> {
        self.0.recover_owner(AdminActor::Operator, name.to_owned()).await
    }

    pub async fn change(&self, name: &str, change: OwnerChange) -> Result<OwnerView, Error> {
        self.0.change_owner(AdminActor::Operator, name.to_owned(), change).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), Error> {
        self.0.remove_owner(AdminActor::Operator, name.to_owned()).await
    }

    /// Ends all the owner's grants and requests, and suspends their rules.
    pub async fn stop(&self, name: &str) -> Result<Stopped, Error> {
        self.0.stop_owner(AdminActor::Operator, name.to_owned()).await
    }

    /// Gives `write` the log of changes to owners, rules and resource servers piece by piece, then a signed checkpoint.
    pub async fn export_changes<E: From<Error>>(&self, mut write: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        let mut export = self.0.export_changes(AdminActor::Operator).await?;
        while let Some(lines) = self.0.next_audit_page(&mut export).await? {
            write(&lines)?;
        }
        Ok(())
    }

    pub async fn close(self) {
        self.0.close(false).await;
    }
}
