//! Exact arithmetic on numbers as they are written. Nothing here rounds.

use std::cmp::Ordering;
use std::fmt;

use rust_decimal::Decimal;
use serde_json::Value;

use super::limits::MAX_DECIMAL_DIGITS;

/// A number as `±0.digits × 10^point`, borrowed from its text, so that `1e999999999` costs nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number<'a> {
    negative: bool,
    /// The significant digits, in the two runs that a decimal point may split them into.
    runs: (&'a str, &'a str),
    point: i128,
}

impl<'a> Number<'a> {
    /// Reads a JSON number or a decimal. `None` when the exponent is beyond 64 bits.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i64>().ok()?),
            None => (text, 0),
        };
        let (negative, whole, fraction) = split(mantissa);
        let whole = whole.trim_start_matches('0');
        let fraction = fraction.unwrap_or_default().trim_end_matches('0');
        let (runs, point) = if whole.is_empty() {
            let significant = fraction.trim_start_matches('0');
            (("", significant), significant.len() as i128 - fraction.len() as i128)
        } else if fraction.is_empty() {
            ((whole.trim_end_matches('0'), ""), whole.len() as i128)
        } else {
            ((whole, fraction), whole.len() as i128)
        };
        Some(Self { negative, runs, point: point + i128::from(exponent) })
    }

    /// Reads a JSON number or a decimal string.
    pub(super) fn from_value(value: &'a Value) -> Option<Self> {
        Self::parse(numeric_text(value)?)
    }

    fn digits(self) -> impl Iterator<Item = u8> {
        self.runs.0.bytes().chain(self.runs.1.bytes())
    }

    fn digit_count(self) -> usize {
        self.runs.0.len() + self.runs.1.len()
    }

    fn sign(self) -> i8 {
        match (self.digit_count(), self.negative) {
            (0, _) => 0,
            (_, true) => -1,
            (_, false) => 1,
        }
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        let magnitude = || self.point.cmp(&other.point).then_with(|| self.digits().cmp(other.digits()));
        self.sign().cmp(&other.sign()).then_with(|| match self.sign() {
            0 => Ordering::Equal,
            1 => magnitude(),
            _ => magnitude().reverse(),
        })
    }
}

/// One spelling for each value: plain digits where a decimal could hold it, an exponent otherwise.
impl fmt::Display for Number<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sign() == 0 {
            return f.write_str("0");
        }
        let sign = if self.negative { "-" } else { "" };
        let digits = [self.runs.0, self.runs.1].concat();
        if self.point.unsigned_abs() > MAX_DECIMAL_DIGITS as u128 {
            return write!(f, "{sign}{digits}e{}", self.point - digits.len() as i128);
        }
        let places = self.point.unsigned_abs() as usize;
        if self.point <= 0 {
            return write!(f, "{sign}0.{}{digits}", "0".repeat(places));
        }
        match digits.split_at_checked(places) {
            Some((whole, fraction)) if !fraction.is_empty() => write!(f, "{sign}{whole}.{fraction}"),
            _ => write!(f, "{sign}{digits:0<places$}"),
        }
    }
}

fn split(text: &str) -> (bool, &str, Option<&str>) {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let negative = text.starts_with('-');
    match unsigned.split_once('.') {
        Some((whole, fraction)) => (negative, whole, Some(fraction)),
        None => (negative, unsigned, None),
    }
}

fn is_decimal(text: &str) -> bool {
    let (_, whole, fraction) = split(text);
    let all_digits = |run: &str| !run.is_empty() && run.bytes().all(|byte| byte.is_ascii_digit());
    whole.len() + fraction.map_or(0, str::len) <= MAX_DECIMAL_DIGITS
        && all_digits(whole)
        && fraction.is_none_or(all_digits)
}

/// The text of a JSON number or a decimal string.
pub(super) fn numeric_text(value: &Value) -> Option<&str> {
    match value {
        Value::Number(number) => Some(number.as_str()),
        Value::String(text) if is_decimal(text) => Some(text),
        _ => None,
    }
}

/// Reads plain digits with an optional sign and fraction, at most 28 of them.
pub fn parse_decimal(text: &str) -> Option<Decimal> {
    is_decimal(text).then(|| Decimal::from_str_exact(text).ok())?
}

/// A JSON number or decimal string that is not negative and fits a decimal without rounding.
pub(super) fn amount(value: &Value) -> Option<Decimal> {
    let text = numeric_text(value)?;
    let number = Number::parse(text).filter(|number| number.sign() >= 0)?;
    let decimal = parse_decimal(text).or_else(|| parse_decimal(&number.to_string()))?;
    // Drops the sign of -0.
    Some(decimal.abs())
}

/// The two members of `{"value", "currency"}`, which has no others.
pub(super) fn money(value: &Value) -> Option<(&Value, &str)> {
    let members = value.as_object().filter(|members| members.len() == 2)?;
    Some((members.get("value")?, members.get("currency")?.as_str()?))
}

/// The sum, or `None` when it overflows or a decimal could hold it only by rounding.
pub fn add_exactly(a: Decimal, b: Decimal) -> Option<Decimal> {
    let at_common_scale = |a: Decimal, b: Decimal| {
        let mut scale = a.scale().max(b.scale());
        let widen = |term: Decimal| term.mantissa().checked_mul(10_i128.pow(scale - term.scale()));
        let mut sum = widen(a)?.checked_add(widen(b)?)?;
        loop {
            match Decimal::try_from_i128_with_scale(sum, scale) {
                Err(_) if scale > 0 && sum % 10 == 0 => (sum, scale) = (sum / 10, scale - 1),
                result => return result.ok(),
            }
        }
    };
    at_common_scale(a, b).or_else(|| at_common_scale(a.normalize(), b.normalize()))
}
