//! Terminal output. Control characters in server text are escaped, to prevent escape sequence
//! injection.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use anyhow::Result;
use console::{Alignment, Style, Term, measure_text_width, pad_str, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content, Progress, ResourceContents};
use serde::Serialize;

/// All stderr output goes through this, so that it does not corrupt a progress bar.
pub static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Escapes the control characters in `text`, except tabs and line endings.
pub fn escape_control_chars(text: &str) -> Cow<'_, str> {
    let is_line_end = |index: usize| text[index..].starts_with("\r\n");
    escape_matching_chars(
        text,
        |index, c| c.is_control() && !matches!(c, '\n' | '\t') && !is_line_end(index),
        |c| c.escape_default().to_string(),
    )
}

fn escape_matching_chars(
    text: &str,
    is_unsafe: impl Fn(usize, char) -> bool,
    escape: impl Fn(char) -> String,
) -> Cow<'_, str> {
    let (mut escaped, mut copied_bytes) = (String::new(), 0);
    for (index, c) in text.char_indices().filter(|&(index, c)| is_unsafe(index, c)) {
        escaped.extend([&text[copied_bytes..index], &escape(c)]);
        copied_bytes = index + c.len_utf8();
    }
    if copied_bytes == 0 {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(escaped + &text[copied_bytes..])
    }
}

/// Prints `line` to stderr.
pub fn print_status(line: impl Display) {
    let _ = PROGRESS_BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

/// Prints `line` to stdout. The caller must have applied [`escape_control_chars`].
pub fn print_line(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Prints `value` as one line of JSON. JSON allows unescaped C1 control characters, which terminals
/// interpret, so they are escaped too.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_string(value)?;
    print_line(escape_matching_chars(
        &text,
        |_, c| matches!(c, '\u{7f}'..='\u{9f}'),
        |c| format!("\\u{:04x}", u32::from(c)),
    ))
}

/// Prints `rows` as aligned columns, one line per row. On a terminal, the last column is truncated
/// to fit.
pub fn print_table<const N: usize>(
    rows: impl IntoIterator<Item = [(Style, String); N]>,
) -> Result<()> {
    /// Limits the padding, so that one long cell does not widen every row beyond the terminal.
    const MAX_COLUMN_WIDTH: usize = 64;
    let to_single_line = |text: &str| {
        escape_control_chars(&text.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned()
    };
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|(style, text)| (style, to_single_line(&text))))
        .collect();
    let measure_column = |column: usize| {
        rows.iter().map(|row| measure_text_width(&row[column].1)).max().unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(|column| {
        if column + 1 == N { 0 } else { measure_column(column).min(MAX_COLUMN_WIDTH) }
    });
    let terminal_width = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let mut stdout = io::BufWriter::new(io::stdout());
    for row in &rows {
        let cells = row.iter().zip(widths).map(|((style, text), width)| {
            style.apply_to(pad_str(text, width, Alignment::Left, None))
        });
        let text = cells.map(|cell| cell.to_string()).collect::<Vec<_>>().join("  ");
        let truncated = terminal_width
            .map(|terminal_width| truncate_str(&text, terminal_width.max(widths[0] + 20), "…"));
        writeln!(stdout, "{}", truncated.as_deref().unwrap_or(&text).trim_end())?;
    }
    Ok(stdout.flush()?)
}

/// Prints a table of names and descriptions.
pub fn print_listing(entries: impl IntoIterator<Item = (String, Option<String>)>) -> Result<()> {
    print_table(entries.into_iter().map(|(name, description)| {
        [(Style::new().cyan(), name), (Style::new(), description.unwrap_or_default())]
    }))
}

/// Prints the content blocks of `result`, and its structured content unless a text block duplicates
/// it.
pub fn print_tool_result(result: &CallToolResult) -> Result<()> {
    result
        .content
        .iter()
        .try_for_each(|block| print_line(escape_control_chars(&format_content(block))))?;
    let is_duplicated = |data: &Json| {
        result
            .content
            .iter()
            .filter_map(Content::as_text)
            .any(|text| text.parse().ok().as_ref() == Some(data))
    };
    result.structured_content.iter().filter(|data| !is_duplicated(data)).try_for_each(print_json)
}

/// Returns the text of `block`, or a one-line summary of non-text content.
pub fn format_content(block: &Content) -> Cow<'_, str> {
    match block {
        Content::Text(block) => Cow::Borrowed(&block.text),
        Content::Image(media) | Content::Audio(media) => {
            format_binary_summary(Some(&media.mime_type), &media.data).into()
        }
        Content::ResourceLink(link) => format!("[link to {}]", link.uri).into(),
        Content::Resource(embedded) => format_resource(&embedded.resource),
        other => serde_json::to_string(other).unwrap_or_default().into(),
    }
}

/// Returns the text of `contents`, or a one-line summary of a blob.
pub fn format_resource(contents: &ResourceContents) -> Cow<'_, str> {
    let blob = || {
        format_binary_summary(
            contents.mime_type.as_deref(),
            contents.blob.as_deref().unwrap_or_default(),
        )
        .into()
    };
    contents.text.as_deref().map_or_else(blob, Cow::Borrowed)
}

fn format_binary_summary(mime_type: Option<&str>, base64: &str) -> String {
    let length = base64.trim_end_matches('=').len() * 3 / 4;
    format!("[{}, {length} bytes; use --json for the data]", mime_type.unwrap_or("binary"))
}

/// Returns a callback that shows progress as a bar on a terminal, and otherwise as lines. Dropping
/// the callback removes the bar.
pub fn create_progress_handler() -> impl Fn(Progress) + Send + Sync + 'static {
    const BAR_LENGTH: f64 = 1000.0;
    let bar = LazyLock::new(|| {
        let style = ProgressStyle::with_template("{bar:30.cyan} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        PROGRESS_BARS.add(ProgressBar::new(BAR_LENGTH as u64).with_style(style))
    });
    move |Progress { progress, total, message, .. }| {
        let total_suffix = total.map(|total| format!("/{total}")).unwrap_or_default();
        let text = format!(
            "{progress}{total_suffix} {}",
            mcp_core::__private::sanitize_for_display(message.unwrap_or_default().as_bytes())
        );
        if PROGRESS_BARS.is_hidden() {
            return print_status(format_args!("progress: {}", text.trim_end()));
        }
        bar.set_position(total.map_or(0.0, |total| progress / total * BAR_LENGTH) as u64);
        bar.set_message(text);
    }
}
