//! Provider differences that genai does not abstract.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hasher};

use genai::ModelIden;
use genai::adapter::AdapterKind;
use mcp_tools::__private::family::Family;
use mcp_tools::provider::Provider;

/// The wire format of a model's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    OpenAiChat,
    OpenAiResponses,
    Anthropic,
    Gemini,
    Bedrock,
    Ollama,
    /// Mostly APIs compatible with OpenAI's Chat Completions.
    Other,
}

impl Dialect {
    pub fn detect(model: &ModelIden) -> Self {
        match model.adapter_kind {
            AdapterKind::OpenAI => Self::OpenAiChat,
            AdapterKind::OpenAIResp => Self::OpenAiResponses,
            AdapterKind::Anthropic => Self::Anthropic,
            AdapterKind::Vertex if model.model_name.contains("claude") => Self::Anthropic,
            AdapterKind::Gemini | AdapterKind::Vertex => Self::Gemini,
            AdapterKind::Ollama | AdapterKind::OllamaCloud => Self::Ollama,
            // Match by name, because one of the two Bedrock variants is behind a genai feature.
            kind if kind.as_lower_str().starts_with("bedrock") => Self::Bedrock,
            _ => Self::Other,
        }
    }

    pub fn provider(self) -> Provider {
        match self {
            Self::OpenAiChat | Self::OpenAiResponses => Provider::OpenAi,
            Self::Anthropic => Provider::Anthropic,
            Self::Gemini => Provider::Gemini,
            Self::Bedrock => Provider::Bedrock,
            Self::Ollama | Self::Other => Provider::Portable,
        }
    }
}

pub(crate) fn detect_family(model: &ModelIden) -> Family {
    Family::from_name(model.model_name.namespace_and_name().1)
}

/// Returns `id` if the API accepts it, else a hash of it that every API accepts.
pub(crate) fn encode_call_id<'a>(model: &ModelIden, id: &'a str) -> Cow<'a, str> {
    let has_only = |punctuation: &str| {
        id.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    let is_valid = match (Dialect::detect(model), detect_family(model)) {
        (_, Family::Mistral) => id.len() == 9 && has_only(""),
        (Dialect::Anthropic | Dialect::Bedrock, _) | (_, Family::Claude(..)) => {
            id.len() <= 64 && has_only("_-")
        }
        (Dialect::OpenAiResponses, _) => id.len() <= 64,
        (_, family) => id.len() <= 40 || !family.is_openai(),
    };
    if is_valid {
        return id.into();
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(id.as_bytes());
    let digits = (0..9).map(|position| hasher.finish() / 36_u64.pow(position) % 36);
    digits.filter_map(|digit| char::from_digit(digit as u32, 36)).collect()
}

/// Returns the tag that identifies the provider of a signature or opaque part. Only that provider
/// accepts it in later requests.
pub(crate) fn format_provider_tag(model: &ModelIden) -> String {
    format!("genai/{}", model.adapter_kind.as_lower_str())
}

pub(crate) fn tag_signature(model: &ModelIden, signature: &str) -> String {
    format!("{} {signature}", format_provider_tag(model))
}

pub(crate) fn untag_signature<'a>(model: &ModelIden, tagged: Option<&'a str>) -> Option<&'a str> {
    tagged?.strip_prefix(&format_provider_tag(model))?.strip_prefix(' ')
}

/// genai replaces a tool with one of these names by the provider's built-in tool, so the user's
/// tool would never be called.
const RESERVED_NAMES: [&str; 5] =
    ["web_search", "googleSearch", "googleSearchRetrieval", "codeExecution", "urlContext"];

fn is_reserved(name: &str) -> bool {
    RESERVED_NAMES.contains(&name.trim_end_matches('_'))
}

/// Appends an underscore to a reserved name. A reserved name that already has trailing underscores
/// also gets one, so the mapping is reversible.
pub(crate) fn escape_tool_name(name: &str) -> Cow<'_, str> {
    if is_reserved(name) { format!("{name}_").into() } else { name.into() }
}

pub(crate) fn unescape_tool_name(mut name: String) -> String {
    if is_reserved(&name) && name.ends_with('_') {
        name.pop();
    }
    name
}
