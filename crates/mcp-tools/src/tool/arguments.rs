//! Validates and decodes a call's arguments, with errors that a model can act on.

use std::fmt::Display;

use mcp_core::__private::{parse_value, sanitize_for_display};
use mcp_core::Json;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ToolError;
use super::validator::{SchemaValidator, ValidationError};

pub(super) fn decode<T: DeserializeOwned>(
    arguments: &Json,
    validator: &SchemaValidator,
) -> Result<T, ToolError> {
    if !arguments.is_object() {
        return Err(invalid_arguments_error("", "they must be an object"));
    }
    let decoded = arguments.decode().or_else(|_| decode_with_error_path(arguments))?;
    validator.check(arguments).map_err(|error| match error {
        ValidationError::Schema(reason) => {
            ToolError::not_run(format!("The tool's input schema is invalid: {reason}"))
        }
        ValidationError::Value { path, cause } => invalid_arguments_error(&path, cause),
    })?;
    Ok(decoded)
}

/// Decodes arguments whose type enforces all of their schema.
#[cfg(feature = "budget")]
pub(crate) fn decode_unvalidated<T: DeserializeOwned>(arguments: &Json) -> Result<T, ToolError> {
    decode(arguments, &SchemaValidator::default())
}

/// The slow path: decodes again with `2.0` converted to an integer, as JSON Schema allows, and
/// otherwise reports the path of the error.
#[cold]
fn decode_with_error_path<T: DeserializeOwned>(arguments: &Json) -> Result<T, ToolError> {
    let mut value =
        parse_value(arguments.as_str()).map_err(|cause| invalid_arguments_error("", cause))?;
    convert_integral_floats(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        invalid_arguments_error(error.path().to_string().trim_start_matches('.'), error.inner())
    })
}

fn convert_integral_floats(value: &mut Value) {
    /// Above this value a float does not identify a unique integer.
    const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(convert_integral_floats),
        Value::Object(fields) => fields.values_mut().for_each(convert_integral_floats),
        _ => {
            if let Some(integral) =
                value.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < MAX_EXACT_INTEGER)
            {
                *value = (integral as i64).into();
            }
        }
    }
}

fn invalid_arguments_error(path: &str, cause: impl Display) -> ToolError {
    let cause = sanitize_for_display(cause.to_string().as_bytes());
    ToolError::invalid_arguments(match path {
        "" => format!("Invalid arguments: {cause}"),
        path => format!("Invalid argument `{}`: {cause}", sanitize_for_display(path.as_bytes())),
    })
}
