//! The owner API's challenge thresholds and front-end tokens, under `<public_url>/owner/api`.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `GET threshold` | | [`Thresholds`] |
//! | `PUT threshold` | [`Threshold`] | [`Thresholds`] |
//! | `GET front-ends` | | [`FrontEndList`] |
//! | `POST front-ends` | [`NewFrontEnd`] | [`IssuedFrontEnd`] |
//! | `DELETE front-ends/{id}` | | 204 |

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secret;

/// What is risky enough that its owner must answer a [`Challenge`] to approve it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Threshold {
    /// Names of operations or other rights. One that ends in `*` stands for all that start the same way.
    pub operations: Vec<String>,
    /// By `operation.argument`: the most, as a decimal, that one approval may let be spent without a challenge.
    pub amounts: BTreeMap<String, String>,
}

/// Both apply.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Thresholds {
    pub owner: Threshold,
    pub operator: Threshold,
}

/// A check of attention, not of identity: the prompt holds its own answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Challenge {
    pub prompt: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFrontEnd {
    pub name: String,
    /// How long the token lasts: 30 by default, and 365 at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub days: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FrontEndView {
    pub id: String,
    pub name: String,
    /// A time, as in RFC 3339.
    pub created_at: String,
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedFrontEnd {
    pub front_end: FrontEndView,
    /// Shown this once.
    pub token: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FrontEndList {
    pub front_ends: Vec<FrontEndView>,
}
