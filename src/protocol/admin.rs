//! The administrators' part of the owner API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secret;
use crate::authority::Ceilings;
use crate::proof::PublicKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OwnerView {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    pub admin: bool,
    pub disabled: bool,
    /// Stands in the configuration file, so it can only be disabled and enabled.
    pub declared: bool,
    /// Signs in through the OpenID Connect provider.
    pub single_sign_on: bool,
    pub groups: Vec<String>,
    /// Those that this owner may grant access to.
    pub resource_servers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OwnerList {
    pub owners: Vec<OwnerView>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOwner {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    #[serde(default)]
    pub admin: bool,
}

/// What is left out stays as it is.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnerChange {
    /// Empty to remove the address.
    pub email: Option<String>,
    pub admin: Option<bool>,
    /// Disabling ends the owner's grants, rules and sessions for good.
    pub disabled: Option<bool>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Invitation {
    pub name: String,
    /// Lets the owner choose a password, once. Missing if a provider or a `password_file` signs them in.
    pub link: Option<Secret>,
    pub expires_at: Option<String>,
}

/// A `[[resource_server]]` table, with its key inline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceServerSettings {
    pub key: PublicKey,
    pub owners: Vec<String>,
    #[serde(default)]
    pub reserves: bool,
    #[serde(default)]
    pub ceilings: Ceilings,
    #[serde(default)]
    pub operations: Vec<String>,
    #[serde(default)]
    pub rights: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceServerView {
    pub id: String,
    pub settings: ResourceServerSettings,
    pub editable: Editable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Editable {
    All,
    /// `local`, the resource server of a server without a configuration file.
    Owners,
    /// It stands in the configuration file.
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResourceServerList {
    pub resource_servers: Vec<ResourceServerView>,
}

/// Who may grant access to a resource server: names, `group:…`, or `*`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServedOwners {
    pub owners: Vec<String>,
}
