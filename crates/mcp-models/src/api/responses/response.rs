use std::collections::HashMap;

use mcp_core::{Json, Object};
use mcp_tools::model::{FinishReason, Usage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::{DecodeError, Decoder, read_token_count};
use crate::output::{Block, BlockKind, Output, take_arguments, take_string};

#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<String>,
    output_index: Option<u64>,
    summary_index: Option<u64>,
    item: Option<Object>,
    delta: Option<Value>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response {
    status: Option<String>,
    output: Option<Vec<Object>>,
    error: Option<Json>,
    #[serde(default)]
    incomplete_details: Value,
    #[serde(default)]
    usage: Value,
}

#[derive(Default)]
pub(crate) struct ResponsesDecoder {
    blocks_by_index: HashMap<u64, usize>,
    /// The output index of the latest item, for servers that omit `output_index`.
    last_index: u64,
    refusal: String,
}

impl Decoder for ResponsesDecoder {
    fn decode_event(
        &mut self,
        name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let event: Event<'_> = serde_json::from_str(json)?;
        let event_type = event.r#type.as_deref().unwrap_or(name);
        if event_type == "error" || event.error.is_some() {
            return Err(DecodeError::Provider(json.to_owned()));
        }
        let event_type = event_type.trim_start_matches("response.");
        let next_index = if event_type == "output_item.added" {
            self.blocks_by_index.len() as u64
        } else {
            self.last_index
        };
        self.last_index = event.output_index.unwrap_or(next_index);
        let delta = event.delta.as_ref().and_then(Value::as_str).unwrap_or_default();
        match (event_type, event.item, event.response) {
            ("output_item.added" | "output_item.done", Some(item), _) => {
                self.set_item(self.last_index, item, output)
            }
            ("output_text.delta", ..) => self.append_delta(BlockKind::Text, delta, output),
            ("reasoning_summary_text.delta" | "reasoning_text.delta", ..) => {
                self.append_delta(BlockKind::Reasoning, delta, output)
            }
            ("reasoning_summary_part.added", ..) if event.summary_index > Some(0) => {
                self.append_delta(BlockKind::Reasoning, SUMMARY_SEPARATOR, output);
            }
            ("function_call_arguments.delta", ..) => {
                self.append_delta(BlockKind::call(None, None), delta, output)
            }
            ("refusal.delta", ..) => self.refusal.push_str(delta),
            ("completed" | "incomplete" | "failed", _, Some(response)) => {
                self.decode_response(response.get(), event_type, output)?
            }
            _ => {}
        }
        Ok(())
    }

    fn decode_body(&mut self, json: &str, output: &mut Output) -> Result<(), DecodeError> {
        self.decode_response(json, "failed", output)
    }
}

const SUMMARY_SEPARATOR: &str = "\n\n";

impl ResponsesDecoder {
    fn append_delta(&mut self, kind: BlockKind, delta: &str, output: &mut Output) {
        let block = self
            .blocks_by_index
            .entry(self.last_index)
            .or_insert_with(|| output.start_block(kind, Object::new()));
        output.append_text(*block, delta);
    }

    /// Starts the item at `index`, or replaces it by a later version of itself.
    fn set_item(&mut self, index: u64, item: Object, output: &mut Output) {
        let Block { kind, text, mut fields } = self.decode_item(item);
        let Some(&block_index) = self.blocks_by_index.get(&index) else {
            self.blocks_by_index.insert(index, output.push_block(kind, &text, fields));
            return;
        };
        let block = &mut output.blocks[block_index];
        let is_started = matches!(&block.kind, BlockKind::Call { name, .. } if !name.is_empty());
        // Some servers send these fields in only one version of the item.
        for key in ["phase", "encrypted_content"] {
            if fields.get(key).is_none_or(Json::is_null)
                && let Some(value) = block.fields.remove(key)
            {
                fields.insert(key, value);
            }
        }
        block.fields = fields;
        if !(is_started && matches!(kind, BlockKind::Call { .. })) {
            block.kind = kind;
            output.emit_call_start(block_index);
        }
        match text.strip_prefix(&output.blocks[block_index].text) {
            Some(suffix) => output.append_text(block_index, suffix),
            None if text.is_empty() => {}
            None => output.blocks[block_index].text = text,
        }
    }

    fn decode_item(&mut self, mut fields: Object) -> Block {
        let get_value = |key| {
            fields.get(key).and_then(|value| value.decode::<Value>().ok()).unwrap_or_default()
        };
        let (item_type, content) = (get_value("type"), get_value("content"));
        let (kind, text) = match item_type.as_str() {
            Some("message") => {
                let refusal = concatenate_texts(&content, "refusal", "");
                if !refusal.is_empty() {
                    self.refusal = refusal;
                }
                let has_annotations =
                    content[0]["annotations"].as_array().is_some_and(|entries| !entries.is_empty());
                if !has_annotations && content.get(1).is_none() {
                    fields.remove("content");
                }
                (BlockKind::Text, concatenate_texts(&content, "text", ""))
            }
            Some("reasoning") => {
                let summary = concatenate_texts(&get_value("summary"), "text", SUMMARY_SEPARATOR);
                (
                    BlockKind::Reasoning,
                    if summary.is_empty() {
                        concatenate_texts(&content, "text", "")
                    } else {
                        summary
                    },
                )
            }
            Some("function_call") => {
                fields.remove("type");
                let kind = BlockKind::call(
                    take_string(&mut fields, "call_id"),
                    take_string(&mut fields, "name"),
                );
                (kind, take_arguments(&mut fields, "arguments"))
            }
            _ => (BlockKind::Opaque, String::new()),
        };
        Block { kind, text, fields }
    }

    fn decode_response(
        &mut self,
        json: &str,
        default_status: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let response: Response = serde_json::from_str(json)?;
        let status = response.status.as_deref().unwrap_or(default_status);
        if let Some(error) = response.error {
            // These codes reject the request itself, so a retry would fail too.
            let is_permanent = error.get::<&str>("code").is_some_and(|code| {
                ["image", "policy", "data_residency"].iter().any(|word| code.contains(word))
            });
            let status = if is_permanent { "400" } else { "null" };
            return Err(DecodeError::Provider(format!(r#"{{"error":{error},"status":{status}}}"#)));
        }
        // The final list is authoritative, but some servers leave it empty or incomplete.
        let items = response.output.filter(|items| items.len() >= self.blocks_by_index.len());
        let matches_stream = |items: &Vec<Object>| {
            output.blocks.iter().zip(items).all(|(block, item)| match block.fields.get("id") {
                Some(id) => item.get("id") == Some(id),
                None => items.len() == output.blocks.len(),
            })
        };
        if items.as_ref().is_some_and(|items| !matches_stream(items)) {
            // The items cannot be paired with the streamed ones, whose deltas are already emitted.
            output.blocks.clear();
            output.emits_deltas = false;
        }
        self.blocks_by_index = (0..).zip(0..output.blocks.len()).collect();
        for (index, item) in (0..).zip(items.into_iter().flatten()) {
            self.set_item(index, item, output);
        }
        match (status, response.incomplete_details["reason"].as_str()) {
            _ if !self.refusal.is_empty() => {
                output.set_finish(FinishReason::Refusal, &self.refusal)
            }
            ("completed", _) if is_commentary_only(&output.blocks) => {
                output.set_finish(FinishReason::Paused, "commentary")
            }
            ("completed", _) => output.set_finish(FinishReason::Stop, status),
            (_, Some(reason @ ("max_output_tokens" | "max_tokens"))) => {
                output.set_finish(FinishReason::Length, reason)
            }
            (_, Some(reason @ "content_filter")) => {
                output.set_finish(FinishReason::ContentFilter, reason)
            }
            ("failed", _) => output.set_finish(FinishReason::Error, status),
            (_, reason) => output.set_finish(FinishReason::Other, reason.unwrap_or(status)),
        }
        let read = |pointer| read_token_count(&response.usage, &[pointer]);
        output.usage = Usage::new(read("/input_tokens"), read("/output_tokens"))
            .with_cached_input_tokens(read("/input_tokens_details/cached_tokens"))
            .with_cache_write_tokens(read("/input_tokens_details/cache_write_tokens"))
            .with_reasoning_tokens(read("/output_tokens_details/reasoning_tokens"));
        output.is_terminated = true;
        Ok(())
    }
}

/// Whether `blocks` have intermediate commentary, but neither a call nor a final answer.
fn is_commentary_only(blocks: &[Block]) -> bool {
    let mut content = blocks
        .iter()
        .filter(|block| matches!(block.kind, BlockKind::Text | BlockKind::Call { .. }))
        .peekable();
    content.peek().is_some()
        && content.all(|block| block.fields.get("phase") == Some(&Json::from("commentary")))
}

/// Joins the string field `key` of each element of `parts`.
pub(super) fn concatenate_texts(parts: &Value, key: &str, separator: &str) -> String {
    let texts: Vec<_> =
        parts.as_array().into_iter().flatten().filter_map(|part| part[key].as_str()).collect();
    texts.join(separator)
}
