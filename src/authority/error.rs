//! Errors and denials, as sentences of bounded length that say what to change.

use std::fmt::{self, Display};

use super::constraint::Constraint;
use super::words::{clipped, name, step};

const MAX_PATH: usize = 400;
const MAX_DETAIL: usize = 600;

/// An access right that is malformed or past a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InvalidAccess {
    path: String,
    problem: String,
}

impl InvalidAccess {
    pub(super) fn new(problem: impl Display) -> Self {
        Self { path: String::new(), problem: clipped(problem, MAX_DETAIL) }
    }

    pub(super) fn in_member(mut self, member: &str) -> Self {
        self.path.insert_str(0, &format!(".{}", step(member)));
        self
    }

    pub(super) fn in_element(mut self, index: usize) -> Self {
        self.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl Display for InvalidAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.strip_prefix('.').unwrap_or(&self.path) {
            "" => f.write_str(&self.problem),
            path => write!(f, "{}: {}", clipped(path, MAX_PATH), self.problem),
        }
    }
}

/// Where in a call's arguments a check failed, and the limit there, which is put in words only on display.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    path: String,
    problem: Problem,
}

#[derive(Clone, Debug)]
pub(super) enum Problem {
    NotNamed,
    Missing(Constraint),
    Outside(Constraint),
}

impl Fault {
    pub(super) fn new(problem: Problem) -> Self {
        Self { path: String::new(), problem }
    }

    pub(super) fn in_field(mut self, field: &str) -> Self {
        self.path.insert_str(0, &format!(".{}", step(field)));
        self
    }

    pub(super) fn in_element(mut self, index: usize) -> Self {
        self.path.insert_str(0, &format!("[{index}]"));
        self
    }

    fn argument(&self) -> String {
        name(self.path.strip_prefix('.').unwrap_or(&self.path))
    }
}

/// Why a right does not cover a call.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Denial {
    operation: String,
    reason: Denied,
}

#[derive(Clone, Debug)]
pub(super) enum Denied {
    Operation,
    Argument(Fault),
    /// The words for the item's validity.
    Time(String),
    Amount {
        argument: String,
        currency: Option<String>,
    },
    TooCostly,
}

/// Keeps a little more of a name than an error shows, so that the cut is still marked.
fn head(text: &str) -> String {
    text.get(..text.floor_char_boundary(200)).unwrap_or_default().to_owned()
}

impl Denial {
    pub(super) fn new(operation: &str, reason: Denied) -> Self {
        Self { operation: head(operation), reason }
    }

    /// Whether the right has the operation. If not, another right's denial would say more.
    pub fn names_operation(&self) -> bool {
        !matches!(self.reason, Denied::Operation)
    }
}

impl Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = name(&self.operation);
        match &self.reason {
            Denied::Operation => write!(f, "the operation {operation} is not granted"),
            Denied::Argument(fault) => {
                write!(f, "the argument {} of {operation} ", fault.argument())?;
                match &fault.problem {
                    Problem::NotNamed => f.write_str("is not granted: leave it out"),
                    Problem::Missing(limit) => write!(f, "is missing, and must be {}", clipped(limit, MAX_DETAIL)),
                    Problem::Outside(limit) => write!(f, "must be {}", clipped(limit, MAX_DETAIL)),
                }
            }
            Denied::Time(validity) => write!(f, "the operation {operation} is granted only {validity}"),
            Denied::Amount { argument, currency } => {
                write!(f, "the argument {} of {operation} counts against a ceiling, ", name(argument))?;
                f.write_str("so it must be present, not negative, and a decimal of at most 28 digits")?;
                currency.iter().try_for_each(|currency| write!(f, ", in {}", name(currency)))
            }
            Denied::TooCostly => {
                write!(
                    f,
                    "the arguments of {operation} take too much work to check against the grant: send smaller ones"
                )
            }
        }
    }
}

/// Why a parent right does not contain a child.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Wider {
    subject: String,
    reason: Widened,
}

#[derive(Clone, Debug)]
pub(super) enum Widened {
    Right,
    Member(String),
    Operation,
    Argument(Fault),
    /// The words for the parent's validity.
    Validity(String),
    /// The words for the parent's ceiling.
    Ceiling(String),
    TooCostly,
}

impl Wider {
    pub(super) fn new(subject: &str, reason: Widened) -> Self {
        Self { subject: head(subject), reason }
    }
}

impl Display for Wider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = name(&self.subject);
        match &self.reason {
            Widened::Right => write!(f, "the right {subject} is not granted"),
            Widened::Member(member) => {
                write!(f, "the member {} of {subject} is not within what is granted", name(member))
            }
            Widened::Operation => write!(f, "the operation {subject} is not granted"),
            Widened::Argument(fault) => {
                write!(f, "the argument {} of {subject} ", fault.argument())?;
                match &fault.problem {
                    Problem::NotNamed => f.write_str("is not granted: leave it out"),
                    Problem::Missing(limit) => write!(f, "must stay required, and be {}", clipped(limit, MAX_DETAIL)),
                    Problem::Outside(limit) => {
                        write!(f, "is not shown to be within its limit, which is {}", clipped(limit, MAX_DETAIL))
                    }
                }
            }
            Widened::Validity(validity) => write!(f, "the validity is wider than what is granted, which is {validity}"),
            Widened::Ceiling(limit) => {
                write!(
                    f,
                    "the ceiling {subject} is wider than what is granted, which is {}",
                    clipped(limit, MAX_DETAIL)
                )
            }
            Widened::TooCostly => {
                write!(f, "the constraints of {subject} take too much work to compare: simplify them")
            }
        }
    }
}
