//! Inspects the provider's own JSON for what genai's parsers drop, so that a loss is either repaired
//! or reported.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use genai::chat::{ChatFrameSink, FrameCtx, RawFrameRef, StreamEnd};
use mcp_core::__private::{lock, sanitize_for_display};
use mcp_tools::model::{ModelError, ModelErrorKind};
use serde_json::Value;

use crate::dialect::Dialect;

/// The findings in a response body, or in the frames of a stream so far.
#[derive(Default)]
pub(crate) struct RawResponse {
    /// The provider's error object.
    error: Option<String>,
    /// The content that genai drops and that cannot be restored.
    loss: Option<String>,
    /// The text of a refusal, or the reason why the prompt was blocked.
    pub refusal: Option<String>,
    /// The provider's finish reason, where it is more precise than genai's.
    pub finish_reason: Option<String>,
    /// Whether a stream contained the provider's own end marker.
    pub is_complete: bool,
    /// OpenRouter's `reasoning_details` of a stream, with their fragments joined.
    pub reasoning_details: Vec<Value>,
    /// The output items of a Responses turn.
    pub output_items: Vec<Value>,
    /// The ID of each streamed Chat Completions call, by its index.
    call_ids: HashMap<u64, Value>,
    has_non_thinking_block: bool,
    has_late_thinking_block: bool,
}

impl RawResponse {
    pub fn from_body(dialect: Dialect, body: &Value) -> Self {
        let mut raw = Self::default();
        raw.inspect(dialect, body, false);
        raw
    }

    /// Returns the provider's error, else an error for the content that genai dropped.
    pub fn find_error(&self, label: &str) -> Option<ModelError> {
        let provider_error =
            self.error.as_ref().map(|json| ModelError::from_stream_error(label, json));
        provider_error.or_else(|| Some(build_loss_error(label, self.loss.as_ref()?)))
    }

    fn inspect(&mut self, dialect: Dialect, json: &Value, is_frame: bool) {
        self.record_error(&json["error"]);
        match dialect {
            Dialect::OpenAiChat | Dialect::Other => {
                self.inspect_chat(&json["choices"][0], is_frame)
            }
            Dialect::OpenAiResponses => self.inspect_responses(json, is_frame),
            Dialect::Anthropic => self.inspect_anthropic(json, is_frame),
            Dialect::Gemini => self.inspect_gemini(json, is_frame),
            Dialect::Ollama => self.is_complete |= json["done"] == true,
            Dialect::Bedrock => {}
        }
    }

    fn record_error(&mut self, error: &Value) {
        if error.is_object() || error.is_string() {
            self.error.get_or_insert_with(|| serde_json::json!({"error": error}).to_string());
        }
    }

    fn record_loss(&mut self, description: impl Into<String>) {
        self.loss.get_or_insert_with(|| description.into());
    }

    fn append_refusal(&mut self, text: &Value) {
        if let Some(text) = text.as_str().filter(|text| !text.is_empty()) {
            self.refusal.get_or_insert_default().push_str(text);
        }
    }

    fn inspect_chat(&mut self, choice: &Value, is_frame: bool) {
        self.record_error(&choice["error"]);
        self.is_complete |=
            choice["finish_reason"].as_str().is_some_and(|reason| !reason.is_empty());
        let message = &choice[if is_frame { "delta" } else { "message" }];
        self.append_refusal(&message["refusal"]);
        if message["function_call"].is_object() {
            self.record_loss("a legacy `function_call`");
        }
        for call in iter_array(&message["tool_calls"]) {
            if call["extra_content"].is_object() {
                self.record_loss(
                    "the `extra_content` of a tool call, which has its thought signature",
                );
            }
            match call["index"].as_u64() {
                _ if !is_frame => {}
                None => self.record_loss("a streamed tool call that has no `index`"),
                Some(index)
                    if call["function"]["name"].as_str().is_some_and(|name| !name.is_empty()) =>
                {
                    let id = self.call_ids.entry(index).or_insert_with(|| call["id"].clone());
                    if *id != call["id"] && !call["id"].is_null() {
                        self.record_loss("a streamed tool call that reuses the `index` of another");
                    }
                }
                Some(_) => {}
            }
        }
        for detail in iter_array(&message["reasoning_details"]).filter(|_| is_frame) {
            self.append_reasoning_detail(detail);
        }
    }

    fn append_reasoning_detail(&mut self, detail: &Value) {
        let previous = self.reasoning_details.last_mut().filter(|previous| {
            (&previous["type"], &previous["index"]) == (&detail["type"], &detail["index"])
                && detail["type"] != "reasoning.encrypted"
        });
        match (previous, detail) {
            (Some(Value::Object(previous)), Value::Object(fields)) => {
                for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                    match (previous.get_mut(key), value, key.as_str()) {
                        (
                            Some(Value::String(text)),
                            Value::String(more),
                            "text" | "summary" | "signature",
                        ) => text.push_str(more),
                        _ => drop(previous.insert(key.clone(), value.clone())),
                    }
                }
            }
            (_, Value::Object(_)) => self.reasoning_details.push(detail.clone()),
            _ => {}
        }
    }

    fn inspect_responses(&mut self, json: &Value, is_frame: bool) {
        let response = match json["type"].as_str() {
            _ if !is_frame => json,
            Some("response.output_item.done") => {
                return self.output_items.push(json["item"].clone());
            }
            Some("response.completed" | "response.incomplete" | "response.failed") => {
                &json["response"]
            }
            _ => return,
        };
        self.is_complete = true;
        self.record_error(&response["error"]);
        let reason =
            response["incomplete_details"]["reason"].as_str().or(response["status"].as_str());
        self.finish_reason = reason.map(str::to_owned);
        // Some endpoints send the items only in their own events.
        if let Some(items) = response["output"].as_array().filter(|items| !items.is_empty()) {
            self.output_items.clone_from(items);
        }
        let parts = self.output_items.iter().flat_map(|item| iter_array(&item["content"]));
        self.refusal = parts.filter_map(|part| part["refusal"].as_str()).next().map(str::to_owned);
    }

    fn inspect_anthropic(&mut self, json: &Value, is_frame: bool) {
        let message = if is_frame { &json["delta"] } else { json };
        if message["stop_reason"] == "refusal" {
            self.append_refusal(&message["stop_details"]["explanation"]);
        }
        // Only the blocks of a turn with a tool call must be sent back in their order.
        if message["stop_reason"] == "tool_use" && self.has_late_thinking_block {
            self.record_loss("the order of streamed thinking blocks that follow other content");
        }
        match json["content_block"]["type"].as_str() {
            None => {}
            Some("text" | "tool_use") => self.has_non_thinking_block = true,
            Some("thinking" | "redacted_thinking") => {
                self.has_late_thinking_block |= self.has_non_thinking_block
            }
            Some(other) => {
                let block_type = sanitize_for_display(other.as_bytes());
                self.record_loss(format!("a streamed `{block_type}` block"))
            }
        }
    }

    fn inspect_gemini(&mut self, json: &Value, is_frame: bool) {
        self.append_refusal(&json["promptFeedback"]["blockReason"]);
        let candidate = &json["candidates"][0];
        self.is_complete |= candidate["finishReason"].is_string();
        for part in iter_array(&candidate["content"]["parts"]) {
            let keys =
                ["executableCode", "codeExecutionResult", "toolCall", "toolResponse", "fileData"];
            let mut keys = keys.into_iter().chain(is_frame.then_some("inlineData"));
            if let Some(key) = keys.find(|key| part.get(key).is_some()) {
                self.record_loss(format!("a `{key}` part"));
            }
        }
    }
}

pub(crate) fn build_loss_error(label: &str, description: &str) -> ModelError {
    let message = format!(
        "{label}: genai cannot decode {description}; use the default model adapter (`mcp_stack::models`)"
    );
    ModelError::new(message).with_kind(ModelErrorKind::InvalidResponse)
}

pub(crate) fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Inspects the frames of one stream, and forwards them to the application's own sink.
pub(crate) struct FrameInspector {
    pub dialect: Dialect,
    pub raw: Mutex<RawResponse>,
    pub user_sink: Option<Arc<dyn ChatFrameSink>>,
}

impl ChatFrameSink for FrameInspector {
    fn on_frame(&self, context: &FrameCtx, frame: RawFrameRef<'_>) {
        if let Some(json) = frame.json() {
            lock(&self.raw).inspect(self.dialect, &json, true);
        }
        self.user_sink.iter().for_each(|sink| sink.on_frame(context, frame));
    }

    fn on_end(&self, context: &FrameCtx, end: &StreamEnd) {
        self.user_sink.iter().for_each(|sink| sink.on_end(context, end));
    }

    fn on_error(&self, context: &FrameCtx, error: &genai::Error) {
        self.user_sink.iter().for_each(|sink| sink.on_error(context, error));
    }
}
