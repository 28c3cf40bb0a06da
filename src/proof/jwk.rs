//! Reading the members of a JWK (RFC 7517).

use serde_json::{Map, Value};

use super::{KeyError, from_base64url};

#[derive(Clone, Copy)]
pub(super) struct Jwk<'a>(&'a Map<String, Value>);

impl<'a> Jwk<'a> {
    pub fn new(value: &'a Value) -> Result<Self, KeyError> {
        let jwk = Self(value.as_object().ok_or(KeyError::NotAnObject)?);
        if jwk.text("kty")? == "oct" {
            return Err(KeyError::Symmetric);
        }
        Ok(jwk)
    }

    pub fn has(self, member: &str) -> bool {
        self.0.contains_key(member)
    }

    pub fn text(self, member: &'static str) -> Result<&'a str, KeyError> {
        self.0.get(member).and_then(Value::as_str).ok_or(KeyError::MissingMember(member))
    }

    pub fn bytes(self, member: &'static str) -> Result<Vec<u8>, KeyError> {
        from_base64url(self.text(member)?).ok_or(KeyError::NotBase64Url(member))
    }

    /// A member of fixed size, such as a coordinate (RFC 7518 §6.2.1.2).
    pub fn sized(self, member: &'static str, expected: usize) -> Result<Vec<u8>, KeyError> {
        let bytes = self.bytes(member)?;
        match bytes.len() {
            found if found == expected => Ok(bytes),
            found => Err(KeyError::WrongLength { member, expected, found }),
        }
    }

    /// A positive integer in the fewest bytes (RFC 7518 §2). Any other spelling would give the key a second thumbprint.
    pub fn integer(self, member: &'static str) -> Result<Vec<u8>, KeyError> {
        let bytes = self.bytes(member)?;
        match bytes.first() {
            Some(1..) => Ok(bytes),
            _ => Err(KeyError::NotCanonical(member)),
        }
    }
}
