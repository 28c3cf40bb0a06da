//! Registering a set of rights under one reference (RFC 9767 §3.4).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use super::{RefOr, ResourceServerKey};
use crate::authority::Right;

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
