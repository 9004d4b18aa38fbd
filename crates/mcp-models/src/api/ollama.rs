//! Ollama's `/api/chat`.

use mcp_core::Object;
use mcp_tools::model::{ChatRole, FinishReason, ToolChoice, Usage};
use serde::Deserialize;
use serde_json::json;

use crate::api::{DecodeError, Decoder};
use crate::call_ids::CallIds;
use crate::history::{Arguments, Item, Stored};
use crate::output::{BlockKind, Output, take_arguments, take_string};
use crate::request::{RequestContext, format_reply_text, omit_nulls, write_declaration};
use crate::writer::JsonWriter;

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    let settings = &cx.request.settings;
    // `format` constrains all output, which prevents tool calls.
    let is_format_native = cx.request.tools.is_empty();
    let mut writer = cx.start_body(json!({
        "model": cx.endpoint.model_name,
        "stream": cx.is_streaming,
        "format": cx.json_format().filter(|_| is_format_native).map(|mut format| format["schema"].take()),
        "options": omit_nulls(json!({
            "temperature": cx.temperature,
            "top_p": cx.top_p,
            "num_predict": settings.max_output_tokens,
            "stop": cx.stop_sequences(),
            "seed": settings.seed,
        })),
    }));
    // The API has no tool choice, so only the permitted tools are sent.
    let tools = cx.request.tools.iter().filter(|spec| match cx.tool_choice() {
        ToolChoice::Auto | ToolChoice::Required => true,
        ToolChoice::None => false,
        ToolChoice::Tool(name) => **name == *spec.name,
    });
    cx.write_tools(&mut writer, tools, |writer, spec| {
        writer
            .field("type", "function")
            .key("function")
            .object(|writer| write_declaration(writer, spec, "parameters"))
    });
    writer.key("messages").open(b'[');
    // `format` does not show the schema to the model, so the system prompt always has it.
    if let Some(system) = cx.system_prompt(false) {
        writer.object(|writer| writer.field("role", "system").field("content", &system));
    }
    let mut call_ids = cx.create_call_ids();
    for message in &cx.request.messages {
        write_message(
            &mut writer,
            message.role,
            cx.endpoint.origin.read_items(message),
            &mut call_ids,
        );
    }
    writer.close(b']');
    writer
}

fn write_message<'a>(
    writer: &mut JsonWriter,
    role: ChatRole,
    items: Vec<Item<'a>>,
    call_ids: &mut CallIds<'a>,
) {
    let (mut text, mut thinking, mut images, mut calls) =
        (String::new(), None, Vec::new(), Vec::new());
    for item in items {
        match item {
            Item::Text(part, _) => text.push_str(part),
            Item::Reasoning(part, Stored::Fields(_) | Stored::Absent) => thinking = Some(part),
            Item::Image(image, _) => images.push(&image.data),
            Item::Call(call, _) => calls.push(call),
            Item::Reply(reply) => {
                let id = call_ids.map_reply(&reply.call_id);
                writer.object(|writer| {
                    writer
                        .field("role", "tool")
                        .field("tool_name", &reply.name)
                        .field("tool_call_id", &id)
                        .field("content", &format_reply_text(reply))
                });
                // Chat templates show only the images of user messages.
                if !reply.images.is_empty() {
                    text.push_str(&format!("Content from tool call {id}. "));
                    images.extend(reply.images.iter().map(|image| &image.data));
                }
            }
            Item::Reasoning(..) | Item::Opaque(_) => {}
        }
    }
    if text.is_empty() && images.is_empty() && calls.is_empty() {
        return;
    }
    let role = match role {
        ChatRole::System => "system",
        ChatRole::Assistant => "assistant",
        ChatRole::User | ChatRole::Tool => "user",
    };
    writer.object(|writer| {
        writer.field("role", role).field("content", &text).optional_field("thinking", thinking);
        writer.optional_field("images", Some(images).filter(|images| !images.is_empty()));
        if calls.is_empty() {
            return writer;
        }
        writer.key("tool_calls").array(calls, |writer, call| {
            writer.object(|writer| {
                writer.field("id", &call_ids.map_call(&call.id)).key("function");
                writer.object(|writer| {
                    writer
                        .field("name", &call.name)
                        .field("arguments", &Arguments::parse(&call.arguments))
                })
            })
        })
    });
}

/// A streamed record, or a complete response.
#[derive(Deserialize)]
struct Record {
    message: Option<Message>,
    #[serde(default)]
    done: bool,
    done_reason: Option<String>,
    prompt_eval_count: Option<u64>,
    eval_count: Option<u64>,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Object,
}

#[derive(Default)]
pub(crate) struct OllamaDecoder {
    text_block: Option<usize>,
    reasoning_block: Option<usize>,
}

impl Decoder for OllamaDecoder {
    fn decode_event(
        &mut self,
        _name: &str,
        json: &str,
        output: &mut Output,
    ) -> Result<(), DecodeError> {
        let record: Record = serde_json::from_str(json)?;
        if record.error.is_some() {
            return Err(DecodeError::Provider(json.to_owned()));
        }
        if let Some(message) = record.message {
            output.append_or_start(
                &mut self.reasoning_block,
                BlockKind::Reasoning,
                &message.thinking.unwrap_or_default(),
            );
            output.append_or_start(
                &mut self.text_block,
                BlockKind::Text,
                &message.content.unwrap_or_default(),
            );
            for Call { id, mut function } in message.tool_calls.into_iter().flatten() {
                let kind = BlockKind::call(id, take_string(&mut function, "name"));
                output.push_block(kind, &take_arguments(&mut function, "arguments"), Object::new());
            }
        }
        if record.done {
            let detail = record.done_reason.unwrap_or_default();
            let reason = match &*detail {
                // Old servers send no reason.
                "stop" | "" => FinishReason::Stop,
                "length" => FinishReason::Length,
                _ => FinishReason::Other,
            };
            output.set_finish(reason, detail);
            output.usage =
                Usage::new(record.prompt_eval_count.unwrap_or(0), record.eval_count.unwrap_or(0));
            output.is_terminated = true;
        }
        Ok(())
    }
}
