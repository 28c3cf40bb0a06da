//! The elements of an `access` array (RFC 9635 §8).

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value, json};
use time::OffsetDateTime;

use super::call::Call;
use super::ceiling::{Ceilings, NO_CEILINGS};
use super::constraint::PathArgument;
use super::error::{Denial, Denied, InvalidAccess, Widened, Wider};
use super::item::{self, Item};
use super::json as strict;
use super::limits::{MAX_ITEMS, MAX_RIGHT_DEPTH, MAX_WORK, Work};
use super::read::{self, Budget, Parsed};
use super::typed::Typed;
use super::validity::Validity;
use super::words::{ActionDescription, Description, visible};

/// A string reference, an `agent_operation` item, or an object of another type. Cheap to clone.
#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("{}", json!(self))]
pub struct Right(Form);

#[derive(Clone, PartialEq)]
enum Form {
    Reference(Arc<str>),
    Operations(Arc<Item>),
    Typed(Arc<Typed>),
}

/// Reads a non-empty array of rights, under one set of limits. An error names its place, as `access[0].operations…`.
pub fn parse_access(value: &Value) -> Result<Vec<Right>, InvalidAccess> {
    let mut budget = Budget::default();
    read::list_up_to(value, MAX_ITEMS, |right| Right::read(right, &mut budget))
        .map_err(|error| error.in_member("access"))
}

impl Right {
    pub fn from_json(value: &Value) -> Result<Self, InvalidAccess> {
        Self::read(value, &mut Budget::default())
    }

    fn read(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        strict::check(value, 0, MAX_RIGHT_DEPTH).map_err(InvalidAccess::new)?;
        let form = match value {
            Value::String(_) => Form::Reference(read::non_empty_string(value)?.into()),
            Value::Object(members) => match read::required(members, "type", read::non_empty_string)? {
                item::TYPE => Form::Operations(Arc::new(Item::read(value, budget)?)),
                other => Form::Typed(Arc::new(Typed::read(other, value)?)),
            },
            _ => return Err(InvalidAccess::new("an access right is a string, or an object with a type")),
        };
        Ok(Self(form))
    }

    /// The narrowest item that covers this very call, once, until `not_after`.
    pub fn for_one_call(call: &Call, not_after: OffsetDateTime) -> Result<Self, InvalidAccess> {
        let mut arguments = Map::new();
        for (name, value) in &call.arguments {
            // Cloning recurses, so the depth is checked first.
            strict::check(value, 0, MAX_RIGHT_DEPTH).map_err(|error| InvalidAccess::new(error).in_member(name))?;
            arguments.insert(name.clone(), object_of("exact", value.clone()));
        }
        let mut written = Map::new();
        written.insert("type".to_owned(), item::TYPE.into());
        written.insert("operations".to_owned(), object_of(&call.operation, arguments.into()));
        written.insert("ceilings".to_owned(), object_of(&call.operation, json!({"calls": 1})));
        let validity = Validity { not_before: None, not_after: Some(not_after) };
        Ok(Self::from_json(&written.into())?.under(validity, &NO_CEILINGS))
    }

    fn item(&self) -> Option<&Item> {
        match &self.0 {
            Form::Operations(item) => Some(item),
            _ => None,
        }
    }

    fn from_item(item: Item) -> Self {
        Self(Form::Operations(Arc::new(item)))
    }

    pub fn as_reference(&self) -> Option<&str> {
        match &self.0 {
            Form::Reference(reference) => Some(reference),
            _ => None,
        }
    }

    /// The string itself, or the object's `type`.
    pub fn name(&self) -> &str {
        match &self.0 {
            Form::Reference(reference) => reference,
            Form::Operations(_) => item::TYPE,
            Form::Typed(typed) => &typed.name,
        }
    }

    /// Whether this is an `agent_operation` item.
    pub fn is_operation(&self) -> bool {
        self.item().is_some()
    }

    /// The operations that it names, in sorted order.
    pub fn operations(&self) -> impl Iterator<Item = &str> {
        self.item().into_iter().flat_map(Item::operations)
    }

    /// Its operations or, for another right, its name: one for each action of its description.
    #[cfg(feature = "server")]
    pub(crate) fn action_names(&self) -> impl Iterator<Item = &str> {
        self.operations().chain((!self.is_operation()).then(|| self.name()))
    }

    pub fn names_operation(&self, operation: &str) -> bool {
        self.item().is_some_and(|item| item.operation(operation).is_some())
    }

    /// An operation's constraints by argument, as they were written.
    #[cfg(any(feature = "gateway", feature = "server"))]
    pub(crate) fn written_constraints(&self, operation: &str) -> Option<&Map<String, Value>> {
        self.item()?.operation(operation)?.written.as_object()
    }

    /// The item with only the operations to `keep`, and their ceilings. `None` when no operation is
    /// left, which is always so for other rights.
    pub fn restrict(&self, keep: impl Fn(&str) -> bool) -> Option<Self> {
        let item = self.item()?;
        let kept: Vec<_> = item.operations().filter(|operation| keep(operation)).collect();
        match kept.len() {
            0 => None,
            count if count == item.operations().len() => Some(self.clone()),
            _ => Some(Self::from_item(item.restrict(&kept))),
        }
    }

    /// One right for each action of its description: each operation as an item of its own, or else itself.
    pub fn actions(&self) -> Vec<Self> {
        let alone = |item: &Item| item.operations().map(|name| Self::from_item(item.restrict(&[name]))).collect();
        self.item().map_or_else(|| vec![self.clone()], alone)
    }

    /// Checks the operation, the arguments and the time. Ceilings are the ledger's to check.
    pub fn covers(&self, call: &Call, now: OffsetDateTime) -> Result<(), Denial> {
        match self.item() {
            Some(item) => item.covers(call, now),
            None => Err(Denial::new(&call.operation, Denied::Operation)),
        }
    }

    /// Succeeds only if this right covers every call that `child` covers. A bound or a ceiling that
    /// the child leaves out fits, because the child inherits it: see [`Right::under`].
    pub fn contains(&self, child: &Self) -> Result<(), Wider> {
        match (&self.0, &child.0) {
            (Form::Operations(outer), Form::Operations(inner)) => outer.contains(inner, &mut Work::new(MAX_WORK)),
            (Form::Typed(outer), Form::Typed(inner)) => outer.contains(inner),
            (Form::Reference(outer), Form::Reference(inner)) if outer == inner => Ok(()),
            _ => Err(match child.operations().next() {
                Some(operation) => Wider::new(operation, Widened::Operation),
                None => Wider::new(child.name(), Widened::Right),
            }),
        }
    }

    /// [`Right::contains`], ignoring validity and ceilings.
    pub fn permits(&self, child: &Self) -> bool {
        match self.item().zip(child.item()) {
            Some((outer, inner)) => outer.permits(inner, &mut Work::new(MAX_WORK)).is_ok(),
            None => self.contains(child).is_ok(),
        }
    }

    pub fn validity(&self) -> Validity {
        self.item().map(Item::validity).unwrap_or_default()
    }

    pub fn ceilings(&self) -> &Ceilings {
        self.item().map_or(&NO_CEILINGS, |item| &item.ceilings)
    }

    /// The item with what it inherits: the tighter of each bound, and the lower of each ceiling on
    /// its operations. Other rights come back unchanged.
    pub fn under(&self, validity: Validity, ceilings: &Ceilings) -> Self {
        match self.item() {
            Some(item) if validity != Validity::default() || !ceilings.is_empty() => {
                Self::from_item(item.under(validity, ceilings))
            }
            _ => self.clone(),
        }
    }

    /// The places in a call of `operation` that stand under a `path_in`. That constraint is lexical,
    /// so a resource server resolves relative paths and links there before the check.
    pub fn path_arguments(&self, operation: &str) -> Vec<PathArgument> {
        let operation = self.item().and_then(|item| item.operation(operation));
        operation.map(|operation| operation.arguments.path_arguments()).unwrap_or_default()
    }

    /// The memory that the regexes and globs of these rights can come to hold. A shared one counts once.
    #[cfg(feature = "server")]
    pub(crate) fn pattern_bytes<'a>(rights: impl Iterator<Item = &'a Self>) -> usize {
        let mut seen = std::collections::BTreeSet::new();
        let patterns = rights.filter_map(Self::item).flat_map(Item::patterns);
        patterns.filter(|pattern| seen.insert(Arc::as_ptr(pattern))).map(|pattern| pattern.bytes_in_use()).sum()
    }

    pub fn describe(&self) -> Description {
        let action = match &self.0 {
            Form::Operations(item) => return item.describe(),
            Form::Typed(typed) => typed.describe(),
            Form::Reference(reference) => {
                ActionDescription { name: visible(reference).into_owned(), arguments: Vec::new(), ceilings: Vec::new() }
            }
        };
        Description { actions: vec![action], validity: None }
    }
}

fn object_of(key: &str, value: Value) -> Value {
    Value::Object(Map::from_iter([(key.to_owned(), value)]))
}

impl Serialize for Right {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Form::Reference(reference) => reference.serialize(serializer),
            Form::Operations(item) => item.serialize(serializer),
            Form::Typed(typed) => typed.written.serialize(serializer),
        }
    }
}

/// Each right gets the limits of a whole array. For an array from outside, use [`parse_access`].
impl<'de> Deserialize<'de> for Right {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&strict::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use super::*;

    #[test]
    fn each_distinct_pattern_weighs_once() {
        let weight = |first: Value, second: Value| {
            let item = json!({"type": item::TYPE, "operations": {"a": {"x": first}, "b": {"x": second}}});
            let right = Right::from_json(&item).expect("the item is valid");
            let last = right.restrict(|name| name == "b");
            (Right::pattern_bytes([&right, &right].into_iter()), Right::pattern_bytes(last.iter()))
        };
        assert_eq!(weight(json!({"exact": "a"}), json!({"exact": "b"})), (0, 0));
        let (one, last) = weight(json!({"regex": "a+"}), json!({"regex": "a+"}));
        assert!(one > 100_000 && last == one);
        assert_eq!(weight(json!({"regex": "a+"}), json!({"regex": "b+"})), (2 * one, one));
    }
}
