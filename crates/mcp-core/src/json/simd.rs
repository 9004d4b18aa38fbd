//! Parses large JSON with sonic-rs, which takes about two thirds of serde_json's time.
//!
//! Only the toolkit's own types use this path. Input that sonic-rs rejects is parsed again by
//! serde_json, so that errors do not depend on the message size.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use sonic_rs::LazyValue;

/// Below this size, sonic-rs is no faster than serde_json.
const SIMD_MIN_BYTES: usize = 4 << 10;

/// Decodes `json` as a `T`. Returns `None` if it is shorter than `SIMD_MIN_BYTES` or is not exactly
/// one valid `T`.
pub(crate) fn decode<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    (json.len() >= SIMD_MIN_BYTES).then(|| sonic_rs::from_str(json).ok()).flatten()
}

/// Returns the length of the value at the start of `json`, or `None` if `json` is malformed or
/// shorter than `SIMD_MIN_BYTES`.
pub(super) fn measure_value(json: &str) -> Option<usize> {
    let mut deserializer =
        (json.len() >= SIMD_MIN_BYTES).then(|| sonic_rs::Deserializer::from_str(json))?;
    deserializer.deserialize::<LazyValue<'_>>().ok().map(|value| value.as_raw_str().len())
}

/// Whether `D` is the deserializer used by [`decode`], which does not support `RawValue`.
pub(crate) fn is_simd_deserializer<D>() -> bool {
    typeid::of::<D>() == typeid::of::<&mut sonic_rs::Deserializer<sonic_rs::Read<'_>>>()
}

/// Returns the raw text of the next value. `D` must satisfy [`is_simd_deserializer`].
#[expect(unsafe_code, reason = "the safe constructor reads the text again, at twice the cost")]
pub(super) fn deserialize_raw_value<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<RawValue>, D::Error> {
    let json = LazyValue::deserialize(deserializer)?.as_raw_cow().into_owned();
    // SAFETY: for any deserializer, a deserialized `LazyValue` contains exactly one value that
    // sonic-rs has validated, without surrounding whitespace.
    Ok(unsafe { RawValue::from_string_unchecked(json) })
}
