//! What the server answers a client (RFC 9635 §3, §6, §9).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OneOrMany, Secret, Subject};
use crate::authority::Right;
use crate::proof::BoundKey;

/// A grant response (RFC 9635 §3). A token rotation (§6.1) answers with `access_token` alone.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GrantResponse {
    #[serde(rename = "continue")]
    pub continuation: Option<Continue>,
    pub access_token: Option<OneOrMany<AccessToken>>,
    pub interact: Option<InteractResponse>,
    pub subject: Option<Subject>,
    /// Stands for the request's `client` in later requests (§3.5).
    pub instance_id: Option<Secret>,
    /// Names an approved grant in assertions and asks. It is also the grant's id in the owner API.
    pub delegation_ref: Option<String>,
    /// For a child grant: a compact JWS of [`super::ReceiptClaims`], by the server.
    pub receipt: Option<String>,
    /// While a request waits in an owner's inbox: the page where that owner, once signed in, decides it.
    pub approval_uri: Option<String>,
}

/// What a client continues its grant with (RFC 9635 §3.1).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Continue {
    pub uri: String,
    pub access_token: TokenValue,
    /// Seconds before the next poll.
    #[serde(default = "default_wait")]
    pub wait: u32,
}

fn default_wait() -> u32 {
    5
}

/// A continuation or management token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenValue {
    pub value: Secret,
}

/// An issued access token (RFC 9635 §3.2.1).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AccessToken {
    pub value: Secret,
    pub label: Option<String>,
    pub manage: Option<Manage>,
    /// The token's key, if that is no longer the grant's (§6.1.1).
    pub key: Option<BoundKey>,
    pub access: Vec<Right>,
    pub expires_in: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Manage {
    pub uri: String,
    pub access_token: TokenValue,
}

/// How the client sends an owner to its request (RFC 9635 §3.3).
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InteractResponse {
    pub redirect: Option<String>,
    pub app: Option<String>,
    pub user_code: Option<String>,
    pub user_code_uri: Option<UserCodeUri>,
    /// The server's nonce for the interaction hash.
    pub finish: Option<String>,
    pub expires_in: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UserCodeUri {
    pub code: String,
    pub uri: String,
}

/// The answer to `OPTIONS` on the grant endpoint (RFC 9635 §9).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Discovery {
    pub grant_request_endpoint: String,
    pub interaction_start_modes_supported: Vec<String>,
    pub interaction_finish_methods_supported: Vec<String>,
    pub key_proofs_supported: Vec<String>,
    pub sub_id_formats_supported: Vec<String>,
    pub assertion_formats_supported: Vec<String>,
    pub key_rotation_supported: bool,
    pub jwks_uri: String,
}
