//! Converts the items of OpenAI's Responses API, because genai drops their order, the `phase` of a
//! message, streamed encrypted reasoning and the items of server tools.

use genai::ModelIden;
use genai::chat::ContentPart;
use mcp_tools::model::{ChatMessage, ChatPart, ChatRole, Image, ToolReply};
use serde_json::{Value, json};

use crate::dialect::{self, escape_tool_name};
use crate::raw_response::iter_array;
use crate::request::{decode_state, encode_arguments, format_result_text};
use crate::response::{decode_tool_call, get_non_empty_string};

/// Converts output items to parts. The `phase` of a message is a custom part before its text.
pub(crate) fn decode_output(items: Vec<Value>) -> Vec<ContentPart> {
    let mut parts = Vec::new();
    for mut item in items {
        match item["type"].as_str() {
            Some("function_call") => parts.push(decode_tool_call(&item["call_id"], &item)),
            Some("message") => {
                let texts = iter_array(&item["content"]).filter_map(|part| part["text"].as_str());
                let text: String = texts.collect();
                if let Some(phase) = get_non_empty_string(&item["phase"]) {
                    parts.push(ContentPart::from_custom(json!({"phase": phase}), None));
                }
                parts.push(ContentPart::Text(text));
            }
            // Responses are not stored, so only the encrypted content can restore this item.
            Some("reasoning") if !item["encrypted_content"].is_string() => {}
            Some(item_type) => {
                // With an ID, the API also requires the ID of the item that follows.
                if item_type == "reasoning" {
                    item.as_object_mut().map(|fields| fields.remove("id"));
                }
                parts.push(ContentPart::from_custom(item, None));
            }
            None => {}
        }
    }
    parts
}

pub(crate) fn encode_input(model: &ModelIden, messages: &[ChatMessage]) -> Value {
    let mut items = Vec::new();
    for message in messages {
        let (mut content, mut phase) = (Vec::new(), None);
        for part in &message.parts {
            match part {
                ChatPart::Text(text) if message.role == ChatRole::Assistant => {
                    let content = json!([{"type": "output_text", "text": text}]);
                    let mut item =
                        json!({"type": "message", "role": "assistant", "content": content});
                    if let Some(phase) = phase.take() {
                        item["phase"] = phase;
                    }
                    items.extend((!text.is_empty()).then_some(item));
                }
                ChatPart::Text(text) if !text.is_empty() => content.push(encode_text(text)),
                ChatPart::Image(image) if message.role == ChatRole::User => {
                    content.push(encode_image(image))
                }
                ChatPart::ToolCall(call) => items.push(json!({
                    "type": "function_call",
                    "call_id": dialect::encode_call_id(model, &call.id),
                    "name": escape_tool_name(&call.name),
                    "arguments": encode_arguments(call).to_string(),
                })),
                ChatPart::ToolReply(reply) => items.push(json!({
                    "type": "function_call_output",
                    "call_id": dialect::encode_call_id(model, &reply.call_id),
                    "output": encode_output(reply),
                })),
                ChatPart::ProviderState(state) => match decode_state(model, state) {
                    Some(ContentPart::Custom(custom)) if custom.typ().is_some() => {
                        items.push(custom.data)
                    }
                    Some(ContentPart::Custom(custom)) => phase = custom.data.get("phase").cloned(),
                    Some(ContentPart::ThoughtSignature(data)) => items.push(
                        json!({"type": "reasoning", "encrypted_content": data, "summary": []}),
                    ),
                    _ => {}
                },
                _ => {}
            }
        }
        if !content.is_empty() {
            let role = if message.role == ChatRole::System { "system" } else { "user" };
            items.push(json!({"role": role, "content": content}));
        }
    }
    items.into()
}

fn encode_output(reply: &ToolReply) -> Value {
    let text = format_result_text(reply);
    if reply.images.is_empty() && reply.attachments.is_empty() {
        return text.into();
    }
    let files = reply.attachments.iter().map(|file| {
        let data_url = format!("data:{};base64,{}", file.mime_type, file.data);
        let name = file.name.as_deref().unwrap_or("document.pdf");
        json!({"type": "input_file", "filename": name, "file_data": data_url})
    });
    [encode_text(&text)]
        .into_iter()
        .chain(reply.images.iter().map(encode_image))
        .chain(files)
        .collect()
}

fn encode_text(text: &str) -> Value {
    json!({"type": "input_text", "text": text})
}

fn encode_image(image: &Image) -> Value {
    let data_url = format!("data:{};base64,{}", image.mime_type, image.data);
    json!({"type": "input_image", "detail": "auto", "image_url": data_url})
}
