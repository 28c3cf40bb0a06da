//! Headers as structured fields (RFC 9651).

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue};
use sfv::{Dictionary, FieldType, ListEntry, Parser};

use crate::proof::{ProofError, excerpt};

/// The most text that is parsed for one field. It holds several of the largest RSA signatures.
pub const MAX_FIELD_BYTES: usize = 8 * 1024;

/// Every line of a header as one value (RFC 9421 §2.1).
pub fn combined<'a>(headers: &'a HeaderMap, name: &str) -> Option<Cow<'a, [u8]>> {
    let mut lines = headers.get_all(name).into_iter().map(|line| line.as_bytes().trim_ascii());
    let mut value = Cow::Borrowed(lines.next()?);
    for line in lines {
        value.to_mut().extend(b", ".iter().chain(line));
    }
    Some(value)
}

pub fn parse<T: FieldType>(name: &str, value: &[u8]) -> Result<T, ProofError> {
    if value.len() > MAX_FIELD_BYTES {
        return Err(ProofError::TooLong { what: format!("the {} header", excerpt(name)), limit: MAX_FIELD_BYTES });
    }
    Parser::new(value).parse().map_err(|error| malformed(name, error))
}

/// The header `name` as a dictionary, which is empty if the header is absent (RFC 9651 §3.2).
pub fn dictionary(headers: &HeaderMap, name: &str) -> Result<Dictionary, ProofError> {
    parse(name, &combined(headers, name).unwrap_or_default())
}

/// The member `key`, if it is a byte sequence.
pub fn bytes<'a>(dictionary: &'a Dictionary, key: &str) -> Option<&'a [u8]> {
    match dictionary.get(key)? {
        ListEntry::Item(item) => item.bare_item.as_byte_sequence(),
        ListEntry::InnerList(_) => None,
    }
}

/// The value of the header `name`: a dictionary with one member.
pub fn single_member(name: &str, key: &str, member: &ListEntry) -> Result<HeaderValue, ProofError> {
    let mut text = format!("{key}=");
    write_member(&mut text, member);
    HeaderValue::try_from(text).map_err(|error| malformed(name, error))
}

/// Appends an item or inner list with its parameters.
pub fn write_member(text: &mut String, member: &ListEntry) {
    sfv::ListSerializer::with_buffer(text).member(member);
}

fn malformed(name: &str, error: impl ToString) -> ProofError {
    ProofError::MalformedField { field: excerpt(name), reason: error.to_string() }
}
