//! Reading the parts of a right from JSON, with errors that name the place.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::error::InvalidAccess;
use super::limits::{MAX_CURRENCY, MAX_LIST, exceeds};
use super::pattern::Pattern;
use super::words::{listed, name};

pub(super) type Parsed<T> = Result<T, InvalidAccess>;

/// What one access array has used of its limits so far.
#[derive(Default)]
pub(super) struct Budget {
    pub(super) constraints: usize,
    pub(super) nesting: usize,
    pub(super) pattern_size: u64,
    /// Patterns by source and by whether they came from globs. A repeated one is shared, and free.
    pub(super) patterns: HashMap<(String, bool), Arc<Pattern>>,
    /// Those of the operation that is being read.
    pub(super) used_patterns: Vec<Arc<Pattern>>,
}

pub(super) fn object(value: &Value) -> Parsed<&Map<String, Value>> {
    value.as_object().ok_or_else(|| InvalidAccess::new("must be an object"))
}

pub(super) fn string(value: &Value) -> Parsed<&str> {
    value.as_str().ok_or_else(|| InvalidAccess::new("must be a string"))
}

pub(super) fn non_empty_string(value: &Value) -> Parsed<&str> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .ok_or_else(|| InvalidAccess::new("must be a string that is not empty"))
}

pub(super) fn currency(value: &Value) -> Parsed<String> {
    let text = value.as_str().filter(|text| !text.is_empty() && !exceeds(text.len(), MAX_CURRENCY));
    text.map(str::to_owned)
        .ok_or_else(|| InvalidAccess::new(format_args!("must be a string of 1 to {MAX_CURRENCY} bytes")))
}

pub(super) fn boolean(value: &Value) -> Parsed<bool> {
    value.as_bool().ok_or_else(|| InvalidAccess::new("must be true or false"))
}

/// An object with no members but the `known`.
pub(super) fn closed<'a>(value: &'a Value, known: &[&str]) -> Parsed<&'a Map<String, Value>> {
    let members = object(value)?;
    match members.keys().find(|key| !known.contains(&key.as_str())) {
        Some(unknown) => {
            let known = listed(known.iter(), "and");
            Err(InvalidAccess::new(format_args!("has the unknown member {}; it takes {known}", name(unknown))))
        }
        None => Ok(members),
    }
}

pub(super) fn optional<'a, T>(
    members: &'a Map<String, Value>,
    key: &str,
    read: impl FnOnce(&'a Value) -> Parsed<T>,
) -> Parsed<Option<T>> {
    members.get(key).map(read).transpose().map_err(|error| error.in_member(key))
}

pub(super) fn required<'a, T>(
    members: &'a Map<String, Value>,
    key: &str,
    read: impl FnOnce(&'a Value) -> Parsed<T>,
) -> Parsed<T> {
    optional(members, key, read)?.ok_or_else(|| InvalidAccess::new("is missing").in_member(key))
}

pub(super) fn list<'a, T>(value: &'a Value, read: impl FnMut(&'a Value) -> Parsed<T>) -> Parsed<Vec<T>> {
    list_up_to(value, MAX_LIST, read)
}

pub(super) fn list_up_to<'a, T>(
    value: &'a Value,
    max: usize,
    mut read: impl FnMut(&'a Value) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let elements = value.as_array().filter(|elements| !elements.is_empty() && !exceeds(elements.len(), max));
    let elements =
        elements.ok_or_else(|| InvalidAccess::new(format_args!("must be an array of 1 to {max} entries")))?;
    let read_one = |(index, element)| read(element).map_err(|error| error.in_element(index));
    elements.iter().enumerate().map(read_one).collect()
}
