//! Params and results that have not been decoded.

use std::fmt;

use bytes::Bytes;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::__private::RawField;
use crate::json::{decode_field, for_each_field, has_line_break};
use crate::{Json, JsonError, Object};

/// The params or the result of a message, as undecoded JSON.
///
/// Its type depends on the request's method, so it is parsed once, by the code that knows the
/// method. Until then, a received payload is not validated, and it shares the transport's buffer:
/// decode it or convert it to [`Json`] instead of storing it. The default is an absent payload,
/// which decodes as `{}` and is omitted from a request or notification.
///
/// ```
/// use mcp_core::Payload;
///
/// let payload = Payload::encode(&serde_json::json!({"uri": "file:///a"}))?;
/// assert_eq!(payload.get::<String>("uri").as_deref(), Some("file:///a"));
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
#[derive(Clone, Default)]
pub struct Payload {
    bytes: Bytes,
    /// Whether `bytes` may be malformed, span lines, or include trailing envelope fields.
    unchecked: bool,
    /// Whether `bytes` is known to be UTF-8, which [`as_str`](Self::as_str) relies on.
    is_utf8: bool,
}

impl Payload {
    /// Encodes `value`.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        let bytes = serde_json::to_vec(value)?;
        // A `RawValue` inside may span lines.
        Ok(Self { unchecked: has_line_break(&bytes), bytes: bytes.into(), is_utf8: false })
    }

    /// Wraps pre-encoded `json`. The caller guarantees that it is exactly one JSON value on a
    /// single line.
    pub fn from_encoded(json: impl Into<Bytes>) -> Self {
        Self { bytes: json.into(), unchecked: false, is_utf8: false }
    }

    /// Creates an unvalidated payload from `json`, which must be a subslice of `source`.
    pub(super) fn from_received(source: &Bytes, json: &str) -> Self {
        Self { bytes: source.slice_ref(json.as_bytes()), unchecked: true, is_utf8: true }
    }

    /// Decodes the payload as a `T`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        parse_prefix(self.as_str()?).map(|(value, _)| value)
    }

    /// Like [`decode`](Self::decode), but may use the SIMD parser. `T` must be one of the toolkit's
    /// own types.
    #[doc(hidden)]
    pub fn decode_protocol_type<'a, T: Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        parse_prefix_fast(self.as_str()?).map(|(value, _)| value)
    }

    /// Decodes the field `key` as a `T`. Returns `None` if it is absent or has another type.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        decode_field(self.as_str().ok()?, key)
    }

    /// Calls `visit` for each field of the payload, which must be an object, without decoding or
    /// copying the values.
    ///
    /// ```
    /// let mut values = Vec::new();
    /// mcp_core::Payload::from_encoded(r#"{"a":[1],"b":2}"#).for_each_field(|field| values.push(field.value.len()))?;
    /// assert_eq!(values, [3, 1]);
    /// # Ok::<(), mcp_core::JsonError>(())
    /// ```
    #[doc(hidden)]
    pub fn for_each_field<'a>(&'a self, visit: impl FnMut(RawField<'a>)) -> Result<(), JsonError> {
        match for_each_field(self.as_str()?, visit) {
            Some("") => Ok(()),
            Some(rest) => check_trailing_fields(rest),
            // Parse again with serde_json to get a descriptive error.
            None => self.decode::<Object<IgnoredAny>>().and(Err(JsonError::custom("invalid JSON"))),
        }
    }

    /// Validates the payload as exactly one JSON value on a single line. Copies the text only if it
    /// spans lines.
    pub fn validate(self) -> Result<Self, JsonError> {
        if !self.unchecked {
            Ok(self)
        } else if has_line_break(&self.bytes) {
            self.decode::<Json>().map(Self::from)
        } else {
            let (IgnoredAny, length) = parse_prefix_fast(self.as_str()?)?;
            Ok(Self::from_encoded(self.bytes.slice(..length)))
        }
    }

    /// Returns the raw bytes. They are exactly one value only after [`validate`](Self::validate), or
    /// if the payload was encoded locally.
    pub fn as_bytes(&self) -> &[u8] {
        if self.bytes.is_empty() { b"{}" } else { &self.bytes }
    }

    /// Whether the message had no params.
    pub fn is_absent(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn is_checked(&self) -> bool {
        !self.unchecked
    }

    pub(super) fn into_bytes(self) -> Bytes {
        self.bytes
    }

    #[expect(unsafe_code, reason = "revalidating UTF-8 is 5% of the cost of a large result")]
    fn as_str(&self) -> Result<&str, JsonError> {
        if self.is_utf8 {
            // SAFETY: only `from_received` sets `is_utf8`, for the bytes of a `str`, and `bytes` is
            // immutable.
            return Ok(unsafe { str::from_utf8_unchecked(self.as_bytes()) });
        }
        simdutf8::basic::from_utf8(self.as_bytes()).map_err(JsonError::custom)
    }
}

/// Parses the value at the start of `text`, and returns it with its length.
fn parse_prefix<'a, T: Deserialize<'a>>(text: &'a str) -> Result<(T, usize), JsonError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| Err(JsonError::custom("the payload is empty")))?;
    let (json, rest) = text.split_at(values.byte_offset());
    if !rest.is_empty() {
        check_trailing_fields(rest)?;
    }
    Ok((value, json.len()))
}

#[inline]
fn parse_prefix_fast<'a, T: Deserialize<'a>>(text: &'a str) -> Result<(T, usize), JsonError> {
    #[cfg(feature = "simd")]
    if let Some(value) = crate::json::simd::decode(text) {
        return Ok((value, text.len()));
    }
    parse_prefix(text)
}

/// Validates the trailing envelope fields that the fast parser included in the payload. Unknown
/// fields are ignored; a field that would change the message's meaning is an error.
#[cold]
fn check_trailing_fields(rest: &str) -> Result<(), JsonError> {
    let fields: Object = serde_json::from_str(&format!(r#"{{"":0{rest}}}"#))?;
    let is_significant = |(key, value): &(&str, &Json)| {
        matches!(*key, "id" | "method" | "params" | "result" | "error") && !value.is_null()
    };
    match fields.iter().find(is_significant) {
        Some((key, value)) => {
            let value = crate::__private::sanitize_for_display(value.as_str().as_bytes());
            Err(JsonError::custom(format_args!(
                "the message is ambiguous, as it also has `{key}`: {value}"
            )))
        }
        None => Ok(()),
    }
}

impl From<Json> for Payload {
    fn from(json: Json) -> Self {
        Self::from_encoded(Bytes::copy_from_slice(json.as_str().as_bytes()))
    }
}

/// Prints only the size, because arguments and results may contain secrets.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.bytes.len())
    }
}
