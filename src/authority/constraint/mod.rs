//! Constraints on one value. A kind is one type that implements [`Kind`], and one row of [`KINDS`].

mod arrays;
mod cidr;
mod domain;
mod fields;
mod logic;
mod path;
mod range;
mod text;
mod values;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

pub(super) use fields::Fields;
use path::PathFinder;
pub use path::{PathArgument, Step};

use super::error::{Fault, InvalidAccess, Problem};
use super::json::Type;
use super::limits::{MAX_CONSTRAINTS, MAX_NESTING, Work, exceeds};
use super::read::{self, Budget, Parsed};
use super::words::{listed, name};

/// The steps charged for one comparison of two constraints, or of two entries of their lists.
const COMPARISON: usize = 8;

/// A constraint as it is written.
struct Source<'a> {
    /// The value of the member that names the kind.
    body: &'a Value,
    members: &'a Map<String, Value>,
}

type Reader = fn(&Source<'_>, &mut Budget) -> Parsed<Constraint>;

/// Each kind's name, the other members that it takes, and its reader.
const KINDS: [(&str, &[&str], Reader); 17] = [
    ("wildcard", &[], values::Wildcard::read),
    ("exact", &[], values::OneOf::read_exact),
    ("one_of", &[], values::OneOf::read),
    ("not_one_of", &[], values::NotOneOf::read),
    ("range", &[], range::Range::read),
    ("contains", &[], arrays::Contains::read),
    ("subset", &[], arrays::Each::read_subset),
    ("prefix_in", &[], text::PrefixIn::read),
    ("domain_in", &[], domain::DomainIn::read),
    ("path_in", &["except"], path::PathIn::read),
    ("cidr_in", &[], cidr::CidrIn::read),
    ("regex", &[], text::Regex::read),
    ("max_length", &[], text::MaxLength::read),
    ("fields", &[], Fields::read_nested),
    ("each", &[], arrays::Each::read),
    ("all", &[], logic::All::read),
    ("any", &[], logic::AnyOf::read),
];

/// One kind of constraint. Its `Display` completes the sentence "the argument must be …".
trait Kind: Any + fmt::Debug + fmt::Display + Send + Sync {
    /// Must answer alike for values that are the same, such as `1` and `1.0`.
    fn allows(&self, value: &Value, work: &mut Work) -> bool;

    /// True only if this allows every value that `child` allows. [`Constraint::contains`] has already
    /// dealt with a child that lists its values or is an `any`, and tries the parts of an `all` afterwards.
    fn contains(&self, _child: &Constraint, _work: &mut Work) -> bool {
        false
    }

    /// Like `allows`, for kinds that can point at the part of the value that fails.
    fn check(&self, value: &Value, work: &mut Work) -> Result<(), Option<Fault>> {
        if self.allows(value, work) { Ok(()) } else { Err(None) }
    }

    /// A list that holds every value that this allows, and perhaps others.
    fn candidates(&self) -> Option<&[Value]> {
        None
    }

    /// The type of every value that this allows.
    fn only_type(&self) -> Option<Type> {
        None
    }

    /// Two or more constraints that together allow just what this does.
    fn alternatives(&self, _work: &mut Work) -> Option<Vec<Constraint>> {
        None
    }

    fn find_paths(&self, _finder: &mut PathFinder) {}
}

#[derive(Clone, Debug, derive_more::Display)]
pub(super) struct Constraint(Arc<dyn Kind>);

impl Constraint {
    fn new(kind: impl Kind) -> Self {
        Self(Arc::new(kind))
    }

    /// Reads one that stands on an argument or a field. The caller reads its `optional`.
    fn read_on_field(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        budget.constraints += 1;
        if exceeds(budget.constraints, MAX_CONSTRAINTS) {
            return Err(InvalidAccess::new(format_args!(
                "an access array holds at most {MAX_CONSTRAINTS} constraints"
            )));
        }
        if exceeds(budget.nesting + 1, MAX_NESTING) {
            return Err(InvalidAccess::new(format_args!("constraints are nested more than {MAX_NESTING} deep")));
        }
        let members = value
            .as_object()
            .ok_or_else(|| InvalidAccess::new("must be a constraint, such as {\"exact\": \"text\"}"))?;
        let named = members.iter().find_map(|(key, body)| Some((KINDS.iter().find(|(kind, ..)| kind == key)?, body)));
        let Some((&(kind, companions, read), body)) = named else {
            let found = members.keys().find(|key| *key != "optional");
            let found = found.map_or_else(
                || "names no kind of constraint".to_owned(),
                |key| format!("{} is not a kind of constraint", name(key)),
            );
            return Err(InvalidAccess::new(format_args!(
                "{found}; use {}",
                listed(KINDS.iter().map(|(kind, ..)| kind), "or")
            )));
        };
        if let Some(extra) =
            members.keys().find(|key| *key != kind && *key != "optional" && !companions.contains(&key.as_str()))
        {
            return Err(InvalidAccess::new(format_args!(
                "{} cannot stand beside {kind}: a constraint has one kind, and all combines several",
                name(extra)
            )));
        }
        budget.nesting += 1;
        let constraint = read(&Source { body, members }, budget);
        budget.nesting -= 1;
        constraint.map_err(|error| if companions.is_empty() { error.in_member(kind) } else { error })
    }

    /// Reads one inside `all`, `any` or `each`, where there is nothing to leave out.
    fn read_inner(value: &Value, budget: &mut Budget) -> Parsed<Self> {
        let constraint = Self::read_on_field(value, budget)?;
        if constraint.is_wildcard() || read::object(value)?.contains_key("optional") {
            return Err(InvalidAccess::new(
                "wildcard and optional stand directly on an argument or a field, never inside all, any or each",
            ));
        }
        Ok(constraint)
    }

    fn as_kind<K: Kind>(&self) -> Option<&K> {
        (self.0.as_ref() as &dyn Any).downcast_ref()
    }

    fn is_wildcard(&self) -> bool {
        self.as_kind::<values::Wildcard>().is_some()
    }

    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        work.spend(steps_to_scan(value)) && self.0.allows(value, work)
    }

    fn check(&self, value: &Value, work: &mut Work) -> Result<(), Fault> {
        let checked = if work.spend(steps_to_scan(value)) { self.0.check(value, work) } else { Err(None) };
        checked.map_err(|inner| inner.unwrap_or_else(|| Fault::new(Problem::Outside(self.clone()))))
    }

    /// The containment law. The answer means nothing once `work` is exhausted.
    fn contains(&self, child: &Self, work: &mut Work) -> bool {
        if !work.spend(COMPARISON) {
            return false;
        }
        if self.is_wildcard() {
            return true;
        }
        if let Some(candidates) = child.0.candidates() {
            return candidates
                .iter()
                .all(|value| self.allows(value, work) || !(child.allows(value, work) || work.exhausted()));
        }
        if let Some(logic::AnyOf(options)) = child.as_kind() {
            return options.iter().all(|option| self.contains(option, work));
        }
        self.0.contains(child, work) || child.parts().iter().any(|part| self.contains(part, work))
    }

    /// The parts of an `all`, and nothing for other kinds.
    fn parts(&self) -> &[Self] {
        self.as_kind::<logic::All>().map_or(&[], |all| &all.parts)
    }

    /// The constraints of one kind that every allowed value satisfies.
    fn conjuncts<K: Kind>(&self) -> impl Iterator<Item = &K> {
        std::iter::once(self).chain(self.parts()).filter_map(Self::as_kind)
    }
}

fn steps_to_scan(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len() / 8,
        Value::Number(number) => number.as_str().len() / 4,
        _ => 0,
    }
}

/// A list of entries as one constraint for each.
fn one_each<T, K: Kind>(
    entries: &[T],
    bytes: fn(&T) -> usize,
    work: &mut Work,
    single: impl Fn(&T) -> K,
) -> Option<Vec<Constraint>> {
    let copy = |entry| work.spend(4 * COMPARISON + bytes(entry) / 8).then(|| Constraint::new(single(entry)));
    (entries.len() > 1).then(|| entries.iter().map(copy).collect())?
}

/// Sorted texts of which none starts with another, so that one binary search finds a text's prefix.
#[derive(Debug)]
struct Prefixes(Vec<String>);

impl Prefixes {
    fn new(mut prefixes: Vec<String>) -> Self {
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
        Self(prefixes)
    }

    fn count_up_to(&self, text: &str) -> usize {
        self.0.partition_point(|prefix| prefix.as_str() <= text)
    }

    /// Whether one of them starts `text`.
    fn start(&self, text: &str) -> bool {
        let nearest = self.count_up_to(text).checked_sub(1).and_then(|index| self.0.get(index));
        nearest.is_some_and(|prefix| text.starts_with(prefix))
    }

    /// Whether one of them is longer than `text` and starts with it.
    fn extend(&self, text: &str) -> bool {
        self.0.get(self.count_up_to(text)).is_some_and(|next| next.starts_with(text))
    }

    fn contain(&self, child: &Self, work: &mut Work) -> bool {
        child.0.iter().all(|prefix| work.spend(COMPARISON + prefix.len() / 8) && self.start(prefix))
    }
}
