//! Who the owner is: what a client believes, asks and is told (RFC 9635 §2.2, §2.4, §3.4).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const SUB_ID_FORMATS: [&str; 3] = ["opaque", "iss_sub", "email"];
/// The one assertion format.
pub const ID_TOKEN_FORMAT: &str = "id_token";
pub const ID_TOKEN_TYPE: &str = "JWT";

/// A subject identifier (RFC 9493).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "format", rename_all = "snake_case")]
pub enum SubjectId {
    /// Differs for each client key. It also serves as a `user` reference.
    Opaque {
        id: String,
    },
    IssSub {
        iss: String,
        sub: String,
    },
    Email {
        email: String,
    },
    #[serde(other)]
    #[schemars(skip)]
    Unrecognized,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IdentityAssertion {
    pub format: String,
    pub value: String,
}

/// The end user whom a client expects (RFC 9635 §2.4). It proves nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct User {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub_ids: Vec<SubjectId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<IdentityAssertion>,
}

/// What a client asks to be told of the owner (RFC 9635 §2.2).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SubjectRequest {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub_id_formats: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertion_formats: Vec<String>,
    /// Whom the request is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub_ids: Vec<SubjectId>,
}

/// What a client is told of the owner (RFC 9635 §3.4).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subject {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sub_ids: Vec<SubjectId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<IdentityAssertion>,
    /// When the owner's account last changed (RFC 3339).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<String>,
}

/// The claims of an ID token (OpenID Connect Core §2).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdTokenClaims {
    /// The grant endpoint.
    pub iss: String,
    /// The `opaque` identifier.
    pub sub: String,
    /// The thumbprint of the client's key.
    pub aud: String,
    pub iat: i64,
    pub exp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
}
