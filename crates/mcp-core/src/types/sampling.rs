//! Sampling: a server's requests to the client's language model.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Content, Role, ToolDefinition, wire_enum, wire_object};
use crate::__private::check_value_count;
use crate::Json;

wire_object! {
    /// The params of `sampling/createMessage`.
    #[doc(alias = "CreateMessageRequest")]
    pub struct SamplingRequest {
        /// The conversation so far.
        required "messages" messages: Vec<SamplingMessage>,
        /// The maximum number of tokens to generate.
        required "maxTokens" max_tokens: u64,
        /// Instructions for the model.
        optional "systemPrompt" system_prompt: Option<String>,
        /// Model selection preferences.
        optional "modelPreferences" model_preferences: Option<Json>,
        /// Which servers' context to add.
        optional "includeContext" include_context: Option<String>,
        /// The sampling temperature.
        optional "temperature" temperature: Option<f64>,
        /// Sequences that stop generation.
        optional "stopSequences" stop_sequences: Option<Vec<String>>,
        /// Provider-specific settings.
        optional "metadata" metadata: Option<Json>,
        /// Tools that the model may call. The server runs them.
        optional "tools" tools: Option<Vec<ToolDefinition>>,
        /// Whether the model must call a tool.
        optional "toolChoice" tool_choice: Option<SamplingToolChoice>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// Whether the model must call a tool.
    pub struct SamplingToolChoice {
        /// The tool choice mode.
        optional "mode" mode: Option<SamplingToolMode>,
    }

    /// One message of the conversation.
    pub struct SamplingMessage {
        /// The role of the message's author.
        required "role" role: Role,
        /// The message content.
        required "content" content: SamplingContent,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of `sampling/createMessage`.
    #[doc(alias = "CreateMessageResult")]
    pub struct SamplingResult {
        /// The role of the message's author.
        required "role" role: Role,
        /// The message content.
        required "content" content: SamplingContent,
        /// The model's name.
        defaulted "model" model: String,
        /// `endTurn`, `stopSequence`, `maxTokens`, `toolUse`, or a provider-specific value.
        optional "stopReason" stop_reason: Option<String>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// A tool call by the model.
    pub struct ToolUseContent {
        /// The id that the call's result refers to.
        required "id" id: String,
        /// The tool's name.
        required "name" name: String,
        /// The arguments.
        defaulted "input" input: Json,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }

    /// The result of a tool call by the model.
    pub struct ToolResultContent {
        /// The call's id.
        required "toolUseId" tool_use_id: String,
        /// The content blocks for the model.
        defaulted "content" content: Vec<Content>,
        /// The result as structured JSON.
        optional "structuredContent" structured_content: Option<Json>,
        /// Whether the tool failed.
        optional "isError" is_error: Option<bool>,
        /// Metadata.
        optional "_meta" meta: Option<Json>,
    }
}

wire_enum! {
    /// Whether the model must call a tool.
    #[derive(Copy)]
    pub enum SamplingToolMode {
        /// The model decides.
        #[default]
        Auto = "auto",
        /// The model must call a tool.
        Required = "required",
        /// The model must not call a tool.
        None = "none",
    }
}

/// The blocks of a sampled message.
#[derive(Clone, Debug, PartialEq)]
pub enum SamplingContent {
    /// One block, which every protocol version accepts.
    One(Content),
    /// An array of blocks, since 2025-11-25.
    Many(Vec<Content>),
}

impl SamplingContent {
    /// Returns the blocks of either variant as a slice.
    pub fn blocks(&self) -> &[Content] {
        match self {
            Self::One(block) => std::slice::from_ref(block),
            Self::Many(blocks) => blocks,
        }
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        self.blocks().iter().filter_map(Content::as_text).collect()
    }
}

impl Default for SamplingContent {
    fn default() -> Self {
        Self::One(Content::default())
    }
}

impl Serialize for SamplingContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(block) => block.serialize(serializer),
            Self::Many(blocks) => blocks.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for SamplingContent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        check_value_count(json.as_str().as_bytes()).map_err(de::Error::custom)?;
        let content = if json.is_object() {
            json.decode().map(Self::One)
        } else {
            json.decode().map(Self::Many)
        };
        content.map_err(de::Error::custom)
    }
}

impl SamplingRequest {
    /// Creates a request with `prompt` as its only message.
    pub fn new(prompt: impl Into<Content>, max_tokens: u64) -> Self {
        let message = SamplingMessage {
            content: SamplingContent::One(prompt.into()),
            ..SamplingMessage::default()
        };
        Self { messages: vec![message], max_tokens, ..Self::default() }
    }
}

impl SamplingResult {
    /// Creates a result from `model` with one block and the stop reason `endTurn`.
    pub fn new(model: impl Into<String>, content: impl Into<Content>) -> Self {
        let (content, stop_reason) =
            (SamplingContent::One(content.into()), Some("endTurn".to_owned()));
        Self { role: Role::Assistant, content, model: model.into(), stop_reason, ..Self::default() }
    }
}
