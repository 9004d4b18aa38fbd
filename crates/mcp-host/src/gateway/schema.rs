//! Repairs the parts of a tool definition for which strict clients reject a whole `tools/list`.

use std::sync::Arc;

use mcp_core::types::ToolDefinition;
use mcp_core::{Json, Object};
use serde_json::Value;

const TYPE_NAMES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
/// Regular expression syntax of other languages that ECMAScript's Unicode mode rejects.
const FOREIGN_PATTERN_SYNTAX: [&str; 12] =
    ["(?P", "(?i)", "(?s)", "(?m)", "(?x)", "(?>", "[[:", "\\A", "\\Z", "\\z", "\\_", "\\ "];

/// Returns `tool` itself if it needs no repair.
pub(super) fn repair_definition(tool: &Arc<ToolDefinition>) -> Arc<ToolDefinition> {
    let input_schema = repair_root(&tool.input_schema);
    // Clients compile each output schema when they list, so it must be valid throughout.
    let output_schema = tool.output_schema.as_ref().map(|schema| {
        let root = mcp_core::__private::parse_value(schema.as_str()).unwrap_or_default();
        (root.is_object() && is_valid_schema(&root, &root)).then(|| repair_root(schema))
    });
    let has_invalid_meta = tool.meta.as_ref().is_some_and(|meta| !meta.is_object());
    if input_schema.is_none()
        && matches!(output_schema, None | Some(Some(None)))
        && !has_invalid_meta
    {
        return tool.clone();
    }
    let mut repaired = ToolDefinition::clone(tool);
    repaired.input_schema = input_schema.unwrap_or(repaired.input_schema);
    repaired.output_schema = output_schema.flatten().and_then(|new| new.or(repaired.output_schema));
    repaired.meta.take_if(|_| has_invalid_meta);
    Arc::new(repaired)
}

/// Returns a schema whose `properties` are objects and whose `required` is an array of strings, or
/// `None` if `schema` is already one.
fn repair_root(schema: &Json) -> Option<Json> {
    let Ok(original) = schema.decode::<Object>() else { return Some(Json::default()) };
    let repair_field = |(key, value): (String, Json)| {
        let value = match &*key {
            "properties" => repair_properties(value)?,
            "required" if value.decode::<Vec<String>>().is_err() => {
                let names = value.decode::<Vec<Json>>().ok()?;
                let names: Vec<String> =
                    names.iter().filter_map(|name| name.decode().ok()).collect();
                Json::encode(&names).ok()?
            }
            "$schema" if value.decode::<String>().is_err() => return None,
            _ => value,
        };
        Some((key, value))
    };
    let repaired: Object = original.clone().into_iter().filter_map(repair_field).collect();
    (repaired != original).then(|| repaired.into())
}

fn repair_properties(json: Json) -> Option<Json> {
    let properties = json.decode::<Object>().ok()?;
    if properties.iter().all(|(_, schema)| schema.is_object()) {
        return Some(json);
    }
    let repair = |(name, schema): (String, Json)| match schema.as_str() {
        _ if schema.is_object() => (name, schema),
        "false" => (name, Json::default().with("not", Json::default())),
        _ => (name, Json::default()),
    };
    Some(properties.into_iter().map(repair).collect::<Object>().into())
}

/// Whether the standard keywords of `schema` have values of the right type, and its references
/// resolve within `root`. The parser bounds the depth of the recursion.
fn is_valid_schema(schema: &Value, root: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.is_boolean() };
    let is_schema = |value: &Value| is_valid_schema(value, root);
    let is_array_of = |value: &Value, is_item: &dyn Fn(&Value) -> bool| {
        value.as_array().is_some_and(|items| items.iter().all(is_item))
    };
    let is_type = |value: &Value| value.as_str().is_some_and(|name| TYPE_NAMES.contains(&name));
    keywords.iter().all(|(keyword, value)| match keyword.as_str() {
        "type" => is_type(value) || is_array_of(value, &is_type),
        "properties" | "$defs" | "definitions" | "dependentSchemas" => {
            value.as_object().is_some_and(|schemas| schemas.values().all(is_schema))
        }
        "patternProperties" => value.as_object().is_some_and(|schemas| {
            schemas
                .iter()
                .all(|(pattern, schema)| is_portable_pattern(pattern) && is_schema(schema))
        }),
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => is_array_of(value, &is_schema),
        "items" => is_schema(value) || is_array_of(value, &is_schema),
        "additionalProperties"
        | "additionalItems"
        | "contains"
        | "propertyNames"
        | "not"
        | "if"
        | "then"
        | "else" => is_schema(value),
        "required" => is_array_of(value, &Value::is_string),
        "enum" => value.as_array().is_some_and(|values| !values.is_empty()),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf"
        | "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
        | "maxProperties" => value.is_number(),
        "uniqueItems" => value.is_boolean(),
        "format" | "$id" | "$schema" => value.is_string(),
        "nullable" => value.is_boolean() && keywords.contains_key("type"),
        // The draft 4 spelling of `$id`.
        "id" => false,
        "pattern" => value.as_str().is_some_and(is_portable_pattern),
        "$ref" => (value.as_str().and_then(|target| target.strip_prefix('#')))
            .is_some_and(|pointer| root.pointer(pointer).is_some()),
        _ => true,
    })
}

/// Whether `pattern` has balanced groups and classes, and no syntax of another language.
fn is_portable_pattern(pattern: &str) -> bool {
    let (mut depth, mut is_in_class, mut characters) = (0_i64, false, pattern.chars());
    while let Some(character) = characters.next().filter(|_| depth >= 0) {
        match character {
            '\\' if characters.next().is_none() => return false,
            '[' | ']' => is_in_class = character == '[',
            '(' if !is_in_class => depth += 1,
            ')' if !is_in_class => depth -= 1,
            _ => {}
        }
    }
    depth == 0
        && !is_in_class
        && !FOREIGN_PATTERN_SYNTAX.iter().any(|syntax| pattern.contains(syntax))
}
