//! Validates the schema constraints that a value's Rust type does not enforce.

use mcp_core::Json;
use serde_json::Value;

/// A compiled schema. The default accepts every value, as does any validator without the `validate`
/// feature.
#[derive(Default)]
pub(super) struct SchemaValidator {
    /// The error is the reason that the schema failed to compile.
    #[cfg(feature = "validate")]
    validator: Option<Result<jsonschema::Validator, String>>,
}

#[cfg_attr(not(feature = "validate"), expect(dead_code))]
pub(super) enum ValidationError {
    /// The schema is invalid.
    Schema(String),
    /// The value violates the schema at `path`, which is empty for the root.
    Value { path: String, cause: String },
}

impl SchemaValidator {
    /// Compiles a derived schema only if it has constraints that serde does not enforce. Most have
    /// none.
    pub(super) fn for_derived_schema(schema: &Value) -> Self {
        if has_constraint(schema) { Self::compile(schema) } else { Self::default() }
    }
}

#[cfg(feature = "validate")]
impl SchemaValidator {
    pub(super) fn compile(schema: &Value) -> Self {
        // Another crate in the build may enable jsonschema's fetching of files and URLs.
        let validator = jsonschema::options().offline().build(schema);
        Self { validator: Some(validator.map_err(|reason| reason.to_string())) }
    }

    pub(super) fn check(&self, value: &Json) -> Result<(), ValidationError> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let validator =
            validator.as_ref().map_err(|reason| ValidationError::Schema(reason.clone()))?;
        let parsed = mcp_core::__private::parse_value(value.as_str()).map_err(|cause| {
            ValidationError::Value { path: String::new(), cause: cause.to_string() }
        })?;
        validator.validate(&parsed).map_err(|error| ValidationError::Value {
            path: error.instance_path().to_string().trim_start_matches('/').replace('/', "."),
            cause: error.masked().to_string(),
        })
    }
}

#[cfg(not(feature = "validate"))]
impl SchemaValidator {
    pub(super) fn compile(_: &Value) -> Self {
        Self {}
    }

    pub(super) fn check(&self, _: &Json) -> Result<(), ValidationError> {
        Ok(())
    }
}

/// Whether a derived schema, which still has its number formats, has constraints beyond its Rust
/// type.
pub(super) fn has_constraint(schema: &Value) -> bool {
    const KEYWORDS: [&str; 13] = [
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "pattern",
        "minItems",
        "maxItems",
        "contains",
        "minProperties",
        "maxProperties",
    ];
    match schema {
        Value::Array(items) => items.iter().any(has_constraint),
        Value::Object(fields) => fields.iter().any(|(key, value)| match (key.as_str(), value) {
            // The keys of these objects are field names, and a field may be named `pattern`.
            ("properties" | "$defs", Value::Object(subschemas)) => {
                subschemas.values().any(has_constraint)
            }
            _ => {
                (KEYWORDS.contains(&key.as_str()) && !is_implied(schema, key, value))
                    || has_constraint(value)
            }
        }),
        _ => false,
    }
}

/// Whether a keyword only states the range of an integer type.
fn is_implied(schema: &Value, keyword: &str, bound: &Value) -> bool {
    let (min, max) = match schema["format"].as_str().unwrap_or_default() {
        "int8" => (i8::MIN.into(), i8::MAX.into()),
        "int16" => (i16::MIN.into(), i16::MAX.into()),
        "uint8" => (0, u8::MAX.into()),
        "uint16" => (0, u16::MAX.into()),
        name if name.starts_with("uint") => return keyword == "minimum" && *bound == 0,
        _ => return false,
    };
    [("minimum", Some(min)), ("maximum", Some(max))].contains(&(keyword, bound.as_i64()))
}
