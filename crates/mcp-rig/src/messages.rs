//! Converts messages to and from rig's types.

use mcp_tools::model::{
    ChatMessage, ChatPart, ChatRole, Image, ModelError, ProviderState, Reasoning, ToolCall,
};
use rig_core::message::{
    self as rig, AssistantContent, AssistantMessage, CallId, DocumentSourceKind, ImageMediaType,
    Message, MimeType, ToolFunction, ToolName, ToolResultContent, UserContent,
};

/// Format tag of the part that stores rig's serialized turn, including the signatures that the
/// provider requires in later requests.
const STATE_FORMAT: &str = "rig";

/// Converts `message`. Returns `None` if rig can represent none of its parts. `has_error_flag` is
/// whether the provider's API can mark a tool result as an error.
pub(crate) fn encode(
    message: &ChatMessage,
    has_error_flag: bool,
) -> Result<Option<Message>, ModelError> {
    match message.role {
        ChatRole::System => return Ok(Some(Message::system(message.text()))),
        ChatRole::Assistant => {
            let turn = restore_original_turn(message).map_or_else(|| rebuild_turn(message), Ok)?;
            return Ok((!turn.content.is_empty()).then_some(Message::Assistant(turn)));
        }
        ChatRole::User | ChatRole::Tool => {}
    }
    let mut content = Vec::with_capacity(message.parts.len());
    for part in &message.parts {
        content.push(match part {
            ChatPart::Text(text) => UserContent::text(text),
            ChatPart::Image(image) => {
                UserContent::image_base64(&image.data, media_type(image), None)
            }
            ChatPart::ToolReply(reply) => {
                let text = if has_error_flag { reply.text.clone() } else { reply.flagged_text() };
                UserContent::ToolResult(rig::ToolResult {
                    call: CallId::from_wire(&reply.call_id),
                    name: parse_tool_name(&reply.name)?,
                    content: build_result_content(text, &reply.images),
                    is_error: reply.is_error,
                })
            }
            _ => continue,
        });
    }
    // rig's tool results cannot hold a document, so each follows the results.
    let replies = message.parts.iter().filter_map(ChatPart::as_tool_reply);
    let attachments = replies.flat_map(|reply| &reply.attachments);
    content.extend(attachments.filter(|attachment| attachment.mime_type == "application/pdf").map(
        |attachment| {
            let data = rig::DocumentData::File(DocumentSourceKind::Base64(attachment.data.clone()));
            UserContent::Document(rig::Document {
                data,
                media_type: Some(rig::DocumentMediaType::PDF),
                additional_params: None,
            })
        },
    ));
    Ok((!content.is_empty()).then_some(Message::User { content }))
}

/// Returns the turn that rig originally produced, unless `message` has been edited since.
fn restore_original_turn(message: &ChatMessage) -> Option<AssistantMessage> {
    let (ChatPart::ProviderState(opaque), parts) = message.parts.split_last()? else { return None };
    let mut turn: AssistantMessage =
        serde_json::from_str(&opaque.data).ok().filter(|_| opaque.format == STATE_FORMAT)?;
    // The tool loop replaces an ID that an earlier call has used.
    let contents =
        turn.content.iter_mut().filter(|content| matches!(content, AssistantContent::ToolCall(_)));
    for (content, call) in contents.zip(message.tool_calls()) {
        set_call_id(content, CallId::from_wire(&call.id));
    }
    turn.content.iter().filter_map(decode_part).eq(parts.iter().cloned()).then_some(turn)
}

fn rebuild_turn(message: &ChatMessage) -> Result<AssistantMessage, ModelError> {
    let mut content = Vec::with_capacity(message.parts.len());
    for part in &message.parts {
        content.push(match part {
            ChatPart::Text(text) => AssistantContent::text(text),
            ChatPart::Image(image) => {
                AssistantContent::image_base64(&image.data, media_type(image), None)
            }
            ChatPart::ToolCall(call) => {
                let function = ToolFunction::parse(parse_tool_name(&call.name)?, &call.arguments);
                AssistantContent::ToolCall(rig::ToolCall::from_wire(&call.id, function))
            }
            _ => continue,
        });
    }
    Ok(AssistantMessage::new(content))
}

pub(crate) fn decode(mut turn: AssistantMessage) -> Vec<ChatPart> {
    // Tool replies reference calls by ID string, which rig would not match to a locally generated
    // ID.
    for content in &mut turn.content {
        if let AssistantContent::ToolCall(call) = content
            && call.id.is_local()
        {
            let id = CallId::from_wire(call.id.wire());
            set_call_id(content, id);
        }
    }
    let mut parts: Vec<_> = turn.content.iter().filter_map(decode_part).collect();
    let has_state = |content: &AssistantContent| {
        content.native_item().is_some() || matches!(content, AssistantContent::Opaque(_))
    };
    if turn.content.iter().any(has_state)
        && let Ok(data) = serde_json::to_string(&turn)
    {
        parts.push(ChatPart::ProviderState(ProviderState::new(STATE_FORMAT, data)));
    }
    parts
}

/// Sets the ID of a call, and keeps its provider data valid, which rig ties to the call's content.
fn set_call_id(content: &mut AssistantContent, id: CallId) {
    let AssistantContent::ToolCall(call) = content else { return };
    if call.id == id {
        return;
    }
    call.id = id;
    let Some(native) = call.native.take() else { return };
    *content = content.clone().with_native(native.item);
    if let AssistantContent::ToolCall(rig::ToolCall { native: Some(updated), .. }) = content {
        updated.blob_slot = native.blob_slot;
    }
}

fn decode_part(content: &AssistantContent) -> Option<ChatPart> {
    Some(match content {
        AssistantContent::Text(text) => ChatPart::Text(text.text.clone()),
        AssistantContent::Reasoning(reasoning) => {
            ChatPart::Reasoning(Reasoning::new(reasoning.text.clone()))
        }
        AssistantContent::ToolCall(rig::ToolCall { id, function, .. }) => {
            // rig repairs truncated arguments heuristically. The tool loop must validate the
            // model's original text.
            let arguments = function
                .invalid_arguments
                .clone()
                .unwrap_or_else(|| function.arguments_value().to_string());
            ChatPart::ToolCall(ToolCall::new(id.wire(), function.name.as_str(), arguments))
        }
        AssistantContent::Image(rig::Image {
            data: DocumentSourceKind::Base64(data),
            media_type,
            ..
        }) => ChatPart::Image(Image {
            mime_type: media_type.as_ref()?.to_mime_type().into(),
            data: data.clone(),
        }),
        _ => return None,
    })
}

/// Builds the content of a tool result. It is never empty, because rig rejects empty content.
pub(crate) fn build_result_content(text: String, images: &[Image]) -> Vec<ToolResultContent> {
    let text = (!text.is_empty() || images.is_empty()).then(|| ToolResultContent::text(text));
    let images = images
        .iter()
        .map(|image| ToolResultContent::image_base64(&image.data, media_type(image), None));
    text.into_iter().chain(images).collect()
}

pub(crate) fn parse_tool_name(name: &str) -> Result<ToolName, ModelError> {
    ToolName::new(name)
        .map_err(|error| ModelError::new(format!("rig cannot send the request: {error}")))
}

fn media_type(image: &Image) -> Option<ImageMediaType> {
    ImageMediaType::from_mime_type(&image.mime_type)
}
