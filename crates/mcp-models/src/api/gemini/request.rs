use std::borrow::Cow;
use std::collections::HashSet;

use mcp_tools::model::{ChatRole, LanguageModel, ToolChoice, ToolReply};
use mcp_tools::provider::Provider;
use serde_json::json;

use crate::history::{Arguments, Item, Stored};
use crate::request::{Media, RequestContext, list_media, omit_nulls, write_declaration};
use crate::writer::{JsonWriter, TurnWriter};

/// Google's placeholder signature for a call that another model made. Gemini 3 rejects a step whose
/// first call has no signature.
pub(crate) const SKIP_SIGNATURE_VALIDATION: &str = "skip_thought_signature_validator";

pub(crate) fn accepts_audio(mime_type: &str) -> bool {
    matches!(
        mime_type.strip_prefix("audio/"),
        Some("wav" | "mp3" | "mpeg" | "aiff" | "aac" | "ogg" | "flac")
    )
}

pub(crate) fn encode_request(cx: &RequestContext<'_>) -> JsonWriter {
    let (request, settings) = (cx.request, &cx.request.settings);
    let is_gemini_3 = cx.endpoint.family.is_gemini_3_or_later();
    // A response schema cannot be combined with a forced call, nor before Gemini 3 with any tool.
    let is_format_native = request.tools.is_empty()
        || (is_gemini_3 && matches!(cx.tool_choice(), ToolChoice::Auto | ToolChoice::None));
    let mixes_tools = is_gemini_3 && !request.tools.is_empty() && !cx.extra_tools().is_empty();
    let format = cx.json_format().filter(|_| is_format_native);
    let calling_config = match cx.tool_choice() {
        ToolChoice::Auto => mixes_tools.then(|| json!({"mode": "VALIDATED"})),
        ToolChoice::None => Some(json!({"mode": "NONE"})),
        ToolChoice::Required => Some(json!({"mode": "ANY"})),
        ToolChoice::Tool(name) => Some(json!({"mode": "ANY", "allowedFunctionNames": [name]})),
    };
    let mut writer = cx.start_body(json!({
        "generationConfig": omit_nulls(json!({
            "temperature": cx.temperature,
            "topP": cx.top_p,
            "maxOutputTokens": settings.max_output_tokens,
            "stopSequences": cx.stop_sequences(),
            // The field is a signed 32-bit integer.
            "seed": settings.seed.map(|seed| seed % (1 << 31)),
            "responseMimeType": format.as_ref().map(|_| "application/json"),
            "responseJsonSchema": format.as_ref().map(|format| &format["schema"]),
        })),
        "toolConfig": omit_nulls(json!({
            "functionCallingConfig": calling_config,
            // The Gemini API requires this for functions together with its own tools.
            "includeServerSideToolInvocations": (mixes_tools && cx.endpoint.prefix != "vertex").then_some(true),
        })),
    }));
    let is_open_api = cx.model.provider() == Provider::GeminiOpenApi;
    // One entry of `tools` declares all functions.
    cx.write_tools(&mut writer, request.tools.first(), |writer, _| {
        writer.key("functionDeclarations").array(&request.tools, |writer, spec| {
            writer.object(|writer| match is_open_api {
                false => write_declaration(writer, spec, "parametersJsonSchema"),
                // This form rejects an object with no properties.
                true if spec
                    .schema
                    .get::<mcp_core::Object>("properties")
                    .is_none_or(|properties| properties.is_empty()) =>
                {
                    writer
                        .field("name", &*spec.name)
                        .optional_field("description", spec.description.as_deref())
                }
                true => write_declaration(writer, spec, "parameters"),
            })
        })
    });
    let mut system_texts = cx.collect_system_texts(is_format_native);
    // Gemma rejects `systemInstruction`.
    if !system_texts.is_empty() && !cx.endpoint.model_name.contains("gemma-") {
        writer.key("systemInstruction").object(|writer| {
            writer.key("parts").array(system_texts.drain(..), |writer, text| {
                writer.object(|writer| writer.field("text", &text))
            })
        });
    }
    write_history(cx, writer.key("contents"), &system_texts);
    writer
}

/// `leading_texts` start the first user message.
fn write_history(cx: &RequestContext<'_>, writer: &mut JsonWriter, leading_texts: &[Cow<'_, str>]) {
    let is_gemini_3 = cx.endpoint.family.is_gemini_3_or_later();
    // A call has an id only if the API issued one, because an endpoint that issues none rejects it.
    let (mut call_ids, mut issued_ids) = (cx.create_call_ids(), HashSet::new());
    let mut turns = TurnWriter::new(writer, "parts");
    for text in leading_texts {
        turns.select_role("user").object(|writer| writer.field("text", &format!("{text}\n\n")));
    }
    for message in &cx.request.messages {
        let role = match message.role {
            ChatRole::System => continue,
            ChatRole::Assistant => "model",
            ChatRole::User | ChatRole::Tool => "user",
        };
        let mut placeholder = is_gemini_3.then_some(SKIP_SIGNATURE_VALIDATION);
        let mut trailing_media = Vec::new();
        for item in cx.endpoint.origin.read_items(message) {
            match item {
                Item::Text("", Stored::Absent) => continue,
                Item::Text(text, stored) | Item::Reasoning(text, stored @ Stored::Fields(_)) => {
                    turns
                        .select_role(role)
                        .object(|writer| write_stored(writer.field("text", text), stored))
                }
                Item::Image(image, stored) => turns.select_role(role).object(|writer| {
                    write_stored(write_inline_data(writer, Media::from_image(image)), stored)
                }),
                Item::Call(call, mut stored) => {
                    let (has_id, is_signed) = match &mut stored {
                        Stored::Fields(fields) => (
                            fields.remove("id").is_some(),
                            fields.get("thoughtSignature").is_some(),
                        ),
                        stored => (false, matches!(stored, Stored::Signature(_))),
                    };
                    let id = has_id.then(|| call_ids.map_call(&call.id));
                    match has_id {
                        true => issued_ids.insert(&call.id),
                        false => issued_ids.remove(&call.id),
                    };
                    turns.select_role(role).object(|writer| {
                        writer.key("functionCall").object(|writer| {
                            writer
                                .optional_field("id", id)
                                .field("name", &call.name)
                                .field("args", &Arguments::parse(&call.arguments))
                        });
                        write_stored(writer, stored).optional_field(
                            "thoughtSignature",
                            placeholder.take().filter(|_| !is_signed),
                        )
                    })
                }
                Item::Reply(reply) => {
                    // Gemini 3 accepts images and documents inside a function response.
                    let (nested, trailing): (Vec<_>, Vec<_>) = list_media(reply)
                        .partition(|media| is_gemini_3 && !accepts_audio(media.mime_type));
                    trailing_media.extend(trailing);
                    write_function_response(
                        turns.select_role(role),
                        reply,
                        issued_ids
                            .contains(&reply.call_id)
                            .then(|| call_ids.map_reply(&reply.call_id)),
                        nested,
                    )
                }
                Item::Opaque(part) => turns.select_role(role).value(&part),
                Item::Reasoning(..) => continue,
            };
        }
        for media in trailing_media {
            turns.select_role(role).object(|writer| write_inline_data(writer, media));
        }
    }
    turns.finish();
}

fn write_function_response<'w>(
    writer: &'w mut JsonWriter,
    reply: &ToolReply,
    id: Option<Cow<'_, str>>,
    media: Vec<Media<'_>>,
) -> &'w mut JsonWriter {
    writer.object(|writer| {
        writer.key("functionResponse").object(|writer| {
            writer.optional_field("id", id).field("name", &reply.name).key("response");
            writer.object(|writer| {
                writer.field(if reply.is_error { "error" } else { "output" }, &reply.text)
            });
            if media.is_empty() {
                return writer;
            }
            writer.key("parts").array(media, |writer, media| {
                writer.object(|writer| write_inline_data(writer, media))
            })
        })
    })
}

fn write_stored<'w>(writer: &'w mut JsonWriter, stored: Stored<'_>) -> &'w mut JsonWriter {
    match stored {
        Stored::Signature(signature) => writer.field("thoughtSignature", signature),
        stored => writer.fields(&stored.into_fields()),
    }
}

fn write_inline_data<'w>(writer: &'w mut JsonWriter, media: Media<'_>) -> &'w mut JsonWriter {
    writer
        .key("inlineData")
        .object(|writer| writer.field("mimeType", media.mime_type).field("data", media.data))
}
