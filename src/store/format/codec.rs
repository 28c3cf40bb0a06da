//! The macros that declare a stored form, and the forms of plain values and containers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::authority::{Ceilings, Right};
use crate::domain::GrantId;
use crate::domain::txn::Stored;
use crate::proof::jwe::EncryptionKey;
use crate::proof::{BoundKey, PublicKey};
use crate::protocol::{OneOrMany, Timestamp};

/// Serializes a value in its stored form.
pub struct Storing<'a, T>(pub &'a T);

impl<T: Stored> Serialize for Storing<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.store(serializer)
    }
}

/// Deserializes a value from its stored form.
pub struct Loaded<T>(pub T);

impl<'de, T: Stored> Deserialize<'de> for Loaded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load(deserializer).map(Self)
    }
}

/// For `#[serde(with = "codec")]`.
pub fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.store(serializer)
}

/// For `#[serde(with = "codec")]`.
pub fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::load(deserializer)
}

pub fn member<T: Stored, E: serde::de::Error>(found: Option<Loaded<T>>, name: &'static str) -> Result<T, E> {
    found.map(|found| found.0).or_else(T::when_missing).ok_or_else(|| E::missing_field(name))
}

/// Declares structs as JSON objects with these members, in this order. `field as "name"` stores a field under that name.
///
/// The second form is for a struct whose members are not all its fields: `= …` borrows a member's value, if it has
/// one, and the last expression builds the struct from the members.
macro_rules! stored_objects {
    ($($type:ty { $($member:ident $(as $name:literal)?: $kind:ty),* $(,)? })*) => {$(
        stored_objects!($type, |value| { $($member $(as $name)?: $kind),* } => Ok(Self { $($member),* }));
    )*};
    ($type:ty, |$value:ident| { $($member:ident $(as $name:literal)?: $kind:ty $(= $get:expr)?),* $(,)? } => $build:expr) => {
        #[allow(unused, reason = "a struct may have no members")]
        impl $crate::domain::txn::Stored for $type {
            fn store<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                use $crate::store::format::codec::{Storing, first};
                let ($value, mut object) = (self, serializer.serialize_map(None)?);
                $(if let Some(member) = first!($($get,)? Some(&$value.$member))
                    && !$crate::domain::txn::Stored::is_left_out(member)
                {
                    object.serialize_entry(first!($($name,)? stringify!($member)), &Storing(member))?;
                })*
                object.end()
            }

            fn load<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use $crate::store::format::codec::{Loaded, first, member};
                #[derive(serde::Deserialize)]
                #[serde(deny_unknown_fields)]
                struct Members { $($(#[serde(rename = $name)])? $member: Option<Loaded<$kind>>),* }
                let Members { $($member),* } = serde::Deserialize::deserialize(deserializer)?;
                $(let $member: $kind = member($member, first!($($name,)? stringify!($member)))?;)*
                $build
            }
        }
    };
}
pub(super) use stored_objects;

/// Expands to the first of its expressions.
macro_rules! first {
    ($first:expr $(, $other:expr)?) => {
        $first
    };
}
pub(super) use first;

/// Declares types by a copy that has `#[serde(remote)]`. With `| default`, the default value is left out.
macro_rules! stored_as {
    ($($type:ty => $form:ty $(| $default:ident)?),* $(,)?) => {$(
        impl $crate::domain::txn::Stored for $type {
            fn store<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$form>::serialize(self, serializer)
            }

            fn load<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$form>::deserialize(deserializer)
            }

            $(
                fn when_missing() -> Option<Self> {
                    Some(Self::$default())
                }

                fn is_left_out(&self) -> bool {
                    *self == Self::$default()
                }
            )?
        }
    )*};
}
pub(super) use stored_as;

/// Like `stored_objects`, but leaves no member out. `| default` is as in `stored_as`.
macro_rules! stored_in_full {
    ($($type:ty { $($member:ident $(as $name:literal)?: $kind:ty),* $(,)? } $(| $default:ident)?)*) => {$(const _: () = {
        type Remote = $type;
        #[derive(Serialize, Deserialize)]
        #[serde(remote = "Remote", deny_unknown_fields)]
        struct Form { $(#[serde(with = "codec" $(, rename = $name)?)] $member: $kind),* }
        stored_as!($type => Form $(| $default)?);
    };)*};
}
pub(super) use stored_in_full;

/// Declares structs with one unnamed field, which are stored as that field is. An empty one is not left out.
macro_rules! stored_newtypes {
    ($($type:ident($kind:ty)),* $(,)?) => {$(
        impl $crate::domain::txn::Stored for $type {
            fn store<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$kind as $crate::domain::txn::Stored>::store(&self.0, serializer)
            }

            fn load<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$kind as $crate::domain::txn::Stored>::load(deserializer).map(Self)
            }
        }
    )*};
}
pub(super) use stored_newtypes;

/// Declares enums without data as these strings.
macro_rules! stored_names {
    ($($type:ty { $($variant:ident = $name:literal),* $(,)? })*) => {$(
        impl $crate::domain::txn::Stored for $type {
            fn store<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(match self { $(Self::$variant => $name),* })
            }

            fn load<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match <String as serde::Deserialize>::deserialize(deserializer)?.as_str() {
                    $($name => Ok(Self::$variant),)*
                    other => Err(serde::de::Error::unknown_variant(other, &[$($name),*])),
                }
            }
        }
    )*};
}
pub(super) use stored_names;

/// Declares types whose stored form is their own serialization.
macro_rules! stored_as_serialized {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::domain::txn::Stored for $type {
            fn store<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(self, serializer)
            }

            fn load<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                serde::Deserialize::deserialize(deserializer)
            }
        }
    )*};
}
pub(super) use stored_as_serialized;

stored_as_serialized!(String, u8, u32, u64, usize, i64, rust_decimal::Decimal, std::net::IpAddr, Timestamp, GrantId);
// RFC 9635, RFC 7517 and the agent profile fix these forms.
stored_as_serialized!(Right, Ceilings, PublicKey, BoundKey, EncryptionKey);

/// Implements [`Stored`] for a container, given how to write it, how to read it, and whether it is empty.
macro_rules! stored_container {
    ([$($bounds:tt)*] $type:ty, |$value:ident, $serializer:ident| $store:expr, $read:ty => $load:expr $(, $is_empty:expr)?) => {
        impl<$($bounds)*> Stored for $type {
            fn store<S: Serializer>(&self, $serializer: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                $store
            }

            fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$read>::deserialize(deserializer).map($load)
            }

            $(
                fn when_missing() -> Option<Self> {
                    Some(Self::default())
                }

                fn is_left_out(&self) -> bool {
                    $is_empty(self)
                }
            )?
        }
    };
}

fn unwrapped<T, C: FromIterator<T>>(items: Vec<Loaded<T>>) -> C {
    items.into_iter().map(|item| item.0).collect()
}

stored_container!([] bool, |flag, out| out.serialize_bool(*flag), bool => |flag| flag, |flag: &bool| !*flag);
stored_container!([T: Stored] Box<T>, |boxed, out| T::store(boxed, out), Loaded<T> => |inner| Box::new(inner.0));
stored_container!(
    [T: Stored] Option<T>, |option, out| option.as_ref().map(Storing).serialize(out),
    Option<Loaded<T>> => |option| option.map(|inner| inner.0), Option::is_none
);
stored_container!(
    [T: Stored] Vec<T>, |items, out| out.collect_seq(items.iter().map(Storing)),
    Vec<Loaded<T>> => unwrapped, Vec::is_empty
);
stored_container!(
    [T: Stored + Ord] BTreeSet<T>, |items, out| out.collect_seq(items.iter().map(Storing)),
    Vec<Loaded<T>> => unwrapped, BTreeSet::is_empty
);
stored_container!(
    [K: Serialize + for<'k> Deserialize<'k> + Ord, T: Stored] BTreeMap<K, T>,
    |map, out| out.collect_map(map.iter().map(|(key, value)| (key, Storing(value)))),
    BTreeMap<K, Loaded<T>> => |map| map.into_iter().map(|(key, value)| (key, value.0)).collect(), BTreeMap::is_empty
);
stored_container!(
    [A: Stored, B: Stored] (A, B), |pair, out| (Storing(&pair.0), Storing(&pair.1)).serialize(out),
    (Loaded<A>, Loaded<B>) => |(first, second)| (first.0, second.0)
);
stored_container!(
    [T: Stored] OneOrMany<T>,
    |tokens, out| match tokens {
        OneOrMany::One(one) => one.store(out),
        OneOrMany::Many(many) => many.store(out),
    },
    OneOrMany<Loaded<T>> => |tokens| tokens.map(|one| one.0)
);
