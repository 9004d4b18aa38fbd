//! Which servers a builder method and a `&self` method change.

use std::sync::Arc;
use std::time::Duration;

use mcp_core::types::{CacheScope, CompleteParams, Reference, Resource, ResourceTemplate};
use mcp_core::{MemoryBus, Payload, RpcError};
use mcp_server::{MemoryTaskStore, Server, Source};
use mcp_tools::{Context, Tool, ToolError, ToolSet};
use serde_json::{Value, json};

use crate::support::*;

struct ExtraSource;

impl Source for ExtraSource {
    async fn tools(&self, _: &Context) -> Result<ToolSet, ToolError> {
        Ok(constant_tool("extra").into())
    }
}

type Builder = fn(Server) -> Server;

/// Builder calls, each of which changes the result of [`probe_server`].
const BUILDERS: &[(&str, Builder)] = &[
    ("tool", |server| server.tool(constant_tool("extra"))),
    ("tools", |server| server.tools([constant_tool("extra")])),
    ("filter_tools", |server| server.filter_tools(|_, _| false)),
    ("prompt", |server| server.prompt("extra", "", async || Ok(""))),
    ("resource", |server| server.resource(Resource::new("a://b", "b"), async || Ok(""))),
    ("template", |server| server.template(ResourceTemplate::new("a://{b}", "b"), async || Ok(""))),
    ("app", |server| server.app(Resource::new("ui://a", "a"), "<p>")),
    #[cfg(feature = "skills")]
    ("skill", |server| {
        server.skill([("SKILL.md", "---\nname: a\ndescription: b\n---\n")]).unwrap()
    }),
    ("completion", |server| {
        server.completion(Reference::prompt("a"), "b", async |_: CompleteParams| Ok(Vec::new()))
    }),
    ("source", |server| server.source(ExtraSource)),
    ("method", |server| server.method("test/echo", async |params: Payload, _| Ok(params))),
    ("info", |server| server.info(|info| info.name = "renamed".into())),
    ("instructions", |server| server.instructions("Use with care.")),
    ("capabilities", |server| server.capabilities(|capabilities| capabilities.logging = None)),
    ("cache_lists", |server| server.cache_lists(Duration::from_secs(1), CacheScope::Public)),
    ("page_size", |server| server.page_size(1)),
    ("max_requests", |server| server.max_requests(0)),
    ("max_subscriptions", |server| server.max_subscriptions(0)),
    ("max_tasks", |server| server.max_tasks(0)),
    ("task_lifetime", |server| server.task_lifetime(Duration::from_secs(1))),
    ("task_store", |server| server.task_store(MemoryTaskStore::with_capacity(0))),
    ("state_keys", |server| server.state_keys(["key"])),
];

/// Returns the server's responses to a fixed set of requests.
async fn probe_server(server: &Server) -> Vec<Value> {
    let client = TestClient::new(server, MODERN).await;
    let mut responses = vec![json!(server.has_state_keys())];
    for method in [
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "test/echo",
        "subscriptions/listen",
    ] {
        responses.push(client.send(method, json!({ "notifications": {} })).next().await);
    }
    let task = client.send("tools/call", json!({ "name": "task" })).next().await;
    responses.push(json!([task["result"]["ttlMs"], task["error"]]));
    responses
}

fn create_base_server() -> Server {
    create_server().tool(constant_tool("read")).tool(constant_tool("task").task())
}

async fn list_tool_names(server: &Server) -> Vec<String> {
    TestClient::new(server, MODERN).await.list_names("tools/list", "tools").await
}

#[tokio::test]
async fn builder_methods_do_not_change_other_clones() {
    for (name, build) in BUILDERS {
        let base = create_base_server();
        let expected = probe_server(&base).await;
        let derived = build(base.clone());
        assert_ne!(probe_server(&derived).await, expected, "{name}");
        assert_eq!(probe_server(&base).await, expected, "{name}");
    }
}

#[tokio::test]
async fn update_applies_builder_methods_to_clones_and_derived_servers() {
    for (name, build) in BUILDERS {
        let base = create_base_server();
        let derived = base.clone().input_timeout(Duration::from_secs(1));
        let expected = probe_server(&build(create_base_server())).await;
        base.clone().update(build);
        assert_eq!(probe_server(&base).await, expected, "{name}");
        assert_eq!(probe_server(&derived).await, expected, "{name}");
    }
}

#[tokio::test]
async fn tools_of_a_derived_server_are_not_callable_on_its_origin_or_siblings() {
    let base = create_server();
    let public = base.clone().tool(constant_tool("read"));
    let admin = base.clone().tool(constant_tool("delete_all"));
    admin.add_tool(constant_tool("restart"));
    assert_eq!(list_tool_names(&admin).await, ["delete_all", "restart"]);
    for server in [&base, &public] {
        let client = TestClient::new(server, MODERN).await;
        for name in ["delete_all", "restart"] {
            assert_eq!(
                client.request_error("tools/call", json!({ "name": name })).await["code"],
                -32602
            );
        }
    }

    // Consuming the last clone of `base` must not make the result an ancestor of `public`.
    let owner = base.tool(constant_tool("transfer"));
    owner.add_tool(constant_tool("shutdown"));
    assert_eq!(list_tool_names(&public).await, ["read"]);
}

#[tokio::test(start_paused = true)]
async fn clone_captured_by_a_tool_changes_the_finished_server() {
    let server = create_server();
    let handle = server.clone();
    let unlock = Tool::new("unlock", "", move || {
        handle.add_tool(constant_tool("unlocked"));
        std::future::ready(Ok(handle.remove_tool("unlock")))
    });
    // The intermediate server is dropped, which must not disconnect `handle`.
    let server = server.tool(unlock).clone().page_size(10);
    let client = TestClient::new(&server, LEGACY).await;
    let mut notifications = client.unsolicited();
    assert_eq!(get_text(&client.call_tool("unlock", json!({})).await), "true");
    assert_eq!(list_tool_names(&server).await, ["unlocked"]);
    for _ in 0..2 {
        assert_eq!(notifications.next().await["method"], "notifications/tools/list_changed");
    }
    notifications.assert_no_message().await;
}

#[tokio::test(start_paused = true)]
async fn builder_does_not_notify_and_update_notifies_once_per_list() {
    let server = create_server();
    let mut notifications = TestClient::new(&server, LEGACY).await.unsolicited();
    drop(server.clone().tool(constant_tool("a")));
    notifications.assert_no_message().await;
    server.update(|server| server.tool(constant_tool("a")).tool(constant_tool("b")));
    assert_eq!(notifications.next().await["method"], "notifications/tools/list_changed");
    notifications.assert_no_message().await;
}

#[tokio::test]
async fn failed_update_changes_nothing() {
    let server = create_server();
    let result = server.try_update(|server| {
        drop(server.tool(constant_tool("a")));
        Err("failed")
    });
    assert_eq!(result, Err("failed"));
    assert!(list_tool_names(&server).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn bus_of_a_derived_server_does_not_replace_the_bus_of_its_origin() {
    let (base, bus) = (create_server(), MemoryBus::new());
    let (derived, replica) = (base.clone().bus(bus.clone()), create_server().bus(bus.clone()));
    let mut base_stream = TestClient::new(&base, LEGACY).await.unsolicited();
    let mut derived_stream = TestClient::new(&derived, LEGACY).await.unsolicited();
    replica.publisher().tools_changed();
    derived_stream.next().await;
    base_stream.assert_no_message().await;

    base.publisher().tools_changed();
    for stream in [&mut base_stream, &mut derived_stream] {
        stream.next().await;
        stream.assert_no_message().await;
    }

    base.update(|server| server.bus(bus));
    let mut base_stream = TestClient::new(&base, LEGACY).await.unsolicited();
    replica.publisher().tools_changed();
    assert_eq!(base_stream.next().await["method"], "notifications/tools/list_changed");
}

#[tokio::test(start_paused = true)]
async fn derived_server_has_its_own_request_count() {
    let base = create_base_server().tool(pending_tool(&Arc::new(()))).max_requests(1);
    let derived = base.clone().page_size(10);
    let client = TestClient::new(&base, MODERN).await;
    let _pending_call = client.send("tools/call", json!({ "name": "pending" }));
    assert_eq!(client.request_error("tools/list", json!({})).await["code"], RpcError::OVERLOADED);
    assert_eq!(list_tool_names(&derived).await, ["read", "task", "pending"]);
}
