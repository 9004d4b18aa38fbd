//! `call_tool`: its definition, its arguments and its errors.

use std::fmt::Display;

use indexmap::IndexMap;
use mcp_core::__private::sanitize_for_display;
use mcp_core::Json;
use mcp_core::types::ToolDefinition;
use serde_json::json;

use super::{BuiltinNames, build_definition};

/// The definition of `call_tool`.
pub fn build_call_definition(names: &BuiltinNames) -> ToolDefinition {
    let arguments = json!({
        "type": "object",
        "description": "Must follow the tool's inputSchema.",
        "additionalProperties": true,
    });
    let schema = json!({
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": arguments},
        "required": ["name", "arguments"],
    });
    build_definition(&names.call, format!("Runs a tool that {} returned.", names.search), schema)
}

/// The call inside the arguments of `call_tool`.
#[derive(Debug)]
pub struct InnerCall {
    /// The tool's name.
    pub name: String,
    /// The tool's arguments, or the reason that they are invalid.
    pub arguments: Result<Json, String>,
}

impl InnerCall {
    /// Parses the JSON text of `call_tool`'s arguments. The error is addressed to the model.
    pub fn parse(text: &str) -> Result<Self, String> {
        const USAGE: &str = r#"Send one JSON object: {"name": TOOL_NAME, "arguments": {..}}."#;
        let mut fields: IndexMap<String, Json> = serde_json::from_str(text)
            .map_err(|cause| format!("The arguments are invalid ({cause}). {USAGE}"))?;
        let name = fields.swap_remove("name").and_then(|name| name.decode().ok());
        let name = name.ok_or_else(|| format!("`name` must be a string. {USAGE}"))?;
        let arguments = fields.swap_remove("arguments").unwrap_or_default();
        // Ignoring a misplaced argument would run a call that the model did not intend.
        let arguments = match fields.keys().next() {
            Some(key) => Err(format!(
                "`{}` is not expected beside `name`; put the tool's arguments in `arguments`.",
                sanitize_for_display(key.as_bytes())
            )),
            None => parse_object(arguments),
        };
        Ok(Self { name, arguments })
    }
}

/// Also accepts an object inside a string, which models send where an API has no free-form object.
fn parse_object(arguments: Json) -> Result<Json, String> {
    let arguments = match arguments.decode::<String>() {
        Ok(text) if text.trim().is_empty() => Json::default(),
        Ok(text) => {
            text.parse().map_err(|cause| format!("`arguments` is not valid JSON: {cause}"))?
        }
        Err(_) if arguments.is_null() => Json::default(),
        Err(_) => arguments,
    };
    if arguments.is_object() { Ok(arguments) } else { Err("`arguments` must be an object.".into()) }
}

/// Validates `arguments` against the tool's schema, which no provider enforces inside `call_tool`.
/// If the schema cannot be evaluated, validation is left to the tool.
#[cfg(all(feature = "client", feature = "validate"))]
pub fn validate_arguments(definition: &ToolDefinition, arguments: &Json) -> Result<(), String> {
    let find_error = || {
        let schema = mcp_client::__private::OutputSchema::compile(definition.input_schema.as_str());
        let arguments = mcp_core::__private::parse_value(arguments.as_str()).ok()?;
        schema.ok()?.find_error(&arguments).ok()?
    };
    find_error().map_or(Ok(()), |error| {
        Err(format!("Invalid arguments: {}", sanitize_for_display(error.as_bytes())))
    })
}

/// Without a validator for untrusted schemas, validation is left to the tool.
#[cfg(not(all(feature = "client", feature = "validate")))]
pub fn validate_arguments(_: &ToolDefinition, _: &Json) -> Result<(), String> {
    Ok(())
}

/// Appends the tool's schema to `error`, since the schema may not be in the model's context.
pub fn format_with_schema(error: impl Display, definition: &ToolDefinition) -> String {
    format!("{error}\ninputSchema: {}", definition.input_schema)
}

/// Formats the error for a call to the unknown tool `name`, while search is enabled.
pub fn format_not_found_error(name: &str, names: &BuiltinNames) -> String {
    let name = sanitize_for_display(name.as_bytes());
    format!("There is no tool named `{name}`. Find tools with `{}`.", names.search)
}
