//! Subscriptions and list changes.

use mcp_core::MemoryBus;
use mcp_core::types::Resource;
use mcp_server::Server;
use serde_json::{Value, json};

use crate::support::*;

fn create_resource_server() -> Server {
    create_server().resource(Resource::new("a://one", "one"), async || Ok("1"))
}

async fn open_subscription(client: &TestClient, filter: Value) -> MessageStream {
    let mut messages = client.send("subscriptions/listen", json!({ "notifications": filter }));
    assert_eq!(messages.next().await["method"], "notifications/subscriptions/acknowledged");
    messages
}

#[tokio::test(start_paused = true)]
async fn tool_list_changes_notify_legacy_and_modern_clients() {
    let server = create_server().tools([constant_tool("a"), constant_tool("b")]);
    let (modern, legacy) =
        (TestClient::new(&server, MODERN).await, TestClient::new(&server, LEGACY).await);
    let mut unsolicited = modern.unsolicited();
    let mut streams = [
        open_subscription(&modern, json!({ "toolsListChanged": true })).await,
        legacy.unsolicited(),
    ];
    assert_eq!(modern.list_names("tools/list", "tools").await, ["a", "b"]);

    server.add_tool(constant_tool("c"));
    server.add_tool(constant_tool("new c").rename("c"));
    assert!(server.remove_tool("a"));
    assert!(!server.remove_tool("a"));
    for stream in &mut streams {
        for _ in 0..3 {
            assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
        }
        stream.assert_no_message().await;
    }
    unsolicited.assert_no_message().await;
    assert_eq!(modern.list_names("tools/list", "tools").await, ["c", "b"]);
    assert_eq!(get_text(&legacy.call_tool("c", json!({})).await), "new c");
}

#[tokio::test(start_paused = true)]
async fn subscriber_receives_only_requested_notifications_from_any_replica() {
    let bus = MemoryBus::new();
    let (local, remote) = (create_resource_server().bus(bus.clone()), create_resource_server());
    let publisher = remote.publisher();
    drop(remote.bus(bus));
    let filter = json!({ "resourceSubscriptions": ["a://one"], "promptsListChanged": true });
    let mut modern = TestClient::new(&local, MODERN)
        .await
        .send("subscriptions/listen", json!({ "notifications": filter }));
    assert_eq!(
        modern.next().await["params"]["notifications"],
        json!({ "resourceSubscriptions": ["a://one"] })
    );
    let client = TestClient::new(&local, LEGACY).await;
    let mut legacy = client.unsolicited();
    client.request_ok("resources/subscribe", json!({ "uri": "a://one" })).await;

    publisher.resource_updated("a://two");
    std::thread::scope(|scope| drop(scope.spawn(|| publisher.resource_updated("a://one"))));
    let meta = json!({ "io.modelcontextprotocol/subscriptionId": 1 });
    assert_eq!(modern.next().await["params"], json!({ "uri": "a://one", "_meta": meta }));
    assert_eq!(legacy.next().await["params"], json!({ "uri": "a://one" }));

    client.request_ok("resources/unsubscribe", json!({ "uri": "a://one" })).await;
    publisher.resource_updated("a://one");
    legacy.assert_no_message().await;
}

#[tokio::test(start_paused = true)]
async fn targeted_notification_reaches_only_its_caller() {
    let server = create_server();
    let anonymous = TestClient::new(&server, MODERN).await;
    let (ada, bob) =
        (anonymous.clone().with_identity("ada", &[]), anonymous.clone().with_identity("bob", &[]));
    let mut streams = Vec::new();
    for client in [&ada, &bob, &anonymous] {
        streams.push(open_subscription(client, json!({ "toolsListChanged": true })).await);
    }
    server.publisher().only(&ada.caller).tools_changed();
    server.publisher().only(&Default::default()).tools_changed();
    assert_eq!(streams[0].next().await["method"], "notifications/tools/list_changed");
    for stream in &mut streams {
        stream.assert_no_message().await;
    }
}

#[tokio::test(start_paused = true)]
async fn lagging_subscriber_is_notified_for_all_subscriptions() {
    let server = create_resource_server();
    let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": ["a://one"] });
    let mut stream = open_subscription(&TestClient::new(&server, MODERN).await, filter).await;
    for _ in 0..=MemoryBus::QUEUE_CAPACITY {
        server.publisher().resource_updated("a://busy");
    }
    server.publisher().resource_updated("a://one");
    assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
    assert_eq!(stream.next().await["params"]["uri"], "a://one");
    server.publisher().tools_changed();
    assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
}

#[tokio::test(start_paused = true)]
async fn legacy_client_is_notified_only_for_lists_declared_at_handshake() {
    let server = create_resource_server()
        .capabilities(|capabilities| capabilities.tools = Some(json!({}).into()));
    let mut stream = TestClient::new(&server, LEGACY).await.unsolicited();
    server.update(|server| server.prompt("late", "", async || Ok("Hello")));
    server.add_tool(constant_tool("a"));
    server.publisher().resources_changed();
    assert_eq!(stream.next().await["method"], "notifications/resources/list_changed");
    stream.assert_no_message().await;
}

#[tokio::test(start_paused = true)]
async fn removing_last_resource_notifies_and_keeps_the_capability() {
    let client = TestClient::new(&create_resource_server(), LEGACY).await;
    let mut stream = client.unsolicited();
    assert!(client.server.remove_resource("a://one") && !client.server.remove_resource("a://one"));
    assert_eq!(stream.next().await["method"], "notifications/resources/list_changed");
    stream.assert_no_message().await;
    assert_eq!(
        client.request_error("resources/read", json!({ "uri": "a://one" })).await["code"],
        -32002
    );
}
