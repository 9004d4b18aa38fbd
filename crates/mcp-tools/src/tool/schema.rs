//! Derives schemas from Rust types, in the subset of JSON Schema that all clients and model
//! providers support.

use mcp_core::Json;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

/// The JSON Schema for deserializing `T`, without Rust-specific details.
///
/// Definitions are inlined unless they are recursive. There are no formats such as `uint32`, no
/// lists of types and no boolean subschemas, and an `Option` field is simply not required.
///
/// ```
/// let schema = mcp_tools::schema_for::<Vec<u32>>();
/// assert!(!schema.to_string().contains("uint32"));
/// ```
pub fn schema_for<T: JsonSchema>() -> Json {
    encode(&simplify_input(exact_schema::<T>()))
}

/// The schema of everything that `T` accepts, including `null` for optional fields.
pub(super) fn exact_schema<T: JsonSchema>() -> Schema {
    generate::<T>(SchemaSettings::draft2020_12())
}

/// The schema of a tool's arguments or of a form, whose root is always an object with properties.
pub(super) fn object_schema(exact_schema: Schema) -> Json {
    let mut schema = simplify_input(exact_schema);
    schema.insert("type".into(), "object".into());
    schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
    encode(&schema)
}

/// The schema of serialized `T`. Unlike an input schema, it keeps `null` wherever it can occur.
pub(super) fn output_schema<T: JsonSchema>() -> Json {
    encode(&simplify(serialized_schema::<T>()))
}

/// The schema of serialized `T`, before simplification.
pub(super) fn serialized_schema<T: JsonSchema>() -> Schema {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

fn simplify_input(mut schema: Schema) -> Schema {
    RecursiveTransform(omit_null_from_optional_properties).transform(&mut schema);
    simplify(schema)
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings) -> Schema {
    settings.meta_schema = None;
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    if schema.get("title").is_some_and(|title| *title == *T::schema_name()) {
        schema.remove("title");
    }
    schema
}

fn simplify(mut schema: Schema) -> Schema {
    let mut booleans = ReplaceBoolSchemas::default();
    booleans.skip_additional_properties = true;
    booleans.transform(&mut schema);
    RecursiveTransform(|schema: &mut Schema| {
        if let Some(schema) = schema.as_object_mut() {
            drop_number_format(schema);
            merge_string_choices(schema);
            split_type_list(schema);
        }
    })
    .transform(&mut schema);
    schema
}

fn encode(schema: &Schema) -> Json {
    schema.as_value().clone().into()
}

fn omit_null_from_optional_properties(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (name, property) in properties {
        if let Value::Object(property) = property
            && !required.iter().any(|required| required == name)
        {
            omit_null(property);
        }
    }
}

fn omit_null(schema: &mut Map<String, Value>) {
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [sole] = &types[..] {
            schema["type"] = sole.clone();
        }
    }
    if let Some(Value::Array(branches)) = schema.get_mut("anyOf") {
        branches.retain(|branch| branch["type"] != "null");
        if let [Value::Object(sole)] = &mut branches[..] {
            let sole = std::mem::take(sole);
            schema.remove("anyOf");
            for (keyword, value) in sole {
                schema.entry(keyword).or_insert(value);
            }
        }
    }
}

/// Strict validators reject an unknown format.
fn drop_number_format(schema: &mut Map<String, Value>) {
    let Some(Value::String(format)) = schema.get("format") else { return };
    let kind = format.trim_end_matches(|c: char| c.is_ascii_digit());
    if matches!(kind, "int" | "uint" | "float" | "double") {
        schema.remove("format");
    }
}

/// An enum with documented variants is derived as a `oneOf`: converts it to an `enum`, and keeps
/// the descriptions.
fn merge_string_choices(schema: &mut Map<String, Value>) {
    let Some(Value::Array(branches)) = schema.get("oneOf") else { return };
    let mut values = Vec::new();
    let mut lines: Vec<_> =
        schema.get("description").and_then(Value::as_str).map(String::from).into_iter().collect();
    for branch in branches {
        match (&branch["const"], &branch["enum"]) {
            (Value::String(value), _) => {
                values.push(json!(value));
                lines.extend(branch["description"].as_str().map(|text| format!("{value}: {text}")));
            }
            (_, Value::Array(variants)) if variants.iter().all(Value::is_string) => {
                values.extend_from_slice(variants);
            }
            _ => return,
        }
    }
    // A form labels its options with a `oneOf` in which every branch has a title, so that is kept.
    if !branches.iter().all(|branch| branch["title"].is_string()) {
        schema.remove("oneOf");
        schema.insert("enum".into(), values.into());
        if !lines.is_empty() {
            schema.insert("description".into(), lines.join("\n").into());
        }
    }
    schema.insert("type".into(), "string".into());
}

/// `{"type": ["integer", "null"], ..}` becomes `{"anyOf": [{"type": "integer", ..}, {"type": "null"}]}`.
fn split_type_list(schema: &mut Map<String, Value>) {
    let Some(Value::Array(types)) = schema.get("type").cloned() else { return };
    let mut constraints = std::mem::take(schema);
    for keyword in ["title", "description", "default", "examples", "deprecated", "$defs"] {
        schema.extend(constraints.remove_entry(keyword));
    }
    omit_null(&mut constraints);
    let branch = |name: Value| {
        let mut branch = if name == "null" { Map::new() } else { constraints.clone() };
        branch.insert("type".into(), name);
        Value::Object(branch)
    };
    schema.insert("anyOf".into(), types.into_iter().map(branch).collect());
}
