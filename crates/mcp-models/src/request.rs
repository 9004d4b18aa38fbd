//! The parts of request encoding that all APIs share: settings, system text and cache breakpoints.

use std::borrow::Cow;
use std::fmt::Display;

use mcp_tools::model::{
    ChatPart, ChatRole, ModelError, ModelRequest, ResponseFormat, ToolChoice, ToolReply, ToolSpec,
};
use serde_json::{Map, Value, json};

use crate::Model;
use crate::api::Api;
use crate::call_ids::CallIds;
use crate::endpoint::{Endpoint, build_config_error};
use crate::family::Family;
use crate::history::Item;
use crate::writer::{Formatted, JsonWriter};

/// The fields that hold the conversation or select the response framing.
const RESERVED_FIELDS: &[&str] =
    &["messages", "input", "contents", "system", "systemInstruction", "toolConfig", "stream"];

/// The arrays that `extra_body` extends, because replay depends on their default entries.
const EXTENDED_ARRAYS: &[&str] = &["include", "anthropic_beta"];

pub(crate) struct RequestContext<'a> {
    pub model: &'a Model,
    pub endpoint: &'a Endpoint,
    pub request: &'a ModelRequest,
    pub is_streaming: bool,
    /// The request's `temperature`, unless the model rejects it.
    pub temperature: Option<f64>,
    /// The request's `top_p`, unless the model rejects it.
    pub top_p: Option<f64>,
}

impl<'a> RequestContext<'a> {
    pub fn new(
        model: &'a Model,
        request: &'a ModelRequest,
        is_streaming: bool,
    ) -> Result<Self, ModelError> {
        let (temperature, top_p) = (request.settings.temperature, request.settings.top_p);
        let mut cx =
            Self { model, endpoint: &model.endpoint, request, is_streaming, temperature, top_p };
        if cx.rejects_sampling() {
            (cx.temperature, cx.top_p) = (None, None);
        } else if temperature.is_some() && cx.endpoint.family.is_claude_since((4, 1)) {
            // These models accept only one of the two.
            cx.top_p = None;
        }
        cx.validate()?;
        Ok(cx)
    }

    /// The `type` of Claude's `thinking` setting in `extra_body`.
    fn thinking_type(&self) -> Option<&'a str> {
        let extra = &self.model.extra_body;
        extra.get("additionalModelRequestFields").unwrap_or(extra)["thinking"]["type"].as_str()
    }

    fn rejects_sampling(&self) -> bool {
        let (Endpoint { family, model_name, .. }, extra) = (self.endpoint, &self.model.extra_body);
        match family {
            Family::Claude(..) => {
                family.is_claude_since((4, 7))
                    || matches!(self.thinking_type(), Some("enabled" | "adaptive"))
            }
            _ if family.is_openai_reasoning_model() => {
                !model_name.contains("gpt-5-chat")
                    && extra["reasoning"]["effort"] != "none"
                    && extra["reasoning_effort"] != "none"
                    && !self.must_disable_reasoning()
            }
            _ => model_name.contains("-search-preview") || model_name.contains("amazon.ergo"),
        }
    }

    fn rejects_stop_sequences(&self) -> bool {
        let Endpoint { api, family, model_name, .. } = self.endpoint;
        *api == Api::Responses
            || family.is_openai_reasoning_model()
            || (*api == Api::Bedrock
                && ["openai.", "amazon.ergo"].iter().any(|name| model_name.contains(name)))
    }

    /// From GPT-5.4, OpenAI's Chat Completions accepts tools only with the reasoning effort `none`.
    pub fn must_disable_reasoning(&self) -> bool {
        self.endpoint.api == Api::Chat
            && matches!(self.endpoint.family, Family::Gpt(version) if version >= (5, 4))
            && !self.request.tools.is_empty()
            && self.model.extra_body.get("reasoning_effort").is_none()
            && self.endpoint.is_provider("openai")
    }

    /// The request's `max_output_tokens`. For Claude, its default and maximum are the model's limit.
    pub fn max_output_tokens(&self) -> Option<u32> {
        let (family, count) = (self.endpoint.family, self.request.settings.max_output_tokens);
        match family {
            Family::Claude(..) => Some(count.unwrap_or(u32::MAX).min(family.max_output_tokens())),
            _ => count,
        }
    }

    /// The items of the message at `index`, for Messages and Converse. They reject trailing
    /// whitespace in an assistant message that ends the history, such as a paused turn.
    pub fn read_turn_items(&self, index: usize) -> Vec<Item<'a>> {
        let messages = &self.request.messages;
        let mut items = self.endpoint.origin.read_complete_items(&messages[index]);
        if index + 1 == messages.len()
            && messages[index].role == ChatRole::Assistant
            && let Some(Item::Text(text, _)) = items.last_mut()
        {
            *text = text.trim_end();
        }
        items
    }

    fn validate(&self) -> Result<(), ModelError> {
        let Endpoint { api, family, label, model_name, .. } = self.endpoint;
        let reject = |reason: &dyn Display| Err(build_config_error(format!("{label}: {reason}")));
        let max_temperature = match (family, api) {
            (Family::Claude(..), Api::Anthropic) | (_, Api::Bedrock) => 1.0,
            (Family::Gpt(_) | Family::OSeries | Family::Gemini(_), _) => 2.0,
            _ => f64::from(u16::MAX),
        };
        for (name, value, maximum) in
            [("temperature", self.temperature, max_temperature), ("top_p", self.top_p, 1.0)]
        {
            if let Some(value) = value.filter(|value| !(0.0..=maximum).contains(value)) {
                return reject(&format_args!("`{name}` is {value}; expected 0 to {maximum}"));
            }
        }
        if !self.request.settings.stop_sequences.is_empty() && self.rejects_stop_sequences() {
            return reject(&"the model does not support `stop_sequences`; remove the setting");
        }
        let always_reasons = model_name.contains("-astra")
            || (model_name.contains("-sol")
                && matches!(family, Family::Gpt(version) if *version >= (6, 1)));
        if always_reasons && self.must_disable_reasoning() {
            return reject(&format_args!(
                "Chat Completions does not support tools for this model; use `openai_resp::{model_name}`"
            ));
        }
        let has_thinking_budget =
            matches!(family, Family::Claude(..)) && self.thinking_type() == Some("enabled");
        if (family.rejects_forced_tool_choice() || has_thinking_budget)
            && matches!(self.tool_choice(), ToolChoice::Required | ToolChoice::Tool(_))
        {
            return reject(
                &"the model does not support a forced `tool_choice`; use `ToolChoice::Auto`, and name the tool in the prompt",
            );
        }
        match &self.model.extra_body {
            Value::Null => Ok(()),
            Value::Object(fields) => {
                match RESERVED_FIELDS.iter().find(|key| fields.contains_key(**key)) {
                    Some(key) => reject(&format_args!("`extra_body` cannot set the field `{key}`")),
                    None if fields.get("tools").is_some_and(|tools| !tools.is_array()) => {
                        reject(&"`tools` in `extra_body` must be an array")
                    }
                    None => Ok(()),
                }
            }
            _ => reject(&"`extra_body` must be a JSON object"),
        }
    }

    /// The request's tool choice. Providers reject any other than `Auto` if there are no tools.
    pub fn tool_choice(&self) -> &'a ToolChoice {
        if self.request.tools.is_empty() { &ToolChoice::Auto } else { &self.request.tool_choice }
    }

    pub fn stop_sequences(&self) -> Option<&'a [String]> {
        Some(&*self.request.settings.stop_sequences).filter(|sequences| !sequences.is_empty())
    }

    pub fn create_call_ids(&self) -> CallIds<'a> {
        CallIds::new(self.endpoint.api, self.endpoint.family)
    }

    /// The `name`, `schema` and `strict` of a JSON response format.
    pub fn json_format(&self) -> Option<Value> {
        let ResponseFormat::Json { name, schema, strict } = &self.request.response_format else {
            return None;
        };
        Some(json!({"name": name, "schema": schema, "strict": strict}))
    }

    /// The system prompt. It includes the response format unless `is_format_native`.
    pub fn system_prompt(&self, is_format_native: bool) -> Option<Cow<'a, str>> {
        let prompt = match self.request.response_format {
            ResponseFormat::Json { .. } if !is_format_native => {
                self.request.system_with_format().map(Cow::from)
            }
            _ => self.request.system.as_deref().map(Cow::from),
        };
        prompt.filter(|text| !text.trim().is_empty())
    }

    /// The system prompt and the system messages, for an API that has no system role.
    pub fn collect_system_texts(&self, is_format_native: bool) -> Vec<Cow<'a, str>> {
        let messages =
            self.request.messages.iter().filter(|message| message.role == ChatRole::System);
        let texts = messages.flat_map(|message| &message.parts).filter_map(ChatPart::as_text);
        let texts = texts.filter(|text| !text.trim().is_empty()).map(Cow::from);
        self.system_prompt(is_format_native).into_iter().chain(texts).collect()
    }

    /// The indexes of the messages that end in a cache breakpoint: the last input of this request,
    /// and that of the previous one. The provider looks back only 20 blocks from a breakpoint, which
    /// one step with parallel calls can exceed.
    pub fn find_cache_breakpoints(&self) -> Vec<usize> {
        let messages = &self.request.messages;
        let is_input =
            |index: &usize| matches!(messages[*index].role, ChatRole::User | ChatRole::Tool);
        let ends_turn = |index: &usize| {
            let mut later =
                messages[index + 1..].iter().filter(|message| message.role != ChatRole::System);
            later.next().is_none_or(|message| message.role == ChatRole::Assistant)
        };
        let count = if self.model.is_caching_enabled { 2 } else { 0 };
        (0..messages.len()).rev().filter(is_input).filter(ends_turn).take(count).collect()
    }

    /// Opens the body, and writes the non-null fields of `settings`, merged with `extra_body`.
    pub fn start_body(&self, settings: Value) -> JsonWriter {
        let mut settings = omit_nulls(settings);
        if !self.model.extra_body.is_null() {
            apply_merge_patch(&mut settings, &self.model.extra_body);
        }
        let mut writer = JsonWriter::with_capacity(self.estimate_body_size());
        writer.open(b'{');
        for (key, value) in
            settings.as_object().into_iter().flatten().filter(|(key, _)| *key != "tools")
        {
            writer.field(key, value);
        }
        writer
    }

    /// The entries of `tools` in `extra_body`.
    pub fn extra_tools(&self) -> &'a [Value] {
        self.model.extra_body["tools"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Writes `tools`, with one object for each of `specs`. Providers reject an empty array.
    pub fn write_tools(
        &self,
        writer: &mut JsonWriter,
        specs: impl IntoIterator<Item = &'a ToolSpec>,
        write_fields: impl for<'w> Fn(&'w mut JsonWriter, &ToolSpec) -> &'w mut JsonWriter,
    ) {
        let mut specs = specs.into_iter().peekable();
        if specs.peek().is_some() || !self.extra_tools().is_empty() {
            writer.key("tools").open(b'[');
            for tool in self.extra_tools() {
                writer.value(tool);
            }
            for spec in specs {
                writer.object(|writer| write_fields(writer, spec));
            }
            writer.close(b']');
        }
    }

    /// An estimate that is large enough for most bodies to need a single allocation.
    fn estimate_body_size(&self) -> usize {
        const BLOCK_OVERHEAD: usize = 128;
        let measure_option = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let measure_part = |part: &ChatPart| match part {
            ChatPart::Text(text) => text.len(),
            ChatPart::Image(image) => image.data.len(),
            ChatPart::Reasoning(reasoning) => {
                reasoning.text.len() + measure_option(&reasoning.signature)
            }
            ChatPart::ToolCall(call) => call.arguments.len() + measure_option(&call.signature),
            ChatPart::ToolReply(reply) => {
                reply.text.len() + list_media(reply).map(|media| media.data.len()).sum::<usize>()
            }
            ChatPart::ProviderState(state) => state.data.len(),
            _ => 0,
        };
        let parts =
            self.request.messages.iter().flat_map(|message| &message.parts).map(measure_part);
        let tools = self.request.tools.iter().map(|spec| {
            spec.schema.as_str().len() + spec.description.as_deref().map_or(0, str::len)
        });
        let size: usize = parts
            .chain(tools)
            .chain([measure_option(&self.request.system)])
            .map(|size| size + BLOCK_OVERHEAD)
            .sum();
        size + size / 8 + 4 * BLOCK_OVERHEAD
    }
}

/// Removes the null fields of `object`, and returns null if no field remains.
pub(crate) fn omit_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
        if fields.is_empty() {
            return Value::Null;
        }
    }
    object
}

/// Applies a JSON merge patch (RFC 7396), except that it appends to [`EXTENDED_ARRAYS`].
fn apply_merge_patch(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return target.clone_from(patch) };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    for (key, value) in patch {
        match (value, fields.get_mut(key)) {
            (Value::Null, _) => drop(fields.remove(key)),
            (Value::Array(entries), Some(Value::Array(defaults)))
                if EXTENDED_ARRAYS.contains(&&**key) =>
            {
                defaults.retain(|entry| !entries.contains(entry));
                defaults.extend_from_slice(entries);
            }
            _ => apply_merge_patch(fields.entry(key).or_insert(Value::Null), value),
        }
    }
    *target = fields.into();
}

/// Writes a tool's name, description and schema.
pub(crate) fn write_declaration<'w>(
    writer: &'w mut JsonWriter,
    spec: &ToolSpec,
    schema_key: &str,
) -> &'w mut JsonWriter {
    writer
        .field("name", &*spec.name)
        .optional_field("description", spec.description.as_deref())
        .field(schema_key, &spec.schema)
}

/// The text of `reply` for an API that has no error flag.
pub(crate) fn format_reply_text(reply: &ToolReply) -> Cow<'_, str> {
    match &*reply.text {
        _ if reply.is_error => reply.flagged_text().into(),
        "" if list_media(reply).next().is_some() => "The result is the attached content.".into(),
        text => text.into(),
    }
}

/// An image, a document or audio.
#[derive(Clone, Copy)]
pub(crate) struct Media<'a> {
    pub mime_type: &'a str,
    /// The bytes, in Base64.
    pub data: &'a str,
    pub name: Option<&'a str>,
}

impl<'a> Media<'a> {
    pub fn from_image(image: &'a mcp_tools::model::Image) -> Self {
        Self { mime_type: &image.mime_type, data: &image.data, name: None }
    }

    pub fn is_image(self) -> bool {
        self.mime_type.starts_with("image/")
    }

    pub fn file_name(self) -> &'a str {
        self.name.unwrap_or("document.pdf")
    }

    pub fn to_data_url(self) -> Formatted<impl Display> {
        Formatted(std::fmt::from_fn(move |f| {
            write!(f, "data:{};base64,{}", self.mime_type, self.data)
        }))
    }
}

/// The images and attachments of `reply`.
pub(crate) fn list_media(reply: &ToolReply) -> impl Iterator<Item = Media<'_>> {
    let attachments = reply.attachments.iter().map(|attachment| Media {
        mime_type: &attachment.mime_type,
        data: &attachment.data,
        name: attachment.name.as_deref(),
    });
    reply.images.iter().map(Media::from_image).chain(attachments)
}
