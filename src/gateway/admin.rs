//! What an operator's commands may see of a gateway.

use std::io;

use futures_util::future::join_all;
use url::Url;

use super::Gateway;
use super::connectors::mcp;
use crate::client::ResourceServer;
use crate::client::call::OperationListing;

impl Gateway {
    pub(crate) fn authorization_server(&self) -> &ResourceServer {
        &self.server
    }

    pub(crate) fn mcp_servers(&self) -> &[mcp::Server] {
        &self.catalog.mcp
    }

    /// The `base_url` of each `[[http]]`.
    pub(crate) fn services(&self) -> &[Url] {
        &self.catalog.services
    }

    /// Every operation, for a gateway that is not going to serve.
    pub(crate) async fn list_offline(&self) -> io::Result<Vec<OperationListing>> {
        let discovered = self.discover().await;
        join_all(self.catalog.mcp.iter().map(mcp::Server::close)).await;
        discovered.map(|()| self.catalog.listing_of(|_| true))
    }
}
