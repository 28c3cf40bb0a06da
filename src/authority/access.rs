//! Whole `access` arrays, whose rights share one set of limits.

use serde_json::Value;

use super::error::InvalidAccess;
use super::limits::MAX_ITEMS;
use super::read::{self, Budget};
use super::right::Right;

/// Reads a non-empty array of rights. An error names its place, as `access[0].operations…`.
pub fn parse_access(value: &Value) -> Result<Vec<Right>, InvalidAccess> {
    let mut budget = Budget::default();
    read::list_up_to(value, MAX_ITEMS, |right| Right::read(right, &mut budget))
        .map_err(|error| error.in_member("access"))
}
