//! A limit on the size of results.

use mcp_core::types::{CallToolResult, Content, EmbeddedResource, MediaContent, ResourceContents};

use crate::media::Media;
use crate::render::{MAX_TOTAL_MEDIA_BYTES, RenderedResult};
use crate::{Tool, ToolError, ToolOutput, ToolSet};

/// Bytes that media may not use, so that the truncation notices always fit.
const RESERVED_TEXT_BYTES: usize = 1024;

impl Tool {
    /// Limits results to `bytes` of text and Base64, replacing the tool loop's default of 1 MiB of
    /// text.
    ///
    /// A larger result is reduced to the media that fits and its text, truncated with a notice. It
    /// then has no structured content, so the tool no longer declares an output schema.
    pub fn max_result_size(self, bytes: usize) -> Self {
        let limited = self.wrap(move |tool, arguments, cx| async move {
            match tool.call(arguments, cx).await {
                Ok(ToolOutput::Raw(raw)) if raw.as_bytes().len() <= bytes => {
                    Ok(ToolOutput::Raw(raw))
                }
                Ok(output) => Ok(truncate_result(output.into_result()?, bytes).into()),
                Err(error) => Err(truncate_error(error, bytes)),
            }
        });
        limited
            .with_policy(|policy| policy.result_limit = Some(bytes))
            .edit(|tool| tool.output_schema = None)
    }
}

impl ToolSet {
    /// Applies [`Tool::max_result_size`] to every tool.
    pub fn max_result_size(self, bytes: usize) -> Self {
        self.map(move |tool| tool.max_result_size(bytes))
    }
}

fn truncate_result(result: CallToolResult, bytes: usize) -> CallToolResult {
    let json_values =
        result.structured_content.iter().chain(result.extra.iter().map(|(_, value)| value));
    if result
        .content
        .iter()
        .map(measure_block)
        .chain(json_values.map(|json| json.as_str().len()))
        .sum::<usize>()
        <= bytes
    {
        return result;
    }
    let mut rendered = RenderedResult::new(
        &result,
        bytes,
        bytes.saturating_sub(RESERVED_TEXT_BYTES).min(MAX_TOTAL_MEDIA_BYTES),
    );
    rendered.truncate_with_notice(
        bytes - rendered.media.iter().map(|(media, _)| media.data.len()).sum::<usize>(),
    );
    let media = rendered.media.into_iter().map(|(media, uri)| build_media_block(media, uri));
    let limited = CallToolResult::new([Content::text(rendered.text)].into_iter().chain(media));
    CallToolResult { is_error: result.is_error, meta: result.meta, ..limited }
}

fn build_media_block(media: Media<'_>, uri: Option<&str>) -> Content {
    let (mime_type, data) = (media.mime_type.to_owned(), media.data.into_owned());
    match media.mime_type.split('/').next() {
        Some("image") => Content::Image(MediaContent { mime_type, data, ..Default::default() }),
        Some("audio") => Content::Audio(MediaContent { mime_type, data, ..Default::default() }),
        _ => {
            let resource = ResourceContents {
                uri: uri.unwrap_or_default().into(),
                mime_type: Some(mime_type),
                blob: Some(data),
                ..Default::default()
            };
            Content::Resource(Box::new(EmbeddedResource { resource, ..Default::default() }))
        }
    }
}

fn truncate_error(error: ToolError, bytes: usize) -> ToolError {
    super::map_error_message(error, |text| {
        (text.len() > bytes).then(|| truncate_result(CallToolResult::error(text), bytes).text())
    })
}

fn measure_block(block: &Content) -> usize {
    match block {
        Content::Text(block) => block.text.len(),
        Content::Image(media) | Content::Audio(media) => media.data.len(),
        other => serde_json::to_vec(other).map_or(0, |json| json.len()),
    }
}
