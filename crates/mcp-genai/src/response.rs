//! Converts a genai response to a `ModelResponse`.

use std::collections::HashSet;

use genai::adapter::AdapterKind;
use genai::chat::{self, BinarySource, ContentPart, StopReason};
use mcp_tools::model::{
    ChatPart, FinishReason, Image, ModelError, ModelRequest, ModelResponse, ProviderState,
    Reasoning, ToolCall, Usage,
};
use serde_json::Value;

use crate::GenaiModel;
use crate::dialect::{self, Dialect};
use crate::raw_response::{RawResponse, iter_array};
use crate::{error, openai_responses};

/// Prefix of the ID generated for a tool call that has none.
pub(crate) const SYNTHETIC_ID_PREFIX: &str = "local_";

/// A complete model turn, from a streaming or non-streaming response.
#[derive(Default)]
pub(crate) struct Turn {
    parts: Vec<ContentPart>,
    reasoning: Option<String>,
    stop: Option<StopReason>,
    usage: chat::Usage,
}

impl From<chat::ChatResponse> for Turn {
    fn from(response: chat::ChatResponse) -> Self {
        let chat::ChatResponse { content, reasoning_content, stop_reason, usage, .. } = response;
        Self { parts: content.into_parts(), reasoning: reasoning_content, stop: stop_reason, usage }
    }
}

impl From<chat::StreamEnd> for Turn {
    fn from(end: chat::StreamEnd) -> Self {
        let mut parts =
            end.captured_content.map(chat::MessageContent::into_parts).unwrap_or_default();
        // If a stream's first call has index 1, genai fills index 0 with a copy of that call's
        // first chunk.
        parts.dedup_by(|later, earlier| match (later, earlier) {
            (ContentPart::ToolCall(later), ContentPart::ToolCall(earlier))
                if (&later.call_id, &later.fn_name) == (&earlier.call_id, &earlier.fn_name)
                    && !later.call_id.starts_with("call#")
                    && (earlier.fn_arguments.is_string()
                        || earlier.fn_arguments == later.fn_arguments) =>
            {
                std::mem::swap(later, earlier);
                true
            }
            _ => false,
        });
        let (reasoning, stop) = (end.captured_reasoning_content, end.captured_stop_reason);
        Self { parts, reasoning, stop, usage: end.captured_usage.unwrap_or_default() }
    }
}

impl Turn {
    pub fn decode(
        mut self,
        model: &GenaiModel,
        request: &ModelRequest,
        raw: RawResponse,
    ) -> Result<ModelResponse, ModelError> {
        if let Some(error) = raw.find_error(&model.label()) {
            return Err(error);
        }
        // genai reports a turn of these APIs as complete when the connection closes prematurely.
        let needs_end_marker = matches!(
            Dialect::detect(&model.model),
            Dialect::Gemini | Dialect::OpenAiResponses | Dialect::Ollama
        );
        if needs_end_marker && !raw.is_complete && raw.refusal.is_none() {
            return Err(error::build_truncation_error(&model.label()));
        }
        if !raw.output_items.is_empty() {
            self.parts = openai_responses::decode_output(raw.output_items);
        }
        let details =
            raw.reasoning_details.into_iter().map(|detail| ContentPart::from_custom(detail, None));
        let mut parts = decode_parts(&model.model, details.chain(self.parts).collect());
        if let Some(text) = self.reasoning.filter(|text| !text.is_empty())
            && !parts.iter().any(|part| matches!(part, ChatPart::Reasoning(_)))
        {
            parts.insert(0, ChatPart::Reasoning(Reasoning::new(text)));
        }
        assign_call_ids(&mut parts, request);

        let mut response = ModelResponse::new(parts).with_usage(decode_usage(&self.usage));
        let reason = raw.finish_reason.or_else(|| Some(self.stop?.raw().to_owned()));
        if let Some(refusal) = raw.refusal {
            response =
                response.with_finish_reason(FinishReason::Refusal).with_finish_detail(refusal);
        } else if let Some(reason) = reason
            && let Some(finish_reason) = decode_finish_reason(&reason)
        {
            response.finish_reason = finish_reason;
            // The text of a refusal is a better detail than the reason's name.
            response.finish_detail = (finish_reason != FinishReason::Refusal).then_some(reason);
        }
        Ok(response)
    }
}

/// Returns `None` for a normal stop, whose finish reason follows from the parts: Gemini reports
/// `STOP` after tool calls.
fn decode_finish_reason(reason: &str) -> Option<FinishReason> {
    Some(match (&*reason.to_ascii_lowercase(), StopReason::from(reason.to_owned())) {
        ("" | "eos" | "eos_token", _)
        | (_, StopReason::Completed(_) | StopReason::StopSequence(_)) => return None,
        ("refusal", _) => FinishReason::Refusal,
        ("pause_turn", _) => FinishReason::Paused,
        ("tool_call" | "requires_action", _) | (_, StopReason::ToolCall(_)) => {
            FinishReason::ToolCalls
        }
        ("max_output_tokens", _) | (_, StopReason::MaxTokens(_)) => FinishReason::Length,
        ("guardrail_intervened" | "content_filtered", _) | (_, StopReason::ContentFilter(_)) => {
            FinishReason::ContentFilter
        }
        // Gemini and Bedrock omit a call that they cannot parse, so only a retry can fix it.
        (
            "error"
            | "failed"
            | "malformed_function_call"
            | "unexpected_tool_call"
            | "malformed_tool_use"
            | "malformed_model_output",
            _,
        ) => FinishReason::Error,
        _ => FinishReason::Other,
    })
}

fn decode_parts(model: &genai::ModelIden, parts: Vec<ContentPart>) -> Vec<ChatPart> {
    // For other providers, a call's signature is only genai's copy of the reasoning signature.
    let signs_calls =
        Dialect::detect(model) == Dialect::Gemini || model.adapter_kind == AdapterKind::GeminiIx;
    let get_signature = |call: &chat::ToolCall| {
        call.thought_signatures.as_ref()?.first().filter(|_| signs_calls).cloned()
    };
    let call_signatures: HashSet<_> =
        parts.iter().filter_map(ContentPart::as_tool_call).filter_map(get_signature).collect();

    let mut decoded = Vec::with_capacity(parts.len());
    let mut parts = parts.into_iter().peekable();
    while let Some(part) = parts.next() {
        decoded.push(match (part, parts.peek_mut()) {
            (ContentPart::Text(text), _) => ChatPart::Text(text),
            (
                ContentPart::ThoughtSignature(signature),
                Some(ContentPart::ReasoningContent(text)),
            ) => {
                let reasoning = Reasoning::new(std::mem::take(text))
                    .with_signature(Some(dialect::tag_signature(model, &signature)));
                parts.next();
                ChatPart::Reasoning(reasoning)
            }
            (ContentPart::ThoughtSignature(signature), _)
                if call_signatures.contains(&signature) =>
            {
                continue;
            }
            (ContentPart::ReasoningContent(text), _) => ChatPart::Reasoning(Reasoning::new(text)),
            (ContentPart::ToolCall(call), _) => ChatPart::ToolCall({
                let signature =
                    get_signature(&call).map(|signature| dialect::tag_signature(model, &signature));
                ToolCall::new(
                    call.call_id,
                    dialect::unescape_tool_name(call.fn_name),
                    serialize_arguments(call.fn_arguments),
                )
                .with_signature(signature)
            }),
            (
                ContentPart::Binary(chat::Binary {
                    content_type,
                    source: BinarySource::Base64(data),
                    ..
                }),
                _,
            ) if content_type.starts_with("image/") => {
                ChatPart::Image(Image { mime_type: content_type, data: data.to_string() })
            }
            (other, _) => {
                let Ok(data) = serde_json::to_string(&other) else { continue };
                ChatPart::ProviderState(ProviderState::new(
                    dialect::format_provider_tag(model),
                    data,
                ))
            }
        });
    }
    decoded
}

/// Returns the arguments as JSON text. genai stores unparsable arguments as a string.
fn serialize_arguments(arguments: Value) -> String {
    match arguments {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Replaces missing IDs, and genai's placeholder IDs for Gemini, whose numbering restarts in every
/// chunk.
fn assign_call_ids(parts: &mut [ChatPart], request: &ModelRequest) {
    for (index, part) in parts.iter_mut().enumerate() {
        if let ChatPart::ToolCall(call) = part
            && (call.id.is_empty() || call.id.starts_with("call#"))
        {
            call.id = format!("{SYNTHETIC_ID_PREFIX}{}_{index}", request.messages.len());
        }
    }
}

fn decode_usage(usage: &chat::Usage) -> Usage {
    let token_count =
        |tokens: Option<i32>| tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(0);
    Usage::new(token_count(usage.prompt_tokens), token_count(usage.completion_tokens))
        .with_cached_input_tokens(token_count(
            usage.prompt_tokens_details.as_ref().and_then(|details| details.cached_tokens),
        ))
        .with_cache_write_tokens(token_count(
            usage.prompt_tokens_details.as_ref().and_then(|details| details.cache_creation_tokens),
        ))
        .with_reasoning_tokens(token_count(
            usage.completion_tokens_details.as_ref().and_then(|details| details.reasoning_tokens),
        ))
}

/// Recovers the turn from a response `body` that genai rejects: a blocked prompt, or an OpenAI
/// response in which one call has blank or malformed arguments.
pub(crate) fn recover_turn(body: &Value, raw: &RawResponse) -> Option<Turn> {
    if !raw.output_items.is_empty() || raw.refusal.is_some() {
        let token_count = |field: &str| body["usage"][field].as_i64()?.try_into().ok();
        let usage = chat::Usage {
            prompt_tokens: token_count("input_tokens"),
            completion_tokens: token_count("output_tokens"),
            ..chat::Usage::default()
        };
        return Some(Turn { usage, ..Turn::default() });
    }
    Some(decode_chat_completion(body))
        .filter(|turn| turn.parts.iter().any(ContentPart::is_tool_call))
}

fn decode_chat_completion(body: &Value) -> Turn {
    let choice = &body["choices"][0];
    let message = &choice["message"];
    let calls = iter_array(&message["tool_calls"])
        .map(|call| decode_tool_call(&call["id"], &call["function"]));
    Turn {
        parts: iter_array(&message["reasoning_details"])
            .map(|detail| ContentPart::from_custom(detail.clone(), None))
            .chain(get_non_empty_string(&message["content"]).map(ContentPart::Text))
            .chain(calls)
            .collect(),
        reasoning: get_non_empty_string(&message["reasoning_content"]),
        stop: get_non_empty_string(&choice["finish_reason"]).map(StopReason::from),
        usage: serde_json::from_value(body["usage"].clone()).unwrap_or_default(),
    }
}

pub(crate) fn decode_tool_call(id: &Value, function: &Value) -> ContentPart {
    ContentPart::ToolCall(chat::ToolCall {
        call_id: get_non_empty_string(id).unwrap_or_default(),
        fn_name: get_non_empty_string(&function["name"]).unwrap_or_default(),
        fn_arguments: function["arguments"].clone(),
        thought_signatures: None,
    })
}

pub(crate) fn get_non_empty_string(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}
