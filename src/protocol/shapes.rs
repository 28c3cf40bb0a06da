//! Members that take two JSON shapes. Serde's untagged enums would hide which inner member was wrong.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// An object, or an array of them. A response mirrors the shape of its request (RFC 9635 §3.2).
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(inline)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        match self {
            Self::One(one) => std::slice::from_mut(one),
            Self::Many(many) => many,
        }
    }

    /// Converts each, and keeps the shape.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> OneOrMany<U> {
        match self {
            Self::One(one) => OneOrMany::One(convert(one)),
            Self::Many(many) => OneOrMany::Many(many.into_iter().map(convert).collect()),
        }
    }

    /// Converts or drops each, and keeps the shape. `None` if nothing is left.
    pub fn filter_map<U>(&self, mut convert: impl FnMut(&T) -> Option<U>) -> Option<OneOrMany<U>> {
        match self {
            Self::One(one) => convert(one).map(OneOrMany::One),
            Self::Many(many) => Some(many.iter().filter_map(convert).collect::<Vec<_>>())
                .filter(|left| !left.is_empty())
                .map(OneOrMany::Many),
        }
    }

    pub fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Shape<T> {
            type Value = OneOrMany<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object or an array of objects")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(OneOrMany::One)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(seq)).map(OneOrMany::Many)
            }
        }
        deserializer.deserialize_any(Shape(PhantomData))
    }
}

/// A string that refers to something the server knows, or the thing itself as an object.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(inline)]
#[serde(untagged)]
pub enum RefOr<T> {
    Reference(String),
    Value(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for RefOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Shape<T> {
            type Value = RefOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string or an object")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(RefOr::Reference(text.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(RefOr::Value)
            }
        }
        deserializer.deserialize_any(Shape(PhantomData))
    }
}

/// Access arrays go through `parse_access`, which bounds the array as a whole.
pub(super) mod access {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer};
    use serde_json::Value;

    use crate::authority::{Right, parse_access};

    pub fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Right>, D::Error> {
        parse_access(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }

    pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Right>>, D::Error> {
        required(deserializer).map(Some)
    }
}
