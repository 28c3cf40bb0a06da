//! Discovery, introspection and the registration of resource sets, for resource servers (RFC 9767 §3).

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use super::{RefOr, Secret};
use crate::authority::{Right, Window};
use crate::proof::{BoundKey, StatedKey};

/// Where [`ResourceDiscovery`] is served, on the grant endpoint's origin.
pub const RESOURCE_DISCOVERY_PATH: &str = "/.well-known/gnap-as-rs";

/// Discovery for resource servers (RFC 9767 §3.1), with the endpoints that agnap adds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResourceDiscovery {
    pub grant_request_endpoint: String,
    pub introspection_endpoint: String,
    pub resource_registration_endpoint: Option<String>,
    pub reservation_endpoint: String,
    /// Takes several reservations at once.
    pub batch_reservation_endpoint: Option<String>,
    pub settlement_endpoint: String,
    /// Takes [`DescribeOperations`].
    pub operations_endpoint: String,
    pub jwks_uri: String,
    #[serde(default)]
    pub key_proofs_supported: Vec<String>,
    #[serde(default)]
    pub token_formats_supported: Vec<String>,
}

/// A resource server that names itself by its key (RFC 9767 §3.2).
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResourceServerKey {
    pub key: RefOr<StatedKey>,
}

/// An introspection request (RFC 9767 §3.3). Unknown members are refused, since a token may not be called active on a
/// request half understood.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Introspect {
    pub resource_server: RefOr<ResourceServerKey>,
    pub access_token: Secret,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    #[serde(default, deserialize_with = "access::optional", skip_serializing_if = "Option::is_none")]
    pub access: Option<Vec<Right>>,
}

/// The answer for a token that is active. For any other, the answer is `{"active": false}`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ActiveToken {
    pub active: bool,
    /// The token's rights that the asking resource server serves.
    pub access: Vec<Right>,
    /// A bearer token has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<BoundKey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    pub iss: String,
    pub aud: String,
    /// The owner's name.
    pub sub: String,
    pub iat: i64,
    pub exp: i64,
    pub root_grant: String,
    /// For each ceiling that binds the token, the least room left anywhere above it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remaining: Vec<Usage>,
}

/// How much of one ceiling is spent. Amounts are decimal strings.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// The position, in the `access` beside it, of the item that the ceiling binds.
    pub item: usize,
    /// `operation` for calls, `operation.argument` for an amount.
    pub key: String,
    pub per: Option<Window>,
    pub currency: Option<String>,
    #[schemars(with = "String")]
    pub limit: Decimal,
    #[schemars(with = "String")]
    pub used: Decimal,
    #[schemars(with = "String")]
    pub left: Decimal,
}

/// A resource server's own words for its operations, for consent pages. It replaces what the server said before.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DescribeOperations {
    pub resource_server: RefOr<ResourceServerKey>,
    pub operations: Vec<OperationInfo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationInfo {
    pub name: String,
    /// Such as "Post a comment". At most 200 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RegisterSet {
    pub resource_server: RefOr<ResourceServerKey>,
    #[serde(deserialize_with = "access::required")]
    pub access: Vec<Right>,
    /// The first that the server can issue is used for tokens that are requested by this set's reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_formats_supported: Option<Vec<String>>,
    /// Every token introspects, so this changes nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub token_introspection_required: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RegisteredSet {
    /// A string right that stands for the set.
    pub resource_reference: String,
    pub instance_id: Option<String>,
    pub introspection_endpoint: Option<String>,
}
