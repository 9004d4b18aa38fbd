//! JSON Schema keywords without subschemas: the types that each applies to, and the providers that
//! accept it.

use serde_json::Value;

use super::Provider;
use super::ir::{DescriptionHint, Types};

/// Maximum length of a constraint in a description. A longer one costs more tokens than it saves in
/// retries.
const MAX_HINT_CHARS: usize = 1000;

const STRICT_FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const OPENAPI_FORMATS: [&str; 5] = ["date-time", "int32", "int64", "float", "double"];

pub(super) fn is_annotation(keyword: &str) -> bool {
    matches!(
        keyword,
        "title" | "description" | "default" | "examples" | "deprecated" | "readOnly" | "writeOnly"
    )
}

/// The types that `keyword` applies to; `None` if it is unknown or `value` has the wrong type.
pub(super) fn get_applicable_types(keyword: &str, value: &Value) -> Option<Types> {
    let (well_formed, types) = match keyword {
        "title" | "description" => (value.is_string(), Types::ANY),
        "default" | "const" => (true, Types::ANY),
        "examples" | "enum" => {
            (value.as_array().is_some_and(|values| !values.is_empty()), Types::ANY)
        }
        "deprecated" | "readOnly" | "writeOnly" => (value.is_boolean(), Types::ANY),
        "format" => (value.is_string(), Types::STRING | Types::NUMBER),
        "pattern" | "contentEncoding" | "contentMediaType" => (value.is_string(), Types::STRING),
        "minLength" | "maxLength" => (value.is_u64(), Types::STRING),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
            (value.is_number(), Types::NUMBER)
        }
        "minItems" | "maxItems" => (value.is_u64(), Types::ARRAY),
        "uniqueItems" => (value.is_boolean(), Types::ARRAY),
        "minProperties" | "maxProperties" => (value.is_u64(), Types::OBJECT),
        _ => return None,
    };
    well_formed.then_some(types)
}

/// Whether `provider` accepts this keyword, with this value, on a schema of `types`.
pub(super) fn is_accepted(provider: Provider, keyword: &str, value: &Value, types: Types) -> bool {
    let text = value.as_str().unwrap_or_default();
    match (provider, keyword) {
        (_, "title" | "description") => true,
        (Provider::Anthropic, "pattern") => true,
        // The other providers' regex engines do not support lookaround.
        (_, "pattern") => {
            !["(?=", "(?!", "(?<=", "(?<!"].iter().any(|lookaround| text.contains(lookaround))
        }
        (Provider::OpenAiStrict, "format") => {
            types.intersects(Types::STRING) && STRICT_FORMATS.contains(&text)
        }
        (Provider::OpenAiStrict, "enum") => !has_containers(value),
        (Provider::OpenAiStrict, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf") => true,
        (Provider::OpenAiStrict, _) => {
            matches!(keyword, "minimum" | "maximum" | "minItems" | "maxItems")
        }
        (Provider::GeminiOpenApi, "format") => {
            OPENAPI_FORMATS.contains(&text) && (types == Types::STRING) == (text == "date-time")
        }
        (Provider::GeminiOpenApi, "enum") => types == Types::STRING,
        (Provider::GeminiOpenApi, _) => {
            keyword == "default" || keyword.starts_with("min") || keyword.starts_with("max")
        }
        _ => true,
    }
}

/// Whether `value` is an object, or an array that contains objects or arrays.
pub(super) fn has_containers(value: &Value) -> bool {
    value.is_object()
        || value.as_array().is_some_and(|items| items.iter().any(|v| v.is_object() || v.is_array()))
}

/// Formats a constraint as description text, for a provider that does not accept the keyword.
pub(super) fn format_constraint(keyword: &str, value: &Value) -> String {
    let mut text = format!("{keyword}: {value}");
    if let Some((end, _)) = text.char_indices().nth(MAX_HINT_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

pub(super) fn build_hint(keyword: &str, value: &Value) -> DescriptionHint {
    DescriptionHint::Text(format_constraint(keyword, value))
}

/// The approximate length of `value` as JSON, in bytes.
pub(super) fn estimate_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => 2 + items.iter().map(estimate_size).sum::<usize>(),
        Value::Object(fields) => {
            2 + fields.iter().map(|(key, value)| key.len() + estimate_size(value)).sum::<usize>()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => 2,
    }
}
