//! What the server answers a client (RFC 9635 §3, §6, §9).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OneOrMany, Secret, Subject};
use crate::authority::Right;
use crate::proof::BoundKey;

/// A grant response (RFC 9635 §3). A token rotation (§6.1) answers with `access_token` alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct GrantResponse {
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Continue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_token: Option<OneOrMany<AccessToken>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interact: Option<InteractResponse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    /// Stands for the request's `client` in later requests (§3.5).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<Secret>,
    /// Names an approved grant in assertions and asks. It is also the grant's id in the owner API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation_ref: Option<String>,
    /// For a child grant: a compact JWS of [`super::ReceiptClaims`], by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// While a request waits in an owner's inbox: the page where that owner, once signed in, decides it.
    #[serde(skip_serializing_if = "Option::is_none")]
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AccessToken {
    pub value: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manage: Option<Manage>,
    /// The token's key, if that is no longer the grant's (§6.1.1).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<BoundKey>,
    pub access: Vec<Right>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InteractResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_code_uri: Option<UserCodeUri>,
    /// The server's nonce for the interaction hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
