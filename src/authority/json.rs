//! Strict JSON: one reading of each document, and one spelling of each value.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::limits::{MAX_JSON_DEPTH, MAX_NUMBER_DIGITS, exceeds};
use super::number::Number;
use super::words::{name, quoted, visible};

/// serde_json passes a number through serde as an object with this one key, so an object that really
/// has the key would turn into a number the next time that it is read.
const NUMBER_TOKEN: &str = "$serde_json::private::Number";
const RAW_VALUE_TOKEN: &str = "$serde_json::private::RawValue";

/// Why a document was refused, with its line and column.
#[derive(Debug, thiserror::Error)]
#[error("invalid JSON: {0}")]
pub struct JsonError(serde_json::Error);

/// Parses wire input. Refuses duplicate keys, nesting past [`MAX_JSON_DEPTH`], numbers of more than
/// [`MAX_NUMBER_DIGITS`] digits, and the keys that serde_json reserves.
pub fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    parse_at_depth(bytes, 0)
}

/// As [`parse`], for a value that lies within `depth` arrays and objects of its document.
pub(crate) fn parse_at_depth(bytes: &[u8], depth: usize) -> Result<Value, JsonError> {
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let strict = Strict { depth, from_text: true };
    let value = strict.deserialize(&mut deserializer).map_err(JsonError)?;
    deserializer.end().map_err(JsonError)?;
    Ok(value)
}

/// Reads a value from any serde format, refusing duplicate keys and deep nesting.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Strict { depth: 0, from_text: false }.deserialize(deserializer)
}

/// A rule of [`parse`] that a value breaks.
#[derive(Debug, thiserror::Error)]
pub(super) enum Violation {
    #[error("arrays and objects are nested more than {0} deep")]
    TooDeep(usize),
    #[error("a number has more than {MAX_NUMBER_DIGITS} digits")]
    LongNumber,
    #[error("the keys {NUMBER_TOKEN} and {RAW_VALUE_TOKEN} are reserved")]
    ReservedKey,
}

fn check_number(number: &serde_json::Number) -> Result<(), Violation> {
    let digits = number.as_str().bytes().filter(u8::is_ascii_digit).count();
    if exceeds(digits, MAX_NUMBER_DIGITS) { Err(Violation::LongNumber) } else { Ok(()) }
}

fn check_key(key: &str) -> Result<(), Violation> {
    if key == NUMBER_TOKEN || key == RAW_VALUE_TOKEN { Err(Violation::ReservedKey) } else { Ok(()) }
}

/// Holds the name of a member of an object that is read piece by piece to the rules of [`parse`].
pub(crate) fn check_member(key: &str, is_first_use: bool) -> Result<(), String> {
    check_key(key).map_err(|violation| violation.to_string())?;
    if is_first_use { Ok(()) } else { Err(format!("the key {} appears twice", name(key))) }
}

/// Holds a value that was built in memory to the rules of [`parse`].
pub(super) fn check(value: &Value, depth: usize, max_depth: usize) -> Result<(), Violation> {
    match value {
        Value::Array(_) | Value::Object(_) if exceeds(depth + 1, max_depth) => Err(Violation::TooDeep(max_depth)),
        Value::Array(elements) => elements.iter().try_for_each(|element| check(element, depth + 1, max_depth)),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| {
            check_key(key)?;
            check(member, depth + 1, max_depth)
        }),
        Value::Number(number) => check_number(number),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
    from_text: bool,
}

impl Strict {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if exceeds(self.depth + 1, MAX_JSON_DEPTH) {
            return Err(E::custom(Violation::TooDeep(MAX_JSON_DEPTH)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E: de::Error>(self, scalar: $scalar) -> Result<Value, E> {
            serde_json::to_value(scalar).map_err(E::custom)
        }
    )*};
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_str(&str)
    );

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Value, E> {
        serde_json::Number::from_f64(float).map(Value::Number).ok_or_else(|| E::custom("a number must be finite"))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let inner = self.inner()?;
        let mut elements = Vec::new();
        while let Some(element) = access.next_element_seed(inner)? {
            elements.push(element);
        }
        // A vector starts with room for four, which many short arrays would multiply.
        elements.shrink_to_fit();
        Ok(Value::Array(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut next = access.next_key::<String>()?;
        if next.as_deref() == Some(NUMBER_TOKEN) {
            return access.next_value_seed(NumberText { from_text: self.from_text });
        }
        let inner = self.inner()?;
        let mut members = Map::new();
        while let Some(key) = next {
            check_key(&key).map_err(de::Error::custom)?;
            match members.entry(key) {
                Entry::Vacant(entry) => entry.insert(access.next_value_seed(inner)?),
                Entry::Occupied(entry) => {
                    return Err(de::Error::custom(format_args!("the key {} appears twice", name(entry.key()))));
                }
            };
            next = access.next_key()?;
        }
        Ok(Value::Object(members))
    }
}

/// What follows [`NUMBER_TOKEN`]. serde_json's reader hands over a real number's digits as an owned
/// string, and lends every string that stands in the document: that tells a forgery apart.
struct NumberText {
    from_text: bool,
}

impl NumberText {
    fn read<E: de::Error>(text: &str) -> Result<Value, E> {
        let number = text.parse().map_err(E::custom)?;
        check_number(&number).map_err(E::custom)?;
        Ok(Value::Number(number))
    }
}

impl<'de> DeserializeSeed<'de> for NumberText {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for NumberText {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another key, since {}", Violation::ReservedKey)
    }

    fn visit_string<E: de::Error>(self, text: String) -> Result<Value, E> {
        Self::read(&text)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        if self.from_text { Err(E::custom(Violation::ReservedKey)) } else { Self::read(text) }
    }
}

/// The value with sorted keys, no white space, and equal numbers spelled alike. For digests.
pub fn canonical(value: &Value) -> String {
    Canonical { value, decimals_as_numbers: false }.to_string()
}

/// As [`canonical`], with each decimal string spelled as the number that it stands for.
#[cfg(any(feature = "gateway", feature = "server"))]
pub(crate) fn canonical_by_value(value: &Value) -> String {
    Canonical { value, decimals_as_numbers: true }.to_string()
}

struct Canonical<'a> {
    value: &'a Value,
    decimals_as_numbers: bool,
}

impl fmt::Display for Canonical<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inner = |value| Self { value, ..*self };
        let comma = |index: usize| if index == 0 { "" } else { "," };
        match self.value {
            Value::String(_)
                if self.decimals_as_numbers
                    && let Some(number) = Number::from_value(self.value) =>
            {
                write!(f, "{number}")
            }
            Value::Number(written) => match Number::parse(written.as_str()) {
                Some(number) => write!(f, "{number}"),
                None => write!(f, "{written}"),
            },
            Value::Array(elements) => {
                f.write_char('[')?;
                for (index, element) in elements.iter().enumerate() {
                    write!(f, "{}{}", comma(index), inner(element))?;
                }
                f.write_char(']')
            }
            Value::Object(members) => {
                f.write_char('{')?;
                for (index, (key, member)) in sorted(members).into_iter().enumerate() {
                    write!(f, "{}{}:{}", comma(index), Value::from(key.as_str()), inner(member))?;
                }
                f.write_char('}')
            }
            scalar => write!(f, "{scalar}"),
        }
    }
}

pub(super) fn sorted(members: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut members: Vec<_> = members.iter().collect();
    members.sort_unstable_by_key(|(key, _)| *key);
    members
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Type {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Type {
    pub(super) fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

/// Whether two values are the same: no coercion between types, numbers by value, keys in any order.
pub(super) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => order(a, b).is_eq(),
    }
}

/// A total order that agrees with [`same`], for binary search in lists.
pub(super) fn order(a: &Value, b: &Value) -> Ordering {
    fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) => match (Number::parse(a.as_str()), Number::parse(b.as_str())) {
            (Some(a), Some(b)) => a.compare(b),
            (None, None) => a.as_str().cmp(b.as_str()),
            (a, b) => a.is_none().cmp(&b.is_none()),
        },
        (Value::Array(a), Value::Array(b)) => {
            a.len().cmp(&b.len()).then_with(|| first_difference(a.iter().zip(b).map(|(a, b)| order(a, b))))
        }
        (Value::Object(a), Value::Object(b)) => a.len().cmp(&b.len()).then_with(|| {
            let pairs = sorted(a).into_iter().zip(sorted(b));
            first_difference(pairs.map(|(a, b)| a.0.cmp(b.0).then_with(|| order(a.1, b.1))))
        }),
        _ => Type::of(a).cmp(&Type::of(b)),
    }
}

/// Roughly the steps that it takes to read a value once.
pub(super) fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 64,
        Value::Number(number) => number.as_str().len() / 8,
        Value::Array(elements) => elements.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(key, member)| 1 + key.len() / 16 + weight(member)).sum(),
        _ => 0,
    }
}

/// A value as a description shows it.
pub(super) fn literal(value: &Value) -> impl fmt::Display {
    fmt::from_fn(move |f| match value {
        Value::String(text) => write!(f, "{}", quoted(text)),
        Value::Number(number) => write!(f, "{number}"),
        other => f.write_str(&visible(&canonical(other))),
    })
}
