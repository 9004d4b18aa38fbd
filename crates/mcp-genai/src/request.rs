//! Converts a `ModelRequest` to a genai request.

use genai::ModelIden;
use genai::adapter::AdapterKind;
use genai::chat::{self, ChatOptions, ChatResponseFormat, ContentPart, JsonSpec, MessageContent};
use mcp_core::Json;
use mcp_tools::model::{
    ChatMessage, ChatPart, ChatRole, Image, ModelError, ModelRequest, ProviderState,
    ResponseFormat, ToolCall, ToolChoice, ToolReply, ToolSpec,
};
use serde_json::{Value, json};

use crate::dialect::{self, Dialect, escape_tool_name};
use crate::{gemini, openai_responses};

pub(crate) struct EncodedRequest {
    pub request: chat::ChatRequest,
    pub options: ChatOptions,
}

pub(crate) fn encode(
    model: &ModelIden,
    request: &ModelRequest,
    options: ChatOptions,
) -> Result<EncodedRequest, ModelError> {
    let dialect = Dialect::detect(model);
    let mut encoded = EncodedRequest { request: chat::ChatRequest::default(), options };
    encoded.request.system = request.system.clone();
    for message in &request.messages {
        match dialect {
            Dialect::OpenAiResponses => {}
            Dialect::Gemini if message.role != ChatRole::System => {}
            _ => encoded.push_message(model, message),
        }
    }
    if dialect == Dialect::Gemini {
        encoded.set_body_field("contents", gemini::encode_contents(model, &request.messages));
    } else if dialect == Dialect::OpenAiResponses {
        encoded.set_body_field("input", openai_responses::encode_input(model, &request.messages));
        if dialect::detect_family(model).is_openai_reasoning_model()
            && encoded.get_body_field("include").is_none()
        {
            encoded.set_body_field("include", json!(["reasoning.encrypted_content"]));
        }
    }
    // Providers reject an empty tool list, and a tool choice without tools.
    if !request.tools.is_empty() {
        encoded.request.tools =
            Some(request.tools.iter().map(|spec| encode_tool(dialect, spec)).collect());
        encoded.options.tool_choice = encode_tool_choice(&request.tool_choice);
    }
    encoded.set_settings(model, &request.settings)?;
    encoded.set_response_format(model, request);
    encoded.set_capture_options(model);
    encoded.set_thinking_binding(model);
    Ok(encoded)
}

impl EncodedRequest {
    fn push_message(&mut self, model: &ModelIden, message: &ChatMessage) {
        let dialect = Dialect::detect(model);
        let mut parts = Vec::with_capacity(message.parts.len());
        let mut attachments = Vec::new();
        for part in &message.parts {
            match part {
                ChatPart::Text(text) if !text.is_empty() => {
                    parts.push(ContentPart::Text(text.clone()))
                }
                ChatPart::Image(image) => parts.push(encode_image(image)),
                ChatPart::Reasoning(reasoning) => {
                    let signature = dialect::untag_signature(model, reasoning.signature.as_deref());
                    parts.extend(
                        signature
                            .map(|signature| ContentPart::ThoughtSignature(signature.to_owned())),
                    );
                    if signature.is_some() || accepts_unsigned_reasoning(model) {
                        parts.push(ContentPart::ReasoningContent(reasoning.text.clone()));
                    }
                }
                ChatPart::ToolCall(call) => parts.push(ContentPart::ToolCall(chat::ToolCall {
                    call_id: dialect::encode_call_id(model, &call.id).into(),
                    fn_name: escape_tool_name(&call.name).into_owned(),
                    fn_arguments: encode_arguments(call),
                    thought_signatures: dialect::untag_signature(model, call.signature.as_deref())
                        .map(|s| vec![s.to_owned()]),
                })),
                ChatPart::ToolReply(reply) if dialect == Dialect::Anthropic => {
                    parts.push(encode_anthropic_result(model, reply))
                }
                ChatPart::ToolReply(reply) => {
                    parts.push(encode_text_result(model, reply));
                    let files = reply.attachments.iter().map(|file| {
                        let name = file.name.clone().unwrap_or_else(|| "document.pdf".into());
                        ContentPart::from_binary_base64(&file.mime_type, &*file.data, Some(name))
                    });
                    let media: Vec<_> =
                        reply.images.iter().map(encode_image).chain(files).collect();
                    if !media.is_empty() {
                        let id = dialect::encode_call_id(model, &reply.call_id);
                        attachments.push(ContentPart::Text(format!("Files from tool call {id}:")));
                        attachments.extend(media);
                    }
                }
                ChatPart::ProviderState(state) => parts.extend(decode_state(model, state)),
                _ => {}
            }
        }
        let role = match message.role {
            ChatRole::System => chat::ChatRole::System,
            ChatRole::User => chat::ChatRole::User,
            ChatRole::Assistant => chat::ChatRole::Assistant,
            // Bedrock's Converse API requires alternating roles, so results and their images share
            // one message.
            ChatRole::Tool if dialect == Dialect::Bedrock => {
                parts.append(&mut attachments);
                chat::ChatRole::User
            }
            ChatRole::Tool => chat::ChatRole::Tool,
        };
        // genai keeps only the last result of an Ollama message, and moves the thinking blocks of
        // an Anthropic message to its start. That API joins consecutive messages of one role.
        let starts_message = |previous: &ContentPart, part: &ContentPart| match dialect {
            Dialect::Ollama => part.is_tool_response(),
            Dialect::Anthropic => is_thinking_part(part) && !is_thinking_part(previous),
            _ => false,
        };
        let mut groups: Vec<Vec<ContentPart>> = Vec::new();
        for part in parts {
            match groups.last_mut() {
                Some(group) if !group.last().is_some_and(|last| starts_message(last, &part)) => {
                    group.push(part)
                }
                _ => groups.push(vec![part]),
            }
        }
        let messages = groups.into_iter().map(|parts| (role.clone(), parts));
        // If the API supports only text results, their files follow in a user message.
        let attachments = (!attachments.is_empty()).then_some((chat::ChatRole::User, attachments));
        for (role, parts) in messages.chain(attachments) {
            self.request
                .messages
                .push(chat::ChatMessage::new(role, MessageContent::from_parts(parts)));
        }
    }

    fn set_response_format(&mut self, model: &ModelIden, request: &ModelRequest) {
        let ResponseFormat::Json { name, schema, strict } = &request.response_format else {
            return;
        };
        // genai would forbid additional properties and require every property, so set OpenAI's
        // field directly.
        let mut format = json!({"name": name, "schema": to_value(schema), "strict": strict});
        match Dialect::detect(model) {
            Dialect::OpenAiChat => {
                self.set_body_field(
                    "response_format",
                    json!({"type": "json_schema", "json_schema": format}),
                );
            }
            Dialect::OpenAiResponses => {
                format["type"] = "json_schema".into();
                self.set_body_field("text", json!({"format": format}));
            }
            Dialect::Gemini
                if request.tools.is_empty()
                    || dialect::detect_family(model).is_gemini_3_or_later() =>
            {
                self.options.response_format =
                    Some(ChatResponseFormat::JsonSpec(JsonSpec::new(name, to_value(schema))));
            }
            // Other APIs enforce JSON Schema partially or not at all, or cannot combine it with
            // tool calls.
            _ => self.request.system = request.system_with_format(),
        }
    }

    fn set_capture_options(&mut self, model: &ModelIden) {
        let options = &mut self.options;
        options.capture_content = Some(true);
        options.capture_tool_calls = Some(true);
        options.capture_usage.get_or_insert(true);
        // The raw body has what genai drops, and the turns that it rejects for malformed arguments.
        options.capture_raw_body = Some(true);
        // Anthropic requires its reasoning in later requests. For these three APIs the option also
        // requests summaries, which a non-reasoning model rejects.
        let requests_summaries =
            matches!(Dialect::detect(model), Dialect::OpenAiResponses | Dialect::Gemini)
                || model.adapter_kind == AdapterKind::GeminiIx;
        options.capture_reasoning_content.get_or_insert(!requests_summaries);
    }

    pub fn get_body_field(&self, field: &str) -> Option<&Value> {
        self.options.extra_body.as_ref()?.get(field)
    }

    /// Replaces the top-level `field` of the request body that genai builds.
    pub fn set_body_field(&mut self, field: &str, value: Value) {
        if let Value::Object(body) = self.options.extra_body.get_or_insert_with(|| json!({})) {
            body.insert(field.to_owned(), value);
        }
    }
}

/// Decodes `state`, if the provider of `model` issued it.
pub(crate) fn decode_state(model: &ModelIden, state: &ProviderState) -> Option<ContentPart> {
    let data = (state.format == dialect::format_provider_tag(model)).then_some(&state.data)?;
    let mut json: Value = serde_json::from_str(data).ok()?;
    // genai cannot deserialize the `model_iden` that it serializes in a custom part.
    match json.pointer_mut("/Custom/data") {
        Some(data) => Some(ContentPart::from_custom(data.take(), None)),
        None => serde_json::from_value(json).ok(),
    }
}

fn is_thinking_part(part: &ContentPart) -> bool {
    match part {
        ContentPart::ThoughtSignature(_) | ContentPart::ReasoningContent(_) => true,
        ContentPart::Custom(custom) => custom.typ() == Some("redacted_thinking"),
        _ => false,
    }
}

/// DeepSeek and Kimi require unsigned reasoning in later requests; Anthropic and Groq reject it.
fn accepts_unsigned_reasoning(model: &ModelIden) -> bool {
    matches!(Dialect::detect(model), Dialect::OpenAiChat | Dialect::Other)
        && model.adapter_kind != AdapterKind::Groq
}

/// Encodes the arguments of `call` as an object, because providers reject any other type in the
/// history.
pub(crate) fn encode_arguments(call: &ToolCall) -> Value {
    match serde_json::from_str(&call.arguments) {
        Ok(object @ Value::Object(_)) => object,
        _ if call.arguments.trim().is_empty() => json!({}),
        _ => json!({"INVALID_JSON": call.arguments}),
    }
}

fn to_value(json: &Json) -> Value {
    json.decode().unwrap_or_default()
}

fn encode_image(image: &Image) -> ContentPart {
    ContentPart::from_binary_base64(&image.mime_type, image.data.as_str(), None)
}

/// Builds the whole `tool_result` block, because genai's result type has no error flag and no
/// images.
fn encode_anthropic_result(model: &ModelIden, reply: &ToolReply) -> ContentPart {
    let text = (!reply.text.trim().is_empty()).then(|| json!({"type": "text", "text": reply.text}));
    let encode_media = |block_type: &str, mime_type: &str, data: &str| json!({"type": block_type, "source": {"type": "base64", "media_type": mime_type, "data": data}});
    let images =
        reply.images.iter().map(|image| encode_media("image", &image.mime_type, &image.data));
    let files =
        reply.attachments.iter().map(|file| encode_media("document", &file.mime_type, &file.data));
    let content: Vec<_> = text.into_iter().chain(images).chain(files).collect();
    let id = dialect::encode_call_id(model, &reply.call_id);
    let block = json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": reply.is_error});
    ContentPart::from_custom(block, None)
}

pub(crate) fn format_result_text(reply: &ToolReply) -> String {
    match reply.flagged_text() {
        text if text.is_empty() && !reply.images.is_empty() => {
            "The result is the images that follow.".into()
        }
        text => text,
    }
}

fn encode_text_result(model: &ModelIden, reply: &ToolReply) -> ContentPart {
    ContentPart::ToolResponse(
        chat::ToolResponse::new(
            dialect::encode_call_id(model, &reply.call_id),
            format_result_text(reply),
        )
        .with_fn_name(escape_tool_name(&reply.name)),
    )
}

fn encode_tool(dialect: Dialect, spec: &ToolSpec) -> chat::Tool {
    let mut tool = chat::Tool::new(escape_tool_name(&spec.name).into_owned())
        .with_schema(to_value(&spec.schema));
    tool.description = spec.description.as_deref().map(str::to_owned);
    if !matches!(dialect, Dialect::Anthropic | Dialect::Bedrock) {
        // If unset, `description` is sent as null, and `strict` lets the Responses API make
        // optional properties required. Bedrock behind a proxy rejects an empty description.
        tool.description.get_or_insert_with(|| spec.name.to_string());
        tool.strict = Some(spec.strict);
    }
    tool
}

fn encode_tool_choice(choice: &ToolChoice) -> Option<chat::ToolChoice> {
    match choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some(chat::ToolChoice::None),
        ToolChoice::Required => Some(chat::ToolChoice::Required),
        ToolChoice::Tool(name) => {
            Some(chat::ToolChoice::Tool { name: escape_tool_name(name).into_owned() })
        }
    }
}
