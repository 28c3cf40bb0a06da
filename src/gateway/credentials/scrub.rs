//! Removes a credential from what a service sends back.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::CredentialError;
use super::fragments::{Fragments, widen};
use super::parts::{base64_forms, header_parts};

const REDACTED: &str = "[redacted]";
const MAX_PATTERN_BYTES: usize = 256 << 20;
/// What may stand between a secret's characters: the zero bytes of UTF-16, and a line break with its indentation.
const GAP: &str = r"(?:\x00|\\+u0000|(?:[\r\n]|\\+[rn]|(?i:%0[ad]|&#x[ad];)|&#1[03];)[ \t]*)+";

/// Finds a secret in any case, JSON-escaped, percent-encoded, HTML-escaped and in base64, and each of those also wrapped
/// into lines or in UTF-16. [`Fragments`] finds it in hex, and cut short.
pub(crate) struct Scrubber(Vec<Arc<Patterns>>);

struct Patterns {
    secret: Regex,
    gap: Regex,
    fragments: Fragments,
}

impl Scrubber {
    pub(super) fn for_header(value: &str, secret: &str) -> Result<Self, CredentialError> {
        // The secret may bring its own scheme, behind a prefix or in place of one.
        let parts = [header_parts(value), header_parts(secret)].concat();
        Self::new(parts.iter().map(String::as_str).chain([secret]))
    }

    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<Self, CredentialError> {
        let mut secrets: Vec<_> = secrets.into_iter().filter(|secret| !secret.is_empty()).collect();
        // The first pattern that matches wins, so a secret comes before its parts.
        secrets.sort_by_key(|secret| (Reverse(secret.len()), *secret));
        secrets.dedup();
        let mut forms = Vec::<String>::new();
        for secret in &secrets {
            forms.push(secret.bytes().map(spellings).collect());
            forms.extend(base64_forms(secret.as_bytes()).map(|form| form.bytes().map(base64_spellings).collect()));
        }
        if forms.is_empty() {
            return Ok(Self(Vec::new()));
        }
        // The error would quote the pattern, which spells the secret.
        let too_long = || CredentialError("the credential is too long".to_owned());
        let build = |pattern: &str| {
            RegexBuilder::new(pattern).unicode(false).size_limit(MAX_PATTERN_BYTES).build().map_err(|_| too_long())
        };
        let fragments = Fragments::new(&secrets).map_err(|_| too_long())?;
        Ok(Self(vec![Arc::new(Patterns { secret: build(&forms.join("|"))?, gap: build(GAP)?, fragments })]))
    }

    /// A scrubber that removes these secrets, and then the other's.
    pub fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(&other.0).cloned().collect())
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for patterns in &self.0 {
            if let Some(scrubbed) = patterns.scrub(&bytes) {
                bytes = Cow::Owned(scrubbed);
            }
        }
        bytes
    }

    fn finds(&self, text: &str) -> bool {
        matches!(self.bytes(text.as_bytes()), Cow::Owned(_))
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(scrubbed) = self.bytes(text.as_bytes()) {
            *text = String::from_utf8_lossy(&scrubbed).into_owned();
        }
    }

    /// Scrubs after parsing, so that the result stays JSON.
    pub fn json(&self, value: &mut Value) {
        if self.0.is_empty() {
            return;
        }
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) if self.finds(number.as_str()) => *value = REDACTED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.json(member));
                if members.keys().any(|name| self.finds(name)) {
                    for (mut name, member) in std::mem::take(members) {
                        self.text(&mut name);
                        members.insert(name, member);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Patterns {
    /// Returns the bytes with each secret redacted, or `None` if they hold none.
    fn scrub(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        // All searches see the original: cutting out a part first would hide the whole from the others.
        let mut places = self.find_across_gaps(bytes);
        places.extend(self.secret.find_iter(bytes).map(|found| found.range()));
        places.sort_by_key(|place| place.start);
        // A whole secret's ends are known, so a block within one is not widened.
        let (mut whole, mut covered) = (places.iter().peekable(), 0);
        let mut blocks = self.fragments.find(bytes);
        blocks.retain(|block| {
            while let Some(place) = whole.next_if(|place| place.start <= block.start) {
                covered = covered.max(place.end);
            }
            covered < block.end
        });
        places.extend(blocks.into_iter().map(|block| widen(bytes, block)));
        places.sort_by_key(|place| place.start);
        let (mut scrubbed, mut copied) = (Vec::new(), 0);
        for Range { start, end } in places {
            if let Some(before) = bytes.get(copied..start) {
                scrubbed.extend_from_slice(before);
                // As wide as the characters that it replaces, so that the rest of a UTF-16 text stays readable.
                let zeros = bytes.iter().take(end).skip(start + 1).take(3).take_while(|byte| **byte == 0).count();
                scrubbed.extend(REDACTED.as_bytes().chunks(1).collect::<Vec<_>>().join(vec![0; zeros].as_slice()));
            }
            copied = copied.max(end);
        }
        (copied > 0).then(|| scrubbed.into_iter().chain(bytes.iter().skip(copied).copied()).collect())
    }

    /// Searches the bytes with their gaps closed, and gives the places in the original.
    fn find_across_gaps(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Cow::Owned(closed) = self.gap.replace_all(bytes, &b""[..]) else { return Vec::new() };
        let mut gaps = self.gap.find_iter(bytes).peekable();
        let mut skipped = 0;
        // For positions in rising order.
        let mut in_original = |position: usize| {
            while let Some(gap) = gaps.next_if(|gap| gap.start() <= position + skipped) {
                skipped += gap.len();
            }
            position + skipped
        };
        self.secret
            .find_iter(&closed)
            .map(|found| in_original(found.start())..in_original(found.end() - 1) + 1)
            .collect()
    }
}

/// A pattern for the ways to write one byte. Longer ways come first, since the first that matches wins.
fn spellings(byte: u8) -> String {
    let mut pattern = format!(r"(?:(?i:%(?:25)?{byte:02x}|\\+u00{byte:02x})");
    if !byte.is_ascii_alphanumeric() {
        let _ = write!(pattern, r"|(?i:&#x0*{byte:x};)|&#0*{byte};|\\+\x{byte:02x}");
    }
    pattern.push_str(match byte {
        b' ' => r"|\+",
        b'"' => "|&quot;",
        b'&' => "|&amp;",
        b'\'' => "|&apos;",
        b'<' => "|&lt;",
        b'>' => "|&gt;",
        _ => "",
    });
    let _ = write!(pattern, r"|(?i:\x{byte:02x}))");
    pattern
}

/// A pattern for one base64 character, in either alphabet.
fn base64_spellings(byte: u8) -> String {
    let either = |standard, url_safe| format!("(?:{}|{})", spellings(standard), spellings(url_safe));
    match byte {
        b'+' => either(b'+', b'-'),
        b'/' => either(b'/', b'_'),
        _ => char::from(byte).to_string(),
    }
}
