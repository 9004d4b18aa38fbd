//! Encodes Gemini's `contents` field, because genai encodes every tool result as successful text.

use genai::ModelIden;
use genai::chat::ContentPart;
use mcp_tools::model::{ChatMessage, ChatPart, ChatRole, Image};
use serde_json::{Value, json};

use crate::dialect::{self, escape_tool_name};
use crate::request::encode_arguments;
use crate::response::SYNTHETIC_ID_PREFIX;

/// Gemini 3 rejects a turn whose first call is unsigned. This is Google's placeholder signature for
/// calls made by another model.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub(crate) fn encode_contents(model: &ModelIden, messages: &[ChatMessage]) -> Value {
    let turns =
        messages.iter().filter(|message| message.role != ChatRole::System).filter_map(|message| {
            let role = if message.role == ChatRole::Assistant { "model" } else { "user" };
            let parts = encode_parts(model, message);
            (!parts.is_empty()).then(|| json!({"role": role, "parts": parts}))
        });
    turns.collect()
}

fn encode_parts(model: &ModelIden, message: &ChatMessage) -> Vec<Value> {
    let is_gemini_3_or_later = dialect::detect_family(model).is_gemini_3_or_later();
    let mut placeholder = is_gemini_3_or_later.then_some(PLACEHOLDER_SIGNATURE);
    let mut text_signature = None;
    let (mut parts, mut attachments) = (Vec::new(), Vec::new());
    for part in &message.parts {
        match part {
            ChatPart::Text(text) if !text.is_empty() => {
                parts.push(with_signature(json!({"text": text}), text_signature.take().as_deref()));
            }
            ChatPart::Image(image) => parts.push(encode_image(image)),
            ChatPart::ToolCall(call) => {
                let function = with_id(
                    json!({"name": escape_tool_name(&call.name), "args": encode_arguments(call)}),
                    &call.id,
                );
                let signature = dialect::untag_signature(model, call.signature.as_deref())
                    .or(placeholder.take());
                parts.push(with_signature(json!({"functionCall": function}), signature));
            }
            ChatPart::ToolReply(reply) => {
                let response =
                    json!({(if reply.is_error { "error" } else { "output" }): reply.text});
                let mut function = with_id(
                    json!({"name": escape_tool_name(&reply.name), "response": response}),
                    &reply.call_id,
                );
                let images = reply.images.iter().map(encode_image);
                if is_gemini_3_or_later && !reply.images.is_empty() {
                    function["parts"] = images.collect();
                } else {
                    attachments.extend(images);
                }
                let files = reply.attachments.iter();
                attachments
                    .extend(files.map(|file| encode_inline_data(&file.mime_type, &file.data)));
                parts.push(json!({"functionResponse": function}));
            }
            ChatPart::ProviderState(opaque)
                if opaque.format == dialect::format_provider_tag(model) =>
            {
                text_signature = serde_json::from_str(&opaque.data)
                    .ok()
                    .and_then(ContentPart::into_thought_signature);
            }
            _ => {}
        }
    }
    parts.append(&mut attachments);
    parts
}

fn encode_image(image: &Image) -> Value {
    encode_inline_data(&image.mime_type, &image.data)
}

fn encode_inline_data(mime_type: &str, data: &str) -> Value {
    json!({"inlineData": {"mimeType": mime_type, "data": data}})
}

fn with_signature(mut part: Value, signature: Option<&str>) -> Value {
    if let Some(signature) = signature {
        part["thoughtSignature"] = signature.into();
    }
    part
}

/// Adds `id` unless it is synthetic: an endpoint that returns no IDs may reject them.
fn with_id(mut function: Value, id: &str) -> Value {
    if !id.starts_with(SYNTHETIC_ID_PREFIX) {
        function["id"] = id.into();
    }
    function
}
