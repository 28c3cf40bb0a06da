//! What a server tells anyone, without a signature.

use http::Method;
use url::Url;

use super::ClientError;
use super::signer::Connections;
use crate::protocol::{Discovery, Jwks};

/// What the server at this grant endpoint supports (RFC 9635 §9).
pub async fn discover(grant_endpoint: Url) -> Result<Discovery, ClientError> {
    Connections::default().unsigned(Method::OPTIONS, grant_endpoint).fetch().await
}

/// The keys that sign a server's receipts and audit checkpoints.
pub async fn fetch_jwks(jwks_uri: Url) -> Result<Jwks, ClientError> {
    Connections::default().unsigned(Method::GET, jwks_uri).fetch().await
}
