mod arguments;
mod dispatch;
mod names;
mod property;
mod rules;
mod schemas;

use mcp_core::Json;
use mcp_core::types::ToolDefinition;
use mcp_tools::provider::{Provider, ProviderSchema};
use serde_json::{Value, json};

/// Converts a schema, and checks the result against the provider's rules.
fn convert(provider: Provider, schema: &Value) -> (ProviderSchema, Value) {
    let converted = provider
        .convert(&Json::from(schema.clone()))
        .unwrap_or_else(|error| panic!("{error}: {schema}"));
    let emitted = json!(converted.schema());
    if let Err(violation) = rules::check(provider, converted.is_strict(), &emitted) {
        panic!("{provider}: {violation}\n from {schema}\n to {emitted}");
    }
    (converted, emitted)
}

fn convert_to_json(provider: Provider, schema: Value) -> Value {
    convert(provider, &schema).1
}

fn build_definition(name: &str, schema: Value) -> ToolDefinition {
    serde_json::from_str(&json!({"name": name, "inputSchema": schema}).to_string()).unwrap()
}
