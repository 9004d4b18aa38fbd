use mcp_tools::model::{ChatRole, ToolChoice, ToolReply};
use serde_json::{Value, json};

use crate::family::Family;
use crate::history::{Arguments, Item, Stored};
use crate::request::{Media, RequestContext, list_media, write_declaration};
use crate::writer::{JsonWriter, TurnWriter};

/// The beta feature that enables `thinking.block_binding`.
pub(crate) const THINKING_BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

/// Returns the `thinking` setting that makes the API drop a thinking block whose prompt prefix has
/// changed, instead of rejecting the request. `overrides` is the user's own setting.
pub(crate) fn build_thinking_config(cx: &RequestContext<'_>, overrides: &Value) -> Option<Value> {
    let accepts_binding = matches!(overrides["type"].as_str(), None | Some("adaptive" | "enabled"));
    (cx.endpoint.family.binds_thinking() && accepts_binding).then(
        || json!({"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}),
    )
}

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    let is_vertex = cx.endpoint.prefix == "vertex";
    let mut writer = cx.start_body(json!({
        "model": (!is_vertex).then_some(&cx.endpoint.model_name),
        "anthropic_version": is_vertex.then_some("vertex-2023-10-16"),
        "stream": cx.is_streaming,
        "max_tokens": cx.max_output_tokens().unwrap_or(cx.endpoint.family.max_output_tokens()),
        "temperature": cx.temperature,
        "top_p": cx.top_p,
        "stop_sequences": cx.stop_sequences(),
        "thinking": build_thinking_config(cx, &cx.model.extra_body["thinking"]),
        "tool_choice": match cx.tool_choice() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::None => json!({"type": "none"}),
            ToolChoice::Required => json!({"type": "any"}),
            ToolChoice::Tool(name) => json!({"type": "tool", "name": name}),
        },
    }));
    // One breakpoint follows the tools and the system text, which conversations share.
    let cache_control = cx.model.is_caching_enabled.then(|| json!({"type": "ephemeral"}));
    let system_texts = cx.collect_system_texts(false);
    let last_tool = cx.request.tools.last().filter(|_| system_texts.is_empty());
    // Otherwise the API buffers each argument until it is complete. Proxies may reject the field.
    let streams_input =
        cx.is_streaming && (is_vertex || cx.endpoint.uri.host() == Some("api.anthropic.com"));
    cx.write_tools(&mut writer, &cx.request.tools, |writer, spec| {
        let is_breakpoint = last_tool.is_some_and(|last| std::ptr::eq(last, spec));
        write_declaration(writer, spec, "input_schema")
            .optional_field("eager_input_streaming", streams_input.then_some(true))
            .optional_field("cache_control", cache_control.as_ref().filter(|_| is_breakpoint))
    });
    if !system_texts.is_empty() {
        writer.key("system").open(b'[');
        for text in &system_texts {
            write_text(&mut writer, text);
        }
        if let Some(cache_control) = &cache_control {
            writer.amend_last_object("cache_control", cache_control);
        }
        writer.close(b']');
    }
    write_history(cx, writer.key("messages"), cache_control.as_ref());
    writer
}

fn write_history(cx: &RequestContext<'_>, writer: &mut JsonWriter, cache_control: Option<&Value>) {
    let (mut call_ids, breakpoints) = (cx.create_call_ids(), cx.find_cache_breakpoints());
    // Claude rejects unsigned thinking. The other models behind this API do not sign theirs.
    let requires_signature = matches!(cx.endpoint.family, Family::Claude(..));
    let mut turns = TurnWriter::new(writer, "content");
    for (index, message) in cx.request.messages.iter().enumerate() {
        let role = match message.role {
            ChatRole::System => continue,
            ChatRole::Assistant => "assistant",
            ChatRole::User | ChatRole::Tool => "user",
        };
        let start = turns.writer.position();
        for item in cx.read_turn_items(index) {
            match item {
                Item::Text(text, stored) => turns.select_role(role).object(|writer| {
                    writer.field("type", "text").field("text", text).fields(&stored.into_fields())
                }),
                Item::Reasoning(text, Stored::Fields(fields))
                    if !requires_signature || fields.get("signature").is_some() =>
                {
                    turns.select_role(role).object(|writer| {
                        writer
                            .field("type", "thinking")
                            .field("thinking", text)
                            .fields(&fields)
                            .optional_field(
                                "signature",
                                fields.get("signature").is_none().then_some(""),
                            )
                    })
                }
                Item::Reasoning(text, Stored::Signature(signature)) => {
                    turns.select_role(role).object(|writer| {
                        writer
                            .field("type", "thinking")
                            .field("thinking", text)
                            .field("signature", signature)
                    })
                }
                Item::Image(image, _) if role == "user" => {
                    write_media(turns.select_role(role), Media::from_image(image))
                }
                Item::Call(call, stored) => turns.select_role(role).object(|writer| {
                    writer
                        .field("type", "tool_use")
                        .field("id", &call_ids.map_call(&call.id))
                        .field("name", &call.name);
                    writer
                        .field("input", &Arguments::parse(&call.arguments))
                        .fields(&stored.into_fields())
                }),
                Item::Reply(reply) => write_result(
                    turns.select_role(role),
                    reply,
                    &call_ids.map_reply(&reply.call_id),
                ),
                Item::Opaque(block) => turns.select_role(role).value(&block),
                Item::Reasoning(..) | Item::Image(..) => continue,
            };
        }
        if let Some(cache_control) = cache_control
            && breakpoints.contains(&index)
            && turns.writer.position() > start
        {
            turns.writer.amend_last_object("cache_control", cache_control);
        }
    }
    turns.finish();
}

fn write_result<'w>(
    writer: &'w mut JsonWriter,
    reply: &ToolReply,
    call_id: &str,
) -> &'w mut JsonWriter {
    writer.object(|writer| {
        writer
            .field("type", "tool_result")
            .field("tool_use_id", call_id)
            .optional_field("is_error", reply.is_error.then_some(true));
        writer.key("content").open(b'[');
        // The API rejects a blank text block, and an error with no content.
        if !reply.text.trim().is_empty() {
            write_text(writer, &reply.text);
        } else if reply.is_error {
            write_text(writer, &reply.flagged_text());
        }
        list_media(reply).fold(writer, write_media).close(b']')
    })
}

fn write_text<'w>(writer: &'w mut JsonWriter, text: &str) -> &'w mut JsonWriter {
    writer.object(|writer| writer.field("type", "text").field("text", text))
}

fn write_media<'w>(writer: &'w mut JsonWriter, media: Media<'_>) -> &'w mut JsonWriter {
    writer.object(|writer| {
        writer
            .field("type", if media.is_image() { "image" } else { "document" })
            .optional_field("title", media.name);
        writer.key("source").object(|writer| {
            writer
                .field("type", "base64")
                .field("media_type", media.mime_type)
                .field("data", media.data)
        })
    })
}
