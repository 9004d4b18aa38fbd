use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use mcp_client::{Client, InputHandler};
use mcp_core::__private::lock;
use mcp_core::RpcError;
use mcp_core::types::CacheScope;
use mcp_server::Server;
use mcp_tools::Tool;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::scripted::ScriptedServer;

fn server_with_ttl(ttl: Value) -> ScriptedServer {
    ScriptedServer::new(move |_, params| {
        let contents = json!([{"uri": params["uri"], "text": "x"}]);
        Ok(json!({"contents": contents, "tools": [], "ttlMs": ttl, "cacheScope": "public"}))
    })
}

#[tokio::test(start_paused = true)]
async fn result_is_cached_by_params_until_ttl_expires() {
    let server = server_with_ttl(json!(1000));
    let client = server.connect_client().await;
    for uri in ["a", "b", "a", "b"] {
        assert_eq!(client.read_resource(uri).await.unwrap().contents[0].uri, uri);
    }
    assert_eq!(server.requests("resources/read").len(), 2);
    sleep(Duration::from_secs(1)).await;
    client.read_resource("a").await.unwrap();
    client.read_resource("a").fresh().await.unwrap();
    assert_eq!(server.requests("resources/read").len(), 4);
}

#[tokio::test]
async fn caching_requires_positive_ttl_and_enabled_cache() {
    for (ttl, cache, requests) in [
        (json!(0), true, 2),
        (json!(-5), true, 2),
        (json!(null), true, 2),
        (json!(9000), false, 2),
        (json!(u64::MAX), true, 1),
    ] {
        let server = server_with_ttl(ttl);
        let client = server.connect_with(Client::builder().cache(cache)).await;
        for _ in 0..2 {
            client.list_tools().await.unwrap();
        }
        assert_eq!(server.requests("tools/list").len(), requests);
    }
}

#[tokio::test]
async fn cached_result_is_not_shared_between_credentials() {
    let server = server_with_ttl(json!(60_000));
    let client = server.connect_client().await;
    let read_count = || server.requests("resources/read").len();
    for (credentials, expected_count) in
        [(Some(1), 1), (Some(1), 1), (Some(2), 2), (None, 3), (None, 4), (Some(3), 5)]
    {
        *lock(&server.credentials) = credentials;
        client.read_resource("a").await.unwrap();
        assert_eq!(read_count(), expected_count);
    }
    client.read_resource("a").header("authorization", "Bearer other").await.unwrap();
    client.read_resource("b").meta("user", "other").await.unwrap();
    client.read_resource("b").await.unwrap();
    assert_eq!(read_count(), 8);
}

#[tokio::test]
async fn result_that_required_input_is_not_cached() {
    let server = ScriptedServer::new(|_, params| match params.get("inputResponses") {
        None => Ok(
            json!({"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}),
        ),
        Some(_) => Ok(json!({"contents": [], "ttlMs": 60_000})),
    });
    let input = InputHandler::new().roots(|| async { Ok(Vec::new()) });
    let client = server.connect_with(Client::builder().input(input)).await;
    for _ in 0..2 {
        client.read_resource("a").await.unwrap();
    }
    assert_eq!(server.requests("resources/read").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn full_cache_evicts_oldest_entry() {
    let server = server_with_ttl(json!(600_000));
    let client = server.connect_client().await;
    for uri in 0..300 {
        client.read_resource(&uri.to_string()).await.unwrap();
        sleep(Duration::from_millis(1)).await;
    }
    for (uri, expected_count) in [("299", 300), ("0", 301)] {
        client.read_resource(uri).await.unwrap();
        assert_eq!(server.requests("resources/read").len(), expected_count);
    }
}

#[tokio::test]
async fn expired_cursor_from_cached_page_restarts_pagination() {
    let list_version = AtomicU32::new(0);
    let server = ScriptedServer::new(move |_, params| match params["cursor"].as_str() {
        None => {
            let cursor = list_version.fetch_add(1, Ordering::Relaxed).to_string();
            Ok(json!({"tools": [{"name": "a"}], "nextCursor": cursor, "ttlMs": 60_000}))
        }
        Some("0") => Err(RpcError::invalid_params("expired")),
        Some(_) => Ok(json!({"tools": [{"name": "b"}]})),
    });
    let client = server.connect_client().await;
    client.list_tools().page(None).await.unwrap();
    assert_eq!(client.list_tools().await.unwrap().len(), 2);
}

#[tokio::test]
async fn list_changed_notification_invalidates_cache() {
    let server = Server::new("s", "1").tool(Tool::new("a", "", async || Ok(())));
    let server = server.cache_lists(Duration::from_secs(600), CacheScope::Private);
    let client = Client::connect(server.clone()).await.unwrap();
    assert_eq!(client.list_tools().await.unwrap().len(), 1);
    let mut changes = client.changes().await.unwrap();
    server.add_tool(Tool::new("b", "", async || Ok(())));
    changes.recv().await.unwrap();
    assert_eq!(client.list_tools().await.unwrap().len(), 2);
}
