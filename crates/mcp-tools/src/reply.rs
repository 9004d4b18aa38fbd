//! Converts a tool result into the reply that is sent to a model.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use mcp_core::__private::sanitize_for_display;
use mcp_core::Json;
use mcp_core::types::CallToolResult;

use crate::budget::MAX_STORED_BYTES;
use crate::model::{Attachment, Image, ToolCall, ToolReply};
use crate::provider::ProviderTool;
use crate::render::{MAX_TOTAL_MEDIA_BYTES, RenderedResult, format_with_error_data};
use crate::{Context, Tool, ToolOutput};

/// Maximum bytes of text sent to a model for a tool with no [limit](Tool::max_result_size) of its
/// own.
pub(crate) const DEFAULT_RESULT_LIMIT: usize = 1 << 20;

impl ToolReply {
    /// Converts `result` for a model: its text and structured content without duplicates, truncated
    /// at 1 MiB with a notice; its images and attachments; a notice for each unsupported block; and the error flag.
    pub fn from_result(call: &ToolCall, result: &CallToolResult) -> Self {
        build_reply(call.id.clone(), call.name.clone(), result, DEFAULT_RESULT_LIMIT)
    }
}

impl Tool {
    /// Maximum bytes of text in a reply, which is higher if the model can read it in parts.
    pub(crate) fn result_limit(&self, has_previews: bool) -> usize {
        // A tool with its own limit has already truncated its result, and that notice must not be
        // truncated.
        self.policy()
            .and_then(|policy| policy.result_limit)
            .unwrap_or_default()
            .max(if has_previews { MAX_STORED_BYTES } else { DEFAULT_RESULT_LIMIT })
    }
}

pub(crate) fn build_reply(
    call_id: String,
    name: String,
    result: &CallToolResult,
    limit: usize,
) -> ToolReply {
    let mut rendered = RenderedResult::new(result, limit, MAX_TOTAL_MEDIA_BYTES);
    rendered.truncate_with_notice(limit);
    let RenderedResult { mut text, media, .. } = rendered;
    // Some providers reject a blank result, and others have no error flag.
    if text.trim().is_empty() && media.is_empty() {
        text.push_str(if result.is_error() {
            "[The tool failed, and gave no reason.]"
        } else {
            "[No content.]"
        });
    }
    let (mut images, mut attachments) = (Vec::new(), Vec::new());
    for (media, uri) in media {
        let is_image = media.is_image();
        let (mime_type, data) = (media.mime_type.into(), media.data.into_owned());
        match is_image {
            true => images.push(Image { mime_type, data }),
            false => attachments.push(Attachment {
                mime_type,
                data,
                name: uri.and_then(parse_file_name),
            }),
        }
    }
    ToolReply { call_id, name, text, images, attachments, is_error: result.is_error() }
}

fn parse_file_name(uri: &str) -> Option<String> {
    let name = uri.split(['?', '#']).next()?.rsplit(['/', ':']).next()?;
    let name: Vec<u8> = percent_encoding::percent_decode_str(name).collect();
    Some(sanitize_for_display(&name)).filter(|name| !name.is_empty())
}

pub(crate) async fn call_for_model(tool: Tool, arguments: Json, cx: Context) -> CallToolResult {
    match AssertUnwindSafe(async { tool.call(arguments, cx).await }).catch_unwind().await {
        Ok(outcome) => outcome.and_then(ToolOutput::into_result).unwrap_or_else(|error| {
            CallToolResult::error(format_with_error_data(&error, error.rpc_error()))
        }),
        Err(_) => {
            CallToolResult::error(format!("`{}` panicked; its outcome is unknown.", tool.name()))
        }
    }
}

/// Formats the error for a model that called a tool that is not in `tools`.
pub(crate) fn format_unknown_tool_error<'a>(
    name: &str,
    mut tools: impl Iterator<Item = &'a ProviderTool>,
) -> String {
    const MAX_LISTED_NAMES: usize = 40;
    let names: Vec<_> =
        tools.by_ref().take(MAX_LISTED_NAMES).map(|tool| &*tool.spec().name).collect();
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    let suffix = if tools.next().is_some() { " and more" } else { "" };
    format!(
        "There is no tool named `{}`. Available: {names}{suffix}.",
        sanitize_for_display(name.as_bytes())
    )
}
