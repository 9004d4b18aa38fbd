//! Converts handler output to the form that the client's protocol version supports.

use mcp_core::types::{
    CallToolResult, Content, InputRequest, ResourceContents, SamplingContent, SamplingMessage,
    ToolDefinition,
};
use mcp_core::{Json, RpcError, Version};
use serde_json::{Value, json};

/// The field that wraps non-object structured content, which legacy versions do not allow.
const WRAPPER_KEY: &str = "result";

pub(crate) fn convert_definition(tool: &ToolDefinition, version: Version) -> ToolDefinition {
    let mut tool = tool.clone();
    if tool.input_schema.get::<Json>("type") != Some("object".into()) {
        tool.input_schema = tool.input_schema.with("type", "object");
    }
    tool.execution.take_if(|_| version != Version::V2025_11_25);
    tool.output_schema.take_if(|_| version < Version::V2025_06_18);
    if !version.is_modern() {
        tool.output_schema = tool.output_schema.and_then(convert_output_schema);
    }
    tool
}

/// Returns the schema of the output of [`convert_tool_result`], or `None` if only some values would
/// be wrapped.
fn convert_output_schema(json: Json) -> Option<Json> {
    let mut schema: Value = json.decode().ok()?;
    if is_object(&schema)? {
        return Some(json.with("type", "object"));
    }
    let dialect = schema.as_object_mut()?.remove("$schema");
    rebase_references(&mut schema);
    let mut wrapped = json!({ "type": "object", "properties": { WRAPPER_KEY: schema }, "required": [WRAPPER_KEY] });
    wrapped.as_object_mut()?.extend(dialect.map(|dialect| ("$schema".to_owned(), dialect)));
    Some(wrapped.into())
}

/// Returns `Some(true)` if `schema` allows only objects, `Some(false)` if it allows no objects, and
/// `None` if it can allow both.
fn is_object(schema: &Value) -> Option<bool> {
    let mut kinds: Vec<_> = match &schema["type"] {
        Value::String(name) => return Some(name == "object"),
        Value::Array(names) => names.iter().map(|name| Some(name == "object")).collect(),
        _ => {
            schema.get("anyOf").or(schema.get("oneOf"))?.as_array()?.iter().map(is_object).collect()
        }
    };
    kinds.dedup();
    if let [kind] = kinds[..] { kind } else { None }
}

fn rebase_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(rebase_references),
        // A subschema with `$id` remains the base of its own references.
        Value::Object(fields) if !fields.get("$id").is_some_and(Value::is_string) => {
            if let Some(Value::String(target)) = fields.get_mut("$ref")
                && (target == "#" || target.starts_with("#/"))
            {
                target.insert_str(1, &format!("/properties/{WRAPPER_KEY}"));
            }
            fields.values_mut().for_each(rebase_references);
        }
        _ => {}
    }
}

/// Whether an encoded tool result can skip [`convert_tool_result`].
pub(crate) fn needs_no_conversion(
    content: Option<&str>,
    structured: Option<&str>,
    version: Version,
) -> bool {
    content.is_some_and(|json| json.starts_with('['))
        && version >= Version::V2025_06_18
        && (version.is_modern() || structured.is_none_or(|json| json.starts_with('{')))
}

pub(crate) fn convert_tool_result(result: &mut CallToolResult, version: Version) {
    if version.is_modern() {
        return;
    }
    result.content.iter_mut().for_each(|block| convert_content(block, version));
    let Some(structured) = result.structured_content.take() else { return };
    if version < Version::V2025_06_18 {
        if result.content.iter().all(|block| block.as_text().is_none()) {
            result.content.push(Content::text(structured.as_str()));
        }
    } else if structured.is_object() {
        result.structured_content = Some(structured);
    } else {
        result.structured_content = Some(Json::default().with(WRAPPER_KEY, structured));
    }
}

/// Replaces a content type that `version` does not support, because the client would reject the
/// whole result.
pub(crate) fn convert_content(block: &mut Content, version: Version) {
    *block = match block {
        Content::ResourceLink(link) if version < Version::V2025_06_18 => {
            let description =
                link.description.as_ref().map(|text| format!("\n{text}")).unwrap_or_default();
            Content::text(format!("{}: {}{description}", link.name, link.uri))
        }
        Content::Audio(audio) if version < Version::V2025_03_26 => {
            Content::resource(ResourceContents {
                uri: "audio://clip".to_owned(),
                mime_type: Some(std::mem::take(&mut audio.mime_type)),
                blob: Some(std::mem::take(&mut audio.data)),
                ..ResourceContents::default()
            })
        }
        _ => return,
    };
}

/// Splits a sampling message into one message per content block before 2025-11-25, where a message
/// has exactly one block.
pub(crate) fn convert_input_request(input_request: &mut InputRequest, version: Version) {
    if let InputRequest::Sample(request) = input_request
        && version < Version::V2025_11_25
    {
        for mut message in std::mem::take(&mut request.messages) {
            for block in std::mem::take(&mut message.content).blocks() {
                let content = SamplingContent::One(block.clone());
                request.messages.push(SamplingMessage { content, ..message.clone() });
            }
        }
    }
}

/// Replaces the error codes that a modern server must not send.
pub(crate) fn convert_error(mut error: RpcError, version: Version) -> RpcError {
    error.code = match error.code {
        RpcError::RESOURCE_NOT_FOUND if version.is_modern() => RpcError::INVALID_PARAMS,
        RpcError::URL_ELICITATION_REQUIRED if version.is_modern() => RpcError::INTERNAL_ERROR,
        code => code,
    };
    error
}
