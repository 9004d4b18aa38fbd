//! The events of a streamed run.

use std::fmt::{self, Write};

use mcp_core::types::Progress;
use serde::{Deserialize, Serialize};

use super::{StopReason, ToolOutcome, ToolUse};
use crate::DataPart;
use crate::model::{FinishReason, Usage};
use crate::render::RenderedResult;

/// One event of a streamed run, the same for local and remote tools.
///
/// Printed in sequence with `{}`, parts form a transcript for a terminal: the text, and a line for
/// each call, result and error, with control characters escaped. As JSON a part is an object with
/// one key, such as `{"text":"Hi"}`.
#[doc(alias = "StreamPart")]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// A model request is about to be sent.
    StepStart {
        /// The zero-based step index.
        number: usize,
    },
    /// A text delta.
    Text(String),
    /// A reasoning delta.
    Reasoning(String),
    /// The model has started a tool call. Not every provider reports this.
    ToolInputStart {
        /// The call's id.
        id: String,
        /// The tool's name.
        name: String,
        /// The server that provides the tool; `None` for a local tool.
        server: Option<String>,
    },
    /// A delta of a tool call's arguments.
    ToolInput {
        /// The call's id.
        id: String,
        /// A fragment of JSON text.
        delta: String,
    },
    /// A complete tool call.
    ToolCall(ToolUse),
    /// A call is awaiting approval, so the run will pause.
    ApprovalRequest(ToolUse),
    /// A running tool reported progress.
    ToolProgress {
        /// The call's id.
        id: String,
        /// The progress so far.
        progress: f64,
        /// The total, if known.
        total: Option<f64>,
        /// The progress message.
        message: Option<String>,
    },
    /// The application's own data, from a tool or a [`DataSender`](super::DataSender).
    Data(DataPart),
    /// A call succeeded. Results are streamed in completion order; the model receives them in call
    /// order.
    ToolResult(ToolOutcome),
    /// A call failed, was invalid or was denied. The error is sent to the model, and the run
    /// continues.
    ToolError(ToolOutcome),
    /// The model's response and its tool calls have finished.
    StepEnd {
        /// The zero-based step index.
        number: usize,
        /// Why generation stopped.
        finish_reason: FinishReason,
        /// The token usage of this step.
        usage: Usage,
    },
    /// The run failed. [`Run::answer`](super::Run::answer) returns the error value.
    Error(String),
    /// Always the last part.
    Finish {
        /// Why the run ended.
        stop: StopReason,
        /// The same as [`Answer::usage`](super::Answer::usage).
        usage: Usage,
    },
}

/// Maximum bytes of a call's arguments or result in a transcript line.
const MAX_LINE_BYTES: usize = 400;

impl Part {
    pub(super) fn progress(id: String, progress: Progress) -> Self {
        Self::ToolProgress {
            id,
            progress: progress.progress,
            total: progress.total,
            message: progress.message,
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write_escaped(f, text, &['\n', '\t']),
            Self::ToolCall(call) => write_line(f, "\n->", &call.name, call.arguments.as_str()),
            Self::ApprovalRequest(call) => write_line(f, "??", &call.name, "is awaiting approval"),
            Self::ToolResult(outcome) | Self::ToolError(outcome) => {
                let rendered = RenderedResult::for_user(&outcome.result, 2 * MAX_LINE_BYTES);
                let image_count =
                    rendered.media.iter().filter(|(media, _)| media.is_image()).count();
                write_line(
                    f,
                    if outcome.result.is_error() { "!!" } else { "<-" },
                    &outcome.call.name,
                    &("[image] ".repeat(image_count) + &rendered.text),
                )
            }
            Self::Error(message) => {
                f.write_str("\nerror: ")?;
                write_escaped(f, message, &['\n'])
            }
            Self::Finish { stop: StopReason::Answered | StopReason::Failed, .. } => writeln!(f),
            Self::Finish { stop, .. } => writeln!(f, "\n[{stop}]"),
            _ => Ok(()),
        }
    }
}

fn write_line(f: &mut fmt::Formatter<'_>, marker: &str, name: &str, text: &str) -> fmt::Result {
    let truncated = &text[..text.floor_char_boundary(MAX_LINE_BYTES)];
    write!(f, "{marker} ")?;
    write_escaped(f, &format!("{name} {truncated}"), &[])?;
    writeln!(f, "{}", if truncated.len() < text.len() { "..." } else { "" })
}

fn write_escaped(f: &mut fmt::Formatter<'_>, text: &str, unescaped: &[char]) -> fmt::Result {
    text.chars().try_for_each(|c| match c.is_control() && !unescaped.contains(&c) {
        true => write!(f, "{}", c.escape_default()),
        false => f.write_char(c),
    })
}
