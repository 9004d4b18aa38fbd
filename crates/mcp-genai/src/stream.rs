//! Converts genai stream events to `ModelDelta`s.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use genai::chat::{ChatStream, ChatStreamEvent, ToolCall};
use mcp_core::__private::lock;
use mcp_tools::model::{ModelDelta, ModelError, ModelRequest, ModelResponse};

use crate::GenaiModel;
use crate::dialect;
use crate::error::build_truncation_error;
use crate::raw_response::{FrameInspector, RawResponse, build_loss_error};
use crate::response::Turn;

/// Decodes `events`. The stream ends after `Finish` or the first error.
pub(crate) fn decode_stream<'a>(
    model: &'a GenaiModel,
    request: &'a ModelRequest,
    events: ChatStream,
    inspector: Arc<FrameInspector>,
) -> impl Stream<Item = Result<ModelDelta, ModelError>> + 'a {
    let batches = stream::unfold(
        Some((events, ArgumentOffsets::default(), inspector)),
        move |state| async move {
            let (mut events, mut offsets, inspector) = state?;
            let deltas = match events.next().await {
                Some(Ok(ChatStreamEvent::Chunk(chunk))) => {
                    vec![Ok(ModelDelta::Text(chunk.content))]
                }
                Some(Ok(ChatStreamEvent::ReasoningChunk(chunk))) => {
                    vec![Ok(ModelDelta::Reasoning(chunk.content))]
                }
                Some(Ok(ChatStreamEvent::ToolCallChunk(chunk))) => {
                    offsets.advance(chunk.tool_call).map(Ok).collect()
                }
                last_event @ (Some(Ok(ChatStreamEvent::End(_)) | Err(_)) | None) => {
                    let raw = mem::take(&mut *lock(&inspector.raw));
                    let result = finish_stream(model, request, last_event, raw);
                    return Some((vec![result.map(ModelDelta::Finish)], None));
                }
                Some(Ok(_)) => Vec::new(),
            };
            Some((deltas, Some((events, offsets, inspector))))
        },
    );
    batches.flat_map(stream::iter)
}

fn finish_stream(
    model: &GenaiModel,
    request: &ModelRequest,
    last_event: Option<genai::Result<ChatStreamEvent>>,
    raw: RawResponse,
) -> Result<ModelResponse, ModelError> {
    let error = match last_event {
        Some(Ok(ChatStreamEvent::End(end))) => return Turn::from(end).decode(model, request, raw),
        _ if raw.refusal.is_some() => return Turn::default().decode(model, request, raw),
        Some(Err(error)) => model.convert_error(error),
        _ if raw.is_complete => {
            build_loss_error(&model.label(), "a stream that ends without `[DONE]`")
        }
        _ => build_truncation_error(&model.label()),
    };
    Err(raw.find_error(&model.label()).unwrap_or(error))
}

/// The number of argument bytes already emitted, by call ID. genai repeats the accumulated text in
/// every chunk.
#[derive(Default)]
struct ArgumentOffsets(HashMap<String, usize>);

impl ArgumentOffsets {
    fn advance(&mut self, call: ToolCall) -> impl Iterator<Item = ModelDelta> + use<> {
        let (mut start, mut input) = (None, None);
        // A call that arrives in one chunk, or has no ID, appears only in the final response.
        if let Some(text) = call.fn_arguments.as_str().filter(|_| !call.call_id.is_empty()) {
            let id = call.call_id;
            let offset = self.0.insert(id.clone(), text.len());
            if offset.is_none() {
                start = Some(ModelDelta::ToolInputStart {
                    id: id.clone(),
                    name: dialect::unescape_tool_name(call.fn_name),
                });
            }
            let new_text = text.get(offset.unwrap_or(0)..).filter(|new_text| !new_text.is_empty());
            input =
                new_text.map(|new_text| ModelDelta::ToolInput { id, delta: new_text.to_owned() });
        }
        start.into_iter().chain(input)
    }
}
