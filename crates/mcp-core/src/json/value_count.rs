//! Enforces [`MAX_VALUES`] before JSON is decoded.

use serde::de::Error;
use serde_json::Value;

use crate::limits::MAX_VALUES;
use crate::{JsonError, Payload};

/// Additional weight of an object beyond its slot in its parent: a B-tree node allocates capacity
/// for 11 fields.
const OBJECT_WEIGHT: usize = 4;

/// Fails if `json` has more than [`MAX_VALUES`] values. Input under 1.2 MB is not scanned.
pub fn check_value_count(json: &[u8]) -> Result<(), JsonError> {
    check_excluding_fields(json, &[])
}

/// Like [`check_value_count`], but excludes the fields of `result` that remain raw JSON when it is
/// decoded.
pub fn check_result_value_count(result: &Payload) -> Result<(), JsonError> {
    check_excluding_fields(
        result.as_bytes(),
        &[b"structuredContent", b"toolResult", b"result", b"_meta"],
    )
}

/// Parses untrusted `json` into a `Value`. Fails if it has more than [`MAX_VALUES`] values.
///
/// ```
/// use mcp_core::__private::parse_value;
///
/// assert_eq!(parse_value(r#"{"a":[7]}"#)?["a"][0], 7);
/// assert!(parse_value(&format!("[{}0]", "{},".repeat(500_000))).is_err());
/// # Ok::<(), mcp_core::JsonError>(())
/// ```
pub fn parse_value(json: &str) -> Result<Value, JsonError> {
    check_value_count(json.as_bytes())?;
    serde_json::from_str(json)
}

#[inline]
fn check_excluding_fields(json: &[u8], raw_fields: &[&[u8]]) -> Result<(), JsonError> {
    // `{},` has the highest weight per byte of any valid JSON.
    const SKIP_CHECK_BELOW_BYTES: usize = MAX_VALUES / (OBJECT_WEIGHT + 1) * 3;
    if json.len() <= SKIP_CHECK_BELOW_BYTES
        || is_estimate_within_limit(json)
        || is_count_within_limit(json, raw_fields)
    {
        return Ok(());
    }
    Err(JsonError::custom(format_args!("the JSON has more than {MAX_VALUES} values")))
}

/// Fast overestimate of the value count, which suffices for nearly all large input: it includes
/// string contents and weights arrays as objects. Each sum fits in a `u8`, so the loop is
/// vectorized.
fn is_estimate_within_limit(json: &[u8]) -> bool {
    const LANES: usize = 32;
    let (rows, rest) = json.as_chunks::<LANES>();
    let mut value_count = rest.len() * OBJECT_WEIGHT;
    rows.chunks(u8::MAX.into()).all(|rows| {
        let (mut commas, mut brackets) = ([0u8; LANES], [0u8; LANES]);
        for row in rows {
            for (lane, byte) in row.iter().enumerate() {
                commas[lane] += u8::from(*byte == b',');
                brackets[lane] += u8::from(byte | 0x20 == b'{');
            }
        }
        let sum = |lanes: [u8; LANES]| lanes.into_iter().map(usize::from).sum::<usize>();
        value_count += sum(commas) + OBJECT_WEIGHT * sum(brackets);
        value_count <= MAX_VALUES
    })
}

/// Counts values outside strings and `raw_fields`. Every value except the root follows a comma or
/// an opening bracket.
#[cold]
fn is_count_within_limit(mut json: &[u8], raw_fields: &[&[u8]]) -> bool {
    let (mut value_count, mut depth, mut is_raw) = (0, 0usize, false);
    while let [byte, rest @ ..] = json
        && value_count <= MAX_VALUES
    {
        json = rest;
        let weight = match byte {
            b'"' => {
                let text;
                (text, json) = split_string(json);
                // At depth 1, the last string before an opening bracket is the field's key.
                if depth == 1 {
                    is_raw =
                        raw_fields.contains(&text) && json.trim_ascii_start().starts_with(b":");
                }
                continue;
            }
            b']' | b'}' => {
                depth = depth.saturating_sub(1);
                continue;
            }
            b',' => 1,
            b'[' | b'{' => {
                depth += 1;
                if *byte == b'{' { OBJECT_WEIGHT } else { 1 }
            }
            _ => continue,
        };
        if depth <= 1 || !is_raw {
            value_count += weight;
        }
    }
    value_count <= MAX_VALUES
}

/// Splits `json`, which starts after an opening quote, into the string's contents and the input
/// after its closing quote.
fn split_string(json: &[u8]) -> (&[u8], &[u8]) {
    let count_backslashes =
        |index: usize| json[..index].iter().rev().take_while(|byte| **byte == b'\\').count();
    match memchr::memchr_iter(b'"', json).find(|index| count_backslashes(*index) % 2 == 0) {
        Some(end) => (&json[..end], &json[end + 1..]),
        None => (json, &[]),
    }
}
