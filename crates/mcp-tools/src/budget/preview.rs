//! Formats the preview that replaces a large result.

use std::fmt::Write;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::truncate_text;

/// The bytes of a result that a preview shows: three quarters from its start, the rest from its end.
const EXCERPT_BYTES: usize = 3072;
const GAP_MARKER: &str = "\n[...]\n";

const MAX_SHAPE_BYTES: usize = 600;
const MAX_SHAPE_DEPTH: usize = 4;
const MAX_SHAPE_KEYS: usize = 16;

/// Formats the size, shape, start and end of `text`. The preview has at most `max_bytes` bytes,
/// unless its header alone is longer.
pub(crate) fn format_preview(text: &str, id: &str, read_tool: &str, max_bytes: usize) -> String {
    let mut preview = format!(
        "[Preview of {} bytes, {}. result_id: {id} (search or read the rest with {read_tool})]\n",
        text.len(),
        describe_shape(text, MAX_SHAPE_BYTES.min(max_bytes / 4)),
    );
    let excerpt_bytes = max_bytes.saturating_sub(preview.len() + GAP_MARKER.len());
    let excerpt_bytes = excerpt_bytes.min(EXCERPT_BYTES).min(text.len());
    let head = truncate_text(text, excerpt_bytes / 4 * 3);
    let tail = &text[text.ceil_char_boundary(text.len() - excerpt_bytes / 4)..];
    // An excerpt has whole lines, unless that would discard most of it.
    let head = head
        .rsplit_once('\n')
        .filter(|(_, rest)| rest.len() < head.len() / 2)
        .map_or(head, |split| split.0);
    let tail = tail
        .split_once('\n')
        .filter(|(rest, _)| rest.len() < tail.len() / 2)
        .map_or(tail, |split| split.1);
    preview.extend([head, GAP_MARKER, tail]);
    preview
}

fn describe_shape(text: &str, max_bytes: usize) -> String {
    let line_count = text.lines().count();
    let lines = format!("{line_count} line{}", if line_count == 1 { "" } else { "s" });
    let Ok(value) = serde_json::from_str::<&RawValue>(text) else { return lines };
    // The deepest description that fits is the most informative.
    let mut shape = String::new();
    for depth in (1..=MAX_SHAPE_DEPTH).rev() {
        shape.clear();
        write_json_shape(&mut shape, value, depth, max_bytes);
        if shape.len() <= max_bytes {
            return format!("{lines}, JSON {shape}");
        }
    }
    format!("{lines}, JSON {}..", truncate_text(&shape, max_bytes))
}

/// Writes the keys and types of `value` down to `depth`, and stops once `shape` exceeds `max_bytes`.
/// An array is described by its length and first item.
fn write_json_shape(shape: &mut String, value: &RawValue, depth: usize, max_bytes: usize) {
    let text = value.get();
    match text.as_bytes().first() {
        _ if shape.len() > max_bytes => {}
        Some(b'{') if depth == 0 => shape.push_str("object"),
        Some(b'{') => {
            let fields: IndexMap<String, &RawValue> =
                serde_json::from_str(text).unwrap_or_default();
            shape.push('{');
            for (index, (key, value)) in fields.iter().take(MAX_SHAPE_KEYS).enumerate() {
                let separator = if index == 0 { "" } else { ", " };
                let _ = write!(shape, "{separator}{:?}: ", truncate_text(key, 64));
                write_json_shape(shape, value, depth - 1, max_bytes);
            }
            if fields.len() > MAX_SHAPE_KEYS {
                let _ = write!(shape, ", and {} more keys", fields.len() - MAX_SHAPE_KEYS);
            }
            shape.push('}');
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            let _ = write!(shape, "array of {}", items.len());
            if let Some(first) = items.first().filter(|_| depth > 0) {
                shape.push_str(" x ");
                write_json_shape(shape, first, depth - 1, max_bytes);
            }
        }
        Some(b'"') => shape.push_str("string"),
        Some(b't' | b'f') => shape.push_str("boolean"),
        Some(b'n') => shape.push_str("null"),
        _ => shape.push_str("number"),
    }
}
