//! Telling a secret from a setting. A secret is also removed from tools' answers, so `production` must not pass for one.

use url::Url;

use crate::agent::sandbox::looks_like_credential;
use crate::argument_names::words;

/// Words that mark a secret, beside those that mark a variable as a credential.
const SECRET_WORDS: [&str; 8] = ["auth", "authorization", "cookie", "pass", "pw", "pwd", "dsn", "bearer"];
const MIN_MIXED_CHARS: usize = 12;
const MIN_UNBROKEN_CHARS: usize = 24;

pub fn is_secret(name: &str, value: &str) -> bool {
    if value.trim().len() < 4 || matches!(value, "true" | "false" | "none") {
        return false;
    }
    let words = words(name);
    if looks_like_credential(&words.join("_"), value) || words.iter().any(|word| SECRET_WORDS.contains(&word.as_str()))
    {
        return true;
    }
    if value.starts_with(['/', '~', '.', '@']) {
        return false;
    }
    let url = Url::parse(value).ok().filter(Url::has_host);
    url.is_some_and(|url| !url.username().is_empty() || url.query_pairs().any(|(name, value)| is_secret(&name, &value)))
        || value
            .split([';', ','])
            .filter_map(|pair| pair.split_once(['=', ':']))
            .any(|(name, value)| !name.contains('/') && is_named(name, value))
        || is_opaque(value)
}

/// Whether a part of a connection string, a JSON object or a header is named as a secret.
fn is_named(name: &str, value: &str) -> bool {
    !name.contains(['=', ':']) && is_secret(name, if value.trim().is_empty() { "" } else { "some text" })
}

/// Whether it holds something that looks generated.
fn is_opaque(value: &str) -> bool {
    let is_mixed =
        |run: &str| run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic());
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= MIN_UNBROKEN_CHARS || run.len() >= MIN_MIXED_CHARS && is_mixed(run))
}
