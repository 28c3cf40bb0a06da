//! `wildcard`, `exact`, `one_of` and `not_one_of`.

use std::fmt;

use serde_json::Value;

use super::{Constraint, Kind, Source};
use crate::authority::error::InvalidAccess;
use crate::authority::json::{self, Type, literal};
use crate::authority::limits::Work;
use crate::authority::number::Number;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::listed;

#[derive(Debug, derive_more::Display)]
#[display("anything")]
pub(super) struct Wildcard;

impl Wildcard {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        if *source.body != Value::Bool(true) {
            return Err(InvalidAccess::new("must be true; to forbid an argument, leave it out"));
        }
        Ok(Constraint::new(Self))
    }
}

impl Kind for Wildcard {
    fn allows(&self, _: &Value, _: &mut Work) -> bool {
        true
    }
}

/// A sorted set of values. `exact` is a set of one.
#[derive(Debug, derive_more::Display)]
#[display("{} {}", if values.len() == 1 { "exactly" } else { "one of" }, self.listed("or"))]
pub(super) struct OneOf {
    values: Vec<Value>,
    /// The steps that one search takes at most.
    search_steps: usize,
}

fn scalar(value: &Value) -> Parsed<Value> {
    match value {
        Value::Array(_) | Value::Object(_) => Err(InvalidAccess::new("must be a string, a number, a boolean or null")),
        scalar => Ok(scalar.clone()),
    }
}

impl OneOf {
    pub(super) fn new(mut values: Vec<Value>) -> Self {
        values.sort_by(json::order);
        values.dedup_by(|a, b| json::same(a, b));
        // Comparing strings stops within the shorter one, which the caller has paid for.
        let heaviest = values.iter().filter(|value| !value.is_string()).map(json::weight).max().unwrap_or(1);
        let search_steps = heaviest * (1 + values.len().max(1).ilog2() as usize);
        Self { values, search_steps }
    }

    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        Ok(Constraint::new(Self::new(read::list(source.body, scalar)?)))
    }

    pub(super) fn read_exact(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        Ok(Constraint::new(Self::new(vec![source.body.clone()])))
    }

    pub(super) fn listed(&self, conjunction: &'static str) -> impl fmt::Display {
        listed(self.values.iter().map(literal), conjunction)
    }
}

impl Kind for OneOf {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        work.spend(self.search_steps)
            && match self.values.as_slice() {
                [only] => json::same(only, value),
                values => values.binary_search_by(|listed| json::order(listed, value)).is_ok(),
            }
    }

    fn candidates(&self) -> Option<&[Value]> {
        Some(&self.values)
    }
}

/// Any value of one type but those listed. One type, since a tool may well read `"1"` or `[1]` as the excluded `1`.
#[derive(Debug)]
pub(super) struct NotOneOf {
    excluded: OneOf,
    of_type: Type,
}

impl NotOneOf {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let values = read::list(source.body, scalar)?;
        let of_type = values.first().map(Type::of).filter(|&first| values.iter().all(|value| Type::of(value) == first));
        let of_type = of_type.ok_or_else(|| InvalidAccess::new("must list values of one JSON type"))?;
        if !values.iter().all(is_comparable) {
            return Err(InvalidAccess::new("lists a number whose exponent is too large to compare"));
        }
        Ok(Constraint::new(Self { excluded: OneOf::new(values), of_type }))
    }
}

fn is_comparable(value: &Value) -> bool {
    !value.is_number() || Number::from_value(value).is_some()
}

impl Kind for NotOneOf {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        Type::of(value) == self.of_type && is_comparable(value) && !self.excluded.allows(value, work)
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        child.0.only_type() == Some(self.of_type)
            && self.excluded.values.iter().all(|value| !child.allows(value, work) && !work.exhausted())
    }

    fn only_type(&self) -> Option<Type> {
        Some(self.of_type)
    }
}

impl fmt::Display for NotOneOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.of_type {
            Type::String => "any text",
            Type::Number => "any number",
            Type::Boolean => "a boolean",
            _ => "null",
        };
        write!(f, "{what} except {}", self.excluded.listed("and"))
    }
}
