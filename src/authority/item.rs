//! The `agent_operation` access type.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use time::OffsetDateTime;

use super::call::{Call, check_operation_name};
use super::ceiling::{Ceiling, Ceilings, NO_CEILINGS};
use super::constraint::Fields;
use super::error::{Denial, Denied, InvalidAccess, Widened, Wider};
use super::json;
use super::limits::{MAX_OPERATION_NAME, MAX_OPERATIONS, MAX_WORK, Work, exceeds};
use super::pattern::Pattern;
use super::read::{self, Budget, Parsed};
use super::validity::{Validity, WrittenValidity};
use super::words::{ActionDescription, Description, name, visible};

pub(super) const TYPE: &str = "agent_operation";

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "agent_operation")]
pub(super) struct Item {
    operations: Arc<Operations>,
    #[serde(skip_serializing_if = "WrittenValidity::is_unbounded")]
    validity: WrittenValidity,
    #[serde(skip_serializing_if = "Ceilings::is_empty")]
    pub(super) ceilings: Ceilings,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(transparent)]
struct Operations(BTreeMap<String, Arc<Operation>>);

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub(super) struct Operation {
    pub(super) written: Value,
    #[serde(skip)]
    pub(super) arguments: Fields,
    #[serde(skip)]
    patterns: Vec<Arc<Pattern>>,
}

impl PartialEq for Operation {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || json::same(&self.written, &other.written)
    }
}

impl Operations {
    fn read(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        let members = read::object(value)?;
        if members.is_empty() || exceeds(members.len(), MAX_OPERATIONS) {
            return Err(InvalidAccess::new(format_args!("must name 1 to {MAX_OPERATIONS} operations")));
        }
        let read_one = |(operation, written): (&String, &Value)| {
            let arguments = check_operation_name(operation).and_then(|()| Fields::read(written, budget));
            let arguments = arguments.map_err(|error| error.in_member(operation))?;
            let patterns = std::mem::take(&mut budget.used_patterns);
            Ok((operation.clone(), Arc::new(Operation { written: written.clone(), arguments, patterns })))
        };
        members.iter().map(read_one).collect::<Parsed<_>>().map(Self)
    }

    /// Each dot at which `key` divides into an operation and one of its arguments.
    fn argument_dots<'a>(&'a self, key: &'a str) -> impl Iterator<Item = usize> {
        let dots = key.match_indices('.').map(|(dot, _)| dot).take_while(|&dot| !exceeds(dot, MAX_OPERATION_NAME));
        dots.filter(move |&dot| {
            let operation = key.get(..dot).and_then(|operation| self.0.get(operation));
            operation.zip(key.get(dot + 1..)).is_some_and(|(operation, argument)| operation.arguments.names(argument))
        })
    }

    fn get(&self, ceiling: &Ceiling) -> Parsed<&Operation> {
        let operation = self.0.get(ceiling.operation()).map(Arc::as_ref);
        operation.ok_or_else(|| {
            InvalidAccess::new(format_args!("{} is not among this item's operations", name(ceiling.operation())))
        })
    }

    /// Whether an item with these operations may state the ceiling as its own.
    fn check_stated(&self, ceiling: &Ceiling) -> Parsed<()> {
        let arguments = &self.get(ceiling)?.arguments;
        if self.argument_dots(ceiling.key()).count() + usize::from(self.0.contains_key(ceiling.key())) > 1 {
            return Err(InvalidAccess::new("this key can be read in two ways: put the operations in separate items"));
        }
        match (ceiling.argument(), ceiling.currency()) {
            (Some(argument), _) if !arguments.names(argument) => {
                Err(InvalidAccess::new(format_args!("{} is not among the operation's arguments", name(argument))))
            }
            (Some(argument), Some(currency)) if !arguments.pins_currency(argument, currency) => {
                Err(InvalidAccess::new(format_args!(
                    "the operation must pin the currency {}, by the argument's range or by a required exact argument named currency",
                    name(currency)
                )))
            }
            _ => Ok(()),
        }
    }

    fn read_ceilings(&self, value: &Value) -> Parsed<Ceilings> {
        // `Ceiling::cost` checks argument and currency on every call, so the mark waives nothing at run time.
        let check = |ceiling: &Ceiling| {
            if ceiling.inherited { self.get(ceiling).map(drop) } else { self.check_stated(ceiling) }
        };
        Ceilings::read(value, |key| self.argument_dots(key).next(), check)
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.validity() == other.validity() && self.ceilings == other.ceilings && self.operations == other.operations
    }
}

impl Item {
    pub(super) fn read(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        let members = read::closed(value, &["type", "operations", "validity", "ceilings"])?;
        let operations = read::required(members, "operations", |value| Operations::read(value, budget))?;
        let validity = read::optional(members, "validity", WrittenValidity::read)?.unwrap_or_default();
        let ceilings =
            read::optional(members, "ceilings", |value| operations.read_ceilings(value))?.unwrap_or_default();
        Ok(Self { operations: Arc::new(operations), validity, ceilings })
    }

    pub(super) fn operations(&self) -> impl ExactSizeIterator<Item = &str> {
        self.operations.0.keys().map(String::as_str)
    }

    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    pub(super) fn patterns(&self) -> impl Iterator<Item = &Arc<Pattern>> {
        self.operations.0.values().flat_map(|operation| &operation.patterns)
    }

    pub(super) fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.0.get(name).map(Arc::as_ref)
    }

    pub(super) fn validity(&self) -> Validity {
        self.validity.get()
    }

    pub(super) fn covers(&self, call: &Call, now: OffsetDateTime) -> Result<(), Denial> {
        let deny = |reason| Denial::new(&call.operation, reason);
        let operation = self.operation(&call.operation).ok_or_else(|| deny(Denied::Operation))?;
        if !self.validity().includes(now) {
            return Err(deny(Denied::Time(self.validity().describe().unwrap_or_default())));
        }
        let mut work = Work::new(MAX_WORK);
        let checked = operation.arguments.check(&call.arguments, &mut work);
        if work.exhausted() {
            return Err(deny(Denied::TooCostly));
        }
        checked.map_err(|fault| deny(Denied::Argument(fault)))
    }

    pub(super) fn permits(&self, child: &Self, work: &mut Work) -> Result<(), Wider> {
        for (name, inner) in &child.operations.0 {
            let outer = self.operations.0.get(name).ok_or_else(|| Wider::new(name, Widened::Operation))?;
            if outer == inner {
                continue;
            }
            let compared = outer.arguments.compare(&inner.arguments, work);
            if work.exhausted() {
                return Err(Wider::new(name, Widened::TooCostly));
            }
            compared.map_err(|fault| Wider::new(name, Widened::Argument(fault)))?;
        }
        Ok(())
    }

    pub(super) fn contains(&self, child: &Self, work: &mut Work) -> Result<(), Wider> {
        self.permits(child, work)?;
        if !self.validity().contains(child.validity()) {
            return Err(Wider::new(TYPE, Widened::Validity(self.validity().describe().unwrap_or_default())));
        }
        self.ceilings.contains(&child.ceilings)
    }

    /// The item with only the `kept` of its operations.
    pub(super) fn restrict(&self, kept: &[&str]) -> Self {
        let operations =
            kept.iter().filter_map(|&name| Some((name.to_owned(), Arc::clone(self.operations.0.get(name)?))));
        self.derive(Arc::new(Operations(operations.collect())), Validity::default(), &NO_CEILINGS)
    }

    pub(super) fn under(&self, validity: Validity, ceilings: &Ceilings) -> Self {
        self.derive(Arc::clone(&self.operations), validity, ceilings)
    }

    fn derive(&self, operations: Arc<Operations>, validity: Validity, ceilings: &Ceilings) -> Self {
        let names = operations.0.keys().map(String::as_str);
        let ceilings = self.ceilings.under(ceilings, names, |ceiling| operations.check_stated(ceiling).is_ok());
        Self { operations, validity: self.validity.under(validity), ceilings }
    }

    pub(super) fn describe(&self) -> Description {
        let action = |(name, operation): (&String, &Arc<Operation>)| ActionDescription {
            name: visible(name).into_owned(),
            arguments: operation.arguments.describe_each(),
            ceilings: self.ceilings.on(name).map(Ceiling::describe).collect(),
        };
        Description { actions: self.operations.0.iter().map(action).collect(), validity: self.validity().describe() }
    }
}
