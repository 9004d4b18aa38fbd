use mcp_tools::model::{ChatRole, ToolCall, ToolChoice};
use serde_json::{Value, json};

use crate::api::gemini::SKIP_SIGNATURE_VALIDATION;
use crate::call_ids::CallIds;
use crate::family::Family;
use crate::history::{Arguments, Item, Stored, decode_field};
use crate::request::{Media, RequestContext, format_reply_text, list_media, write_declaration};
use crate::writer::JsonWriter;

/// Fireworks ends a response after about 2,000 tokens unless `max_tokens` is set.
const FIREWORKS_MAX_TOKENS: u32 = 64_000;

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    // Other providers enforce a subset of JSON Schema, or cannot call tools at the same time.
    let is_format_native = matches!(cx.endpoint.prefix, "openai" | "");
    let mut writer = cx.start_body(build_settings(cx, is_format_native));
    cx.write_tools(&mut writer, &cx.request.tools, |writer, spec| {
        writer.field("type", "function").key("function").object(|writer| {
            write_declaration(writer, spec, "parameters")
                .optional_field("strict", spec.strict.then_some(true))
        })
    });
    writer.key("messages").open(b'[');
    if let Some(system) = cx.system_prompt(is_format_native) {
        write_text_message(&mut writer, "system", &system);
    }
    write_history(cx, &mut writer);
    writer.close(b']');
    writer
}

fn build_settings(cx: &RequestContext<'_>, is_format_native: bool) -> Value {
    let (endpoint, settings) = (cx.endpoint, &cx.request.settings);
    let is_mistral = endpoint.is_provider("mistral");
    let max_tokens_key = if endpoint.family.is_openai_reasoning_model() {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let is_claude = matches!(endpoint.family, Family::Claude(..));
    let format = cx.json_format().filter(|_| is_format_native);
    json!({
        "model": endpoint.model_name,
        "stream": cx.is_streaming,
        // Mistral rejects unknown fields, and always reports usage.
        "stream_options": (cx.is_streaming && !is_mistral).then(|| json!({"include_usage": true})),
        "reasoning_effort": cx.must_disable_reasoning().then_some("none"),
        "temperature": cx.temperature,
        "top_p": cx.top_p,
        max_tokens_key: settings.max_output_tokens.or((endpoint.prefix == "fireworks").then_some(FIREWORKS_MAX_TOKENS)),
        "stop": cx.stop_sequences(),
        (if is_mistral { "random_seed" } else { "seed" }): settings.seed.filter(|_| endpoint.uri.host() != Some("generativelanguage.googleapis.com")),
        "response_format": format.map(|format| json!({"type": "json_schema", "json_schema": format})),
        "tool_choice": match cx.tool_choice() {
            ToolChoice::Auto => Value::Null,
            ToolChoice::None => "none".into(),
            ToolChoice::Required if is_mistral => "any".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Tool(name) => json!({"type": "function", "function": {"name": name}}),
        },
        // The other vendors behind OpenRouter cache implicitly.
        "cache_control": (cx.model.is_caching_enabled && is_claude && endpoint.is_provider("open_router")).then(|| json!({"type": "ephemeral"})),
    })
}

enum UserPart<'a> {
    Text(&'a str),
    Media(Media<'a>),
    /// Introduces the media in the result of the call with this id.
    ResultLabel(std::borrow::Cow<'a, str>),
}

fn write_history(cx: &RequestContext<'_>, writer: &mut JsonWriter) {
    let mut call_ids = cx.create_call_ids();
    // A tool message holds only text, so its media follows in a user message, after all results.
    let mut user_parts = Vec::new();
    let mut is_after_result = false;
    let mut messages = cx.request.messages.iter().peekable();
    while let Some(message) = messages.next() {
        let items = cx.endpoint.origin.read_items(message);
        match message.role {
            ChatRole::System => write_text_message(writer, "system", &message.text()),
            ChatRole::Assistant => {
                is_after_result &= !write_assistant_message(cx, writer, items, &mut call_ids)
            }
            ChatRole::User | ChatRole::Tool => {
                for item in items {
                    match item {
                        Item::Text(text, _) if !text.is_empty() => {
                            user_parts.push(UserPart::Text(text))
                        }
                        Item::Image(image, _) => {
                            user_parts.push(UserPart::Media(Media::from_image(image)))
                        }
                        Item::Reply(reply) => {
                            let id = call_ids.map_reply(&reply.call_id);
                            writer.object(|writer| {
                                writer
                                    .field("role", "tool")
                                    .field("tool_call_id", &id)
                                    .field("content", &format_reply_text(reply))
                            });
                            is_after_result = true;
                            if list_media(reply).next().is_some() {
                                user_parts.push(UserPart::ResultLabel(id));
                                user_parts.extend(list_media(reply).map(UserPart::Media));
                            }
                        }
                        _ => {}
                    }
                }
            }
        }
        if !user_parts.is_empty() && messages.peek().is_none_or(|next| next.role != ChatRole::Tool)
        {
            // Mistral rejects a user message directly after a tool message.
            if std::mem::take(&mut is_after_result) && cx.endpoint.family == Family::Mistral {
                write_text_message(writer, "assistant", "I received the tool results.");
            }
            write_user_message(cx, writer, &std::mem::take(&mut user_parts));
        }
    }
}

fn write_text_message(writer: &mut JsonWriter, role: &str, text: &str) {
    writer.object(|writer| writer.field("role", role).field("content", text));
}

fn write_user_message(cx: &RequestContext<'_>, writer: &mut JsonWriter, parts: &[UserPart<'_>]) {
    if let [UserPart::Text(text)] = parts {
        return write_text_message(writer, "user", text);
    }
    writer.object(|writer| {
        writer.field("role", "user").key("content").array(parts, |writer, part| {
            writer.object(|writer| match part {
                UserPart::Text(text) => writer.field("type", "text").field("text", text),
                UserPart::ResultLabel(id) => writer
                    .field("type", "text")
                    .field("text", &format!("Content from tool call {id}:")),
                UserPart::Media(media)
                    if !media.is_image() && cx.endpoint.is_provider("mistral") =>
                {
                    writer.field("type", "document_url").field("document_url", &media.to_data_url())
                }
                UserPart::Media(media) => write_media(writer, *media),
            })
        })
    });
}

fn write_media<'w>(writer: &'w mut JsonWriter, media: Media<'_>) -> &'w mut JsonWriter {
    if media.is_image() {
        writer
            .field("type", "image_url")
            .key("image_url")
            .object(|writer| writer.field("url", &media.to_data_url()))
    } else if let Some(format) = get_audio_format(media.mime_type) {
        writer
            .field("type", "input_audio")
            .key("input_audio")
            .object(|writer| writer.field("format", format).field("data", media.data))
    } else {
        writer.field("type", "file").key("file").object(|writer| {
            writer.field("filename", media.file_name()).field("file_data", &media.to_data_url())
        })
    }
}

/// The `format` of an `input_audio` part, if the API accepts `mime_type`.
pub(crate) fn get_audio_format(mime_type: &str) -> Option<&'static str> {
    match mime_type {
        "audio/wav" | "audio/x-wav" | "audio/wave" => Some("wav"),
        "audio/mpeg" | "audio/mp3" => Some("mp3"),
        _ => None,
    }
}

/// Returns whether the message had content. Providers reject one without.
fn write_assistant_message<'a>(
    cx: &RequestContext<'_>,
    writer: &mut JsonWriter,
    items: Vec<Item<'a>>,
    call_ids: &mut CallIds<'a>,
) -> bool {
    // These providers reject a tool call without `reasoning_content`, even one from another
    // provider. DeepSeek rejects any assistant message without it.
    let is_deepseek = cx.endpoint.is_provider("deepseek");
    let requires_reasoning = is_deepseek
        || ["kimi", "moonshot", "mimo"].iter().any(|prefix| cx.endpoint.is_provider(prefix));
    let (mut text, mut reasoning, mut calls, mut extras) =
        (String::new(), None, Vec::new(), Vec::new());
    for item in items {
        match item {
            Item::Text(part, _) => text.push_str(part),
            Item::Reasoning(part, Stored::Fields(fields)) => {
                reasoning = decode_field(&fields, "key").map(|key| (key, part))
            }
            // `GenaiModel` stores reasoning with no origin.
            Item::Reasoning(part, Stored::Absent)
                if requires_reasoning || accepts_untagged_reasoning(cx) =>
            {
                reasoning = Some(("reasoning_content", part));
            }
            Item::Call(call, stored) => calls.push((call, stored)),
            Item::Opaque(fields) => extras.push(fields),
            _ => {}
        }
    }
    if text.is_empty() && calls.is_empty() {
        return false;
    }
    writer.open(b'{').field("role", "assistant");
    if cx.endpoint.is_provider("open_router")
        && extras.iter().all(|fields| fields.get("reasoning_details").is_none())
    {
        match cx.endpoint.family {
            // OpenRouter would forward the text as a block without a signature, which they reject.
            Family::Claude(..) | Family::Gemini(_) => reasoning = None,
            _ if reasoning.is_none() && cx.endpoint.model_name.starts_with("deepseek/") => {
                writer.field("reasoning_details", &[(); 0]);
            }
            _ => {}
        }
    }
    let needs_reasoning = is_deepseek || (requires_reasoning && !calls.is_empty());
    match reasoning.or(needs_reasoning.then_some(("reasoning_content", ""))) {
        Some(("content", reasoning)) => {
            let thinking =
                json!({"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]});
            let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
            writer
                .key("content")
                .array([thinking].iter().chain(&text), |writer, part| writer.value(part))
        }
        Some((key, reasoning)) => writer.field(key, reasoning).field("content", &text),
        None => writer.field("content", &Some(text).filter(|text| !text.is_empty())),
    };
    for fields in &extras {
        writer.fields(fields);
    }
    if !calls.is_empty() {
        writer.key("tool_calls").array(
            calls.into_iter().enumerate(),
            |writer, (index, (call, stored))| {
                let mut fields = stored.into_fields();
                // Gemini 3 requires a signature on the first call of a step.
                let needs_signature = index == 0
                    && cx.endpoint.family.is_gemini_3_or_later()
                    && cx.endpoint.prefix.is_empty()
                    && extras.is_empty();
                let placeholder = (needs_signature && fields.is_empty())
                    .then(|| json!({"google": {"thought_signature": SKIP_SIGNATURE_VALIDATION}}));
                let function_fields = fields
                    .remove("function")
                    .and_then(|raw| serde_json::from_str(raw.get()).ok())
                    .unwrap_or_default();
                writer.object(|writer| {
                    writer
                        .field("id", &call_ids.map_call(&call.id))
                        .field("type", "function")
                        .key("function");
                    writer.object(|writer| write_function(writer, call).fields(&function_fields));
                    writer.fields(&fields).optional_field("extra_content", placeholder)
                })
            },
        );
    }
    writer.close(b'}');
    true
}

fn accepts_untagged_reasoning(cx: &RequestContext<'_>) -> bool {
    cx.endpoint.family == Family::Other
        && !matches!(cx.endpoint.prefix, "groq" | "cohere" | "mistral")
}

fn write_function<'w>(writer: &'w mut JsonWriter, call: &ToolCall) -> &'w mut JsonWriter {
    writer
        .field("name", &call.name)
        .field("arguments", &Arguments::parse(&call.arguments).to_text())
}
