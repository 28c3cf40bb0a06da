//! What an operator's commands may see of a gateway.

use std::any::Any;
use std::io;
use std::path::Path;

use super::connectors::mcp;
use super::{Config, Gateway};
use crate::client::ResourceServer;
use crate::client::call::OperationListing;
use crate::files::{self, FileError};

/// The MCP servers of a gateway's configuration, without the rest of it.
pub(crate) fn read_mcp_servers(file: &Path) -> Result<Vec<mcp::Server>, FileError> {
    let Config { mcp, .. } = files::read_toml(file)?;
    mcp::load_servers(mcp, file, &Default::default()).map_err(|cause| FileError::new(file, cause))
}

impl Gateway {
    pub(crate) fn authorization_server(&self) -> &ResourceServer {
        &self.server
    }

    pub(crate) fn mcp_servers(&self) -> impl Iterator<Item = &mcp::Server> {
        self.pipeline.catalog.sources.iter().filter_map(|source| (source.as_ref() as &dyn Any).downcast_ref())
    }

    /// The `base_url` of each `[[http]]`.
    pub(crate) fn services(&self) -> &[url::Url] {
        &self.pipeline.catalog.services
    }

    /// Lists every operation of a gateway that is not going to serve.
    pub(crate) async fn list_offline(&self) -> io::Result<Vec<OperationListing>> {
        let discovered = self.discover().await;
        self.close_sources().await;
        discovered.map(|()| self.pipeline.catalog.listing_of(|_| true))
    }
}
