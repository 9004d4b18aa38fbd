//! Output schemas that are expensive to validate against.

use mcp_client::ClientError;
use mcp_core::types::{CallToolResult, ToolDefinition};
use serde_json::{Map, Value, json};

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind};

/// Builds `length` definitions, each by applying `link` to a `$ref` to the next, followed by
/// `last`.
fn build_ref_chain(length: usize, link: fn(Value) -> Value, last: Value) -> Value {
    let links = (0..length).map(|index| link(json!({"$ref": format!("#/$defs/{}", index + 1)})));
    let definitions =
        links.chain([last]).enumerate().map(|(index, schema)| (index.to_string(), schema));
    json!({"$ref": "#/$defs/0", "$defs": definitions.collect::<Map<_, _>>()})
}

/// Calls a tool with output schema `schema`, whose result is a number nested in `depth` objects.
async fn call_with_schema(schema: Value, depth: usize) -> Result<CallToolResult, ClientError> {
    let server = MockServer::start(MockConfig::modern(TransportKind::Pipe)).await;
    let result =
        format!(r#"{{"structuredContent":{}1{}}}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth));
    server.on("tools/call", move |reply| reply.raw_result(&result));
    let tool = ToolDefinition { output_schema: Some(schema.into()), ..ToolDefinition::new("t") };
    server.connect().await.call(&tool, ()).await
}

#[tokio::test]
async fn exponentially_branching_unions_are_validated() {
    let links: [fn(Value) -> Value; 4] = [
        |next| json!({"anyOf": [next, next]}),
        |next| json!({"anyOf": [next, next], "unevaluatedProperties": false}),
        |next| json!({"oneOf": [next, next]}),
        |next| json!({"allOf": [next, next]}),
    ];
    for link in links {
        assert_error_contains(
            call_with_schema(build_ref_chain(60, link, json!({"type": "string"})), 1).await,
            &["output schema"],
        );
    }
}

#[tokio::test]
async fn deep_reference_chains_do_not_overflow_the_stack() {
    let build_recursive_schema =
        || json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/0"}}});
    let links: [fn(Value) -> Value; 2] =
        [|next| next, |next| json!({"anyOf": [next, false], "minProperties": 0})];
    for link in links {
        // The innermost number violates the schema, so an error proves that validation reached it.
        for (length, depth) in [(1, 30), (30, 1), (120, 120), (990, 15)] {
            assert_error_contains(
                call_with_schema(build_ref_chain(length, link, build_recursive_schema()), depth)
                    .await,
                &["output schema"],
            );
        }
        // Beyond the limits, the result is returned without validation.
        for (length, depth) in [(900, 120), (5000, 1)] {
            call_with_schema(build_ref_chain(length, link, build_recursive_schema()), depth)
                .await
                .unwrap();
        }
    }
}

#[tokio::test]
async fn reference_chain_limit_is_lower_with_unevaluated_properties() {
    let link = |next| json!({"allOf": [next, true], "unevaluatedProperties": true});
    assert_error_contains(
        call_with_schema(build_ref_chain(99, link, json!(false)), 1).await,
        &["output schema"],
    );
    call_with_schema(build_ref_chain(990, link, json!(false)), 1).await.unwrap();
}
