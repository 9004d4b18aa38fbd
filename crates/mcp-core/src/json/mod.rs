//! Raw JSON values that are decoded on demand.

mod capture;
mod cow_str;
mod fields;
mod nesting;
mod object;
#[cfg(feature = "simd")]
pub(crate) mod simd;
mod surrogates;
pub(crate) mod value_count;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

pub(crate) use cow_str::CowStr;
pub use fields::RawField;
pub(crate) use fields::for_each_field;
pub use object::Object;
pub(crate) use object::decode_field;
pub(crate) use surrogates::{has_line_break, replace_lone_surrogates};

/// A JSON serialization or deserialization error.
pub type JsonError = serde_json::Error;

/// A valid JSON value, stored as its source text.
///
/// Key order and arbitrarily large integers are preserved, and forwarding the value costs one copy.
/// The text is a single line, contains no lone surrogates, and nests no deeper than
/// [`limits::MAX_DEPTH`](crate::limits::MAX_DEPTH). The default is `{}`.
///
/// ```
/// use mcp_core::Json;
///
/// let arguments: Json = r#"{"row_id":9223372036854775001,"a":1}"#.parse()?;
/// assert_eq!(arguments.get::<u64>("row_id"), Some(9223372036854775001));
/// assert_eq!(arguments.with("b", true).as_str(), r#"{"row_id":9223372036854775001,"a":1,"b":true}"#);
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone)]
pub struct Json(Box<RawValue>);

impl Json {
    /// Encodes `value`.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        Self::normalize(serde_json::value::to_raw_value(value)?)
    }

    /// Encodes one of this crate's types, whose serialization cannot fail.
    pub(crate) fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        serde_json::value::to_raw_value(value).map_or_else(|_| Self::null(), Self)
    }

    /// `null`
    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Decodes the value as a `T`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        serde_json::from_str(self.as_str())
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.as_str().starts_with('{')
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    /// Decodes the field `key` as a `T`. Returns `None` if this is not an object, or if the field
    /// is absent or has another type.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        decode_field(self.as_str(), key)
    }

    /// Returns a copy of this object with the field `key` set to `value`. A non-object value is
    /// treated as an empty object.
    pub fn with(&self, key: &str, value: impl Into<Json>) -> Self {
        let mut object: Object = self.decode().unwrap_or_default();
        object.insert(key, value.into());
        object.into()
    }

    fn normalize(raw: Box<RawValue>) -> Result<Self, JsonError> {
        nesting::check_depth(raw.get())?;
        // Fast path: most JSON contains neither an escape nor a line break.
        if memchr::memchr3(b'\\', b'\n', b'\r', raw.get().as_bytes()).is_none() {
            return Ok(Self(raw));
        }
        let replaced = replace_lone_surrogates(raw.get());
        if replaced.is_none() && !has_line_break(raw.get().as_bytes()) {
            return Ok(Self(raw));
        }
        // In valid JSON, a raw line break and the indentation after it are insignificant
        // whitespace.
        let lines = replaced.as_deref().unwrap_or(raw.get()).split(['\n', '\r']);
        RawValue::from_string(lines.map(str::trim_ascii).collect()).map(Self)
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::of(&Object::<Json>::new())
    }
}

impl FromStr for Json {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        Self::normalize(serde_json::from_str(text)?)
    }
}

macro_rules! json_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Json {
            fn from(value: $source) -> Self {
                Self::of(&value)
            }
        }
    )*};
}

// A string converts to a JSON string; use `parse` to interpret it as JSON text.
json_from!(
    serde_json::Value,
    &serde_json::Value,
    Object,
    &str,
    String,
    bool,
    i32,
    i64,
    u32,
    u64,
    f64
);

/// Structural equality: whitespace, escapes and key order are ignored.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        let to_value = |json: &Self| json.decode::<serde_json::Value>().ok();
        self.as_str() == other.as_str()
            || to_value(self).is_some_and(|value| Some(value) == to_value(other))
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// Works inside tagged, untagged and flattened types too, though serde's buffering there loses the
/// original text.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::normalize(capture::deserialize_raw_value(deserializer)?).map_err(de::Error::custom)
    }
}
