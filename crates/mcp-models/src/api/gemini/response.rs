use mcp_core::{Json, Object};
use mcp_tools::model::{FinishReason, Usage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::{DecodeError, Decoder, read_token_count};
use crate::output::{BlockKind, Output, take_arguments, take_string};

/// A streamed chunk, or a complete response.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk {
    candidates: Option<Vec<Candidate>>,
    #[serde(default)]
    prompt_feedback: Value,
    usage_metadata: Option<Value>,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    index: Option<u64>,
    content: Option<Content>,
    finish_reason: Option<String>,
    finish_message: Option<String>,
    continuation_token: Option<String>,
}

#[derive(Deserialize)]
struct Content {
    parts: Option<Vec<Object>>,
}

#[derive(Default)]
pub(crate) struct GeminiDecoder {
    /// The last block, if it is unsigned text, and whether it is a thought. A signed part must be
    /// replayed as it arrived, so it is never merged.
    mergeable_block: Option<(usize, bool)>,
}

impl Decoder for GeminiDecoder {
    fn decode_event(
        &mut self,
        _name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let chunk: Chunk = serde_json::from_str(json)?;
        if chunk.error.is_some() {
            return Err(DecodeError::Provider(json.to_owned()));
        }
        if let Some(reason) = chunk.prompt_feedback["blockReason"].as_str()
            && !reason.is_empty()
            && !reason.ends_with("_UNSPECIFIED")
        {
            output.set_finish(
                FinishReason::ContentFilter,
                format!("the prompt was blocked: {reason}"),
            );
        }
        for candidate in chunk
            .candidates
            .into_iter()
            .flatten()
            .filter(|candidate| candidate.index.unwrap_or(0) == 0)
        {
            for part in candidate.content.and_then(|content| content.parts).into_iter().flatten() {
                self.decode_part(part, output)?;
            }
            if let Some(reason) = candidate.finish_reason.filter(|reason| !reason.is_empty()) {
                let detail = candidate
                    .finish_message
                    .map_or_else(|| reason.clone(), |message| format!("{reason}: {message}"));
                // The API withholds a call that it cannot parse, so only a retry can recover.
                if reason == "MALFORMED_FUNCTION_CALL" {
                    return Err(DecodeError::Transient(format!(
                        "the model generated a malformed tool call: {detail}"
                    )));
                }
                output.set_finish(map_finish_reason(&reason), detail);
                // `MAX_TOKENS` has a token too, but there the caller's own limit is reached.
                output.continuation_token =
                    candidate.continuation_token.filter(|_| reason == "CONTINUATION");
            }
        }
        if let Some(usage) =
            chunk.usage_metadata.filter(|usage| usage.get("promptTokenCount").is_some())
        {
            let read = |pointer| read_token_count(&usage, &[pointer]);
            let input_tokens =
                read("/promptTokenCount").saturating_add(read("/toolUsePromptTokenCount"));
            let reasoning_tokens = read("/thoughtsTokenCount");
            output.usage = Usage::new(
                input_tokens,
                read("/candidatesTokenCount").saturating_add(reasoning_tokens),
            )
            .with_cached_input_tokens(read("/cachedContentTokenCount"))
            .with_reasoning_tokens(reasoning_tokens);
        }
        Ok(())
    }

    fn decode_body(&mut self, json: &str, output: &mut Output) -> Result<(), DecodeError> {
        // A proxy that drops `alt=sse` returns the stream as an array.
        if !json.starts_with('[') {
            return self.decode_event("", json, output);
        }
        let chunks: Vec<&RawValue> = serde_json::from_str(json)?;
        chunks.into_iter().try_for_each(|chunk| self.decode_event("", chunk.get(), output))
    }
}

impl GeminiDecoder {
    fn decode_part(&mut self, mut fields: Object, output: &mut Output) -> Result<(), DecodeError> {
        let previous_block = self.mergeable_block.take();
        let image_type = fields
            .get("inlineData")
            .and_then(|data| data.get::<String>("mimeType"))
            .filter(|mime_type| mime_type.starts_with("image/"));
        if let Some(call) = fields.remove("functionCall").filter(|call| !call.is_null()) {
            let mut call: Object = call.decode()?;
            let id = take_string(&mut call, "id").filter(|id| !id.is_empty());
            if let Some(id) = &id {
                fields.insert("id", Json::from(&**id));
            }
            let kind = BlockKind::call(id, take_string(&mut call, "name"));
            output.push_block(kind, &take_arguments(&mut call, "args"), fields);
        } else if let Some(mime_type) = image_type {
            let data = fields.remove("inlineData").and_then(|data| data.get::<String>("data"));
            output.push_block(BlockKind::Image { mime_type }, &data.unwrap_or_default(), fields);
        } else if let Some(text) = take_string(&mut fields, "text") {
            let is_thought = fields.get("thought").is_some_and(|flag| flag.as_str() == "true");
            let is_mergeable = fields.iter().all(|(key, _)| key == "thought");
            let index = match previous_block {
                Some((index, was_thought)) if is_mergeable && was_thought == is_thought => index,
                _ => output.start_block(
                    if is_thought { BlockKind::Reasoning } else { BlockKind::Text },
                    fields,
                ),
            };
            output.append_text(index, &text);
            self.mergeable_block = is_mergeable.then_some((index, is_thought));
        } else {
            output.start_block(BlockKind::Opaque, fields);
        }
        Ok(())
    }
}

fn map_finish_reason(reason: &str) -> FinishReason {
    match reason {
        "STOP" => FinishReason::Stop,
        "MAX_TOKENS" | "CONTINUATION" => FinishReason::Length,
        "SAFETY"
        | "RECITATION"
        | "BLOCKLIST"
        | "PROHIBITED_CONTENT"
        | "SPII"
        | "MODEL_ARMOR"
        | "IMAGE_SAFETY"
        | "IMAGE_PROHIBITED_CONTENT"
        | "IMAGE_RECITATION" => FinishReason::ContentFilter,
        "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" | "MALFORMED_RESPONSE" => {
            FinishReason::Error
        }
        _ => FinishReason::Other,
    }
}
