//! Pramana, verification: what the server has signed, for the owner to inspect. It gates nothing.
//!
//! These are agnap's own JWS, and not Pramana's ClaimAttestation.

use serde_json::json;

use crate::domain::{Error, GrantId};
use crate::protocol::GrantView;
use crate::server::agui::wire::{self, Event};
use crate::server::gnap::JWKS_ROUTE;
use crate::service::{ActingOwner, Service};

pub const URI: &str = "https://ravikiran438.github.io/pramana-attestation/v1";
const MAX_CHILD_RECEIPTS: usize = 20;

/// Returns the receipts of a grant and its newest children, and a checkpoint of its task's log.
pub async fn activities(service: &Service, acting: &ActingOwner, view: &GrantView) -> Result<Vec<Event>, Error> {
    let activity = |id: &str, kind: &str, claims, jws: &str| {
        let content = json!({"jws": jws, "claims": claims, "jwks_uri": service.settings.public_url.join(JWKS_ROUTE)});
        let metadata = wire::governance(URI, kind, json!({}));
        wire::activity(&format!("{kind}.{id}"), &format!("agnap.{kind}"), content, metadata)
    };
    let grants = [view].into_iter().chain(view.children.iter().flatten().take(MAX_CHILD_RECEIPTS));
    let ids: Vec<_> = grants.filter_map(|grant| GrantId::parse(&grant.id)).collect();
    let receipts = service.receipts(acting, &ids).await?;
    let (checkpoint, jws) = service.checkpoint(acting, &view.id).await?;
    let receipts = receipts.iter().map(|(claims, jws)| activity(&claims.child_ref, "receipt", json!(claims), jws));
    Ok(receipts.chain([activity(&view.root, "checkpoint", json!(checkpoint), &jws)]).collect())
}
