//! Deserializes a `RawValue` from any deserializer.
//!
//! `RawValue` requests a newtype struct with a private name that only serde_json's deserializers
//! recognize. Any other deserializer, such as the buffer behind `#[serde(tag)]`, yields the plain
//! value, which is then routed through `serde_json::Value` because that recognizes the name.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) fn deserialize_raw_value<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<RawValue>, D::Error> {
    #[cfg(feature = "simd")]
    if super::simd::is_simd_deserializer::<D>() {
        return super::simd::deserialize_raw_value(deserializer);
    }
    Box::<RawValue>::deserialize(RawValueAdapter(deserializer))
}

struct RawValueAdapter<D>(D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for RawValueAdapter<D> {
    type Error = D::Error;

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        raw: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_newtype_struct(name, RawOrPlainVisitor { name, raw })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

struct RawOrPlainVisitor<V> {
    name: &'static str,
    raw: V,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for RawOrPlainVisitor<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.raw.visit_map(map)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, plain: D) -> Result<V::Value, D::Error> {
        Value::deserialize(plain)?
            .deserialize_newtype_struct(self.name, self.raw)
            .map_err(Error::custom)
    }
}
