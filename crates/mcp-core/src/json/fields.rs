//! Splits a JSON object into the raw text of its fields. `RawValue` would cost twice as much,
//! because it scans each value once to find its end and again to validate it.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::CowStr;

/// One syntactically valid field of a JSON object; see
/// [`Payload::for_each_field`](crate::Payload::for_each_field).
#[derive(Debug)]
pub struct RawField<'a> {
    /// The key, without quotes or escapes.
    pub key: Cow<'a, str>,
    /// The value, as JSON text.
    pub value: &'a str,
    /// The source text of the key and the value.
    pub text: &'a str,
}

/// Calls `visit` for each field of the object at the start of `json`. Returns the text after the
/// object, or `None` if the object is malformed.
pub(crate) fn for_each_field<'a>(
    json: &'a str,
    mut visit: impl FnMut(RawField<'a>),
) -> Option<&'a str> {
    let mut rest = strip_punctuation(json, '{')?;
    if let Some(end) = rest.strip_prefix('}') {
        return Some(end);
    }
    loop {
        let (CowStr(key), tail) = parse_prefix(rest)?;
        let tail = strip_punctuation(tail, ':')?;
        let (value, tail) = tail.split_at(measure_value(tail)?);
        visit(RawField { key, value, text: &rest[..rest.len() - tail.len()] });
        match strip_punctuation(tail, ',') {
            Some(next) => rest = next,
            None => return trim_whitespace(tail).strip_prefix('}'),
        }
    }
}

fn measure_value(json: &str) -> Option<usize> {
    #[cfg(feature = "simd")]
    if let Some(length) = super::simd::measure_value(json) {
        return Some(length);
    }
    parse_prefix(json).map(|(IgnoredAny, rest)| json.len() - rest.len())
}

fn parse_prefix<'a, T: Deserialize<'a>>(json: &'a str) -> Option<(T, &'a str)> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    Some((values.next()?.ok()?, &json[values.byte_offset()..]))
}

fn strip_punctuation(json: &str, punctuation: char) -> Option<&str> {
    trim_whitespace(json).strip_prefix(punctuation).map(trim_whitespace)
}

/// Trims leading JSON whitespace. `trim_ascii_start` would also trim a form feed, which JSON does
/// not allow.
fn trim_whitespace(json: &str) -> &str {
    &json[json.bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count()..]
}
