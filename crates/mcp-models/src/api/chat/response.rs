use std::collections::HashMap;

use mcp_core::{Json, Object};
use mcp_tools::model::{FinishReason, Usage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::{DecodeError, Decoder, read_token_count};
use crate::history::Arguments;
use crate::output::{Block, BlockKind, Output, take_arguments, take_string};

/// A streamed chunk, or a complete response.
#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Value>,
    x_groq: Option<Value>,
    error: Option<IgnoredAny>,
    object: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
    usage: Option<Value>,
    error: Option<Json>,
}

#[derive(Deserialize)]
struct Delta {
    /// A string, or for Mistral an array of text and thinking parts.
    content: Option<Value>,
    /// A string, or `false` from some servers.
    refusal: Option<Value>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Object>>,
    /// OpenRouter's signed reasoning.
    reasoning_details: Option<Vec<Value>>,
    /// OpenRouter's generated images.
    images: Option<Vec<Value>>,
    annotations: Option<Vec<Value>>,
    /// LiteLLM's signed reasoning.
    thinking_blocks: Option<Vec<Value>>,
    /// Gemini's signature of a text response.
    extra_content: Option<Json>,
    /// GitHub Copilot's encrypted reasoning.
    reasoning_opaque: Option<Json>,
}

#[derive(Default)]
pub(crate) struct ChatDecoder {
    text_block: Option<usize>,
    reasoning_block: Option<usize>,
    last_call_block: Option<usize>,
    call_blocks_by_index: HashMap<u64, usize>,
    call_blocks_by_id: HashMap<String, usize>,
    refusal: String,
    reasoning_details: Vec<Value>,
    thinking_blocks: Vec<Value>,
    /// The PDFs that OpenRouter has parsed. Without them, it parses and bills each one again.
    file_annotations: Vec<Value>,
    /// The fields of the message to replay.
    message_fields: Object,
}

impl Decoder for ChatDecoder {
    fn decode_event(
        &mut self,
        _name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let chunk: Chunk = serde_json::from_str(json)?;
        if chunk.error.is_some() || chunk.object.as_deref() == Some("error") {
            return Err(DecodeError::Provider(json.to_owned()));
        }
        let mut usage = chunk.usage.or_else(|| Some(chunk.x_groq?.get_mut("usage")?.take()));
        for choice in
            chunk.choices.into_iter().flatten().filter(|choice| choice.index.unwrap_or(0) == 0)
        {
            if let Some(error) = choice.error {
                return Err(DecodeError::Provider(format!(r#"{{"error":{error}}}"#)));
            }
            let is_complete = choice.delta.is_none();
            if let Some(delta) = choice.delta.or(choice.message) {
                self.decode_delta(delta, is_complete, output);
            }
            if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
                output.set_finish(map_finish_reason(&reason), reason);
            }
            usage = usage.or(choice.usage);
        }
        if let Some(usage) = usage.filter(Value::is_object) {
            output.usage = decode_usage(&usage);
        }
        Ok(())
    }

    fn decode_body(&mut self, json: &str, output: &mut Output) -> Result<(), DecodeError> {
        self.decode_event("", json, output)?;
        output.is_terminated = true;
        if output.blocks.is_empty() && output.finish.is_none() && self.refusal.is_empty() {
            // Some servers report an error with status 200.
            return Err(DecodeError::Provider(json.to_owned()));
        }
        Ok(())
    }

    fn finish_output(&mut self, output: &mut Output) {
        let is_complete = |block: &Block| match block.kind {
            BlockKind::Call { .. } => matches!(Arguments::parse(&block.text), Arguments::Valid(_)),
            _ => true,
        };
        if !self.refusal.is_empty() {
            output.set_finish(FinishReason::Refusal, std::mem::take(&mut self.refusal));
        } else if output.finish.is_none()
            && output.is_terminated
            && self.last_call_block.is_some()
            && output.blocks.iter().all(is_complete)
        {
            // Some servers omit the reason after tool calls. Unlike text, a call is visibly complete.
            output.set_finish(FinishReason::ToolCalls, "tool_calls");
        }
        // Anthropic and Google reject reasoning text whose signature never arrived.
        self.reasoning_details.retain(|detail| {
            detail["type"] != "reasoning.text"
                || !matches!(
                    detail["format"].as_str(),
                    Some("anthropic-claude-v1" | "google-gemini-v1")
                )
                || detail["signature"].as_str().is_some_and(|signature| !signature.is_empty())
        });
        let mut fields = std::mem::take(&mut self.message_fields);
        for (key, entries) in [
            ("reasoning_details", &mut self.reasoning_details),
            ("thinking_blocks", &mut self.thinking_blocks),
            ("annotations", &mut self.file_annotations),
        ] {
            if !entries.is_empty() {
                fields.insert(key, Value::Array(std::mem::take(entries)).into());
            }
        }
        output.start_block(BlockKind::Opaque, fields);
    }
}

impl ChatDecoder {
    fn decode_delta(&mut self, delta: Delta, is_complete: bool, output: &mut Output) {
        // Some servers send the same text under both keys.
        let reasoning =
            [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((key, Some(text))) = reasoning
            .into_iter()
            .find(|(_, text)| text.as_ref().is_some_and(|text| !text.is_empty()))
        {
            self.append_reasoning(key, &text, output);
        }
        match delta.content {
            Some(Value::String(text)) => {
                output.append_or_start(&mut self.text_block, BlockKind::Text, &text)
            }
            Some(Value::Array(parts)) => {
                for part in parts {
                    for thought in part["thinking"].as_array().into_iter().flatten() {
                        self.append_reasoning(
                            "content",
                            thought["text"].as_str().unwrap_or_default(),
                            output,
                        );
                    }
                    self.refusal.extend(part["refusal"].as_str());
                    output.append_or_start(
                        &mut self.text_block,
                        BlockKind::Text,
                        part["text"].as_str().unwrap_or_default(),
                    );
                }
            }
            _ => {}
        }
        self.refusal.extend(delta.refusal.as_ref().and_then(Value::as_str));
        for image in delta.images.iter().flatten() {
            let url = image["image_url"]["url"].as_str().and_then(|url| url.strip_prefix("data:"));
            if let Some((mime_type, data)) = url.and_then(|url| url.split_once(";base64,")) {
                output.push_block(
                    BlockKind::Image { mime_type: mime_type.to_owned() },
                    data,
                    Object::new(),
                );
            }
        }
        let annotations = delta.annotations.into_iter().flatten();
        self.file_annotations.extend(annotations.filter(|annotation| annotation["type"] == "file"));
        for (entries, fragments) in [
            (&mut self.reasoning_details, delta.reasoning_details),
            (&mut self.thinking_blocks, delta.thinking_blocks),
        ] {
            for fragment in fragments.into_iter().flatten() {
                if is_complete {
                    entries.push(fragment)
                } else {
                    merge_reasoning_fragment(entries, fragment)
                }
            }
        }
        for (key, value) in
            [("extra_content", delta.extra_content), ("reasoning_opaque", delta.reasoning_opaque)]
        {
            if let Some(value) = value {
                self.message_fields.insert(key, value);
            }
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.decode_call_fragment(fragment, is_complete, output);
        }
    }

    /// `key` is the field that the reasoning is replayed in.
    fn append_reasoning(&mut self, key: &str, text: &str, output: &mut Output) {
        let start = || {
            output
                .start_block(BlockKind::Reasoning, [("key", Json::from(key))].into_iter().collect())
        };
        let index = *self.reasoning_block.get_or_insert_with(start);
        output.append_text(index, text);
    }

    /// Servers omit or reuse `index` and `id`, and repeat the name in every fragment, so no single
    /// field identifies a call.
    fn decode_call_fragment(&mut self, mut fields: Object, is_complete: bool, output: &mut Output) {
        let index = fields.remove("index").and_then(|index| index.decode::<u64>().ok());
        let id = take_string(&mut fields, "id").filter(|id| !id.is_empty());
        let mut function: Object = fields
            .remove("function")
            .and_then(|function| function.decode().ok())
            .unwrap_or_default();
        let name = take_string(&mut function, "name").filter(|name| !name.is_empty());
        let arguments = take_arguments(&mut function, "arguments");
        fields.remove("type");
        if function.iter().any(|(_, value)| !value.is_null()) {
            fields.insert("function", function.into());
        }

        let block_by_id = id.as_ref().and_then(|id| self.call_blocks_by_id.get(id)).copied();
        let block_by_index = index.and_then(|index| self.call_blocks_by_index.get(&index)).copied();
        let candidate = match (&name, index) {
            _ if is_complete => None,
            (Some(_), Some(_)) if block_by_index.is_none() => None,
            (None, Some(_)) if block_by_index.is_none() && id.is_some() => block_by_id,
            // The id of an interleaved call, unless several calls share that id.
            _ => match (block_by_index, block_by_id) {
                (Some(block), _) if matches!(&output.blocks[block].kind, BlockKind::Call { id: block_id, .. } if id.as_ref() == Some(block_id)) => {
                    Some(block)
                }
                _ => block_by_id.or(block_by_index).or(self.last_call_block),
            },
        };
        let continued = candidate.filter(|&block| {
            let Block { kind: BlockKind::Call { id: block_id, name: block_name }, text, .. } =
                &output.blocks[block]
            else {
                return false;
            };
            let Some(name) = name.as_ref().filter(|_| !block_name.is_empty()) else { return true };
            let restarts_arguments = arguments.trim_start().starts_with('{')
                && text.trim_end().ends_with('}')
                && matches!(Arguments::parse(text), Arguments::Valid(_));
            name == block_name && id.as_ref().is_none_or(|id| id == block_id) && !restarts_arguments
        });
        let block = match continued {
            Some(block) => {
                if let (BlockKind::Call { name: block_name, .. }, Some(name)) =
                    (&mut output.blocks[block].kind, name)
                    && block_name.is_empty()
                {
                    *block_name = name;
                    output.emit_call_start(block);
                }
                block
            }
            None if id.is_none() && name.is_none() && arguments.is_empty() => return,
            None => {
                let block = output.start_block(BlockKind::call(id.clone(), name), Object::new());
                self.call_blocks_by_id.extend(id.map(|id| (id, block)));
                block
            }
        };
        self.call_blocks_by_index.extend(index.map(|index| (index, block)));
        self.last_call_block = Some(block);
        output.append_text(block, &arguments);
        for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            output.blocks[block].fields.insert(key, value);
        }
    }
}

/// Appends a streamed fragment to the last entry, if that is unsigned text of the same type.
fn merge_reasoning_fragment(entries: &mut Vec<Value>, fragment: Value) {
    const TEXT_KEYS: [&str; 3] = ["text", "summary", "thinking"];
    let is_blank = |value: &Value| value.is_null() || value == "";
    match (entries.last_mut(), fragment) {
        (Some(last @ Value::Object(_)), Value::Object(fragment))
            if fragment.get("type") == last.get("type")
                && fragment.get("index") == last.get("index")
                && !fragment.contains_key("data")
                && is_blank(&last["signature"]) =>
        {
            for (key, value) in fragment.into_iter().filter(|(_, value)| !is_blank(value)) {
                match (&mut last[&key], value) {
                    (Value::String(text), Value::String(suffix)) if TEXT_KEYS.contains(&&*key) => {
                        text.push_str(&suffix)
                    }
                    (field, value) => *field = value,
                }
            }
        }
        (_, fragment) => entries.push(fragment),
    }
}

fn map_finish_reason(reason: &str) -> FinishReason {
    match &*reason.to_ascii_lowercase() {
        "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => FinishReason::Stop,
        "tool_calls" | "function_call" | "tool_use" => FinishReason::ToolCalls,
        "length" | "max_tokens" | "model_length" => FinishReason::Length,
        "content_filter" | "sensitive" => FinishReason::ContentFilter,
        "refusal" => FinishReason::Refusal,
        "error" | "insufficient_system_resource" | "network_error" => FinishReason::Error,
        _ => FinishReason::Other,
    }
}

fn decode_usage(usage: &Value) -> Usage {
    let read = |pointers: &[&str]| read_token_count(usage, pointers);
    let input_tokens = read(&["/prompt_tokens"]);
    // xAI and Gemini exclude reasoning from `completion_tokens`, but not from the total.
    let output_tokens =
        read(&["/completion_tokens"]).max(read(&["/total_tokens"]).saturating_sub(input_tokens));
    Usage::new(input_tokens, output_tokens)
        .with_cached_input_tokens(read(&[
            "/prompt_tokens_details/cached_tokens",
            "/prompt_cache_hit_tokens",
            "/cached_tokens",
            "/num_cached_tokens",
            "/prompt_token_details/cached_tokens",
        ]))
        .with_cache_write_tokens(read(&[
            "/prompt_tokens_details/cache_write_tokens",
            "/cache_creation_input_tokens",
        ]))
        .with_reasoning_tokens(read(&["/completion_tokens_details/reasoning_tokens"]))
}
