//! Text that `Debug` does not show.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A token value, or anything else that must stay out of logs.
#[derive(Clone, Serialize, Deserialize, JsonSchema, derive_more::Debug)]
#[serde(transparent)]
#[debug("Secret(..)")]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}
