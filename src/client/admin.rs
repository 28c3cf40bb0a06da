//! What only an administrator may do. Any other owner is refused with `request_denied`.

use http::Method;

use super::owner::EXPORT_TIMEOUT;
use super::{ClientError, Download, Owner, Request};
use crate::protocol::{
    Invitation, NewOwner, OwnerChange, OwnerList, OwnerView, ResourceServerList, ResourceServerSettings,
    ResourceServerView, ServedOwners, Stopped,
};

impl Owner {
    /// Every owner of the server.
    pub async fn owners(&self) -> Result<OwnerList, ClientError> {
        self.admin(Method::GET, &["owners"]).fetch().await
    }

    /// Adds an owner, and gives the link by which they choose a password.
    pub async fn invite_owner(&self, new: &NewOwner) -> Result<Invitation, ClientError> {
        self.admin(Method::POST, &["owners"]).json(new).fetch().await
    }

    pub async fn change_owner(&self, name: &str, change: &OwnerChange) -> Result<OwnerView, ClientError> {
        self.admin(Method::PATCH, &["owners", name]).json(change).fetch().await
    }

    /// Takes away an owner's password, passkeys, API key and sessions, and gives a new link.
    pub async fn recover_owner(&self, name: &str) -> Result<Invitation, ClientError> {
        self.admin(Method::POST, &["owners", name, "recovery"]).fetch().await
    }

    pub async fn remove_owner(&self, name: &str) -> Result<(), ClientError> {
        self.admin(Method::DELETE, &["owners", name]).send().await?.success().map(drop)
    }

    /// Ends all of an owner's grants and requests, and suspends their standing rules.
    pub async fn stop_owner(&self, name: &str) -> Result<Stopped, ClientError> {
        self.admin(Method::POST, &["owners", name, "stop"]).fetch().await
    }

    /// The log of changes to owners, rules and resource servers, as JSON Lines that end in a signed checkpoint.
    pub async fn changes(&self) -> Result<Download, ClientError> {
        self.admin(Method::GET, &["changes"]).timeout(EXPORT_TIMEOUT).download().await
    }

    pub async fn resource_servers(&self) -> Result<ResourceServerList, ClientError> {
        self.admin(Method::GET, &["resource-servers"]).fetch().await
    }

    /// Adds a resource server, or replaces all the settings of the one with this id.
    pub async fn put_resource_server(
        &self,
        id: &str,
        settings: &ResourceServerSettings,
    ) -> Result<ResourceServerView, ClientError> {
        self.admin(Method::PUT, &["resource-servers", id]).json(settings).fetch().await
    }

    /// Says who may grant access to a resource server. What anybody else has granted there ends.
    pub async fn set_served_owners(&self, id: &str, owners: Vec<String>) -> Result<ResourceServerView, ClientError> {
        self.admin(Method::PUT, &["resource-servers", id, "owners"]).json(&ServedOwners { owners }).fetch().await
    }

    pub async fn remove_resource_server(&self, id: &str) -> Result<(), ClientError> {
        self.admin(Method::DELETE, &["resource-servers", id]).send().await?.success().map(drop)
    }

    fn admin(&self, method: Method, route: &[&str]) -> Request<'_> {
        self.request(method, &[&["admin"], route].concat(), &[])
    }
}
