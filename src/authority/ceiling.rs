//! Limits on how many calls are made, and on the sum of an argument over them.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use time::{Duration, OffsetDateTime, Time};

use super::call::Call;
use super::error::{Denial, Denied, InvalidAccess, Widened, Wider};
use super::read::{self, Parsed};
use super::validity::in_utc;
use super::words::visible;
use super::{json, number};

/// A fixed period of the UTC calendar, after which a ceiling's count starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Window {
    Minute,
    Hour,
    Day,
    Month,
}

impl Window {
    pub fn name(self) -> &'static str {
        match self {
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    /// The first moment of the window that holds `now`.
    pub fn start(self, now: OffsetDateTime) -> OffsetDateTime {
        let now = in_utc(now);
        let into_window = match self {
            Self::Minute => Duration::hours(now.hour().into()) + Duration::minutes(now.minute().into()),
            Self::Hour => Duration::hours(now.hour().into()),
            Self::Day => Duration::ZERO,
            Self::Month => Duration::days(1 - i64::from(now.day())),
        };
        now.replace_time(Time::MIDNIGHT) + into_window
    }

    /// The first moment of the next window.
    pub fn end(self, now: OffsetDateTime) -> OffsetDateTime {
        let start = self.start(now);
        start.saturating_add(match self {
            Self::Minute => Duration::MINUTE,
            Self::Hour => Duration::HOUR,
            Self::Day => Duration::DAY,
            Self::Month => Duration::days(start.month().length(start.year()).into()),
        })
    }
}

/// One limit, on one key, for one window.
#[derive(Clone, Debug)]
pub struct Ceiling {
    key: String,
    operation: String,
    argument: Option<String>,
    per: Option<Window>,
    limit: Decimal,
    written_limit: Value,
    currency: Option<String>,
    /// Came from above to an item that could not have stated it, such as one without the argument.
    pub(super) inherited: bool,
}

impl Ceiling {
    /// Reads one ceiling. `find_dot` says where a key with a `total` divides into operation and argument.
    fn read(key: &str, value: &Value, find_dot: &impl Fn(&str) -> Option<usize>) -> Parsed<Self> {
        let sums = read::object(value)?.contains_key("total");
        let known: &[&str] =
            if sums { &["total", "currency", "per", "argument", "inherited"] } else { &["calls", "per", "inherited"] };
        let members = read::closed(value, known)?;
        let inherited = read::optional(members, "inherited", read::boolean)?.unwrap_or(false);
        let (limit, written_limit) = if sums {
            read::required(members, "total", |total| {
                let limit = number::amount(total).map(|limit| (limit, total.clone()));
                limit.ok_or_else(|| {
                    InvalidAccess::new(
                        "must be a decimal of at most 28 digits that is not negative, such as \"200.00\"",
                    )
                })
            })?
        } else {
            read::required(members, "calls", |calls| {
                let limit = calls.as_u64().filter(|&calls| calls > 0).map(|limit| (limit.into(), calls.clone()));
                limit.ok_or_else(|| InvalidAccess::new("must be a whole number, 1 or more"))
            })?
        };
        let (operation, argument) = if sums {
            let stated = read::optional(members, "argument", read::string)?;
            let dot = match stated {
                Some(argument) => key.strip_suffix(argument).and_then(|rest| rest.strip_suffix('.')).map(str::len),
                None if inherited => key.rfind('.'),
                None => find_dot(key).or_else(|| key.rfind('.')),
            };
            let parts = dot.and_then(|dot| key.get(..dot).zip(key.get(dot + 1..)));
            let (operation, argument) =
                parts.ok_or_else(|| InvalidAccess::new("a total needs a key of the form operation.argument"))?;
            (operation, Some(argument.to_owned()))
        } else {
            (key, None)
        };
        super::call::check_operation_name(operation)?;
        let per = read::optional(members, "per", |per| {
            let window = per.is_string().then(|| Window::deserialize(per).ok()).flatten();
            window.ok_or_else(|| InvalidAccess::new("must be \"minute\", \"hour\", \"day\" or \"month\""))
        })?;
        let currency = read::optional(members, "currency", read::currency)?;
        Ok(Self {
            key: key.to_owned(),
            operation: operation.to_owned(),
            argument,
            per,
            limit,
            written_limit,
            currency,
            inherited,
        })
    }

    /// `operation`, or `operation.argument`.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn operation(&self) -> &str {
        &self.operation
    }

    /// The argument that is summed. `None` when calls are counted.
    pub fn argument(&self) -> Option<&str> {
        self.argument.as_deref()
    }

    pub fn per(&self) -> Option<Window> {
        self.per
    }

    pub fn limit(&self) -> Decimal {
        self.limit
    }

    pub fn currency(&self) -> Option<&str> {
        self.currency.as_deref()
    }

    /// What a call of this ceiling's operation adds to its count: 1, or the amount.
    pub fn cost(&self, call: &Call) -> Result<Decimal, Denial> {
        let Some(argument) = &self.argument else {
            return Ok(Decimal::ONE);
        };
        let amount = call.arguments.get(argument).and_then(|value| {
            let (amount, currency) = match number::money(value) {
                Some((amount, currency)) => (amount, Some(currency)),
                None => (value, call.arguments.get("currency").and_then(Value::as_str)),
            };
            number::amount(amount).filter(|_| self.currency.is_none() || self.currency() == currency)
        });
        amount.ok_or_else(|| {
            Denial::new(&call.operation, Denied::Amount { argument: argument.clone(), currency: self.currency.clone() })
        })
    }

    /// Such as "at most 3 calls an hour" or "at most 200.00 USD of amount in all".
    pub fn describe(&self) -> String {
        let what = match (&self.argument, &self.currency) {
            (None, _) if self.limit == Decimal::ONE => "call".to_owned(),
            (None, _) => "calls".to_owned(),
            (Some(argument), None) => format!("of {}", visible(argument)),
            (Some(argument), Some(currency)) => format!("{} of {}", visible(currency), visible(argument)),
        };
        let period = match self.per {
            None => "in all".to_owned(),
            Some(Window::Hour) => "an hour".to_owned(),
            Some(window) => format!("a {}", window.name()),
        };
        format!("at most {} {what} {period}", self.limit)
    }

    /// What it counts among its operation's ceilings.
    fn counter(&self) -> (Option<&str>, Option<Window>) {
        (self.argument(), self.per)
    }

    /// Both limits at once. Where currencies disagree the outer one stands, so that no call passes.
    fn under(&self, outer: &Self) -> Self {
        let lower = if outer.limit < self.limit { outer } else { self };
        Self { currency: outer.currency.clone().or_else(|| self.currency.clone()), ..lower.clone() }
    }
}

impl PartialEq for Ceiling {
    fn eq(&self, other: &Self) -> bool {
        (&self.operation, self.counter(), self.limit, &self.currency)
            == (&other.operation, other.counter(), other.limit, &other.currency)
    }
}

impl Serialize for Ceiling {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match (self.argument.is_some(), self.written_limit.as_u64()) {
            (sums, Some(whole)) => map.serialize_entry(if sums { "total" } else { "calls" }, &whole)?,
            (_, None) => map.serialize_entry("total", &self.written_limit)?,
        }
        if let Some(currency) = &self.currency {
            map.serialize_entry("currency", currency)?;
        }
        if let Some(per) = &self.per {
            map.serialize_entry("per", per)?;
        }
        // Away from its item, a key divides at its last dot.
        if let Some(argument) = self.argument().filter(|argument| argument.contains('.')) {
            map.serialize_entry("argument", argument)?;
        }
        if self.inherited {
            map.serialize_entry("inherited", &true)?;
        }
        map.end()
    }
}

/// The ceilings of an item, or of a resource server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ceilings {
    /// Each list is sorted by counter, has no counter twice, and is not empty.
    by_operation: BTreeMap<String, Vec<Ceiling>>,
}

pub(super) static NO_CEILINGS: Ceilings = Ceilings { by_operation: BTreeMap::new() };

impl Ceilings {
    pub(super) fn read(
        value: &Value,
        find_dot: impl Fn(&str) -> Option<usize>,
        check: impl Fn(&Ceiling) -> Parsed<()>,
    ) -> Parsed<Self> {
        let mut by_operation = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in read::object(value)? {
            let read_one = |value: &Value| {
                Ceiling::read(key, value, &find_dot).and_then(|ceiling| check(&ceiling).map(|()| ceiling))
            };
            let ceilings = if value.is_array() {
                read::list(value, read_one)
            } else {
                read_one(value).map(|ceiling| vec![ceiling])
            };
            for ceiling in ceilings.map_err(|error| error.in_member(key))? {
                by_operation.entry(ceiling.operation.clone()).or_default().push(ceiling);
            }
        }
        for ceilings in by_operation.values_mut() {
            ceilings.sort_by(|a, b| a.counter().cmp(&b.counter()));
            if let Some([repeated, _]) = ceilings.array_windows().find(|[a, b]| a.counter() == b.counter()) {
                return Err(InvalidAccess::new("has two ceilings for the same window").in_member(&repeated.key));
            }
        }
        Ok(Self { by_operation })
    }

    pub fn is_empty(&self) -> bool {
        self.by_operation.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Ceiling> {
        self.by_operation.values().flatten()
    }

    /// The ceilings that a call of `operation` is charged to.
    pub fn on<'a>(&'a self, operation: &str) -> impl Iterator<Item = &'a Ceiling> + use<'a> {
        self.by_operation.get(operation).into_iter().flatten()
    }

    fn counterpart(&self, other: &Ceiling) -> Option<&Ceiling> {
        let ceilings = self.by_operation.get(&other.operation)?;
        ceilings.get(ceilings.binary_search_by(|ceiling| ceiling.counter().cmp(&other.counter())).ok()?)
    }

    pub(super) fn contains(&self, child: &Self) -> Result<(), Wider> {
        for inner in child.iter() {
            let Some(outer) = self.counterpart(inner) else { continue };
            let other_currency = outer.currency().zip(inner.currency()).is_some_and(|(outer, inner)| outer != inner);
            if inner.limit > outer.limit || other_currency {
                return Err(Wider::new(&inner.key, Widened::Ceiling(outer.describe())));
            }
        }
        Ok(())
    }

    /// The ceilings of both on `operations`, the lower where both have one.
    pub(super) fn under<'a>(
        &self,
        outer: &Self,
        operations: impl Iterator<Item = &'a str>,
        can_state: impl Fn(&Ceiling) -> bool,
    ) -> Self {
        let mut by_operation = BTreeMap::new();
        for operation in operations {
            let own = self
                .on(operation)
                .map(|own| outer.counterpart(own).map_or_else(|| own.clone(), |outer| own.under(outer)));
            let added = outer.on(operation).filter(|outer| self.counterpart(outer).is_none()).cloned();
            let mut ceilings: Vec<_> =
                own.chain(added).map(|ceiling| Ceiling { inherited: !can_state(&ceiling), ..ceiling }).collect();
            ceilings.sort_by(|a, b| a.counter().cmp(&b.counter()));
            if !ceilings.is_empty() {
                by_operation.insert(operation.to_owned(), ceilings);
            }
        }
        Self { by_operation }
    }
}

impl Serialize for Ceilings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for ceiling in self.iter() {
            by_key.entry(ceiling.key()).or_default().push(ceiling);
        }
        let mut map = serializer.serialize_map(Some(by_key.len()))?;
        for (key, ceilings) in by_key {
            match ceilings.as_slice() {
                [only] => map.serialize_entry(key, only)?,
                several => map.serialize_entry(key, several)?,
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Ceilings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&json::deserialize(deserializer)?, |_| None, |_| Ok(())).map_err(de::Error::custom)
    }
}
