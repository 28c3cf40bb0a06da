//! The time in which an item covers calls.

use serde::Serialize;
use serde_json::Value;
use time::format_description::well_known::Rfc3339;
use time::macros::datetime;
use time::{OffsetDateTime, UtcOffset};

use super::error::InvalidAccess;
use super::read::{self, Parsed};

// What RFC 3339 can spell in UTC.
const EARLIEST: OffsetDateTime = datetime!(0000-01-01 0:00 UTC);
const LATEST: OffsetDateTime = datetime!(9999-12-31 23:59:59.999_999_999 UTC);

/// The half-open interval `[not_before, not_after)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Option<OffsetDateTime>,
    pub not_after: Option<OffsetDateTime>,
}

impl Validity {
    pub fn includes(self, now: OffsetDateTime) -> bool {
        self.not_before.is_none_or(|start| start <= now) && self.not_after.is_none_or(|end| now < end)
    }

    /// A bound that the child leaves out is inherited, so it fits.
    pub(super) fn contains(self, child: Self) -> bool {
        let in_order =
            |earlier: Option<OffsetDateTime>, later| earlier.zip(later).is_none_or(|(earlier, later)| earlier <= later);
        let never = child.not_before.is_some() && child.not_before == child.not_after;
        in_order(child.not_after, self.not_after) && (never || in_order(self.not_before, child.not_before))
    }

    pub(super) fn describe(self) -> Option<String> {
        let words = |at: OffsetDateTime| {
            let at = in_utc(at);
            format!("{} {:02}:{:02}:{:02} UTC", at.date(), at.hour(), at.minute(), at.second())
        };
        match (self.not_before.map(words), self.not_after.map(words)) {
            (Some(start), Some(end)) => Some(format!("from {start} until {end}")),
            (Some(start), None) => Some(format!("from {start}")),
            (None, end) => end.map(|end| format!("until {end}")),
        }
    }
}

pub(super) fn in_utc(at: OffsetDateTime) -> OffsetDateTime {
    at.clamp(EARLIEST, LATEST).to_offset(UtcOffset::UTC)
}

/// A validity that keeps the spelling of its bounds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct WrittenValidity {
    not_before: Option<Bound>,
    not_after: Option<Bound>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
struct Bound {
    #[serde(skip)]
    at: OffsetDateTime,
    text: String,
}

impl Bound {
    fn read(value: &Value) -> Parsed<Self> {
        let text = value.as_str().unwrap_or_default();
        match OffsetDateTime::parse(text, &Rfc3339) {
            Ok(at) if (EARLIEST..=LATEST).contains(&at) => Ok(Self { at: in_utc(at), text: text.to_owned() }),
            _ => Err(InvalidAccess::new("must be an RFC 3339 time in a string, such as \"2027-03-01T09:00:00Z\"")),
        }
    }

    /// The bound at `at`, in its earlier spelling if it has not moved.
    fn moved(earlier: Option<&Self>, at: Option<OffsetDateTime>) -> Option<Self> {
        let at = in_utc(at?);
        // Formatting cannot fail for what `in_utc` returns.
        let spell = || Self { at, text: at.format(&Rfc3339).unwrap_or_default() };
        Some(earlier.filter(|bound| bound.at == at).cloned().unwrap_or_else(spell))
    }
}

impl WrittenValidity {
    pub(super) fn read(value: &Value) -> Parsed<Self> {
        let members = read::closed(value, &["not_before", "not_after"])?;
        let not_before = read::optional(members, "not_before", Bound::read)?;
        let not_after = read::optional(members, "not_after", Bound::read)?;
        if not_before.as_ref().zip(not_after.as_ref()).is_some_and(|(start, end)| start.at > end.at) {
            return Err(InvalidAccess::new("not_before is later than not_after"));
        }
        Ok(Self { not_before, not_after })
    }

    pub(super) fn get(&self) -> Validity {
        let at = |bound: &Option<Bound>| bound.as_ref().map(|bound| bound.at);
        Validity { not_before: at(&self.not_before), not_after: at(&self.not_after) }
    }

    pub(super) fn is_unbounded(&self) -> bool {
        self.get() == Validity::default()
    }

    /// The overlap. Where there is none, an interval that starts at its own end.
    pub(super) fn under(&self, outer: Validity) -> Self {
        let own = self.get();
        let end = own.not_after.into_iter().chain(outer.not_after).min();
        let start = own.not_before.max(outer.not_before).map(|start| end.map_or(start, |end| start.min(end)));
        Self {
            not_before: Bound::moved(self.not_before.as_ref(), start),
            not_after: Bound::moved(self.not_after.as_ref(), end),
        }
    }
}
