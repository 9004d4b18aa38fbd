//! Panics, overload and cancellation.

use std::sync::Arc;

use mcp_core::RpcError;
use mcp_core::types::{LogLevel, Resource};
use mcp_tools::{Context, Tool, ToolError};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn panic_fails_only_its_call_and_hides_the_panic_message() {
    async fn panic_after_yield() -> Result<String, ToolError> {
        tokio::task::yield_now().await;
        panic!("s3cret")
    }
    fn panic_immediately() -> std::future::Ready<Result<String, ToolError>> {
        panic!("s3cret")
    }
    let tools = [
        Tool::new("async_panic", "", panic_after_yield),
        Tool::new("sync_panic", "", panic_immediately),
        constant_tool("healthy"),
    ];
    let client = TestClient::new(
        &create_server().tools(tools).prompt("async_panic", "", panic_after_yield).max_requests(1),
        MODERN,
    )
    .await;
    for (method, name) in [
        ("tools/call", "async_panic"),
        ("tools/call", "sync_panic"),
        ("prompts/get", "async_panic"),
    ] {
        let error = client.request_error(method, json!({ "name": name })).await;
        assert_eq!(error["code"], -32603);
        assert!(!error.to_string().contains("s3cret"));
        assert_eq!(get_text(&client.call_tool("healthy", json!({})).await), "healthy");
    }
}

#[tokio::test(start_paused = true)]
async fn overload_is_rejected_immediately_and_cancellation_releases_the_permit() {
    let call_counter = Arc::new(());
    let server = create_server()
        .tools([pending_tool(&call_counter), constant_tool("healthy")])
        .max_requests(1)
        .max_subscriptions(1);
    let (client, legacy) =
        (TestClient::new(&server, MODERN).await, TestClient::new(&server, LEGACY).await);
    let listen = || client.send("subscriptions/listen", json!({ "notifications": {} }));
    let _subscription = listen();
    assert_eq!(listen().expect_error().await["code"], RpcError::OVERLOADED);

    let mut call = client.send("tools/call", json!({ "name": "pending" }));
    call.assert_no_message().await;
    assert_eq!(Arc::strong_count(&call_counter), 2);
    assert_eq!(
        client.request_error("tools/call", json!({ "name": "healthy" })).await["code"],
        RpcError::OVERLOADED
    );
    assert_eq!(legacy.request_ok("ping", json!({})).await, json!({}));
    drop(call);
    assert_eq!(Arc::strong_count(&call_counter), 1);
    assert_eq!(get_text(&client.call_tool("healthy", json!({})).await), "healthy");
}

#[tokio::test]
async fn event_queue_overflow_keeps_latest_progress_and_reports_dropped_logs() {
    let tool = Tool::new("report", "", async |cx: Context| {
        for done in 1..=5000 {
            cx.progress(done, 5000);
            cx.log(LogLevel::Info, done);
        }
        Ok(())
    });
    let client = TestClient::new(&create_server().tool(tool), LEGACY).await;
    let mut messages =
        client.send("tools/call", json!({ "name": "report", "_meta": { "progressToken": 1 } }));
    for _ in 0..1023 {
        messages.next().await;
    }
    assert_eq!(messages.next().await["params"]["progress"], 5000.0);
    assert_contains(&messages.next().await["params"]["data"], "4488 messages were dropped");
    assert_eq!(messages.expect_result().await, json!({ "content": [] }));
}

#[tokio::test]
async fn session_state_size_is_bounded() {
    let client = TestClient::new(
        &create_server().resource(Resource::new("a://b", "b"), async || Ok("")),
        LEGACY,
    )
    .await;
    assert_eq!(
        client.request_error("resources/subscribe", json!({ "uri": "a".repeat(8193) })).await["code"],
        -32602
    );
    for n in (0..1024).chain([0]) {
        client.request_ok("resources/subscribe", json!({ "uri": format!("a://{n}") })).await;
    }
    assert_contains(
        &client.request_error("resources/subscribe", json!({ "uri": "a://more" })).await["message"],
        "1024",
    );
    let oversized_params =
        json!({ "protocolVersion": "2025-11-25", "clientInfo": { "name": "a".repeat(1 << 20) } });
    assert_eq!(client.request_error("initialize", oversized_params).await["code"], -32602);
}
