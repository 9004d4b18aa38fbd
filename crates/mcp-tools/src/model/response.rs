use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{ChatMessage, ChatPart, ChatRole, ToolCall};

/// A complete model response.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelResponse {
    /// The generated content. Send all of it back with the next request.
    pub parts: Vec<ChatPart>,
    /// Why generation stopped.
    pub finish_reason: FinishReason,
    /// The provider's own finish reason, or the text of its refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_detail: Option<String>,
    /// The token usage.
    pub usage: Usage,
}

impl ModelResponse {
    /// A response that finished normally: with [`FinishReason::ToolCalls`] if `parts` has a tool
    /// call, and otherwise with [`FinishReason::Stop`].
    pub fn new(parts: Vec<ChatPart>) -> Self {
        let has_tool_calls = parts.iter().any(|part| part.as_tool_call().is_some());
        let finish_reason =
            if has_tool_calls { FinishReason::ToolCalls } else { FinishReason::Stop };
        Self { parts, finish_reason, finish_detail: None, usage: Usage::default() }
    }

    /// A text-only response.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self::new(vec![ChatPart::Text(text.into())])
    }

    /// Sets the finish reason.
    pub fn with_finish_reason(mut self, finish_reason: FinishReason) -> Self {
        self.finish_reason = finish_reason;
        self
    }

    /// Sets the provider's own finish reason, or the text of its refusal.
    pub fn with_finish_detail(mut self, finish_detail: impl Into<String>) -> Self {
        self.finish_detail = Some(finish_detail.into());
        self
    }

    /// Sets the token counts.
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = usage;
        self
    }

    /// The text parts, concatenated.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(ChatPart::as_text).collect()
    }

    /// The tool calls in this response.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(ChatPart::as_tool_call)
    }

    pub(super) fn into_deltas(self) -> Vec<ModelDelta> {
        let mut deltas = Vec::new();
        for part in &self.parts {
            match part {
                ChatPart::Text(text) => deltas.push(ModelDelta::Text(text.clone())),
                ChatPart::Reasoning(reasoning) => {
                    deltas.push(ModelDelta::Reasoning(reasoning.text.clone()))
                }
                ChatPart::ToolCall(call) => deltas.extend([
                    ModelDelta::ToolInputStart { id: call.id.clone(), name: call.name.clone() },
                    ModelDelta::ToolInput { id: call.id.clone(), delta: call.arguments.clone() },
                ]),
                ChatPart::Image(_) | ChatPart::ToolReply(_) | ChatPart::ProviderState(_) => {}
            }
        }
        deltas.push(ModelDelta::Finish(self));
        deltas
    }
}

impl From<ModelResponse> for ChatMessage {
    fn from(response: ModelResponse) -> Self {
        Self { role: ChatRole::Assistant, parts: response.parts }
    }
}

/// An increment of a streamed response.
///
/// All variants but [`Finish`](Self::Finish) are for display. `Finish` contains their content
/// again, and may contain parts that were not streamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ModelDelta {
    /// A text delta.
    Text(String),
    /// A reasoning delta.
    Reasoning(String),
    /// The start of a tool call.
    ToolInputStart {
        /// The call's id.
        id: String,
        /// The tool name that was sent to the model.
        name: String,
    },
    /// A delta of a tool call's arguments.
    ToolInput {
        /// The call's id.
        id: String,
        /// The text to append to the arguments.
        delta: String,
    },
    /// The complete response. Always the last delta.
    Finish(ModelResponse),
}

/// Why a model stopped generating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FinishReason {
    /// The response is complete, or reached a stop sequence.
    #[default]
    Stop,
    /// The model requested tool calls.
    ToolCalls,
    /// The output token limit was reached.
    Length,
    /// The provider's content filter blocked the response.
    ContentFilter,
    /// The model refused, or the provider blocked the prompt.
    Refusal,
    /// The provider paused a long turn, and continues it when it receives the response back.
    Paused,
    /// The provider failed while it generated the response, which a retry may fix.
    Error,
    /// An unknown reason, so the response may be incomplete.
    Other,
}

/// Token counts; zero where the provider reports none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Input tokens, including those that were read from or written to the cache.
    pub input_tokens: u64,
    /// Output tokens, including reasoning tokens.
    pub output_tokens: u64,
    /// The input tokens that came from the provider's cache.
    pub cached_input_tokens: u64,
    /// The input tokens that were written to the provider's cache.
    pub cache_write_tokens: u64,
    /// The output tokens that were used for reasoning.
    pub reasoning_tokens: u64,
}

impl Usage {
    /// Token counts with no cached or reasoning tokens.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Sets how many of the input tokens were read from the cache.
    pub fn with_cached_input_tokens(mut self, cached_input_tokens: u64) -> Self {
        self.cached_input_tokens = cached_input_tokens;
        self
    }

    /// Sets how many of the input tokens were written to the cache.
    pub fn with_cache_write_tokens(mut self, cache_write_tokens: u64) -> Self {
        self.cache_write_tokens = cache_write_tokens;
        self
    }

    /// Sets how many of the output tokens were reasoning.
    pub fn with_reasoning_tokens(mut self, reasoning_tokens: u64) -> Self {
        self.reasoning_tokens = reasoning_tokens;
        self
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_input_tokens =
            self.cached_input_tokens.saturating_add(other.cached_input_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
    }
}
