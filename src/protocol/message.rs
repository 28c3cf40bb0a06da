//! Reading a message strictly. Every error names the member at fault.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::GnapError;
use crate::authority::json;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, GnapError> {
    Message::parse(bytes)?.read()
}

/// A JSON object, whose members can be read apart so that the costly ones wait until the sender is known.
pub struct Message(Map<String, Value>);

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, GnapError> {
        match json::parse(bytes).map_err(GnapError::invalid_request)? {
            Value::Object(members) => Ok(Self(members)),
            _ => Err(GnapError::invalid_request("the content must be a JSON object")),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn member<T: DeserializeOwned>(&self, name: &str) -> Result<T, GnapError> {
        let value = self.0.get(name).ok_or_else(|| GnapError::invalid_request(format!("`{name}` is missing")))?;
        T::deserialize(value).map_err(|error| GnapError::invalid_request(format!("{name}: {error}")))
    }

    /// Moves one member into a message of its own.
    pub fn split_off(&mut self, name: &str) -> Self {
        Self(self.0.remove_entry(name).into_iter().collect())
    }

    pub fn read<T: DeserializeOwned>(self) -> Result<T, GnapError> {
        serde_path_to_error::deserialize(Value::Object(self.0)).map_err(GnapError::invalid_request)
    }
}
