//! Access objects of any other `type` (RFC 9635 §8).

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::error::{InvalidAccess, Widened, Wider};
use super::json::{self, literal};
use super::read::{self, Parsed};
use super::words::{ActionDescription, ArgumentDescription, listed, visible};

/// The common members that list what is allowed, so that fewer entries allow less.
const LISTS: [&str; 4] = ["actions", "locations", "datatypes", "privileges"];

#[derive(Debug)]
pub(super) struct Typed {
    pub(super) name: String,
    pub(super) written: Value,
    lists: BTreeMap<&'static str, BTreeSet<String>>,
}

impl PartialEq for Typed {
    fn eq(&self, other: &Self) -> bool {
        json::same(&self.written, &other.written)
    }
}

fn strings(value: &Value) -> Parsed<BTreeSet<String>> {
    let entries =
        value.as_array().and_then(|entries| entries.iter().map(|entry| entry.as_str().map(str::to_owned)).collect());
    entries.ok_or_else(|| InvalidAccess::new("must be an array of strings"))
}

impl Typed {
    pub(super) fn read(name: &str, value: &Value) -> Parsed<Self> {
        let members = read::object(value)?;
        read::optional(members, "identifier", read::string)?;
        let mut lists = BTreeMap::new();
        for key in LISTS {
            lists.extend(read::optional(members, key, strings)?.map(|entries| (key, entries)));
        }
        Ok(Self { name: name.to_owned(), written: value.clone(), lists })
    }

    fn members(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.written.as_object().into_iter().flatten()
    }

    pub(super) fn contains(&self, child: &Self) -> Result<(), Wider> {
        if self.name != child.name {
            return Err(Wider::new(&child.name, Widened::Right));
        }
        // An API may read a missing member or an empty list as "all of them".
        let fits = |key: &str| match (self.lists.get(key), child.lists.get(key)) {
            (Some(outer), Some(inner)) => inner.is_subset(outer) && inner.is_empty() == outer.is_empty(),
            _ => {
                self.written.get(key).zip(child.written.get(key)).is_some_and(|(outer, inner)| json::same(outer, inner))
            }
        };
        match self.members().chain(child.members()).find(|(key, _)| !fits(key)) {
            Some((key, _)) => Err(Wider::new(&child.name, Widened::Member(key.clone()))),
            None => Ok(()),
        }
    }

    pub(super) fn describe(&self) -> ActionDescription {
        let describe_one = |(key, value): (&String, &Value)| ArgumentDescription {
            name: visible(key).into_owned(),
            limit: match value.as_array() {
                Some(entries) if LISTS.contains(&key.as_str()) && !entries.is_empty() => {
                    listed(entries.iter().map(literal), "and").to_string()
                }
                _ => literal(value).to_string(),
            },
            unconstrained: false,
            optional: false,
        };
        let mut arguments: Vec<_> = self.members().filter(|(key, _)| *key != "type").map(describe_one).collect();
        arguments.sort_by(|a, b| a.name.cmp(&b.name));
        ActionDescription { name: visible(&self.name).into_owned(), arguments, ceilings: Vec::new() }
    }
}
