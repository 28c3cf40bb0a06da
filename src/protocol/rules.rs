//! The owner API for standing rules, under `<public_url>/owner/api`.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `GET rules` | | [`RuleList`] |
//! | `POST rules` | [`NewRule`] | [`RuleView`] |
//! | `GET rules/{name}` | | [`RuleView`] |
//! | `PATCH rules/{name}` | [`RuleChange`] | [`RuleView`] |
//! | `DELETE rules/{name}` | | 204 |
//! | `POST stop` | | [`Stopped`] |

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shapes::access;
use super::{DelegationPolicy, Usage};
use crate::authority::Right;
use crate::proof::PublicKey;

/// What becomes of a request that does not fit its rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Otherwise {
    #[default]
    Ask,
    Narrow,
    Deny,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRule {
    pub name: String,
    pub key: PublicKey,
    /// The key vouches for clients' keys, and is not a client itself.
    #[serde(default)]
    pub attestor: bool,
    #[serde(deserialize_with = "access::required")]
    pub access: Vec<Right>,
    #[serde(default)]
    pub otherwise: Otherwise,
    #[serde(default)]
    pub delegation: DelegationPolicy,
    /// 0 for no limit.
    #[serde(default)]
    pub requests_per_minute: u32,
}

/// What is left out stays as it is. A rule of the configuration file takes only `suspended`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleChange {
    /// If given, the change is refused unless the rule's access is still that of this revision.
    pub revision: Option<String>,
    #[serde(default, deserialize_with = "access::optional")]
    pub access: Option<Vec<Right>>,
    pub otherwise: Option<Otherwise>,
    pub delegation: Option<DelegationPolicy>,
    /// 0 for no limit.
    pub requests_per_minute: Option<u32>,
    pub suspended: Option<bool>,
}

impl RuleChange {
    pub fn suspended(suspended: bool) -> Self {
        Self { suspended: Some(suspended), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleView {
    pub name: String,
    /// Changes whenever `access` does.
    pub revision: String,
    pub thumbprint: String,
    pub attestor: bool,
    pub access: Vec<Right>,
    /// The positions in `access` of the items that answer an ask too, since the owner once answered one with `always`.
    pub answers_asks: Vec<usize>,
    pub otherwise: Otherwise,
    pub delegation: DelegationPolicy,
    /// 0 for no limit.
    pub requests_per_minute: u32,
    /// It stands in the server's configuration file.
    pub declared: bool,
    /// It issues nothing: its requests wait for the owner.
    pub suspended: bool,
    /// Another owner also has a rule for the key, and this one is not in force. It comes into force when its owner
    /// follows the link of one of the key's requests.
    #[serde(default)]
    pub contested: bool,
    /// Over all of its tasks.
    pub usage: Vec<Usage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleList {
    pub rules: Vec<RuleView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    /// All of the owner's rules, which stay suspended until each is resumed.
    pub suspended_rules: Vec<String>,
}
