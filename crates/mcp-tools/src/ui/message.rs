//! The AI SDK's UI messages, and their conversion for a model.

#![allow(missing_docs, reason = "the fields are those that the AI SDK defines")]

use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Decision;
use crate::media::{Blob, UNSUPPORTED_TYPE, format_omission_notice, identify_blob};
use crate::model::{ChatPart, ChatRole, Image};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UiMessage {
    #[serde(default)]
    pub id: String,
    pub role: ChatRole,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Json>,
    pub parts: Vec<UiPart>,
}

macro_rules! define_part {
    ($($field:ident: $type:ty,)* ; $($json_field:ident,)*) => {
        /// A part of any type.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct UiPart {
            pub r#type: String,
            $(
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<$type>,
            )*
            $(
                #[serde(default, skip_serializing_if = "Option::is_none")]
                #[serde(deserialize_with = "deserialize_nullable")]
                pub $json_field: Option<Json>,
            )*
        }
    };
}

define_part! {
    id: String,
    text: String,
    media_type: String,
    filename: String,
    url: String,
    tool_name: String,
    tool_call_id: String,
    title: String,
    state: PartState,
    error_text: String,
    approval: UiApproval,
    provider_executed: bool,
    ;
    input,
    output,
    data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartState {
    Done,
    InputStreaming,
    InputAvailable,
    ApprovalRequested,
    ApprovalResponded,
    OutputAvailable,
    OutputError,
    OutputDenied,
    /// Also any state that a later AI SDK adds.
    #[serde(other)]
    Streaming,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UiApproval {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_automatic: bool,
}

/// Distinguishes `null` from a missing field.
fn deserialize_nullable<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(field).map(Some)
}

impl UiPart {
    /// Converts a text or file part. No URL is fetched, and a file that is neither a valid inline
    /// image nor inline text becomes a notice.
    pub fn to_chat_part(&self) -> Option<ChatPart> {
        match self.r#type.as_str() {
            "text" => self.text.clone().filter(|text| !text.trim().is_empty()).map(ChatPart::Text),
            "file" => Some(self.convert_file()),
            _ => None,
        }
    }

    fn convert_file(&self) -> ChatPart {
        let media_type = self.media_type.as_deref().unwrap_or_default();
        let inline_url = self.url.as_deref().and_then(|url| url.strip_prefix("data:"));
        let Some((_, data)) = inline_url.and_then(|url| url.split_once(";base64,")) else {
            return ChatPart::Text(format!(
                "[A file of type {media_type} was attached, but cannot be shown.]"
            ));
        };
        match identify_blob(media_type, data) {
            Ok(Blob::Media(media)) if media.is_image() => ChatPart::Image(Image {
                mime_type: media.mime_type.into(),
                data: media.data.into(),
            }),
            Ok(Blob::Text(text)) => {
                let name = self.filename.as_deref().unwrap_or(media_type);
                ChatPart::Text(format!("[Attached file {name:?}]\n{text}"))
            }
            Ok(_) => ChatPart::Text(format_omission_notice(media_type, data, UNSUPPORTED_TYPE)),
            Err(reason) => ChatPart::Text(format_omission_notice(media_type, data, &reason)),
        }
    }

    /// The result of a tool part that has an output or an error.
    pub fn to_result(&self) -> Option<CallToolResult> {
        match self.state? {
            PartState::OutputAvailable => {
                let output = self.output.as_ref().map_or("null", Json::as_str);
                Some(match serde_json::from_str::<String>(output) {
                    Ok(text) => CallToolResult::new([text.into()]),
                    Err(_) => (self.parse_full_result(output))
                        .unwrap_or_else(|| CallToolResult::new([output.into()])),
                })
            }
            PartState::OutputError => {
                Some(CallToolResult::error(self.error_text.clone().unwrap_or_default()))
            }
            _ => None,
        }
    }

    /// Parses `output` as a full `CallToolResult`. A local tool's output is one only if it has
    /// media, a resource or a block for the user alone.
    fn parse_full_result(&self, output: &str) -> Option<CallToolResult> {
        let result: CallToolResult = serde_json::from_str(output).ok()?;
        let is_rich = |block: &Content| match block {
            Content::Text(_) => !crate::render::is_for_model(block),
            block => matches!(block, Content::Image(_) | Content::Audio(_) | Content::Resource(_)),
        };
        let has_media = result.content.iter().any(is_rich);
        (self.tool_name.is_some() || has_media).then_some(result)
    }

    /// The approval id and the user's decision, if the part has one that was not applied yet.
    pub fn to_decision(&self) -> Option<(&str, Decision)> {
        let is_responded = self.state == Some(PartState::ApprovalResponded);
        let approval = self.approval.as_ref().filter(|_| is_responded)?;
        let decision = match approval.approved? {
            true => Decision::Approve,
            false => Decision::Deny(approval.reason.clone().unwrap_or_default()),
        };
        Some((&approval.id, decision))
    }
}
