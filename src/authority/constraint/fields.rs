//! `fields`, and an operation's arguments: a closed set of names, each with a constraint.

use std::fmt;

use serde_json::{Map, Value};

use super::range::Range;
use super::values::OneOf;
use super::{COMPARISON, Constraint, Kind, PathArgument, PathFinder, Source, Step};
use crate::authority::error::{Fault, InvalidAccess, Problem};
use crate::authority::json;
use crate::authority::limits::Work;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::{ArgumentDescription, quoted, visible};

/// Enough to see through any ordinary way of writing a currency.
const CURRENCY_WORK: u64 = 1_000;

#[derive(Debug)]
pub(in crate::authority) struct Fields {
    /// Sorted by name.
    fields: Vec<Field>,
    required: usize,
}

#[derive(Debug)]
struct Field {
    name: String,
    constraint: Constraint,
    optional: bool,
}

impl Field {
    fn read(name: &str, value: &Value, budget: &mut Budget) -> Parsed<Self> {
        let constraint = Constraint::read_on_field(value, budget)?;
        let optional = read::optional(read::object(value)?, "optional", read::boolean)?;
        if constraint.is_wildcard() && optional == Some(false) {
            return Err(InvalidAccess::new("a wildcard can always be left out, so it cannot have optional false"));
        }
        Ok(Self { name: name.to_owned(), optional: optional.unwrap_or(constraint.is_wildcard()), constraint })
    }

    fn missing(&self) -> Fault {
        Fault::new(Problem::Missing(self.constraint.clone())).in_field(&self.name)
    }
}

impl Fields {
    fn new(fields: Vec<Field>) -> Self {
        Self { required: fields.iter().filter(|field| !field.optional).count(), fields }
    }

    /// Fields that are all required. The names must be in sorted order.
    pub(super) fn required<const N: usize>(fields: [(&str, Constraint); N]) -> Self {
        Self::new(fields.map(|(name, constraint)| Field { name: name.to_owned(), constraint, optional: false }).into())
    }

    pub(in crate::authority) fn read(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        let members = json::sorted(read::object(value)?).into_iter();
        let fields =
            members.map(|(name, value)| Field::read(name, value, budget).map_err(|error| error.in_member(name)));
        fields.collect::<Parsed<_>>().map(Self::new)
    }

    pub(super) fn read_nested(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        Self::read(source.body, budget).map(Constraint::new)
    }

    fn get(&self, name: &str) -> Option<&Field> {
        self.fields.get(self.fields.binary_search_by(|field| field.name.as_str().cmp(name)).ok()?)
    }

    pub(in crate::authority) fn names(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Fails on the first required field that is not `present`.
    fn require(&self, work: &mut Work, present: impl Fn(&str) -> bool) -> Result<(), Fault> {
        work.spend(self.fields.len());
        self.fields
            .iter()
            .find(|field| !field.optional && !present(&field.name))
            .map_or(Ok(()), |field| Err(field.missing()))
    }

    pub(in crate::authority) fn check(&self, members: &Map<String, Value>, work: &mut Work) -> Result<(), Fault> {
        let mut required = 0;
        for (name, value) in members {
            let field = self.get(name).ok_or_else(|| Fault::new(Problem::NotNamed).in_field(name))?;
            field.constraint.check(value, work).map_err(|fault| fault.in_field(name))?;
            required += usize::from(!field.optional);
        }
        if required == self.required { Ok(()) } else { self.require(work, |name| members.contains_key(name)) }
    }

    /// The containment law, with the field that breaks it.
    pub(in crate::authority) fn compare(&self, child: &Self, work: &mut Work) -> Result<(), Fault> {
        for inner in &child.fields {
            let fault = |problem| Fault::new(problem).in_field(&inner.name);
            let outer = self.get(&inner.name).ok_or_else(|| fault(Problem::NotNamed))?;
            if !outer.constraint.contains(&inner.constraint, work) {
                return Err(fault(Problem::Outside(outer.constraint.clone())));
            }
        }
        self.require(work, |name| child.get(name).is_some_and(|inner| !inner.optional))
    }

    /// Whether the `amount` of every allowed call is in `currency`.
    pub(in crate::authority) fn pins_currency(&self, amount: &str, currency: &str) -> bool {
        let within = |field: Option<&Field>, outer: Constraint| {
            let mut work = Work::guaranteed(CURRENCY_WORK);
            field.is_some_and(|field| outer.contains(&field.constraint, &mut work)) && !work.exhausted()
        };
        let amount = self.get(amount);
        let in_other_currency =
            amount.and_then(|field| field.constraint.as_kind::<Range>()).is_some_and(Range::has_currency);
        within(amount, Constraint::new(Range::any_amount_of(currency)))
            || !in_other_currency
                && within(
                    self.get("currency").filter(|field| !field.optional),
                    Constraint::new(OneOf::new(vec![currency.into()])),
                )
    }

    pub(in crate::authority) fn path_arguments(&self) -> Vec<PathArgument> {
        let mut finder = PathFinder::default();
        self.find_paths(&mut finder);
        finder.finish()
    }

    pub(in crate::authority) fn describe_each(&self) -> Vec<ArgumentDescription> {
        let describe = |field: &Field| ArgumentDescription {
            name: visible(&field.name).into_owned(),
            limit: field.constraint.to_string(),
            unconstrained: field.constraint.is_wildcard(),
            optional: field.optional,
        };
        self.fields.iter().map(describe).collect()
    }
}

impl Kind for Fields {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        Kind::check(self, value, work).is_ok()
    }

    fn check(&self, value: &Value, work: &mut Work) -> Result<(), Option<Fault>> {
        // A fault allocates its path, which is worth a few comparisons.
        Self::check(self, value.as_object().ok_or(None)?, work)
            .map_err(|fault| work.spend(4 * COMPARISON).then_some(fault))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        if !work.spend(4 * COMPARISON) {
            return false;
        }
        let money = child.as_kind::<Range>().and_then(Range::money_fields);
        child.as_kind::<Self>().or(money.as_ref()).is_some_and(|child| self.compare(child, work).is_ok())
    }

    fn find_paths(&self, finder: &mut PathFinder) {
        self.fields.iter().for_each(|field| finder.descend(Step::Field(field.name.clone()), &field.constraint));
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.fields.is_empty() {
            return f.write_str("an empty object");
        }
        f.write_str("an object with only these fields: {")?;
        for (index, field) in self.fields.iter().enumerate() {
            let separator = if index == 0 { "" } else { "; " };
            let optional = if field.optional { ", if present," } else { "" };
            write!(f, "{separator}{}{optional} is {}", quoted(&field.name), field.constraint)?;
        }
        f.write_str("}")
    }
}
