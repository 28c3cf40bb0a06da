//! Path templates, which no argument can leave.

use std::borrow::Cow;

use percent_encoding::{percent_decode, utf8_percent_encode};

use crate::client::call::URL_ENCODED;
use crate::gateway::config::{ConfigError, ensure};

/// How many times over a value may look percent-encoded.
const MAX_DECODINGS: usize = 4;

/// A path with arguments, such as `/repos/{+repository}/issues/{issue}`.
pub(super) struct PathTemplate {
    parts: Vec<Part>,
    /// The operator's word that the service keeps `%2F` within its segment.
    pub takes_encoded_slashes: bool,
}

enum Part {
    Literal(String),
    Argument { name: String, spans_segments: bool },
}

impl PathTemplate {
    pub fn parse(template: &str) -> Result<Self, ConfigError> {
        let invalid = |cause: &str| ConfigError::new(format!("the path {template:?} {cause}"));
        ensure!(template.starts_with('/'), "the path {template:?} must start with a slash");
        let has_dots = template.split('/').any(|segment| matches!(segment, "." | ".."));
        ensure!(!has_dots, "the path {template:?} has a `.` or `..` segment");
        let (mut parts, mut rest) = (Vec::new(), template);
        while !rest.is_empty() {
            let (literal, placeholder) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            let is_allowed = |c: &char| c.is_ascii_alphanumeric() || "/-._~!$&'()*+,;=:@%".contains(*c);
            if let Some(bad) = literal.chars().find(|c| !is_allowed(c)) {
                return Err(invalid(&format!("may not hold {bad:?}")));
            }
            parts.push(Part::Literal(literal.to_owned()));
            let Some(placeholder) = placeholder.strip_prefix('{') else { break };
            let (inside, after) = placeholder.split_once('}').ok_or_else(|| invalid("has a `{` with no `}`"))?;
            let name = inside.strip_prefix('+').unwrap_or(inside);
            if name.is_empty() || name.contains(['{', '/']) {
                return Err(invalid("must name an argument between `{` and `}`"));
            }
            parts.push(Part::Argument { name: name.to_owned(), spans_segments: name != inside });
            rest = after;
        }
        Ok(Self { parts, takes_encoded_slashes: false })
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Literal(_) => None,
            Part::Argument { name, .. } => Some(name.as_str()),
        })
    }

    /// Appends the path to `url`. The error is a sentence for the agent.
    pub(super) fn expand<'a>(
        &self,
        url: &mut String,
        text_of: impl Fn(&str) -> Result<Cow<'a, str>, String>,
    ) -> Result<(), String> {
        for part in &self.parts {
            match part {
                Part::Literal(literal) => url.push_str(literal),
                Part::Argument { name, spans_segments } => {
                    let text = text_of(name)?;
                    for (index, segment) in text.split(|c| *spans_segments && c == '/').enumerate() {
                        let has_stray_slash = segment.is_empty() && !text.is_empty();
                        ensure!(!has_stray_slash, "`{name}` may not start or end with a slash, or hold two in a row");
                        check(segment, self.takes_encoded_slashes)
                            .map_err(|cause| format!("`{name}` goes in a URL's path, so it may not {cause}"))?;
                        url.push_str(if index == 0 { "" } else { "/" });
                        url.extend(utf8_percent_encode(segment, URL_ENCODED));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Checks one segment. Encoding is not enough: services and proxies decode a path, some twice, before they resolve it.
fn check(text: &str, takes_encoded_slashes: bool) -> Result<(), String> {
    ensure!(!text.is_empty(), "be empty");
    let mut reading = text.as_bytes().to_vec();
    for _ in 0..MAX_DECODINGS {
        ensure!(!reading.iter().any(u8::is_ascii_control), "hold control characters");
        let is_one_segment = takes_encoded_slashes || !reading.iter().any(is_slash);
        ensure!(is_one_segment, "hold a slash or a backslash within a segment, encoded or not");
        ensure!(!reading.split(is_slash).any(is_dot_segment), "hold a `.` or `..` segment");
        let decoded: Vec<u8> = percent_decode(&reading).collect();
        if decoded == reading {
            return Ok(());
        }
        reading = decoded;
    }
    Err("be percent-encoded many times over".to_owned())
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Whether it reads as `.` or `..`. Servlet containers drop `;parameters`, and Windows drops trailing spaces.
fn is_dot_segment(segment: &[u8]) -> bool {
    let name = segment.split(|byte| b";?#".contains(byte)).next().unwrap_or_default();
    matches!(name.trim_ascii(), b"." | b"..")
}

/// For `fuzz/`: the path that a template gives when each of its arguments has this value.
#[cfg(fuzzing)]
pub fn expand_path(template: &str, value: &str) -> Option<String> {
    let mut path = String::new();
    PathTemplate::parse(template).ok()?.expand(&mut path, |_| Ok(value.into())).ok().map(|()| path)
}
