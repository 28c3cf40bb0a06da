//! Managing owners with the configuration and the database, and no credential.

use super::{Clock, Config, StartError, setup};
use crate::protocol::{GnapError, Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, Stopped};
use crate::service::Service;
use crate::service::accounts::admin::Manager;

/// Works beside any number of running servers, which see each change at once.
pub struct Operator(Service);

impl Operator {
    /// The owners, resource servers and rules stay those of the server's last start, even if the file has changed.
    pub async fn open(config: &Config) -> Result<Self, StartError> {
        setup::open_beside_server(config, Clock::system()).await.map(Self)
    }

    pub async fn owners(&self) -> Result<OwnerList, GnapError> {
        self.0.owners(Manager::Operator).await
    }

    pub async fn invite(&self, new: NewOwner) -> Result<Invitation, GnapError> {
        self.0.invite_owner(Manager::Operator, new).await
    }

    /// Takes away the owner's password, passkeys, API key and sessions, but for what the configuration file sets.
    pub async fn recover(&self, name: &str) -> Result<Invitation, GnapError> {
        self.0.recover_owner(Manager::Operator, name.to_owned()).await
    }

    pub async fn change(&self, name: &str, change: OwnerChange) -> Result<OwnerView, GnapError> {
        self.0.change_owner(Manager::Operator, name.to_owned(), change).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), GnapError> {
        self.0.remove_owner(Manager::Operator, name.to_owned()).await
    }

    /// Ends all the owner's grants and requests, and suspends their rules.
    pub async fn stop(&self, name: &str) -> Result<Stopped, GnapError> {
        self.0.stop_owner(Manager::Operator, name.to_owned()).await
    }

    /// Gives `write` the log of changes to owners, rules and resource servers piece by piece, then a signed checkpoint.
    pub async fn export_changes<E: From<GnapError>>(
        &self,
        mut write: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut export = self.0.export_changes(Manager::Operator).await?;
        while let Some(lines) = self.0.next_audit_page(&mut export).await? {
            write(&lines)?;
        }
        Ok(())
    }

    pub async fn close(self) {
        // With no server running, nothing else would notice a database from before these changes.
        if self.0.store.commits() > 0
            && let Err(error) = self.0.take_pulse().await
        {
            tracing::warn!(%error, "the check for a roll-back of the database failed");
        }
        self.0.store.close().await;
    }
}
