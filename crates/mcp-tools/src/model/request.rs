use std::sync::Arc;

use mcp_core::Json;
use serde::{Deserialize, Serialize};

use super::ChatMessage;

/// The input of one model call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt.
    pub system: Option<String>,
    /// The conversation so far.
    pub messages: Vec<ChatMessage>,
    /// The tools that the model can call, already converted for its provider.
    pub tools: Vec<ToolSpec>,
    /// Whether the model must call a tool.
    pub tool_choice: ToolChoice,
    /// The sampling settings.
    pub settings: ModelSettings,
    /// The format of the response.
    pub response_format: ResponseFormat,
}

impl ModelRequest {
    /// A request with no system text, no tools and default settings.
    pub fn new(messages: Vec<ChatMessage>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// Copies this request with `messages`, without copying its own messages.
    pub(crate) fn copy_with_messages(&self, messages: Vec<ChatMessage>) -> Self {
        Self {
            system: self.system.clone(),
            messages,
            tools: self.tools.clone(),
            tool_choice: self.tool_choice.clone(),
            settings: self.settings.clone(),
            response_format: self.response_format.clone(),
        }
    }

    /// The system prompt, followed by the response format as an instruction, for a provider that
    /// cannot enforce the format.
    pub fn system_with_format(&self) -> Option<String> {
        let ResponseFormat::Json { schema, .. } = &self.response_format else {
            return self.system.clone();
        };
        let prefix = self.system.as_ref().map(|system| format!("{system}\n\n")).unwrap_or_default();
        Some(format!(
            "{prefix}Give your final answer as one JSON object and nothing else, following this schema:\n{schema}"
        ))
    }
}

/// A tool definition as sent to a model. [`ProviderTools`](crate::provider::ProviderTools) creates
/// these; clones share their data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// A name that the provider accepts.
    pub name: Arc<str>,
    /// The tool's description; never blank.
    pub description: Option<Arc<str>>,
    /// The input schema, always of type `object`.
    pub schema: Json,
    /// Whether the provider should enforce the schema.
    pub strict: bool,
}

impl ToolSpec {
    /// A tool with no description, whose `schema` the provider does not enforce.
    pub fn new(name: impl Into<Arc<str>>, schema: Json) -> Self {
        Self { name: name.into(), description: None, schema, strict: false }
    }
}

/// Whether a model may, must or must not call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model must respond without a tool call.
    None,
    /// The model must call at least one tool.
    Required,
    /// The model must call the named tool.
    Tool(String),
}

/// Sampling settings. An unset field uses the provider's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelSettings {
    /// The sampling temperature; 0 selects the most likely tokens.
    pub temperature: Option<f64>,
    /// The cumulative probability threshold for nucleus sampling.
    pub top_p: Option<f64>,
    /// The maximum length of a response, in tokens.
    pub max_output_tokens: Option<u32>,
    /// Sequences that stop generation.
    pub stop_sequences: Vec<String>,
    /// The random seed for deterministic sampling, where the provider supports it.
    pub seed: Option<u64>,
}

impl ModelSettings {
    /// Settings that leave every value to the provider.
    ///
    /// ```
    /// let settings = mcp_tools::model::ModelSettings::new().temperature(0.2).max_output_tokens(500);
    /// assert_eq!((settings.temperature, settings.seed), (Some(0.2), None));
    /// ```
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the field `temperature`.
    pub fn temperature(mut self, temperature: impl Into<Option<f64>>) -> Self {
        self.temperature = temperature.into();
        self
    }

    /// Sets the field `top_p`.
    pub fn top_p(mut self, top_p: impl Into<Option<f64>>) -> Self {
        self.top_p = top_p.into();
        self
    }

    /// Sets the field `max_output_tokens`.
    pub fn max_output_tokens(mut self, max_output_tokens: impl Into<Option<u32>>) -> Self {
        self.max_output_tokens = max_output_tokens.into();
        self
    }

    /// Sets the field `seed`.
    pub fn seed(mut self, seed: impl Into<Option<u64>>) -> Self {
        self.seed = seed.into();
        self
    }

    /// Sets the field `stop_sequences`.
    pub fn stop_sequences(mut self, stop_sequences: impl IntoIterator<Item: Into<String>>) -> Self {
        self.stop_sequences = stop_sequences.into_iter().map(Into::into).collect();
        self
    }
}

/// The required format of a model's response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResponseFormat {
    /// Any text.
    #[default]
    Text,
    /// A JSON object.
    Json {
        /// A schema name, which some providers require.
        name: String,
        /// The schema, already converted for the provider.
        schema: Json,
        /// Whether the provider should enforce the schema.
        strict: bool,
    },
}
