//! A resource server at the grant endpoint (RFC 9767 §4).

use crate::domain::error::{Cause, Error};
use crate::domain::grant::request::RequestKind;
use crate::domain::token::derivation::{Derivation, not_active};
use crate::domain::token::introspection::{TokenRef, VerifiedResourceServer};
use crate::proof::VerifiedKey;
use crate::protocol::{Client, GrantRequest, RefOr, Secret};
use crate::service::Service;

impl Service {
    /// A resource server may name itself in `client` by its id.
    pub(crate) async fn name_deriving_server(&self, request: &mut GrantRequest) -> Result<(), Error> {
        if let (Some(RefOr::Reference(id)), Some(_)) = (&request.client, &request.existing_access_token)
            && let Some(server) = self.directory().await?.resource_servers.get(id)
        {
            let key = RefOr::Value(server.key_by_reference().into());
            request.client = Some(RefOr::Value(Client { key, display: None }));
        }
        Ok(())
    }

    pub(crate) async fn derived_standing(&self, proof: &VerifiedKey, existing: &Secret) -> Result<RequestKind, Error> {
        let directory = self.directory().await?;
        let server = directory.resource_servers.values().find(|server| server.key == *proof.key().key());
        let id = server.map(|server| server.id.clone()).ok_or_else(|| {
            Error::new(Cause::Unauthenticated, "only a resource server, with its own key, derives a token")
        })?;
        let existing = TokenRef::new(existing.expose());
        let parent = existing.grant.clone().ok_or_else(not_active)?;
        Ok(RequestKind::Derived {
            parent,
            derivation: Derivation { caller: VerifiedResourceServer { id, proof: proof.clone() }, existing },
        })
    }
}
