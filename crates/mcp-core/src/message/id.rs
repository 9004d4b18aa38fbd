//! Request ids and progress tokens.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Json;

/// A request id or progress token: a number or a string, serialized exactly as it was received.
///
/// ```
/// use mcp_core::RequestId;
///
/// assert_ne!(RequestId::from(7), RequestId::from("7"));
/// assert!(RequestId::from("7").matches(&RequestId::from(7)));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RequestId(Repr);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Repr {
    Integer(i64),
    Text(Box<str>),
    /// The JSON text of a number that is not an `i64`, such as `7.0`.
    OtherNumber(Box<str>),
}

impl RequestId {
    /// Whether this id equals `sent`, allowing for type coercion: some servers echo `7` as `"7"` or
    /// `7.0`.
    pub fn matches(&self, sent: &Self) -> bool {
        self == sent || self.coerced().as_ref() == Some(sent)
    }

    /// Returns the original id, assuming that a peer coerced it to this id's type.
    pub(crate) fn coerced(&self) -> Option<Self> {
        match &self.0 {
            Repr::Integer(number) => Some(number.to_string().into()),
            Repr::Text(text) => text
                .parse::<i64>()
                .ok()
                .filter(|number| number.to_string() == **text)
                .map(Self::from),
            Repr::OtherNumber(text) => text.strip_suffix(".0")?.parse::<i64>().ok().map(Self::from),
        }
    }

    /// Parses an id from JSON text.
    pub(super) fn from_json(json: &str) -> Option<Self> {
        if json.starts_with('"') {
            return serde_json::from_str(json).ok().map(|text| Self(Repr::Text(text)));
        }
        match json.parse() {
            Ok(number) => Some(Self(Repr::Integer(number))),
            Err(_) => json
                .parse::<serde_json::Number>()
                .ok()
                .map(|_| Self(Repr::OtherNumber(json.into()))),
        }
    }

    /// Appends the id as JSON.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Repr::Integer(number) => {
                out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes())
            }
            Repr::Text(text) => super::encode::write_json(out, text),
            Repr::OtherNumber(text) => out.extend_from_slice(text.as_bytes()),
        }
    }
}

impl Default for RequestId {
    fn default() -> Self {
        0.into()
    }
}

impl From<i64> for RequestId {
    fn from(number: i64) -> Self {
        Self(Repr::Integer(number))
    }
}

impl From<&str> for RequestId {
    fn from(text: &str) -> Self {
        Self(Repr::Text(text.into()))
    }
}

impl From<String> for RequestId {
    fn from(text: String) -> Self {
        Self(Repr::Text(text.into()))
    }
}

impl From<&RequestId> for Json {
    fn from(id: &RequestId) -> Self {
        Self::of(id)
    }
}

/// Formats the id as JSON, so `7` and `"7"` are distinguishable.
impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Json::of(self).fmt(f)
    }
}

impl fmt::Debug for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Repr::Integer(number) => serializer.serialize_i64(*number),
            Repr::Text(text) => serializer.serialize_str(text),
            Repr::OtherNumber(text) => {
                text.parse::<Json>().map_err(serde::ser::Error::custom)?.serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for RequestId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        Self::from_json(json.as_str())
            .ok_or_else(|| de::Error::custom("`id` must be a string or a number"))
    }
}
