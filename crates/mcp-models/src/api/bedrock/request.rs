use mcp_tools::model::{ChatRole, ToolChoice, ToolReply};
use serde_json::{Value, json};

use crate::api::anthropic::{THINKING_BINDING_BETA, build_thinking_config};
use crate::family::Family;
use crate::history::{Arguments, Item, Stored};
use crate::request::{Media, RequestContext, format_reply_text, list_media, omit_nulls};
use crate::writer::{JsonWriter, TurnWriter};

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    let family = cx.endpoint.family;
    let thinking =
        build_thinking_config(cx, &cx.model.extra_body["additionalModelRequestFields"]["thinking"]);
    let mut writer = cx.start_body(json!({
        "inferenceConfig": omit_nulls(json!({
            // Without `maxTokens`, Claude stops far below its output limit.
            "maxTokens": cx.max_output_tokens(),
            "temperature": cx.temperature,
            "topP": cx.top_p,
            "stopSequences": cx.stop_sequences(),
        })),
        "additionalModelRequestFields": thinking.map(|thinking| json!({"thinking": thinking, "anthropic_beta": [THINKING_BINDING_BETA]})),
    }));
    // Other models reject a cache point.
    let is_cacheable = family.is_claude_since((3, 7)) || family == Family::Nova;
    let cache_point = (cx.model.is_caching_enabled && is_cacheable)
        .then(|| json!({"cachePoint": {"type": "default"}}));
    // The API has no tool choice that forbids calls.
    let has_tools = !(cx.request.tools.is_empty() && cx.extra_tools().is_empty())
        && *cx.tool_choice() != ToolChoice::None;
    if has_tools {
        writer.key("toolConfig").object(|writer| write_tool_config(cx, writer));
    }
    let system_texts = cx.collect_system_texts(false);
    if !system_texts.is_empty() {
        writer.key("system").open(b'[');
        for text in &system_texts {
            write_text(&mut writer, text);
        }
        cache_point.iter().fold(&mut writer, JsonWriter::value).close(b']');
    }
    write_history(cx, writer.key("messages"), has_tools, cache_point.as_ref());
    writer
}

fn write_tool_config<'w>(
    cx: &RequestContext<'_>,
    writer: &'w mut JsonWriter,
) -> &'w mut JsonWriter {
    cx.write_tools(writer, &cx.request.tools, |writer, spec| {
        writer.key("toolSpec").object(|writer| {
            writer
                .field("name", &*spec.name)
                .optional_field("description", spec.description.as_deref());
            writer.key("inputSchema").object(|writer| writer.field("json", &spec.schema))
        })
    });
    let choice = match cx.tool_choice() {
        ToolChoice::Auto | ToolChoice::None => None,
        ToolChoice::Required => Some(json!({"any": {}})),
        ToolChoice::Tool(name) => Some(json!({"tool": {"name": name}})),
    };
    writer.optional_field("toolChoice", choice)
}

/// The API rejects tool blocks in a request with no tools, so they become text unless `has_tools`.
fn write_history(
    cx: &RequestContext<'_>,
    writer: &mut JsonWriter,
    has_tools: bool,
    cache_point: Option<&Value>,
) {
    let (mut call_ids, breakpoints) = (cx.create_call_ids(), cx.find_cache_breakpoints());
    let has_rich_results = matches!(cx.endpoint.family, Family::Claude(..) | Family::Nova);
    let mut media_writer = MediaWriter::default();
    let mut turns = TurnWriter::new(writer, "content");
    for (index, message) in cx.request.messages.iter().enumerate() {
        let role = match message.role {
            ChatRole::System => continue,
            ChatRole::Assistant => "assistant",
            ChatRole::User | ChatRole::Tool => "user",
        };
        let start = turns.writer.position();
        let mut trailing_media = Vec::new();
        for item in cx.read_turn_items(index) {
            match item {
                Item::Text(text, _) => write_text(turns.select_role(role), text),
                Item::Reasoning(text, Stored::Fields(fields)) if !fields.is_empty() => turns.select_role(role).object(|writer| {
                    writer.key("reasoningContent").object(|writer| match fields.get("redactedContent") {
                        Some(content) => writer.field("redactedContent", content),
                        None => writer.key("reasoningText").object(|writer| writer.field("text", text).fields(&fields)),
                    })
                }),
                Item::Reasoning(text, Stored::Signature(signature)) => {
                    turns.select_role(role).value(&json!({"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}))
                }
                Item::Image(image, _) if role == "user" => media_writer.write_media(turns.select_role(role), Media::from_image(image)),
                Item::Call(call, _) if !has_tools => {
                    write_text(turns.select_role(role), &format!("[Tool call {}: {} {}]", call.id, call.name, call.arguments))
                }
                Item::Call(call, stored) => turns.select_role(role).object(|writer| {
                    writer.key("toolUse").object(|writer| {
                        writer.field("toolUseId", &call_ids.map_call(&call.id)).field("name", &call.name);
                        writer.field("input", &Arguments::parse(&call.arguments)).fields(&stored.into_fields())
                    })
                }),
                Item::Reply(reply) => {
                    if !(has_tools && has_rich_results) {
                        trailing_media.extend(list_media(reply));
                    }
                    let writer = turns.select_role(role);
                    match has_tools {
                        true => write_result(writer, reply, &call_ids.map_reply(&reply.call_id), has_rich_results.then_some(&mut media_writer)),
                        false => write_text(writer, &format!("[Result of tool call {}]\n{}", reply.call_id, format_reply_text(reply))),
                    }
                }
                Item::Opaque(block) => turns.select_role(role).value(&block),
                Item::Reasoning(..) | Item::Image(..) => continue,
            };
        }
        for media in trailing_media {
            media_writer.write_media(turns.select_role(role), media);
        }
        if let Some(cache_point) = cache_point
            && breakpoints.contains(&index)
            && turns.writer.position() > start
        {
            turns.writer.value(cache_point);
        }
    }
    turns.finish();
}

/// `media_writer` is `None` for a model whose results have no `status` and no media.
fn write_result<'w>(
    writer: &'w mut JsonWriter,
    reply: &ToolReply,
    call_id: &str,
    media_writer: Option<&mut MediaWriter>,
) -> &'w mut JsonWriter {
    let has_status = reply.is_error && media_writer.is_some();
    let text = if has_status { reply.text.as_str().into() } else { format_reply_text(reply) };
    writer.object(|writer| {
        writer.key("toolResult").object(|writer| {
            writer
                .field("toolUseId", call_id)
                .optional_field("status", has_status.then_some("error"))
                .key("content")
                .open(b'[');
            write_text(writer, if text.trim().is_empty() { "[No content.]" } else { &text });
            if let Some(media_writer) = media_writer {
                for media in list_media(reply) {
                    media_writer.write_media(writer, media);
                }
            }
            writer.close(b']')
        })
    })
}

fn write_text<'w>(writer: &'w mut JsonWriter, text: &str) -> &'w mut JsonWriter {
    writer.object(|writer| writer.field("text", text))
}

/// Numbers the documents, because their names must be unique and have a restricted character set.
#[derive(Default)]
struct MediaWriter {
    document_count: usize,
}

impl MediaWriter {
    fn write_media<'w>(
        &mut self,
        writer: &'w mut JsonWriter,
        media: Media<'_>,
    ) -> &'w mut JsonWriter {
        let name = (!media.is_image()).then(|| {
            self.document_count += 1;
            format!("document-{}", self.document_count)
        });
        writer.object(|writer| {
            writer.key(if media.is_image() { "image" } else { "document" }).object(|writer| {
                writer
                    .optional_field("name", name)
                    .field("format", &media.mime_type.rsplit('/').next());
                writer.key("source").object(|writer| writer.field("bytes", media.data))
            })
        })
    }
}
