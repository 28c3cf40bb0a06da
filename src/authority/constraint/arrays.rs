//! `contains`, `each` and `subset`.

use std::fmt;

use serde_json::Value;

use super::values::OneOf;
use super::{Constraint, Kind, PathFinder, Source, Step};
use crate::authority::error::Fault;
use crate::authority::json::{self, literal};
use crate::authority::limits::Work;
use crate::authority::read::{self, Budget, Parsed};

#[derive(Debug, derive_more::Display)]
#[display("a list that includes {}", literal(element))]
pub(super) struct Contains {
    element: Value,
    steps: usize,
}

impl Contains {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        Ok(Constraint::new(Self { element: source.body.clone(), steps: json::weight(source.body) }))
    }

    fn is(&self, value: &Value, work: &mut Work) -> bool {
        work.spend(self.steps) && json::same(&self.element, value)
    }
}

impl Kind for Contains {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        value.as_array().is_some_and(|elements| work.any(elements, |element, work| self.is(element, work)))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        child.as_kind::<Self>().is_some_and(|child| self.is(&child.element, work))
    }
}

/// A constraint on every element of an array. `subset` is `each` over a set of values.
#[derive(Debug)]
pub(super) struct Each(Constraint);

impl Each {
    pub(super) fn read(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        Ok(Constraint::new(Self(Constraint::read_inner(source.body, budget)?)))
    }

    pub(super) fn read_subset(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let values = read::list(source.body, |value| Ok(value.clone()))?;
        Ok(Constraint::new(Self(Constraint::new(OneOf::new(values)))))
    }
}

impl Kind for Each {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        value.as_array().is_some_and(|elements| elements.iter().all(|element| self.0.allows(element, work)))
    }

    fn check(&self, value: &Value, work: &mut Work) -> Result<(), Option<Fault>> {
        let mut elements = value.as_array().ok_or(None)?.iter().enumerate();
        elements
            .try_for_each(|(index, element)| self.0.check(element, work).map_err(|fault| Some(fault.in_element(index))))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        child.as_kind::<Self>().is_some_and(|child| self.0.contains(&child.0, work))
    }

    fn find_paths(&self, finder: &mut PathFinder) {
        finder.descend(Step::Each, &self.0);
    }
}

impl fmt::Display for Each {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_kind::<OneOf>() {
            Some(values) => write!(f, "a list with nothing but {}", values.listed("or")),
            None => write!(f, "a list in which each entry is {}", self.0),
        }
    }
}
