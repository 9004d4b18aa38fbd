use std::collections::HashMap;

use mcp_core::{Json, Object};
use mcp_tools::model::FinishReason;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::api::{DecodeError, Decoder, read_token_count, sum_usage};
use crate::output::{Block, BlockKind, Output, take_arguments, take_string};

/// A streamed event, or a complete message.
#[derive(Deserialize)]
struct Event {
    r#type: Option<String>,
    #[serde(default)]
    index: u64,
    message: Option<Json>,
    content: Option<Vec<Object>>,
    content_block: Option<Object>,
    delta: Option<Map<String, Value>>,
    /// Whether the block that stops is excluded from the message.
    incomplete: Option<bool>,
    stop_reason: Option<String>,
    #[serde(default)]
    stop_details: Value,
    usage: Option<Map<String, Value>>,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Default)]
pub(crate) struct AnthropicDecoder {
    open_blocks: HashMap<u64, OpenBlock>,
    /// The latest value of each count. An event contains only the counts that changed.
    usage: Map<String, Value>,
}

struct OpenBlock {
    index: usize,
    /// The `input` of a call's start event, which applies if no delta follows.
    initial_input: String,
    citations: Vec<Value>,
}

impl Decoder for AnthropicDecoder {
    fn decode_event(
        &mut self,
        name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let event: Event = serde_json::from_str(json)?;
        match event.r#type.as_deref().unwrap_or(name) {
            event_type if event_type == "error" || event.error.is_some() => {
                return Err(DecodeError::Provider(json.to_owned()));
            }
            "message_start" => {
                if !output.blocks.is_empty() {
                    return Err(DecodeError::Transient(
                        "a second message started before the first one ended".into(),
                    ));
                }
                if let Some(message) = &event.message {
                    self.decode_message(message.decode()?, output);
                }
            }
            "content_block_start" => {
                self.close_block(event.index, output);
                let block = open_block(event.content_block.unwrap_or_default(), output);
                self.open_blocks.insert(event.index, block);
            }
            "content_block_delta" => {
                let block = self.open_blocks.get_mut(&event.index).ok_or_else(|| {
                    DecodeError::Invalid(format!(
                        "content block {} has a delta but no start",
                        event.index
                    ))
                })?;
                apply_delta(block, event.delta.unwrap_or_default(), output);
            }
            "content_block_stop" if event.incomplete == Some(true) => {
                if let Some(block) = self.open_blocks.remove(&event.index) {
                    output.blocks[block.index].discard();
                }
            }
            "content_block_stop" => self.close_block(event.index, output),
            "message_delta" => {
                for (_, block) in self.open_blocks.drain() {
                    complete_block(block, output);
                }
                let delta = Value::Object(event.delta.unwrap_or_default());
                set_finish_reason(delta["stop_reason"].as_str(), &delta["stop_details"], output);
                self.update_usage(event.usage, output);
            }
            "message_stop" => output.is_terminated = true,
            "message" | "" => self.decode_message(event, output),
            _ => {}
        }
        Ok(())
    }
}

impl AnthropicDecoder {
    fn decode_message(&mut self, message: Event, output: &mut Output) {
        for fields in message.content.into_iter().flatten() {
            complete_block(open_block(fields, output), output);
        }
        set_finish_reason(message.stop_reason.as_deref(), &message.stop_details, output);
        self.update_usage(message.usage, output);
    }

    fn close_block(&mut self, index: u64, output: &mut Output) {
        if let Some(block) = self.open_blocks.remove(&index) {
            complete_block(block, output);
        }
    }

    fn update_usage(&mut self, usage: Option<Map<String, Value>>, output: &mut Output) {
        self.usage.extend(usage.into_iter().flatten().filter(|(_, count)| !count.is_null()));
        let read = |key| self.usage.get(key).and_then(Value::as_u64).unwrap_or(0);
        let details = self.usage.get("output_tokens_details").unwrap_or(&Value::Null);
        output.usage = sum_usage(
            read("input_tokens"),
            read("cache_read_input_tokens"),
            read("cache_creation_input_tokens"),
            read("output_tokens"),
        )
        .with_reasoning_tokens(read_token_count(details, &["/thinking_tokens"]));
    }
}

fn open_block(mut fields: Object, output: &mut Output) -> OpenBlock {
    let block_type = fields.get("type").and_then(|value| value.decode::<String>().ok());
    let (mut text, mut initial_input) = (None, String::new());
    let kind = match block_type.as_deref() {
        Some("text") => {
            text = take_string(&mut fields, "text");
            BlockKind::Text
        }
        Some("thinking") => {
            text = take_string(&mut fields, "thinking");
            BlockKind::Reasoning
        }
        Some("tool_use") => {
            initial_input = take_arguments(&mut fields, "input");
            BlockKind::call(take_string(&mut fields, "id"), take_string(&mut fields, "name"))
        }
        // Another model takes over after a refusal, so the calls before it must not run.
        Some("fallback") => {
            let blocks = output.blocks.iter_mut().rev();
            let is_fallback = |block: &Block| block.fields.get("type") == fields.get("type");
            blocks
                .take_while(|block| !is_fallback(block))
                .filter(|block| matches!(block.kind, BlockKind::Call { .. }))
                .for_each(Block::discard);
            BlockKind::Opaque
        }
        _ => BlockKind::Opaque,
    };
    if !matches!(kind, BlockKind::Opaque) {
        let is_replayed = |(key, value): &(String, Json)| {
            key != "type" && !matches!(value.as_str(), "null" | "[]" | r#""""#)
        };
        fields = fields.into_iter().filter(is_replayed).collect();
    }
    let index = output.push_block(kind, &text.unwrap_or_default(), fields);
    OpenBlock { index, initial_input, citations: Vec::new() }
}

fn apply_delta(block: &mut OpenBlock, delta: Map<String, Value>, output: &mut Output) {
    for (key, value) in delta {
        match (&*key, value) {
            // `estimated_tokens` reports progress, and is invalid in a request.
            ("type" | "estimated_tokens", _) | (_, Value::Null) => {}
            ("text" | "thinking" | "partial_json", Value::String(text)) => {
                output.append_text(block.index, &text)
            }
            ("citation", citation) => block.citations.push(citation),
            (_, value) if value == "" => {}
            // A signature or a compaction summary arrives as its final value.
            (_, value) => output.blocks[block.index].fields.insert(key, value.into()),
        }
    }
}

fn complete_block(open: OpenBlock, output: &mut Output) {
    if output.blocks[open.index].text.is_empty() {
        output.append_text(open.index, &open.initial_input);
    }
    let block = &mut output.blocks[open.index];
    if !open.citations.is_empty() {
        block.fields.insert("citations", Value::Array(open.citations).into());
    }
    // The streamed input of a tool that the provider runs.
    if matches!(block.kind, BlockKind::Opaque)
        && let Ok(input) = block.text.parse()
    {
        block.fields.insert("input", input);
    }
}

fn set_finish_reason(stop_reason: Option<&str>, details: &Value, output: &mut Output) {
    let Some(stop_reason) = stop_reason else { return };
    let reason = match stop_reason {
        "end_turn" | "stop_sequence" => FinishReason::Stop,
        "tool_use" => FinishReason::ToolCalls,
        "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
        "pause_turn" | "compaction" => FinishReason::Paused,
        "refusal" => FinishReason::Refusal,
        "schema_enforcement_failed" | "server_timeout" => FinishReason::Error,
        _ => FinishReason::Other,
    };
    output.set_finish(reason, details["explanation"].as_str().unwrap_or(stop_reason));
}
