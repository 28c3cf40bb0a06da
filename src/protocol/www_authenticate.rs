//! How a resource server tells a client where to get a token (RFC 9635 §9.1).

use std::fmt;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

/// A `WWW-Authenticate: GNAP` challenge. It displays as the header's value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TokenChallenge {
    /// The grant endpoint.
    pub as_uri: Option<String>,
    /// The resource server's own URI.
    pub referrer: Option<String>,
    /// A reference to access that is enough for the refused request.
    pub access: Option<String>,
}

impl TokenChallenge {
    /// The first GNAP challenge in an answer. Parameters may be written as RFC 9110 §11.2 has it, or unquoted and
    /// between semicolons as in RFC 9635's example.
    pub fn find(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let mut found: Option<Self> = None;
        for piece in lines.flat_map(pieces) {
            let (names, value) = piece.split_once('=').map_or((piece, None), |(names, value)| (names, Some(value)));
            let mut names = names.split_whitespace();
            let name = value.and_then(|_| names.next_back());
            match (names.next(), &found) {
                (Some(_), Some(_)) => break,
                (Some(scheme), None) if scheme.eq_ignore_ascii_case("GNAP") => found = Some(Self::default()),
                _ => {}
            }
            if let (Some(challenge), Some(name)) = (&mut found, name) {
                let value = value.map(|value| unquote(value.trim()));
                match name.to_ascii_lowercase().as_str() {
                    "as_uri" => challenge.as_uri = value,
                    "referrer" => challenge.referrer = value,
                    "access" => challenge.access = value,
                    _ => {}
                }
            }
        }
        found
    }
}

/// Splits at each comma and semicolon outside of quotes.
fn pieces(line: &str) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    line.split(move |c| {
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        !quoted && matches!(c, ',' | ';')
    })
}

fn unquote(value: &str) -> String {
    let Some(inner) = value.strip_circumfix('"', '"') else { return value.to_owned() };
    let mut chars = inner.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

impl fmt::Display for TokenChallenge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("GNAP")?;
        let parameters = [("as_uri", &self.as_uri), ("referrer", &self.referrer), ("access", &self.access)];
        let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for (position, (name, value)) in given.enumerate() {
            let (comma, value) =
                (if position == 0 { "" } else { "," }, value.replace('\\', r"\\").replace('"', "\\\""));
            write!(formatter, "{comma} {name}=\"{value}\"")?;
        }
        Ok(())
    }
}
