//! Rust argument and result types for untyped tools.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use mcp_core::__private::sanitize_for_display;
use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{CallFailed, Context, Tool, ToolError, ToolOutput, ToolSet, schema_for};

/// The Rust types for one named tool; see [`ToolSet::overrides`].
#[doc(alias = "TypeOverride")]
#[derive(Clone)]
pub struct Override {
    name: String,
    apply: fn(Tool) -> Tool,
}

impl Override {
    /// Replaces the tool's input and output schemas with those of `I` and `O`, and validates both
    /// on every call.
    pub fn new<I, O>(name: impl Into<String>) -> Self
    where
        I: Serialize + DeserializeOwned + JsonSchema + 'static,
        O: DeserializeOwned + JsonSchema + 'static,
    {
        Self { name: name.into(), apply: |tool| with_output::<O>(with_input::<I>(tool)) }
    }

    /// Replaces only the input schema.
    pub fn input<I: Serialize + DeserializeOwned + JsonSchema + 'static>(
        name: impl Into<String>,
    ) -> Self {
        Self { name: name.into(), apply: with_input::<I> }
    }
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Override").field(&self.name).finish()
    }
}

/// A tool to call from Rust, with `I` as its arguments and `O` as its result.
pub struct TypedTool<I, O>(Tool, PhantomData<fn(I) -> O>);

impl<I: Serialize, O: DeserializeOwned> TypedTool<I, O> {
    /// Calls the tool. The output is its structured content, or else the JSON in its text. A result
    /// with `isError`, or one that does not decode as `O`, is an error.
    pub async fn call(&self, input: &I) -> Result<O, CallFailed> {
        let result =
            self.0.call(encode(input, &Value::Null)?, Context::default()).await?.into_result()?;
        if result.is_error() {
            return Err(ToolError::failed(result.text()).into());
        }
        Ok(read_output(&self.0, &result)?.0)
    }
}

impl<I, O> Clone for TypedTool<I, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<I, O> fmt::Debug for TypedTool<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTool").field(&self.0.name()).finish()
    }
}

impl ToolSet {
    /// Keeps only the tools named in `overrides`, and replaces their schemas with those of the Rust
    /// types.
    ///
    /// The model sees the type's schema, and arguments that the type does not have never reach the tool.
    pub fn overrides(self, overrides: impl IntoIterator<Item = Override>) -> Self {
        let overrides: Arc<[Override]> = overrides.into_iter().collect();
        if let Some(tools) = self.as_fixed() {
            for Override { name, .. } in
                overrides.iter().filter(|type_override| tools.get(&type_override.name).is_none())
            {
                tracing::warn!(tool = name, "an override names a tool that the set does not have");
            }
        }
        self.filter_map(move |tool| {
            overrides
                .iter()
                .find(|type_override| type_override.name == tool.name())
                .map(|type_override| (type_override.apply)(tool.clone()))
        })
    }

    /// Returns the tool named `name`, to call from Rust.
    pub fn typed<I: Serialize, O: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<TypedTool<I, O>, NoSuchTool> {
        let tools = self.snapshot();
        let missing = || NoSuchTool {
            name: name.into(),
            available_names: sanitize_for_display(format!("{tools:?}").as_bytes()),
        };
        Ok(TypedTool(tools.get(name).ok_or_else(missing)?.clone(), PhantomData))
    }
}

/// A set has no tool with the requested name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no tool named `{name}`; the set has {available_names}")]
pub struct NoSuchTool {
    name: String,
    available_names: String,
}

fn with_input<I: Serialize + DeserializeOwned + JsonSchema + 'static>(tool: Tool) -> Tool {
    let decode = Arc::new(crate::serving::argument_decoder::<I>());
    let schema = decode.0.clone();
    let wrapped = tool.wrap(move |tool, arguments, cx| {
        let validated =
            (decode.1)(&arguments).and_then(|input| encode(&input, &arguments.decode()?));
        async move { tool.call(validated?, cx).await }
    });
    wrapped.edit(|definition| definition.input_schema = schema)
}

fn with_output<O: DeserializeOwned + JsonSchema + 'static>(tool: Tool) -> Tool {
    let wrapped = tool.wrap(|tool, arguments, cx| async move {
        let mut result = tool.call(arguments, cx).await?.into_result()?;
        if !result.is_error() {
            match read_output::<O>(&tool, &result) {
                Ok((_, json)) => result.structured_content = Some(json),
                Err(error) => return Ok(mark_as_error(result, &error)),
            }
        }
        Ok(result.into())
    });
    wrapped.edit(|definition| definition.output_schema = Some(schema_for::<O>()))
}

/// Marks a result that failed validation as an error. The tool did run, so its content is kept.
pub(crate) fn mark_as_error(mut result: CallToolResult, error: &dyn fmt::Display) -> ToolOutput {
    result.content.insert(0, Content::text(error.to_string()));
    CallToolResult { is_error: Some(true), ..result }.into()
}

fn read_output<O: DeserializeOwned>(
    tool: &Tool,
    result: &CallToolResult,
) -> Result<(O, Json), ToolError> {
    let decode_json = |json: Json| json.decode().map(|output| (output, json));
    let output = match &result.structured_content {
        Some(json) => decode_json(json.clone()),
        None => {
            let texts = || result.content.iter().filter_map(Content::as_text);
            let mut candidates = texts().filter_map(|text| text.parse().ok()).map(decode_json);
            let first = candidates.next();
            // Plain text is a string, even if it is also valid JSON.
            let decode_plain_text = || {
                decode_json(if result.content.is_empty() {
                    Json::null()
                } else {
                    result.text().into()
                })
            };
            match first {
                Some(Err(error)) => candidates
                    .find(Result::is_ok)
                    .unwrap_or_else(decode_plain_text)
                    .map_err(|_| error),
                first => first.unwrap_or_else(decode_plain_text),
            }
        }
    };
    output.map_err(|error| {
        let error = sanitize_for_display(error.to_string().as_bytes());
        ToolError::failed(format!(
            "`{}` ran, but its result is not of the expected type: {error}",
            tool.name()
        ))
    })
}

/// Serializes `input` without its `None` fields, since servers that accept an absent argument often
/// reject a null. The nulls in `original` are kept.
fn encode(input: &impl Serialize, original: &Value) -> Result<Json, ToolError> {
    fn drop_nulls(value: &mut Value, original: &Value) {
        match value {
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .for_each(|(index, item)| drop_nulls(item, &original[index])),
            Value::Object(fields) => fields.retain(|key, field| {
                drop_nulls(field, &original[key]);
                !field.is_null() || original.get(key).is_some()
            }),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(input).map_err(ToolError::invalid_arguments)?;
    drop_nulls(&mut value, original);
    Ok(if value.is_null() { Json::default() } else { value.into() })
}
