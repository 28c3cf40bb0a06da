//! `all` and `any`.

use std::fmt;

use serde_json::Value;

use super::{Constraint, Kind, PathFinder, Source};
use crate::authority::error::Fault;
use crate::authority::json::Type;
use crate::authority::limits::Work;
use crate::authority::read::{self, Budget, Parsed};

/// Writes the parts in brackets, which keep one part's "or" from running into the next part.
fn joined(parts: &[Constraint], conjunction: &str) -> impl fmt::Display {
    let before = move |index| if index == 0 { "" } else { conjunction };
    fmt::from_fn(move |f| match parts {
        [only] => write!(f, "{only}"),
        _ => parts.iter().enumerate().try_for_each(|(index, part)| write!(f, "{}({part})", before(index))),
    })
}

#[derive(Debug, derive_more::Display)]
#[display("{}", joined(parts, " and "))]
pub(super) struct All {
    pub(super) parts: Vec<Constraint>,
    /// The part with the fewest candidates.
    listing: Option<Constraint>,
    only_type: Option<Type>,
}

impl All {
    pub(super) fn read(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        let written = read::list(source.body, |part| Constraint::read_inner(part, budget))?;
        let flatten =
            |part: &Constraint| if part.parts().is_empty() { vec![part.clone()] } else { part.parts().to_vec() };
        let parts: Vec<_> = written.iter().flat_map(flatten).collect();
        let listings = parts.iter().filter_map(|part| Some((part.0.candidates()?.len(), part)));
        let listing = listings.min_by_key(|(count, _)| *count).map(|(_, part)| part.clone());
        let only_type = parts.iter().find_map(|part| part.0.only_type());
        Ok(Constraint::new(Self { parts, listing, only_type }))
    }
}

impl Kind for All {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        self.parts.iter().all(|part| part.allows(value, work))
    }

    fn check(&self, value: &Value, work: &mut Work) -> Result<(), Option<Fault>> {
        self.parts.iter().try_for_each(|part| part.check(value, work)).map_err(Some)
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        self.parts.iter().all(|part| part.contains(child, work))
    }

    fn candidates(&self) -> Option<&[Value]> {
        self.listing.as_ref()?.0.candidates()
    }

    fn only_type(&self) -> Option<Type> {
        self.only_type
    }

    fn find_paths(&self, finder: &mut PathFinder) {
        self.parts.iter().for_each(|part| part.0.find_paths(finder));
    }
}

#[derive(Debug, derive_more::Display)]
#[display("{}", joined(_0, " or "))]
pub(super) struct AnyOf(pub(super) Vec<Constraint>);

impl AnyOf {
    pub(super) fn read(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        Ok(Constraint::new(Self(read::list(source.body, |option| Constraint::read_inner(option, budget))?)))
    }
}

impl Kind for AnyOf {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        work.any(&self.0, |option, work| option.allows(value, work))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        if work.any(&self.0, |option, work| option.contains(child, work)) {
            return true;
        }
        // The entries of a child's list may each fit another option.
        child.0.alternatives(work).is_some_and(|entries| entries.iter().all(|entry| self.contains(entry, work)))
    }

    fn find_paths(&self, finder: &mut PathFinder) {
        self.0.iter().for_each(|option| option.0.find_paths(finder));
    }
}
