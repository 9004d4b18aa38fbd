//! Tools, instructions and lists that are resolved for each request.

use std::time::Duration;

use mcp_core::RpcError;
use mcp_core::types::{CacheScope, Resource};
use mcp_server::{PageRequest, Source};
use mcp_tools::{Context, Tool, ToolError, ToolSet};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn tools_and_instructions_follow_the_caller_and_are_not_publicly_cacheable() {
    let get_subject = |cx: &Context| cx.identity().unwrap().subject.clone();
    let server = create_server()
        .cache_lists(Duration::from_secs(60), CacheScope::Public)
        .tools_for(move |cx| ToolSet::default().with(constant_tool(&get_subject(cx))))
        .instructions_for(move |cx| Some(get_subject(cx)));
    for (own, other) in [("alice", "bob"), ("bob", "alice")] {
        let client = TestClient::new(&server, MODERN).await.with_identity(own, &[]);
        let list = client.request_ok("tools/list", json!({})).await;
        assert_eq!([&list["tools"][0]["name"], &list["cacheScope"]], [own, "private"]);
        let discovered = client.request_ok("server/discover", json!({})).await;
        assert_eq!([&discovered["instructions"], &discovered["cacheScope"]], [own, "private"]);
        assert_eq!(get_text(&client.call_tool(own, json!({})).await), own);
        client.request_error("tools/call", json!({ "name": other })).await;
    }
}

/// Has any tool but lists none, and returns the fewest resources that a page request allows.
struct LazySource;

impl Source for LazySource {
    async fn tool(&self, name: &str, _: &Context) -> Result<Option<Tool>, ToolError> {
        Ok(Some(constant_tool(name).scopes((name == "scoped").then_some("admin"))))
    }

    async fn resources_from(
        &self,
        page: &PageRequest,
        _: &Context,
    ) -> Result<Vec<Resource>, ToolError> {
        let uris: Vec<_> = (0..10).map(|n| format!("a://{n}")).collect();
        let start = uris.iter().position(|uri| Some(uri) == page.start.as_ref()).unwrap_or(0);
        Ok(uris[start..].iter().take(page.size + 1).map(|uri| Resource::new(uri, "n")).collect())
    }
}

#[tokio::test]
async fn unlisted_tool_of_a_source_is_subject_to_filters_and_scopes() {
    let server = create_server().source(LazySource).filter_tools(|tool, _| tool.name() != "hidden");
    let client = TestClient::new(&server, MODERN).await.with_identity("alice", &[]);
    assert_eq!(get_text(&client.call_tool("any", json!({})).await), "any");
    for (name, code) in
        [("hidden", RpcError::INVALID_PARAMS), ("scoped", RpcError::INSUFFICIENT_SCOPE)]
    {
        assert_eq!(client.request_error("tools/call", json!({ "name": name })).await["code"], code);
    }
}

#[tokio::test]
async fn source_that_returns_partial_lists_is_listed_completely() {
    let server = create_server().source(LazySource).page_size(3);
    let server = server.resource(Resource::new("a://4", "shadow"), async || Ok(""));
    let client = TestClient::new(&server, MODERN).await;
    let (mut uris, mut cursor) = (Vec::new(), json!(""));
    while !cursor.is_null() {
        let mut page = client.request_ok("resources/list", json!({ "cursor": cursor })).await;
        uris.extend(page["resources"].as_array().unwrap().iter().map(|entry| entry["uri"].clone()));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(uris, [4, 0, 1, 2, 3, 5, 6, 7, 8, 9].map(|n| format!("a://{n}")));
}
