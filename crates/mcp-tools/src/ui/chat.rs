//! The request that an AI SDK front end sends.

use mcp_core::Json;
use mcp_core::types::CallToolResult;
use serde::Deserialize;

use super::message::{PartState, UiMessage, UiPart};
use crate::budget::MAX_STORED_BYTES;
use crate::model::{ChatMessage, ChatPart, ChatRole, ToolCall, ToolReply};
use crate::provider::tool_name;
use crate::reply::build_reply;

/// The JSON body that `useChat` posts: the browser's copy of the conversation.
///
/// The browser can modify that copy, and it has no provider state. For approvals, elicitation or
/// stored conversations, use `mcp-chat`.
#[derive(Clone, Debug, Deserialize)]
pub struct UiChat {
    /// The chat's id.
    #[serde(default)]
    pub id: String,
    messages: Vec<UiMessage>,
}

impl UiChat {
    /// The conversation, for [`Run::messages`](crate::Run::messages).
    ///
    /// Only user and assistant messages are used, so a browser cannot set the system prompt. No
    /// tool call in them is run, and no URL is fetched; a file that is neither an inline image nor
    /// inline text becomes a notice.
    pub fn messages(&self) -> Vec<ChatMessage> {
        let mut messages = Vec::new();
        for message in self
            .messages
            .iter()
            .filter(|message| matches!(message.role, ChatRole::User | ChatRole::Assistant))
        {
            for step in message.parts.split(|part| part.r#type == "step-start") {
                let (mut parts, mut replies) = (Vec::new(), Vec::new());
                for part in step {
                    if let Some(call) =
                        convert_call(part).filter(|_| message.role == ChatRole::Assistant)
                    {
                        replies.push(convert_reply(part, &call));
                        parts.push(ChatPart::ToolCall(call));
                    }
                    parts.extend(part.to_chat_part());
                }
                messages.extend(
                    (!parts.is_empty()).then_some(ChatMessage { role: message.role, parts }),
                );
                messages.extend((!replies.is_empty()).then(|| ChatMessage::tool_replies(replies)));
            }
        }
        messages
    }
}

fn convert_call(part: &UiPart) -> Option<ToolCall> {
    let name = part.r#type.strip_prefix("tool-").or(part.tool_name.as_deref())?;
    Some(ToolCall::new(
        part.tool_call_id.as_deref().unwrap_or_default(),
        tool_name(name),
        part.input.as_ref().filter(|input| !input.is_null()).map_or("{}", Json::as_str),
    ))
}

fn convert_reply(part: &UiPart, call: &ToolCall) -> ToolReply {
    let result = part.to_result().unwrap_or_else(|| {
        CallToolResult::error(match part.state {
            Some(PartState::OutputDenied) => {
                "The user did not approve this call, so it was not run."
            }
            _ => "The call did not finish.",
        })
    });
    build_reply(call.id.clone(), call.name.clone(), &result, MAX_STORED_BYTES)
}
