//! Removes a credential from what a service sends back.

use std::borrow::Cow;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::CredentialError;

const REDACTED: &str = "[redacted]";
/// Shorter base64 would match by chance.
const MIN_BASE64_CHARS: usize = 6;
const MAX_PATTERN_BYTES: usize = 256 << 20;

/// Finds a secret as it is, JSON-escaped, percent-encoded, HTML-escaped and in base64.
#[derive(Default)]
pub(in crate::gateway) struct Scrubber(Option<Regex>);

impl Scrubber {
    pub(super) fn for_header(value: &str, secret: &str) -> Result<Self, CredentialError> {
        // A service may echo HTTP Basic credentials decoded (RFC 7617 §2). Some take the key as the user name.
        let basic = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let pair = basic.and_then(|(_, encoded)| String::from_utf8(STANDARD.decode(encoded).ok()?).ok());
        let longer_half = pair.as_deref().and_then(|pair| pair.splitn(2, ':').max_by_key(|half| half.len()));
        Self::new([Some(secret), pair.as_deref(), longer_half].into_iter().flatten())
    }

    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<Self, CredentialError> {
        let mut forms = Vec::new();
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            forms.push(secret.bytes().map(spellings).collect());
            forms.extend(base64_forms(secret.as_bytes()));
        }
        if forms.is_empty() {
            return Ok(Self::default());
        }
        // The error would quote the pattern, which spells the secret.
        let pattern = RegexBuilder::new(&forms.join("|")).unicode(false).size_limit(MAX_PATTERN_BYTES).build();
        Ok(Self(Some(pattern.map_err(|_| CredentialError("the credential is too long".to_owned()))?)))
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.as_ref().map_or(Cow::Borrowed(bytes), |pattern| pattern.replace_all(bytes, REDACTED.as_bytes()))
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(scrubbed) = self.bytes(text.as_bytes()) {
            *text = String::from_utf8_lossy(&scrubbed).into_owned();
        }
    }

    /// Scrubs after parsing, so that the result stays JSON.
    pub fn json(&self, value: &mut Value) {
        let Some(pattern) = &self.0 else { return };
        match value {
            Value::String(text) => self.text(text),
            Value::Number(number) if pattern.is_match(number.as_str().as_bytes()) => *value = REDACTED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.json(member));
                if members.keys().any(|name| pattern.is_match(name.as_bytes())) {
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
    let _ = write!(pattern, r"|\x{byte:02x})");
    pattern
}

/// Patterns for the base64 characters that the secret alone decides, wherever it starts in the encoded bytes.
fn base64_forms(secret: &[u8]) -> impl Iterator<Item = String> {
    (0..3).filter_map(|offset| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], secret].concat());
        let own = encoded.get((offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6)?;
        let either = |standard, url_safe| format!("(?:{}|{})", spellings(standard), spellings(url_safe));
        let spell = |byte| match byte {
            b'+' => either(b'+', b'-'),
            b'/' => either(b'/', b'_'),
            _ => char::from(byte).to_string(),
        };
        (own.len() >= MIN_BASE64_CHARS).then(|| own.bytes().map(spell).collect())
    })
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::URL_SAFE_NO_PAD;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn scrubbed(scrubber: &Scrubber, text: &str) -> String {
        let mut text = text.to_owned();
        scrubber.text(&mut text);
        text
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_form_of_a_secret_survives(secret in "[!-~][ -~]{10,40}[!-~]", before in "[a-z]{0,5}", after in "[a-z]{0,5}") {
            let scrubber = Scrubber::new([secret.as_str()]).unwrap();
            let in_json = |text: &str| { let quoted = json!(text).to_string(); quoted[1..quoted.len() - 1].to_owned() };
            for form in [
                secret.clone(),
                in_json(&secret),
                in_json(&secret).replace('/', "\\/"),
                in_json(&in_json(&secret)),
                secret.bytes().map(|byte| format!("\\u{byte:04X}")).collect(),
                utf8_percent_encode(&secret, NON_ALPHANUMERIC).to_string(),
                url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            ] {
                prop_assert_eq!(scrubbed(&scrubber, &format!("é{form}é")), "é[redacted]é");
            }
            let embedded = format!("{before}{secret}{after}");
            for form in [STANDARD.encode(&embedded), URL_SAFE_NO_PAD.encode(&embedded)] {
                let left = scrubbed(&scrubber, &form).len() - REDACTED.len();
                prop_assert!(left <= (before.len() + after.len()) * 4 / 3 + 6, "{form}");
            }
        }
    }

    #[test]
    fn names_and_numbers_are_scrubbed_and_the_rest_stays() {
        let mut value = json!({"12345678": [12345678, "a 12345678 b", 7], "other": "1234567"});
        Scrubber::new(["12345678"]).unwrap().json(&mut value);
        assert_eq!(value, json!({"[redacted]": ["[redacted]", "a [redacted] b", 7], "other": "1234567"}));
    }

    #[test]
    fn a_basic_password_is_scrubbed_decoded() {
        let secret = STANDARD.encode("bot:hunter2hunter2");
        let scrubber = Scrubber::for_header(&format!("Basic {secret}"), &secret).unwrap();
        assert_eq!(scrubbed(&scrubber, "bot sent hunter2hunter2"), "bot sent [redacted]");
    }

    #[test]
    fn the_longest_secret_is_scrubbed() {
        let secret = "abc/+def".repeat(super::super::MAX_SECRET_BYTES / 8);
        assert_eq!(scrubbed(&Scrubber::new([secret.as_str()]).unwrap(), &secret), REDACTED);
    }
}
