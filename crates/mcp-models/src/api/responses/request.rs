use mcp_tools::model::{ChatMessage, ChatRole, ToolChoice, ToolReply};
use serde_json::{Value, json};

use super::response::concatenate_texts;
use crate::call_ids::CallIds;
use crate::family::Family;
use crate::history::{Arguments, Item, Stored, decode_field};
use crate::request::{Media, RequestContext, format_reply_text, list_media, write_declaration};
use crate::writer::{JsonWriter, RawFields};

/// The API rejects a smaller `max_output_tokens`.
const MIN_OUTPUT_TOKENS: u32 = 16;

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    let is_reasoning_model = !matches!(cx.endpoint.family, Family::Gpt((..=4, _)));
    let mut writer = cx.start_body(json!({
        "model": cx.endpoint.model_name,
        "stream": cx.is_streaming,
        "store": false,
        "include": is_reasoning_model.then_some(["reasoning.encrypted_content"]),
        "instructions": cx.system_prompt(true),
        "temperature": cx.temperature,
        "top_p": cx.top_p,
        "max_output_tokens": cx.request.settings.max_output_tokens.map(|count| count.max(MIN_OUTPUT_TOKENS)),
        "text": cx.json_format().map(|mut format| {
            format["type"] = "json_schema".into();
            json!({"format": format})
        }),
        "tool_choice": match cx.tool_choice() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::None => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Tool(name) => json!({"type": "function", "name": name}),
        },
    }));
    // Without `strict: false`, the API makes optional properties required.
    cx.write_tools(&mut writer, &cx.request.tools, |writer, spec| {
        write_declaration(writer.field("type", "function"), spec, "parameters")
            .field("strict", &spec.strict)
    });
    let mut call_ids = cx.create_call_ids();
    writer.key("input").array(&cx.request.messages, |writer, message| {
        match message.role {
            ChatRole::Assistant => write_output_items(cx, writer, message, &mut call_ids),
            _ => write_input_items(cx, writer, message, &call_ids),
        }
        writer
    });
    writer
}

fn write_input_items<'a>(
    cx: &RequestContext<'_>,
    writer: &mut JsonWriter,
    message: &'a ChatMessage,
    call_ids: &CallIds<'a>,
) {
    let mut content = cx.endpoint.origin.read_items(message);
    content.retain(|item| match item {
        Item::Reply(reply) => {
            write_call_output(writer, reply, &call_ids.map_reply(&reply.call_id));
            false
        }
        Item::Text(text, _) => !text.is_empty(),
        item => matches!(item, Item::Image(..)),
    });
    if !content.is_empty() {
        let role = if message.role == ChatRole::System { "system" } else { "user" };
        writer.object(|writer| {
            writer.field("role", role).key("content").array(content, |writer, item| match item {
                Item::Text(text, _) => write_input_text(writer, text),
                Item::Image(image, _) => write_media(writer, Media::from_image(image)),
                _ => writer,
            })
        });
    }
}

fn write_call_output(writer: &mut JsonWriter, reply: &ToolReply, call_id: &str) {
    writer.object(|writer| {
        writer.field("type", "function_call_output").field("call_id", call_id).key("output");
        if list_media(reply).next().is_none() {
            return writer.value(&format_reply_text(reply));
        }
        write_input_text(writer.open(b'['), &format_reply_text(reply));
        list_media(reply).fold(writer, write_media).close(b']')
    });
}

fn write_input_text<'w>(writer: &'w mut JsonWriter, text: &str) -> &'w mut JsonWriter {
    writer.object(|writer| writer.field("type", "input_text").field("text", text))
}

fn write_media<'w>(writer: &'w mut JsonWriter, media: Media<'_>) -> &'w mut JsonWriter {
    writer.object(|writer| match media.is_image() {
        true => writer.field("type", "input_image").field("image_url", &media.to_data_url()),
        false => writer
            .field("type", "input_file")
            .field("filename", media.file_name())
            .field("file_data", &media.to_data_url()),
    })
}

fn write_output_items<'a>(
    cx: &RequestContext<'_>,
    writer: &mut JsonWriter,
    message: &'a ChatMessage,
    call_ids: &mut CallIds<'a>,
) {
    // OpenAI looks up a reasoning item that has no `encrypted_content` by its id, which fails if
    // the response was not stored. It also rejects the id of an item whose reasoning is missing.
    let is_replayable = |fields: &RawFields<'_>| {
        !cx.endpoint.family.is_openai()
            || cx.model.extra_body["store"] == true
            || fields.get("encrypted_content").is_some_and(|content| content.get() != "null")
    };
    let mut is_reasoning_omitted = false;
    for item in cx.endpoint.origin.read_complete_items(message) {
        let omit_id = is_reasoning_omitted;
        let prepare_fields = |mut fields: RawFields<'a>| {
            if omit_id {
                fields.remove("id");
            }
            fields
        };
        match item {
            Item::Reasoning(_, Stored::Fields(fields)) if !is_replayable(&fields) => {
                is_reasoning_omitted = true
            }
            Item::Reasoning(_, Stored::Fields(fields)) | Item::Opaque(fields) => {
                writer.value(&fields);
            }
            Item::Text(text, Stored::Fields(fields)) => {
                write_output_message(writer, text, prepare_fields(fields))
            }
            Item::Text(text, _) => {
                writer.object(|writer| writer.field("role", "assistant").field("content", text));
            }
            Item::Call(call, stored) => {
                writer.object(|writer| {
                    writer
                        .field("type", "function_call")
                        .fields(&prepare_fields(stored.into_fields()));
                    writer.field("call_id", &call_ids.map_call(&call.id)).field("name", &call.name);
                    writer.field("arguments", &Arguments::parse(&call.arguments).to_text())
                });
            }
            _ => {}
        }
    }
}

fn write_output_message(writer: &mut JsonWriter, text: &str, mut fields: RawFields<'_>) {
    // The original content is stored only if it has annotations or several parts. It is stale if
    // the text was edited.
    if decode_field::<Value>(&fields, "content")
        .is_some_and(|content| concatenate_texts(&content, "text", "") == text)
    {
        writer.value(&fields);
        return;
    }
    fields.remove("content");
    writer.object(|writer| {
        writer.fields(&fields).key("content").array([text], |writer, text| {
            writer.object(|writer| {
                writer
                    .field("type", "output_text")
                    .field("text", text)
                    .field("annotations", &[(); 0])
            })
        })
    });
}
