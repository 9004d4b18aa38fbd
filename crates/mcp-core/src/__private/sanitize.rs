//! Sanitization of untrusted text for display.

/// Truncates `text` to 240 bytes and collapses whitespace and control characters into single
/// spaces, for use in an error message or log.
///
/// ```
/// assert_eq!(mcp_core::__private::sanitize_for_display(b"<h1>Bad\n  gateway</h1>\x1b"), "<h1>Bad gateway</h1>");
/// ```
pub fn sanitize_for_display(text: &[u8]) -> String {
    const MAX_BYTES: usize = 240;
    let prefix = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    let words =
        prefix.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let ellipsis = if text.len() > MAX_BYTES { "…" } else { "" };
    words.collect::<Vec<_>>().join(" ") + ellipsis
}
