//! What in a header is secret on its own. A service takes a header apart, and may echo just one piece.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;

/// The shortest secret. A shorter one is a placeholder, as in `key:X`, and would match all over an answer.
const MIN_SECRET_BYTES: usize = 4;
/// The shortest secret whose name says nothing. A shorter one is a setting, as in `theme=dark`.
const MIN_UNNAMED_BYTES: usize = 8;
/// The shortest base64 that is searched for. Shorter would match by chance.
const MIN_BASE64_CHARS: usize = 6;
const SECRET_WORDS: [&str; 15] = [
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "key",
    "pass",
    "password",
    "secret",
    "session",
    "sid",
    "signature",
    "token",
];

/// What follows the scheme, the pieces of a Basic pair, and the values of cookies and parameters.
pub fn header_parts(value: &str) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some((scheme, rest)) = value.split_once(' ').filter(|(scheme, _)| !scheme.contains('=')) {
        parts.push(rest.trim().to_owned());
        if scheme.eq_ignore_ascii_case("basic") {
            parts.extend(basic_parts(rest.trim()).into_iter().flatten());
        }
    }
    for (name, value) in value.split([';', ',']).filter_map(|pair| pair.split_once('=')) {
        let value = value.trim().trim_matches('"');
        // An opaque token may hold a `=` too.
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_.$%!#|~".contains(&byte));
        if is_name && value.len() >= MIN_UNNAMED_BYTES || names_a_secret(name) {
            parts.extend([value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()]);
        }
    }
    parts.retain(|part| part.len() >= MIN_SECRET_BYTES);
    parts
}

/// The value and its parts, if the header looks like a credential.
pub fn static_header_secrets(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let has_scheme = ["Bearer ", "Basic "].iter().any(|scheme| value.starts_with(scheme));
    if value.len() < MIN_SECRET_BYTES || !(has_scheme || names_a_secret(name)) {
        return Vec::new();
    }
    std::iter::once(value.to_owned()).chain(header_parts(value)).collect()
}

/// The base64 characters that the secret alone decides, wherever it starts in the encoded bytes.
pub(super) fn base64_forms(secret: &[u8]) -> impl Iterator<Item = String> {
    (0..3).filter_map(|offset| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], secret].concat());
        let own = encoded.get((offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6)?;
        (own.len() >= MIN_BASE64_CHARS).then(|| own.to_owned())
    })
}

/// Decodes the `user:password` of the Basic scheme (RFC 7617 §2).
pub(super) fn basic_pair(encoded: &str) -> Option<String> {
    String::from_utf8(STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?).ok()
}

/// The pair, its password and its key. Some services take the key as the user name, which is then the longer half.
fn basic_parts(encoded: &str) -> Option<[String; 3]> {
    let pair = basic_pair(encoded)?;
    let (user, password) = pair.split_once(':').unwrap_or((&pair, ""));
    let key = if user.len() > password.len() && !user.contains('@') { user } else { password };
    Some([pair.as_str(), password, key].map(str::to_owned))
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| SECRET_WORDS.iter().any(|secret| word.ends_with(secret)))
}
