use std::collections::HashMap;

use mcp_core::{Json, Object};
use mcp_tools::model::FinishReason;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{DecodeError, Decoder, read_token_count, sum_usage};
use crate::output::{BlockKind, Output, append_to_field, take_arguments, take_string};

/// A streamed event, or a complete response.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    #[serde(default)]
    content_block_index: u64,
    start: Option<Object>,
    delta: Option<Object>,
    output: Option<Json>,
    stop_reason: Option<String>,
    usage: Option<Value>,
    message: Option<String>,
}

#[derive(Default)]
pub(crate) struct BedrockDecoder {
    blocks_by_index: HashMap<u64, usize>,
    /// The blocks of the tools that the provider runs, by their index in the output.
    server_blocks: HashMap<usize, ServerBlock>,
}

/// A streamed call or result of a tool that the provider runs.
struct ServerBlock {
    /// `toolUse` or `toolResult`.
    key: &'static str,
    fields: Object,
    /// The fragments of a call's input, joined.
    input: String,
    /// The content blocks of a result.
    content: Vec<Json>,
}

impl Decoder for BedrockDecoder {
    fn decode_event(
        &mut self,
        name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let event: Event = serde_json::from_str(json)?;
        if name.ends_with("Exception") || event.message.is_some() {
            let status = match name {
                "throttlingException" => 429,
                "validationException" => 400,
                _ => 503,
            };
            return Err(DecodeError::Provider(
                json!({"error": {"type": name, "code": status, "message": event.message}})
                    .to_string(),
            ));
        }
        if let Some(content) = event.start.or(event.delta) {
            self.decode_content(event.content_block_index, content, false, output)?;
        }
        let blocks = event
            .output
            .and_then(|output| output.get::<Json>("message")?.get::<Vec<Object>>("content"));
        for (index, content) in (0..).zip(blocks.into_iter().flatten()) {
            self.decode_content(index, content, true, output)?;
        }
        if let Some(reason) = event.stop_reason {
            output.set_finish(map_stop_reason(&reason), reason);
        }
        if let Some(usage) = event.usage {
            let read = |pointer| read_token_count(&usage, &[pointer]);
            output.usage = sum_usage(
                read("/inputTokens"),
                read("/cacheReadInputTokens"),
                read("/cacheWriteInputTokens"),
                read("/outputTokens"),
            );
        }
        Ok(())
    }

    fn finish_output(&mut self, output: &mut Output) {
        for (index, ServerBlock { key, mut fields, input, content }) in self.server_blocks.drain() {
            match key {
                "toolUse" => {
                    fields.insert("input", input.parse().unwrap_or_else(|_| Object::new().into()))
                }
                _ => fields
                    .insert("content", Json::encode(&content).unwrap_or_else(|_| Json::null())),
            }
            output.blocks[index].fields.insert(key, fields.into());
        }
    }
}

/// Returns the key and the fields of `content`, if it is a block of a tool that the provider runs.
fn find_server_block(content: &Object) -> Option<(&'static str, Object)> {
    let is_server_call = |call: &&Json| call.get::<&str>("type") == Some("server_tool_use");
    match content.get("toolUse").filter(is_server_call) {
        Some(call) => Some(("toolUse", call.decode().ok()?)),
        None => Some(("toolResult", content.get("toolResult")?.decode().ok()?)),
    }
}

/// Returns the text of a block with citations, if it has any.
fn read_cited_text(content: &Object) -> Option<String> {
    let parts = content.get("citationsContent")?.get::<Vec<Json>>("content")?;
    parts.iter().filter_map(|part| part.get::<String>("text")).reduce(|text, suffix| text + &suffix)
}

impl BedrockDecoder {
    /// Decodes the start or a delta of the block at `index`, or all of it if `is_complete`.
    fn decode_content(
        &mut self,
        index: u64,
        mut content: Object,
        is_complete: bool,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        if let Some(block) =
            self.blocks_by_index.get(&index).and_then(|block| self.server_blocks.get_mut(block))
        {
            block.input.extend(content.get("toolUse").and_then(|call| call.get::<String>("input")));
            if let Some(parts) = content.get("toolResult") {
                block.content.extend(parts.decode::<Vec<Json>>()?);
            }
            return Ok(());
        }
        if let Some((key, fields)) = find_server_block(&content) {
            if is_complete {
                output.start_block(BlockKind::Opaque, content);
            } else {
                let block = output.start_block(BlockKind::Opaque, Object::new());
                self.blocks_by_index.insert(index, block);
                self.server_blocks.insert(
                    block,
                    ServerBlock { key, fields, input: String::new(), content: Vec::new() },
                );
            }
            return Ok(());
        }
        let text = take_string(&mut content, "text").or_else(|| read_cited_text(&content));
        let (kind, text, fields) = if let Some(text) = text {
            (BlockKind::Text, text, Object::new())
        } else if let Some(call) = content.get("toolUse") {
            let mut fields: Object = call.decode()?;
            let kind = BlockKind::call(
                take_string(&mut fields, "toolUseId"),
                take_string(&mut fields, "name"),
            );
            (kind, take_arguments(&mut fields, "input"), fields)
        } else if let Some(reasoning) = content.get("reasoningContent") {
            let mut fields =
                reasoning.get::<Object>("reasoningText").map_or_else(|| reasoning.decode(), Ok)?;
            (BlockKind::Reasoning, take_string(&mut fields, "text").unwrap_or_default(), fields)
        } else {
            if is_complete {
                output.start_block(BlockKind::Opaque, content);
            }
            return Ok(());
        };
        let block = *self
            .blocks_by_index
            .entry(index)
            .or_insert_with(|| output.start_block(kind, Object::new()));
        output.append_text(block, &text);
        for (key, value) in fields {
            match value.decode::<String>() {
                Ok(fragment) => append_to_field(&mut output.blocks[block].fields, &key, &fragment),
                Err(_) => output.blocks[block].fields.insert(key, value),
            }
        }
        Ok(())
    }
}

fn map_stop_reason(reason: &str) -> FinishReason {
    match reason {
        "end_turn" | "stop_sequence" => FinishReason::Stop,
        "tool_use" => FinishReason::ToolCalls,
        "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
        "content_filtered" | "guardrail_intervened" => FinishReason::ContentFilter,
        "refusal" => FinishReason::Refusal,
        "malformed_model_output" | "malformed_tool_use" | "schema_enforcement_failed" => {
            FinishReason::Error
        }
        _ => FinishReason::Other,
    }
}
