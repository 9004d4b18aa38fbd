use serde::{Deserialize, Serialize};

use crate::media::{Blob, UNSUPPORTED_TYPE, identify_blob};

/// One message of a conversation. Store these as JSON to continue the conversation later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChatMessage {
    /// The author of the message.
    pub role: ChatRole,
    /// The content, in order.
    pub parts: Vec<ChatPart>,
}

impl ChatMessage {
    /// A message from `role` that consists of `parts`.
    pub fn new(role: ChatRole, parts: Vec<ChatPart>) -> Self {
        Self { role, parts }
    }

    /// A system message.
    pub fn system(text: impl Into<String>) -> Self {
        Self { role: ChatRole::System, parts: vec![ChatPart::Text(text.into())] }
    }

    /// A user message.
    pub fn user(text: impl Into<String>) -> Self {
        Self { role: ChatRole::User, parts: vec![ChatPart::Text(text.into())] }
    }

    /// An assistant message: text that the model generated earlier.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self { role: ChatRole::Assistant, parts: vec![ChatPart::Text(text.into())] }
    }

    /// The replies to all tool calls of the preceding message.
    pub fn tool_replies(replies: impl IntoIterator<Item = ToolReply>) -> Self {
        Self { role: ChatRole::Tool, parts: replies.into_iter().map(ChatPart::ToolReply).collect() }
    }

    /// Appends an image.
    pub fn with_image(mut self, image: Image) -> Self {
        self.parts.push(ChatPart::Image(image));
        self
    }

    /// The text parts, concatenated.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(ChatPart::as_text).collect()
    }

    /// The tool calls in this message.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(ChatPart::as_tool_call)
    }
}

/// The author of a [`ChatMessage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChatRole {
    /// The application.
    System,
    /// The user.
    User,
    /// The model.
    Assistant,
    /// The tools that the model called.
    Tool,
}

/// A content part of a [`ChatMessage`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ChatPart {
    /// Plain text.
    Text(String),
    /// The model's reasoning before its response.
    Reasoning(Reasoning),
    /// An image.
    Image(Image),
    /// A tool call from the model.
    ToolCall(ToolCall),
    /// The result of a tool call.
    ToolReply(ToolReply),
    /// Provider state that must be sent back with this message.
    #[serde(rename = "opaque")]
    ProviderState(ProviderState),
}

impl ChatPart {
    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The tool call, if this part is one.
    pub fn as_tool_call(&self) -> Option<&ToolCall> {
        if let Self::ToolCall(call) = self { Some(call) } else { None }
    }

    /// The tool reply, if this part is one.
    pub fn as_tool_reply(&self) -> Option<&ToolReply> {
        if let Self::ToolReply(reply) = self { Some(reply) } else { None }
    }
}

/// A model's reasoning. Some providers reject the next request unless it is sent back unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reasoning {
    /// The readable part; empty if the provider hides it.
    pub text: String,
    /// The provider's signature, in a format that only the model's adapter reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

impl Reasoning {
    /// Reasoning with no signature.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), signature: None }
    }

    /// Sets the provider's signature.
    pub fn with_signature(mut self, signature: Option<String>) -> Self {
        self.signature = signature;
        self
    }
}

/// An image input for a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// The media type, such as `image/png`.
    pub mime_type: String,
    /// The bytes, in Base64.
    pub data: String,
}

impl Image {
    /// Checks a peer's image by its bytes, or returns the reason why no model can receive it.
    pub(crate) fn from_unchecked(declared_type: &str, data: &str) -> Result<Self, String> {
        match identify_blob(declared_type, data)? {
            Blob::Media(media) if media.is_image() => {
                Ok(Self { mime_type: media.mime_type.into(), data: media.data.into_owned() })
            }
            _ => Err(UNSUPPORTED_TYPE.into()),
        }
    }
}

/// A PDF document or an audio clip in a tool's result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    /// The media type, such as `application/pdf`, `audio/wav` or `audio/mpeg`.
    pub mime_type: String,
    /// The bytes, in Base64.
    pub data: String,
    /// The file name, if the result has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Correlates the call with its [`ToolReply`].
    pub id: String,
    /// The tool name that was sent to the model.
    pub name: String,
    /// The arguments as the model generated them, which may be invalid JSON.
    pub arguments: String,
    /// The provider's signature of the reasoning for this call, in a format that only the model's
    /// adapter reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

impl ToolCall {
    /// A call with no signature.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), signature: None }
    }

    /// Sets the provider's signature.
    pub fn with_signature(mut self, signature: Option<String>) -> Self {
        self.signature = signature;
        self
    }
}

/// The result of a tool call, as sent to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolReply {
    /// The [`ToolCall::id`] of the call.
    pub call_id: String,
    /// The tool name that was sent to the model.
    pub name: String,
    /// The result text, or the error message.
    pub text: String,
    /// The images in the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The PDF documents and audio clips in the result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Whether the call failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

impl ToolReply {
    /// The reply to a call that succeeded.
    pub fn new(call: &ToolCall, text: impl Into<String>) -> Self {
        let (call_id, name) = (call.id.clone(), call.name.clone());
        Self {
            call_id,
            name,
            text: text.into(),
            images: Vec::new(),
            attachments: Vec::new(),
            is_error: false,
        }
    }

    /// The reply to a call that failed.
    pub fn error(call: &ToolCall, text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::new(call, text) }
    }

    /// Sets the images of the result.
    pub fn with_images(mut self, images: Vec<Image>) -> Self {
        self.images = images;
        self
    }

    /// Sets the attachments of the result.
    pub fn with_attachments(mut self, attachments: Vec<Attachment>) -> Self {
        self.attachments = attachments;
        self
    }

    /// The text for an API that has no error flag, such as OpenAI's: a failure becomes `{"error": text}`.
    pub fn flagged_text(&self) -> String {
        if self.is_error {
            serde_json::json!({"error": self.text}).to_string()
        } else {
            self.text.clone()
        }
    }
}

/// Opaque provider state, such as encrypted reasoning. Other adapters skip it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProviderState {
    /// Identifies the adapter that can read `data`.
    pub format: String,
    /// The serialized state.
    pub data: String,
}

impl ProviderState {
    /// State that only an adapter for `format` can decode from `data`.
    pub fn new(format: impl Into<String>, data: impl Into<String>) -> Self {
        Self { format: format.into(), data: data.into() }
    }
}
