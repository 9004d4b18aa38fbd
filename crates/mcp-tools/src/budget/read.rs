//! `read_result`: reads a range of a result, or searches it.

use std::fmt::Write;

use mcp_core::__private::sanitize_for_display;
use mcp_core::Json;
use mcp_core::types::ToolDefinition;
use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::json;

use super::{BuiltinNames, build_definition, truncate_text};
use crate::ToolError;

const DEFAULT_READ_BYTES: usize = 16 << 10;
/// Reserved for the notice that ends a response.
const NOTICE_BYTES: usize = 112;
const MIN_READ_BYTES: usize = 128;

/// A longer line, such as minified JSON, is shown only around its match.
const MAX_LINE_BYTES: usize = 600;
const MAX_MATCH_COUNT: usize = 200;
const MAX_PATTERN_BYTES: usize = 1024;
/// Bounds the compiled pattern, and with it the time per byte searched.
const MAX_REGEX_BYTES: usize = 1 << 20;

/// The definition of `read_result`.
pub fn build_read_definition(names: &BuiltinNames) -> ToolDefinition {
    let description = "Reads a tool result that is shown only as a preview or was removed from the \
                       context: `limit` bytes from `offset`, or the lines that match the regex `pattern`.";
    let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let schema = json!({
        "type": "object",
        "properties": {"result_id": string, "pattern": string, "offset": integer, "limit": integer},
        "required": ["result_id"],
    });
    build_definition(&names.read, description.into(), schema)
}

/// The arguments of `read_result`.
#[derive(Deserialize)]
pub(crate) struct ReadRequest {
    pub result_id: String,
    pattern: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl ReadRequest {
    pub fn parse(arguments: &Json) -> Result<Self, ToolError> {
        let mut request: Self = crate::tool::decode_arguments(arguments)?;
        // Models that must fill every field send these for "none".
        request.pattern.take_if(|pattern| pattern.is_empty());
        request.limit.take_if(|limit| *limit == 0);
        Ok(request)
    }

    /// Whether this reads the start of a result, which includes its images and attachments.
    #[cfg(feature = "generate")]
    pub fn reads_start(&self) -> bool {
        self.pattern.is_none() && self.offset.unwrap_or_default() == 0
    }

    pub fn build_not_found_error(&self) -> ToolError {
        ToolError::failed(format!(
            "No result has the id `{}`. Copy the id from a preview; if the result has expired, call its tool again.",
            sanitize_for_display(self.result_id.as_bytes())
        ))
    }

    /// Returns the requested part of `text`, in at most about `max_bytes` bytes.
    pub fn read_text(&self, text: &str, max_bytes: usize) -> Result<String, ToolError> {
        let offset = self.offset.unwrap_or_default();
        if offset > text.len() {
            return Err(ToolError::invalid_arguments(format!(
                "Invalid argument `offset`: {offset} exceeds the result's size of {} bytes",
                text.len()
            )));
        }
        let offset = text.floor_char_boundary(offset);
        let capacity = max_bytes.saturating_sub(NOTICE_BYTES).max(MIN_READ_BYTES);
        let limit = self.limit.unwrap_or(DEFAULT_READ_BYTES);
        match &self.pattern {
            Some(pattern) => {
                search_text(text, pattern, offset, limit.max(DEFAULT_READ_BYTES).min(capacity))
            }
            None => Ok(read_range(text, offset, limit.min(capacity))),
        }
    }
}

fn read_range(text: &str, start: usize, limit: usize) -> String {
    // The range has at least one character, so that reading always advances.
    let end = text.floor_char_boundary(start + limit).max(text.ceil_char_boundary(start + 1));
    let (range, size) = (&text[start..end], text.len());
    match end < size {
        true => format!("{range}\n[Bytes {start} to {end} of {size}. Continue with offset {end}.]"),
        false => format!("{range}\n[Bytes {start} to {end} of {size}. This is the end.]"),
    }
}

/// A `pattern` that is invalid or has no match is searched for as literal text, since models often
/// omit the escapes in `items[0]` or `f(x`.
fn search_text(
    text: &str,
    pattern: &str,
    offset: usize,
    limit: usize,
) -> Result<String, ToolError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(ToolError::invalid_arguments(format!(
            "Invalid argument `pattern`: it has {} bytes; the limit is {MAX_PATTERN_BYTES}",
            pattern.len()
        )));
    }
    let list_pattern_matches = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        let regex = builder.multi_line(true).crlf(true).size_limit(MAX_REGEX_BYTES).build();
        regex.map(|regex| list_matches(text, &regex, offset, limit))
    };
    let matches = list_pattern_matches(pattern);
    if !matches!(matches, Ok(Some(_)))
        && let Ok(Some(literal_matches)) = list_pattern_matches(&regex::escape(pattern))
    {
        return Ok(literal_matches);
    }
    let matches = matches.map_err(|cause| {
        ToolError::invalid_arguments(format!("Invalid argument `pattern`: {cause}"))
    })?;
    Ok(matches.unwrap_or_else(|| {
        format!(
            "[No match in bytes {offset} to {}. Start `pattern` with (?i) to ignore case.]",
            text.len()
        )
    }))
}

/// Returns each matching line after its byte offset, or `None` if there is no match.
fn list_matches(text: &str, regex: &Regex, mut offset: usize, limit: usize) -> Option<String> {
    let (mut output, mut match_count) = (String::new(), 0);
    let max_line_bytes = MAX_LINE_BYTES.min(limit / 2);
    while let Some(found) = (offset < text.len()).then(|| regex.find_at(text, offset)).flatten() {
        let (start, line) = extract_line(text, found.start(), max_line_bytes);
        let entry = format!("{start}: {line}\n");
        if match_count == MAX_MATCH_COUNT || match_count > 0 && output.len() + entry.len() > limit {
            let _ = write!(output, "[More lines match. Continue with offset {}.]", found.start());
            return Some(output);
        }
        output.push_str(&entry);
        match_count += 1;
        let end = start + line.len();
        offset = match text.as_bytes().get(end) {
            Some(b'\n') | None => end + 1,
            // The excerpt of a long line may end inside a match, which is then shown again.
            Some(_) => text.ceil_char_boundary((end - max_line_bytes / 6).max(found.start() + 1)),
        };
    }
    (match_count > 0).then(|| output + "[No more matches. Each number is a byte offset.]")
}

/// Returns the offset and text of the line at `position`. A line of more than `max_bytes` is reduced
/// to the part around `position`.
fn extract_line(text: &str, position: usize, max_bytes: usize) -> (usize, &str) {
    let read_from = |start: usize| {
        let excerpt = truncate_text(&text[start..], max_bytes);
        (start, excerpt.split('\n').next().unwrap_or_default())
    };
    let search_start = text.ceil_char_boundary(position.saturating_sub(max_bytes));
    let line_start = text[search_start..position].rfind('\n').map(|index| search_start + index + 1);
    let line_start = line_start.unwrap_or(search_start);
    let (start, line) = read_from(line_start);
    let end = start + line.len();
    if position <= end && matches!(text.as_bytes().get(end), Some(b'\n') | None) {
        return (start, line);
    }
    read_from(text.ceil_char_boundary(position.saturating_sub(max_bytes / 3)).max(line_start))
}
