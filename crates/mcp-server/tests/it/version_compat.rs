//! Conversion of a handler's results to each protocol version.

use mcp_core::types::{Content, Resource, SamplingContent, SamplingRequest, ToolDefinition};
use mcp_core::{Payload, Version};
use mcp_tools::{Context, Tool, ToolOutput};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn non_object_result_is_wrapped_only_for_versions_that_require_it() {
    let server = create_server().tool(Tool::new("count", "", async || Ok(42_i32)));
    let integer = json!({ "type": "integer" });
    let wrapper =
        json!({ "type": "object", "properties": { "result": integer }, "required": ["result"] });
    for version in Version::ALL {
        let (schema, structured) = match version {
            MODERN => (Some(&integer), Some(json!(42))),
            LEGACY | Version::V2025_06_18 => (Some(&wrapper), Some(json!({ "result": 42 }))),
            _ => (None, None),
        };
        let client = TestClient::new(&server, version).await;
        assert_eq!(
            client.request_ok("tools/list", json!({})).await["tools"][0].get("outputSchema"),
            schema
        );
        let result = client.call_tool("count", json!({})).await;
        assert_eq!(
            (get_text(&result), result.get("structuredContent")),
            ("42", structured.as_ref())
        );
        assert_eq!(result.get("resultType").is_some(), version == MODERN);
        assert_eq!(result.get("_meta").is_some(), version == MODERN);
    }
}

#[tokio::test]
async fn wrapped_schema_keeps_references_and_mixed_schema_is_omitted() {
    #[derive(Serialize, JsonSchema)]
    struct Directory {
        children: Vec<Directory>,
    }
    let server = create_server()
        .tool(Tool::new("all", "", async || Ok(Vec::<Directory>::new())))
        .tool(Tool::new("maybe", "", async || Ok(None::<Directory>)));
    let list = TestClient::new(&server, LEGACY).await.request_ok("tools/list", json!({})).await;
    let schema = &list["tools"][0]["outputSchema"];
    let reference =
        &schema["properties"]["result"]["items"]["properties"]["children"]["items"]["$ref"];
    let target = schema.pointer(&reference.as_str().unwrap()[1..]).unwrap();
    assert_eq!(target["required"], json!(["children"]));
    assert_eq!(list["tools"][1].get("outputSchema"), None);
}

#[tokio::test]
async fn unsupported_content_type_is_converted() {
    let blocks = async || {
        Ok(vec![Content::audio("abc", "audio/wav"), Content::link(Resource::new("file:///a", "a"))])
    };
    let server = create_server().tool(Tool::new("media", "", blocks));
    for (version, kinds) in [
        (Version::V2024_11_05, ["resource", "text"]),
        (Version::V2025_03_26, ["audio", "text"]),
        (Version::V2025_06_18, ["audio", "resource_link"]),
    ] {
        let content =
            TestClient::new(&server, version).await.call_tool("media", json!({})).await["content"]
                .take();
        assert_eq!([&content[0]["type"], &content[1]["type"]], kinds);
        assert!(["YWJj", "file:///a"].iter().all(|part| content.to_string().contains(part)));
    }
}

#[tokio::test]
async fn upstream_result_is_converted_to_the_client_version() {
    let upstream = "{\n \"resultType\": \"complete\", \"content\": [\n{\"type\":\"table\"}], \"structuredContent\": [1],
        \"novel\": true, \"_meta\": {\"trace\": 1, \"io.modelcontextprotocol/serverInfo\": {\"name\": \"upstream\"}}}";
    let proxy_tool = Tool::raw(ToolDefinition::new("relay"), move |_, _| async move {
        let raw = serde_json::value::RawValue::from_string(upstream.to_owned())?;
        Ok(ToolOutput::raw(Payload::encode(&raw)?))
    });
    let server = create_server().tool(proxy_tool);
    let expected = json!({
        "resultType": "complete",
        "content": [{ "type": "table" }],
        "structuredContent": [1],
        "novel": true,
        "_meta": { "trace": 1, "io.modelcontextprotocol/serverInfo": { "name": "test", "version": "1.0" } },
    });
    assert_eq!(
        TestClient::new(&server, MODERN).await.call_tool("relay", json!({})).await,
        expected
    );
    let legacy = TestClient::new(&server, LEGACY).await.call_tool("relay", json!({})).await;
    assert_eq!(
        (&legacy["structuredContent"], legacy.get("resultType")),
        (&json!({ "result": [1] }), None)
    );
}

#[tokio::test]
async fn custom_method_serves_all_versions_and_can_override_a_standard_method() {
    let echo = async |params: Payload, _| {
        Ok(Payload::encode(&json!({ "got": params.get::<u8>("name") }))?)
    };
    let server = create_server().method("shop/echo", echo).method("tools/list", echo);
    let modern = TestClient::new(&server, MODERN).await;
    let result = modern.request_ok("shop/echo", json!({ "name": 7 })).await;
    assert_eq!((&result["got"], &result["resultType"]), (&json!(7), &json!("complete")));
    assert_eq!(modern.request_ok("tools/list", json!({})).await["ttlMs"], 0);
    assert_eq!(
        TestClient::new(&server, LEGACY).await.request_ok("shop/echo", json!({ "name": 7 })).await,
        json!({ "got": 7 })
    );
}

#[tokio::test]
async fn initialize_falls_back_to_latest_legacy_version() {
    let client = TestClient::new(&create_server(), LEGACY).await;
    for requested_version in ["1999-01-01", "2026-07-28", "2099-01-01"] {
        let result =
            client.request_ok("initialize", json!({ "protocolVersion": requested_version })).await;
        assert_eq!(result["protocolVersion"], "2025-11-25");
    }
}

#[tokio::test]
async fn methods_of_other_versions_or_undeclared_capabilities_are_not_found() {
    let (modern, legacy) = (
        TestClient::new(&create_server(), MODERN).await,
        TestClient::new(&create_server(), Version::V2025_06_18).await,
    );
    for method in
        ["ping", "initialize", "logging/setLevel", "tasks/result", "prompts/list", "resources/list"]
    {
        assert_eq!(modern.request_error(method, json!({})).await["code"], -32601, "{method}");
    }
    for method in ["tasks/get", "tasks/update", "completion/complete"] {
        assert_eq!(legacy.request_error(method, json!({})).await["code"], -32601, "{method}");
    }
}

#[tokio::test]
async fn sampling_message_is_split_for_single_block_versions() {
    let tool = Tool::new("sample", "", async |cx: Context| {
        let mut request = SamplingRequest::new("", 9);
        request.messages[0].content = SamplingContent::Many(vec!["a".into(), "b".into()]);
        Ok(cx.sample("both", request)?.content.text())
    });
    let [a, b] = ["a", "b"].map(|text| json!({ "type": "text", "text": text }));
    let user = |content| json!({ "role": "user", "content": content });
    for (version, messages) in
        [(LEGACY, json!([user(json!([a, b]))])), (Version::V2025_06_18, json!([user(a), user(b)]))]
    {
        let client = TestClient::new(&create_server().tool(tool.clone()), version).await;
        let request = client.send("tools/call", json!({ "name": "sample" })).next().await;
        assert_eq!(request["params"]["messages"], messages);
    }
}
