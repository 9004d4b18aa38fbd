//! The output of a tool.

use std::any::Any;
use std::sync::Arc;

use mcp_core::__private::sanitize_for_display;
use mcp_core::types::{CallToolResult, Content};
use mcp_core::{Json, Payload};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::validator::{self, SchemaValidator, ValidationError};
use super::{Tool, ToolError, finite, schema};

/// The result of a completed call.
#[derive(Clone, Debug)]
pub enum ToolOutput {
    /// A result that was built in this process.
    Typed(CallToolResult),
    /// An upstream server's result, which a gateway forwards without decoding.
    Raw(Payload),
}

impl ToolOutput {
    /// Another server's `CallToolResult`, undecoded.
    pub fn raw(result: Payload) -> Self {
        Self::Raw(result)
    }

    /// Whether the result has `isError: true`.
    pub fn is_error(&self) -> bool {
        match self {
            Self::Typed(result) => result.is_error(),
            Self::Raw(result) => result.get("isError") == Some(true),
        }
    }

    /// The result, decoded if it was raw.
    pub fn into_result(self) -> Result<CallToolResult, ToolError> {
        match self {
            Self::Typed(result) => Ok(result),
            Self::Raw(result) => mcp_core::__private::check_result_value_count(&result)
                .and_then(|()| result.decode())
                .map_err(|cause| {
                    ToolError::outcome_unknown(format!("The tool's result is malformed: {cause}"))
                }),
        }
    }
}

impl From<CallToolResult> for ToolOutput {
    fn from(result: CallToolResult) -> Self {
        Self::Typed(result)
    }
}

/// The types that a tool's function can return. `Kind` only disambiguates the implementations, and
/// is inferred.
///
/// | Type | Result |
/// |---|---|
/// | `String`, `&str`, or anything else that serializes as a string | One block of text |
/// | `()` | No content |
/// | [`Content`], `Vec<Content>` | Those blocks |
/// | [`CallToolResult`], [`ToolOutput`] | Itself |
/// | [`Json`], or any other `Serialize + JsonSchema` | Structured content, the same as text, and an output schema |
///
/// A NaN or an infinity in structured content fails the call, with the name of its field. So does a
/// value that violates a range, length or pattern from `#[schemars(..)]`.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "add `#[derive(Serialize, JsonSchema)]` to it, or return a `String`, `Content` or `CallToolResult`"
)]
pub trait IntoToolOutput<Kind> {
    /// The schema of the structured content, if it is known.
    fn output_schema() -> Option<Json> {
        None
    }

    /// Whether a value of this type can violate that schema.
    #[doc(hidden)]
    fn has_constraint() -> bool {
        false
    }

    /// Converts the value. If `has_schema` is true, the result must have structured content.
    fn into_output(self, has_schema: bool) -> Result<ToolOutput, ToolError>;
}

/// The `Kind` of a type that is converted by serializing it.
#[derive(Debug)]
pub enum Serialized {}

impl<T: Serialize + JsonSchema + 'static> IntoToolOutput<Serialized> for T {
    fn output_schema() -> Option<Json> {
        let schema = schema::output_schema::<T>();
        let is_plain = matches!(schema.get("type"), Some("string" | "null"));
        (!is_plain && schema.as_str() != "{}").then_some(schema)
    }

    fn has_constraint() -> bool {
        validator::has_constraint(schema::serialized_schema::<T>().as_value())
    }

    fn into_output(mut self, has_schema: bool) -> Result<ToolOutput, ToolError> {
        if !has_schema && let Some(text) = (&mut self as &mut dyn Any).downcast_mut::<String>() {
            return Content::text(std::mem::take(text)).into_output(false);
        }
        let serialization_error = |reason: String| {
            ToolError::failed(format!("The tool's result cannot be serialized: {reason}"))
        };
        let json = Json::encode(&self).map_err(|cause| serialization_error(cause.to_string()))?;
        if json.as_str().contains("null") {
            finite::check(&self).map_err(serialization_error)?;
        }
        json.into_output(has_schema)
    }
}

impl IntoToolOutput<()> for Json {
    fn into_output(self, has_schema: bool) -> Result<ToolOutput, ToolError> {
        if !has_schema && let Ok(text) = self.decode::<Option<String>>() {
            return Ok(CallToolResult::new(text.map(Content::text)).into());
        }
        let text = CallToolResult::new([Content::text(self.as_str())]);
        Ok(CallToolResult { structured_content: Some(self), ..text }.into())
    }
}

macro_rules! impl_into_tool_output {
    ($($type:ty => |$value:ident| $result:expr,)*) => {$(
        impl IntoToolOutput<()> for $type {
            fn into_output(self, _: bool) -> Result<ToolOutput, ToolError> {
                let $value = self;
                Ok($result.into())
            }
        }
    )*};
}

impl_into_tool_output! {
    ToolOutput => |output| output,
    CallToolResult => |result| result,
    Content => |block| CallToolResult::new([block]),
    Vec<Content> => |blocks| CallToolResult::new(blocks),
}

impl Tool {
    /// Fails a successful call whose structured content `validator` rejects.
    pub(super) fn with_output_validation(self, validator: Arc<SchemaValidator>) -> Self {
        self.wrap(move |tool, arguments, cx| {
            let validator = validator.clone();
            async move {
                let result = tool.call(arguments, cx).await?.into_result()?;
                if !result.is_error() {
                    validate_output(result.structured_content.as_ref(), &validator)?;
                }
                Ok(result.into())
            }
        })
    }
}

fn validate_output(
    structured: Option<&Json>,
    validator: &SchemaValidator,
) -> Result<(), ToolError> {
    // The tool has already run, so a result that is too large to validate is accepted.
    if structured.is_some_and(|json| {
        mcp_core::__private::check_value_count(json.as_str().as_bytes()).is_err()
    }) {
        tracing::warn!("a result has too many values to be validated against its output schema");
        return Ok(());
    }
    // Absent and `null` deserialize identically, and a schema may allow `null`.
    let Err(error) = validator.check(structured.unwrap_or(&Value::Null.into())) else {
        return Ok(());
    };
    let cause = match error {
        ValidationError::Schema(reason) => format!("the schema is invalid: {reason}"),
        ValidationError::Value { .. } if structured.is_none() => {
            "it has no structured content".to_owned()
        }
        ValidationError::Value { path, cause } if path.is_empty() => cause,
        ValidationError::Value { path, cause } => format!("at `{path}`, {cause}"),
    };
    let cause = sanitize_for_display(cause.as_bytes());
    Err(ToolError::failed(format!("The tool's result violates its output schema: {cause}")))
}
