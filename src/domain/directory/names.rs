//! The forms of names and addresses.

const MAX_NAME_CHARS: usize = 128;
/// RFC 5321 §4.5.3.1.3.
const MAX_EMAIL_BYTES: usize = 254;

pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-@+".contains(c);
    if name.is_empty() || name.len() > MAX_NAME_CHARS || !name.chars().all(allowed) {
        return Err(format!(
            "the name of {kind} takes 1 to {MAX_NAME_CHARS} letters, digits and . _ - @ +, not {name:?}"
        ));
    }
    // A URL's path cannot hold `.` or `..`.
    if name.chars().all(|c| c == '.') {
        return Err(format!("the name of {kind} needs more than dots"));
    }
    Ok(())
}

/// Checks for one bare address, with nothing that would mean more than that in a header.
pub fn check_email(address: &str) -> Result<(), String> {
    let is_word =
        |word: &str, marks: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || marks.contains(c));
    let is_plain = |part: &str, marks| part.split('.').all(|word| is_word(word, marks));
    let parts = address.split_once('@').filter(|_| address.len() <= MAX_EMAIL_BYTES);
    match parts.is_some_and(|(local, domain)| is_plain(local, "!#$%&'*+-/=?^_`{|}~") && is_plain(domain, "-")) {
        true => Ok(()),
        false => Err(format!("{address:?} is not an e-mail address such as alice@example.com")),
    }
}
