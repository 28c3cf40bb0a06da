//! Whole `access` arrays, whose rights share one set of limits.

use serde::{Deserializer, de};
use serde_json::Value;

use super::error::{InvalidAccess, Widened, Wider};
use super::json;
use super::limits::{MAX_ITEMS, MAX_WORK, Work};
use super::read::{self, Budget};
use super::right::Right;

/// Reads a non-empty array of rights. An error names its place, as `access[0].operations…`.
pub fn parse_access(value: &Value) -> Result<Vec<Right>, InvalidAccess> {
    let mut budget = Budget::default();
    read::list_up_to(value, MAX_ITEMS, |right| Right::read(right, &mut budget))
        .map_err(|error| error.in_member("access"))
}

/// [`parse_access`] for `#[serde(deserialize_with)]`.
pub fn deserialize_access<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Right>, D::Error> {
    parse_access(&json::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// For each child, the index of the first parent that contains it, or the refusal that says most.
/// All the comparisons share one bound on work.
pub fn find_containers(parents: &[Right], children: &[Right]) -> Vec<Result<usize, Wider>> {
    let mut work = Work::new(MAX_WORK);
    let find = |child: &Right| {
        let mut refusal: Option<Wider> = None;
        for (index, parent) in parents.iter().enumerate() {
            match parent.contains_within(child, &mut work) {
                Ok(()) => return Ok(index),
                Err(_) if refusal.as_ref().is_some_and(Wider::is_near_miss) => {}
                Err(wider) => refusal = Some(wider),
            }
        }
        Err(refusal.unwrap_or_else(|| Wider::new(child.name(), Widened::Right)))
    };
    children.iter().map(find).collect()
}
