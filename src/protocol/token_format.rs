//! Access tokens that a resource server can read by itself (RFC 9767 §2).

use serde::{Deserialize, Serialize};

use super::{Jwks, Timestamp};
use crate::authority::Right;
use crate::proof::BoundKey;

pub const ACCESS_TOKEN_TYPE: &str = "agnap-at+jwt";
/// The one flag that a client may ask for (RFC 9635 §2.1.1).
pub const BEARER_FLAG: &str = "bearer";

/// Names from the GNAP Token Formats registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TokenFormat {
    JwtSigned,
    /// A `jwt-signed` token inside a JWE for the resource server.
    JwtEncrypted,
}

impl TokenFormat {
    pub const ALL: [Self; 2] = [Self::JwtSigned, Self::JwtEncrypted];

    pub fn name(self) -> &'static str {
        match self {
            Self::JwtSigned => "jwt-signed",
            Self::JwtEncrypted => "jwt-encrypted",
        }
    }
}

/// The claims of an access token that is a JWT (RFC 9767 §2.1).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccessTokenClaims {
    /// The grant endpoint.
    pub iss: String,
    /// The resource server's id.
    pub aud: String,
    /// The owner's name if the token is encrypted. If the client can read it, an id for the owner at `aud`.
    pub sub: String,
    /// The thumbprint of the grant's key.
    pub client_id: String,
    pub grant: String,
    pub jti: String,
    pub iat: i64,
    pub exp: i64,
    pub access: Vec<Right>,
    /// The token's key, with its proof method. A bearer token has none.
    pub key: Option<BoundKey>,
    pub cnf: Option<Confirmation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

/// The key that a JWT is bound to (RFC 7800 §3.1).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confirmation {
    /// The key's thumbprint (RFC 9449 §6.1).
    pub jkt: String,
}

impl AccessTokenClaims {
    /// Validates a `jwt-signed` token offline, which cannot see a revocation. The caller must still verify the
    /// request's proof against `key`.
    pub fn verify(token: &str, keys: &Jwks, grant_endpoint: &str, audience: &str, now: Timestamp) -> Option<Self> {
        keys.verify(token, ACCESS_TOKEN_TYPE).filter(|claims: &Self| {
            claims.iss == grant_endpoint && claims.aud == audience && now < Timestamp::from_seconds(claims.exp)
        })
    }
}

/// A token's `flags` (RFC 9635 §3.2.1).
pub fn token_flags(is_bearer: bool) -> Vec<String> {
    is_bearer.then(|| BEARER_FLAG.to_owned()).into_iter().collect()
}
