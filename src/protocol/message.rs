//! Reading a message strictly. Every error names the member at fault.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::authority::json;

/// The most values that are parsed for a sender who is not known yet. A value takes about 100 bytes of memory, however
/// short its text is.
const MAX_VALUES_OF_UNKNOWN_SENDER: usize = 16_384;
const MAX_MEMBERS: usize = 1024;

/// Why a message cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
}

fn invalid(description: impl fmt::Display) -> MessageError {
    MessageError::Invalid(description.to_string())
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, MessageError> {
    Message::parse(bytes)?.read()
}

/// A JSON object whose members are parsed apart, so that the costly ones wait until the sender is known.
pub struct Message<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Message<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Message<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some(member) = map.next_entry::<String, _>()? {
                    members.push(member);
                    if members.len() > MAX_MEMBERS {
                        return Err(serde::de::Error::custom(format_args!(
                            "a message has {MAX_MEMBERS} members at most"
                        )));
                    }
                }
                let mut names = HashSet::new();
                for (name, _) in &members {
                    json::check_member(name, names.insert(name)).map_err(serde::de::Error::custom)?;
                }
                Ok(Message(members))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// An upper bound on the number of values in this JSON text, found without parsing it.
fn most_values(text: &RawValue) -> usize {
    1 + text.get().bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

fn parse_member(name: &str, text: &RawValue) -> Result<Value, MessageError> {
    json::parse_at_depth(text.get().as_bytes(), 1).map_err(|error| invalid(format!("{name}: {error}")))
}

fn check_small(what: &str, values: usize) -> Result<(), MessageError> {
    match values <= MAX_VALUES_OF_UNKNOWN_SENDER {
        true => Ok(()),
        false => {
            Err(MessageError::TooLarge(format!("{what} may hold {MAX_VALUES_OF_UNKNOWN_SENDER} JSON values at most")))
        }
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, MessageError> {
        serde_json::from_slice(bytes).map_err(|error| {
            match bytes.trim_ascii_start().starts_with(b"{") || !error.is_data() {
                true => invalid(format!("invalid JSON: {error}")),
                false => invalid("the content must be a JSON object"),
            }
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.text_of(name).is_ok()
    }

    fn text_of(&self, name: &str) -> Result<&'a RawValue, MessageError> {
        let found = self.0.iter().find(|(other, _)| other == name).map(|(_, text)| *text);
        found.ok_or_else(|| invalid(format!("`{name}` is missing")))
    }

    /// The JSON text of each member's value.
    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().map(|(_, text)| text.get().as_bytes())
    }

    /// Refuses a message that is too costly to read for an unknown sender.
    pub fn check_small(&self, what: &str) -> Result<(), MessageError> {
        check_small(what, self.0.iter().map(|(_, text)| most_values(text)).sum())
    }

    /// Reads one member, which must be small enough to read for an unknown sender.
    pub fn member<T: DeserializeOwned>(&self, name: &str) -> Result<T, MessageError> {
        let text = self.text_of(name)?;
        check_small(&format!("`{name}`"), most_values(text))?;
        T::deserialize(parse_member(name, text)?).map_err(|error| invalid(format!("{name}: {error}")))
    }

    /// Moves one member into a message of its own.
    pub fn split_off(&mut self, name: &str) -> Self {
        Self(self.0.extract_if(.., |(other, _)| other == name).collect())
    }

    /// Takes out a member that is an array of at most `limit` messages.
    pub fn take_messages(&mut self, name: &str, limit: usize) -> Result<Vec<Self>, MessageError> {
        let in_member = |error: &dyn fmt::Display| invalid(format!("{name}: {error}"));
        let texts: Vec<&RawValue> =
            serde_json::from_str(self.split_off(name).text_of(name)?.get()).map_err(|error| in_member(&error))?;
        if texts.len() > limit {
            return Err(invalid(format!("`{name}` may hold {limit} at most")));
        }
        texts.into_iter().map(|text| Self::parse(text.get().as_bytes()).map_err(|error| in_member(&error))).collect()
    }

    pub fn into_members(self) -> Result<Map<String, Value>, MessageError> {
        self.0.into_iter().map(|(name, text)| parse_member(&name, text).map(|value| (name, value))).collect()
    }

    pub fn read<T: DeserializeOwned>(self) -> Result<T, MessageError> {
        serde_path_to_error::deserialize(Value::Object(self.into_members()?)).map_err(invalid)
    }
}
