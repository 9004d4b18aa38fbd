//! Macros that declare protocol types.
//!
//! serde's derive cannot preserve unknown fields without `flatten`, which buffers the entire
//! object, loses raw JSON, and breaks floats when another crate enables `arbitrary_precision`.

use serde::de::{DeserializeOwned, MapAccess};
use serde::ser::SerializeMap;

use crate::Json;

/// Restricts a trait to this crate's types, which deserialize identically with serde_json and
/// sonic-rs.
pub trait Sealed {}

/// An object whose fields can be appended to a partially serialized map, for example after a `type`
/// tag.
pub(crate) trait SerializeFields {
    fn serialize_fields<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error>;
}

/// Deserializes a `hint` field. A value of the wrong type yields `None` instead of failing the
/// message.
pub(crate) fn deserialize_hint<'de, A: MapAccess<'de>, T: DeserializeOwned>(
    map: &mut A,
) -> Result<Option<T>, A::Error> {
    Ok(map.next_value::<Json>()?.decode().ok())
}

/// Declares a struct with public fields, an `extra` field for unknown fields, and serde impls.
///
/// | Kind | Absent or `null` | Wrong type | Written |
/// |---|---|---|---|
/// | `required` | error | error | always |
/// | `defaulted` | the default | error | always |
/// | `optional` | `None` | error | if `Some` |
/// | `hint` | `None` | `None` | if `Some` |
macro_rules! wire_object {
    ($(
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[$field_attribute:meta])* $kind:ident $key:literal $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $($(#[$field_attribute])* pub $field: $type,)*
            /// Unknown fields, preserved for serialization.
            pub extra: $crate::Object,
        }

        impl $crate::types::wire::SerializeFields for $name {
            fn serialize_fields<M: serde::ser::SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
                $($crate::types::wire::wire_field!(write $kind, map, $key, self.$field);)*
                self.extra.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(None)?;
                $crate::types::wire::SerializeFields::serialize_fields(self, &mut map)?;
                serde::ser::SerializeMap::end(map)
            }
        }

        impl From<$name> for $crate::Json {
            fn from(object: $name) -> Self {
                Self::of(&object)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct ObjectVisitor;

                impl<'de> serde::de::Visitor<'de> for ObjectVisitor {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str(concat!("an object (", stringify!($name), ")"))
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                        $(let mut $field = None;)*
                        let mut extra = $crate::Object::new();
                        while let Some(key) = map.next_key::<$crate::json::CowStr<'de>>()? {
                            match &*key {
                                $($key => $field = $crate::types::wire::wire_field!(read $kind, map),)*
                                _ => extra.push(key.0, map.next_value()?),
                            }
                        }
                        Ok($name { $($field: $crate::types::wire::wire_field!(finish $kind, $key, $field),)* extra })
                    }
                }

                deserializer.deserialize_map(ObjectVisitor)
            }
        }
    )*};
}

/// Generates the code to deserialize, default and serialize a field of each kind.
macro_rules! wire_field {
    (read required, $map:ident) => {
        Some($map.next_value()?)
    };
    (read hint, $map:ident) => {
        $crate::types::wire::deserialize_hint(&mut $map)?
    };
    (read $kind:ident, $map:ident) => {
        $map.next_value()?
    };
    (finish required, $key:literal, $value:ident) => {
        $value.ok_or_else(|| serde::de::Error::missing_field($key))?
    };
    (finish defaulted, $key:literal, $value:ident) => {
        $value.unwrap_or_default()
    };
    (finish $kind:ident, $key:literal, $value:ident) => {
        $value
    };
    (write required, $map:ident, $key:literal, $value:expr) => {
        $map.serialize_entry($key, &$value)?
    };
    (write defaulted, $map:ident, $key:literal, $value:expr) => {
        $map.serialize_entry($key, &$value)?
    };
    (write $kind:ident, $map:ident, $key:literal, $value:expr) => {
        if let Some(value) = &$value {
            $map.serialize_entry($key, value)?
        }
    };
}

/// Declares a string enum. An `else` variant preserves unknown values.
macro_rules! wire_enum {
    ($(
        $(#[$attribute:meta])*
        pub enum $name:ident {
            $($(#[$variant_attribute:meta])* $variant:ident = $text:literal,)*
        } $(else $other:ident)?
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_attribute])* $variant,)*
            $(/// A value that the protocol does not define.
            $other(String),)?
        }

        impl $name {
            /// Returns the wire representation.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    $(Self::$other(text) => text,)?
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::JsonError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let known = match text {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                };
                known
                    $(.or_else(|| Some(Self::$other(text.to_owned()))))?
                    .ok_or_else(|| serde::de::Error::unknown_variant(text, &[$($text),*]))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::json::CowStr::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

pub(crate) use wire_enum;
pub(crate) use wire_field;
pub(crate) use wire_object;
