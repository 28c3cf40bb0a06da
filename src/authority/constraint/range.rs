//! `range`.

use std::cmp::Ordering;
use std::fmt;

use serde_json::Value;

use super::values::OneOf;
use super::{COMPARISON, Constraint, Fields, Kind, Source, steps_to_scan};
use crate::authority::error::InvalidAccess;
use crate::authority::limits::Work;
use crate::authority::number::{self, Number};
use crate::authority::read::{self, Budget, Parsed};
use crate::authority::words::quoted;

/// Inclusive bounds, kept as written so that no digit is lost.
#[derive(Clone, Debug, Default)]
pub(super) struct Range {
    min: Option<String>,
    max: Option<String>,
    currency: Option<String>,
}

fn bound(value: &Value) -> Parsed<String> {
    let text = number::numeric_text(value).filter(|text| Number::parse(text).is_some());
    text.map(str::to_owned)
        .ok_or_else(|| InvalidAccess::new("must be a number, or a decimal of at most 28 digits in a string"))
}

/// Whether `number` is there and not on the `outside` of the bound. No bound admits everything.
fn admits(bound: Option<&str>, outside: Ordering, number: Option<Number<'_>>) -> bool {
    bound.is_none_or(|bound| {
        number.zip(Number::parse(bound)).is_some_and(|(number, bound)| number.compare(bound) != outside)
    })
}

impl Range {
    pub(super) fn read(source: &Source<'_>, _: &mut Budget) -> Parsed<Constraint> {
        let members = read::closed(source.body, &["min", "max", "currency"])?;
        let range = Self {
            min: read::optional(members, "min", bound)?,
            max: read::optional(members, "max", bound)?,
            currency: read::optional(members, "currency", read::currency)?,
        };
        if range.min.is_some() && !range.not_above(range.lowest()) {
            return Err(InvalidAccess::new("min is greater than max"));
        }
        Ok(Constraint::new(range))
    }

    pub(super) fn any_amount_of(currency: &str) -> Self {
        Self { currency: Some(currency.to_owned()), ..Self::default() }
    }

    fn lowest(&self) -> Option<Number<'_>> {
        self.min.as_deref().and_then(Number::parse)
    }

    fn highest(&self) -> Option<Number<'_>> {
        self.max.as_deref().and_then(Number::parse)
    }

    fn not_below(&self, number: Option<Number<'_>>) -> bool {
        admits(self.min.as_deref(), Ordering::Less, number)
    }

    fn not_above(&self, number: Option<Number<'_>>) -> bool {
        admits(self.max.as_deref(), Ordering::Greater, number)
    }

    fn steps(&self) -> usize {
        [&self.min, &self.max, &self.currency].into_iter().flatten().map(|text| 1 + text.len() / 4).sum()
    }

    pub(super) fn has_currency(&self) -> bool {
        self.currency.is_some()
    }

    /// The same sums of money, written with `fields`. `None` without a currency.
    pub(super) fn money_fields(&self) -> Option<Fields> {
        let currency = Constraint::new(OneOf::new(vec![self.currency.as_deref()?.into()]));
        let value = Constraint::new(Self { currency: None, ..self.clone() });
        Some(Fields::required([("currency", currency), ("value", value)]))
    }
}

impl Kind for Range {
    fn allows(&self, value: &Value, work: &mut Work) -> bool {
        let amount = match &self.currency {
            None => Some(value),
            Some(own) => number::money(value).filter(|(_, currency)| currency == own).map(|(amount, _)| amount),
        };
        let number = amount.and_then(Number::from_value);
        work.spend(self.steps() + amount.map_or(0, steps_to_scan))
            && number.is_some()
            && self.not_below(number)
            && self.not_above(number)
    }

    fn contains(&self, child: &Constraint, work: &mut Work) -> bool {
        if let Some(fields) = child.as_kind::<Fields>() {
            return work.spend(4 * COMPARISON + self.steps())
                && self.money_fields().is_some_and(|own| own.compare(fields, work).is_ok());
        }
        // The two bounds may come from different parts of an `all`.
        let mut some_range = |fits: &dyn Fn(&Self) -> bool| {
            work.spend(child.parts().len())
                && child.conjuncts::<Self>().any(|range| {
                    work.spend(self.steps() + range.steps()) && range.currency == self.currency && fits(range)
                })
        };
        some_range(&|range| self.not_below(range.lowest())) && some_range(&|range| self.not_above(range.highest()))
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.currency.is_some() { "an amount" } else { "a number" })?;
        match (&self.min, &self.max) {
            (Some(min), Some(max)) => write!(f, " from {min} to {max}")?,
            (Some(min), None) => write!(f, " of at least {min}")?,
            (None, Some(max)) => write!(f, " of at most {max}")?,
            (None, None) => f.write_str(" of any size")?,
        }
        self.currency.iter().try_for_each(|currency| write!(f, " in {} (as value and currency)", quoted(currency)))
    }
}
