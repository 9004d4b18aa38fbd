use mcp_client::{Client, ClientErrorKind};
use mcp_core::RpcError;
use mcp_core::types::ToolDefinition;
use serde_json::{Value, json};

use crate::scripted::{Recorder, ScriptedServer, text_result};

fn tool_with_schema(schema: Value) -> ToolDefinition {
    ToolDefinition { output_schema: Some(schema.into()), ..ToolDefinition::new("t") }
}

fn echo_server() -> ScriptedServer {
    ScriptedServer::new(|_, params| {
        Ok(json!({"content": [], "structuredContent": params["arguments"]}))
    })
}

#[tokio::test]
async fn stored_definition_validates_output_and_error_omits_content() {
    let tool = tool_with_schema(json!({"properties": {"n": {"type": "integer"}}}));
    let server = echo_server();
    let client = server.connect_client().await;
    client.call(&tool, json!({"n": 1})).await.unwrap();
    let error = client.call(&tool, json!({"n": "secret"})).await.unwrap_err();
    assert_eq!(error.kind(), ClientErrorKind::InvalidOutput);
    assert!(
        error.to_string().contains("/n") && !format!("{error:?}").contains("secret"),
        "{error}"
    );
    assert!(error.result().unwrap().structured_content.is_some());
    assert!(server.requests("tools/list").is_empty());

    let lenient = server.connect_with(Client::builder().validate_output(false)).await;
    lenient.call(&tool, json!({"n": "x"})).await.unwrap();
}

#[tokio::test]
async fn invalid_schema_is_reported_once_and_does_not_fail_calls() {
    let errors = Recorder::default();
    let client = echo_server().connect_with(Client::builder().on_error(errors.callback())).await;
    let unusable = [
        json!({"$ref": "#/$defs/gone"}),
        json!({"$ref": "file:///schema.json"}),
        json!({"type": 7}),
    ];
    for schema in unusable.iter().chain(&unusable) {
        client.call(&tool_with_schema(schema.clone()), ()).await.unwrap();
    }
    assert_eq!(errors.values().len(), unusable.len());
}

#[tokio::test]
async fn cyclic_schema_validation_terminates() {
    let client = echo_server().connect_client().await;
    let cyclic = json!({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/b"}]}, "b": {"$ref": "#/$defs/a"}}});
    for schema in [json!({"$ref": "#"}), cyclic] {
        client.call(&tool_with_schema(schema), json!({"a": 1})).await.unwrap();
    }
}

#[tokio::test]
async fn compiled_schemas_are_evicted_at_limit() {
    let errors = Recorder::default();
    let client = echo_server().connect_with(Client::builder().on_error(errors.callback())).await;
    let invalid = tool_with_schema(json!({"type": 7}));
    client.call(&invalid, ()).await.unwrap();
    for number in 0..200 {
        client.call(&tool_with_schema(json!({"maxProperties": number})), ()).await.unwrap();
    }
    client.call(&invalid, ()).await.unwrap();
    assert_eq!(errors.values().len(), 2, "the evicted schema should be compiled again");
}

#[tokio::test]
async fn tool_result_field_is_decoded_as_structured_content() {
    let server = ScriptedServer::new(|_, _| Ok(json!({"toolResult": {"n": 1}})));
    let result = server.connect_client().await.call_tool("t", ()).await.unwrap();
    assert_eq!(result.structured_content, Some(json!({"n": 1}).into()));
}

#[tokio::test]
async fn header_mismatch_is_not_retried_if_tool_definition_is_unchanged() {
    let server = ScriptedServer::new(|method, _| match method {
        "tools/list" => Ok(json!({"tools": [{"name": "t"}]})),
        _ => Err(RpcError::header_mismatch("no")),
    });
    let error = server.connect_client().await.call_tool("t", ()).await.unwrap_err();
    assert_eq!(error.rpc_error().unwrap().code, RpcError::HEADER_MISMATCH);
    assert_eq!((server.requests("tools/list").len(), server.requests("tools/call").len()), (1, 1));
}

#[tokio::test]
async fn unsupported_version_error_renegotiates_once() {
    let calls = Recorder::default();
    let server = ScriptedServer::new(move |_, _| {
        calls.push(());
        match calls.values().len() {
            2 => Ok(text_result("done")),
            _ => Err(RpcError::unsupported_version("x", &[mcp_core::Version::LATEST])),
        }
    });
    let client = server.connect_client().await;
    assert_eq!(client.call_tool("t", ()).await.unwrap().text(), "done");
    client.call_tool("t", ()).await.unwrap_err();
    assert_eq!(
        (server.requests("server/discover").len(), server.requests("tools/call").len()),
        (3, 4)
    );
}
