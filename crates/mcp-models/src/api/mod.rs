//! The wire formats. Each has a request encoder and a response decoder, and performs no I/O.

pub(crate) mod anthropic;
mod bedrock;
pub(crate) mod chat;
pub(crate) mod gemini;
mod ollama;
mod responses;

use mcp_tools::model::Usage;
use serde_json::Value;

use crate::output::Output;
use crate::request::RequestContext;
use crate::writer::JsonWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
    /// Gemini's `generateContent`.
    Gemini,
    /// Ollama's `/api/chat`.
    Ollama,
    /// Bedrock's Converse.
    Bedrock,
}

impl Api {
    /// The name of the format. It is stored in messages, so it must not change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat-completions",
            Self::Responses => "responses",
            Self::Anthropic => "messages",
            Self::Gemini => "generate-content",
            Self::Ollama => "ollama-chat",
            Self::Bedrock => "converse",
        }
    }

    /// Writes the request body, except for its closing brace.
    pub fn encode_request(self, cx: &RequestContext<'_>) -> JsonWriter {
        match self {
            Self::Chat => chat::encode_request(cx),
            Self::Responses => responses::encode_request(cx),
            Self::Anthropic => anthropic::encode_request(cx),
            Self::Gemini => gemini::encode_request(cx),
            Self::Ollama => ollama::encode_request(cx),
            Self::Bedrock => bedrock::encode_request(cx),
        }
    }

    pub fn create_decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Chat => Box::<chat::ChatDecoder>::default(),
            Self::Responses => Box::<responses::ResponsesDecoder>::default(),
            Self::Anthropic => Box::<anthropic::AnthropicDecoder>::default(),
            Self::Gemini => Box::<gemini::GeminiDecoder>::default(),
            Self::Ollama => Box::<ollama::OllamaDecoder>::default(),
            Self::Bedrock => Box::<bedrock::BedrockDecoder>::default(),
        }
    }
}

/// Decodes one response.
pub(crate) trait Decoder: Send {
    /// Decodes one event of a stream. `name` is empty if the event has none.
    fn decode_event(
        &mut self,
        name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError>;

    /// Decodes a response that is not streamed.
    fn decode_body(&mut self, json: &str, output: &mut Output) -> Result<(), DecodeError> {
        self.decode_event("", json, output)
    }

    /// Completes `output` after the last event.
    fn finish_output(&mut self, _output: &mut Output) {}
}

pub(crate) enum DecodeError {
    /// The provider's error object, as JSON text.
    Provider(String),
    /// The response ended before its finish reason.
    Truncated,
    /// The model generated an unusable response, which a retry may not repeat.
    Transient(String),
    /// The response violates the API's format.
    Invalid(String),
    Json(serde_json::Error),
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error)
    }
}

/// Reads the first of the token counts at `pointers` that is present in `usage`, or zero.
fn read_token_count(usage: &Value, pointers: &[&str]) -> u64 {
    pointers.iter().find_map(|pointer| usage.pointer(pointer)?.as_u64()).unwrap_or(0)
}

/// Builds the usage for an API whose input token count excludes cache reads and writes.
fn sum_usage(
    uncached_tokens: u64,
    read_tokens: u64,
    written_tokens: u64,
    output_tokens: u64,
) -> Usage {
    Usage::new(
        uncached_tokens.saturating_add(read_tokens).saturating_add(written_tokens),
        output_tokens,
    )
    .with_cached_input_tokens(read_tokens)
    .with_cache_write_tokens(written_tokens)
}
