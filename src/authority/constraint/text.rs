//! `prefix_in`, `regex` and `max_length`.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::{Constraint, Kind, Prefixes, Source, one_each};
use crate::authority::error::InvalidAccess;
use crate::authority::json::Type;
use crate::authority::limits::{MAX_PATTERN_LENGTH, Work, exceeds};
use crate::authority::pattern::Pattern;
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::{listed, quoted};

#[derive(Debug)]
pub(super) struct PrefixIn(Prefixes);

impl PrefixIn {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let prefixes = read::list(source.body, |prefix| read::string(prefix).map(str::to_owned))?;
        Ok(Constraint::new(Self(Prefixes::new(prefixes))))
    }
}

impl Kind for PrefixIn {
    fn allows(&self, value: &Value, _: &mut Work) -> bool {
        value.as_str().is_some_and(|text| self.0.start(text))
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        match child.as_kind::<Self>() {
            Some(child) => self.0.contain(&child.0, work),
            None => self.0.start("") && child.0.only_type() == Some(Type::String),
        }
    }

    fn only_type(&self) -> Option<Type> {
        Some(Type::String)
    }

    fn alternatives(&self, work: &mut Work) -> Option<Vec<Constraint>> {
        one_each(&self.0.0, String::len, work, |prefix| Self(Prefixes(vec![prefix.clone()])))
    }
}

impl fmt::Display for PrefixIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.start("") {
            return f.write_str("any text");
        }
        write!(f, "text that starts with {}", listed(self.0.0.iter().map(|prefix| quoted(prefix)), "or"))
    }
}

#[derive(Debug, derive_more::Display)]
#[display("text that wholly matches the regular expression {}", quoted(source))]
pub(super) struct Regex {
    source: String,
    pattern: Arc<Pattern>,
}

pub(super) fn pattern_text(value: &Value) -> Parsed<&str> {
    let text = read::string(value)?;
    if exceeds(text.len(), MAX_PATTERN_LENGTH) {
        return Err(InvalidAccess::new(format_args!("is longer than {MAX_PATTERN_LENGTH} bytes")));
    }
    Ok(text)
}

impl Regex {
    pub(super) fn read(source: &Source<'_>, budget: &mut Budget) -> Parsed<Constraint> {
        let text = pattern_text(source.body)?;
        Ok(Constraint::new(Self { source: text.to_owned(), pattern: Pattern::read(text, false, budget)? }))
    }
}

impl Kind for Regex {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        value.as_str().is_some_and(|text| self.pattern.matches(text, work) == Some(true))
    }

    fn contains(&self, child: &Constraint, _: &mut Work) -> bool {
        child.as_kind::<Self>().is_some_and(|child| child.source == self.source)
    }

    fn only_type(&self) -> Option<Type> {
        Some(Type::String)
    }
}

/// Counts Unicode scalar values in a string, and elements in an array.
#[derive(Debug, derive_more::Display)]
#[display("text or a list, at most {_0} long")]
pub(super) struct MaxLength(u64);

impl MaxLength {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let max = source.body.as_u64().ok_or_else(|| InvalidAccess::new("must be a whole number, 0 or more"))?;
        Ok(Constraint::new(Self(max)))
    }
}

impl Kind for MaxLength {
    fn allows(&self, value: &Value, _: &mut Work) -> bool {
        let fits = |length: usize| length as u64 <= self.0;
        match value {
            Value::String(text) => fits(text.len()) || fits(text.chars().count()),
            Value::Array(elements) => fits(elements.len()),
            _ => false,
        }
    }

    fn contains(&self, child: &Constraint, _: &mut Work) -> bool {
        let longest =
            child.as_kind::<Self>().map(|child| child.0).or_else(|| child.as_kind::<Regex>()?.pattern.max_characters());
        longest.is_some_and(|longest| longest <= self.0)
    }
}
