//! Tests each default limit at its value and far above it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mcp_core::RpcError;
use mcp_core::types::Resource;
use mcp_server::{MemoryTaskStore, StoredTask, TaskStore};
use mcp_tools::{Context, Tool};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, duplex, repeat};

use crate::support::*;

/// Sends `count` requests and returns the streams of those that are not rejected as overload.
fn send_requests(
    client: &TestClient,
    method: &'static str,
    params: &Value,
    count: usize,
) -> Vec<MessageStream> {
    let send = |_| {
        let mut messages = client.send(method, params.clone());
        let first = tokio::task::unconstrained(messages.next()).now_or_never().unwrap_or_default();
        (first["error"]["code"] != RpcError::OVERLOADED).then_some(messages)
    };
    (0..count).filter_map(send).collect()
}

#[tokio::test(start_paused = true)]
async fn concurrent_requests_are_limited_to_4096() {
    let call_counter = Arc::new(());
    let client = TestClient::new(&create_server().tool(pending_tool(&call_counter)), MODERN).await;
    for _ in 0..2 {
        let running = send_requests(&client, "tools/call", &json!({ "name": "pending" }), 12_000);
        assert_eq!((running.len(), Arc::strong_count(&call_counter) - 1), (4096, 4096));
    }
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_limited_to_16384_and_all_are_notified() {
    let server = create_server().tool(constant_tool("a"));
    let client = TestClient::new(&server, MODERN).await;
    let params = json!({ "notifications": { "toolsListChanged": true } });
    let mut open = send_requests(&client, "subscriptions/listen", &params, 40_000);
    assert_eq!(open.len(), 16_384);
    assert_eq!(get_text(&client.call_tool("a", json!({})).await), "a");
    server.publisher().tools_changed();
    for subscription in &mut open {
        assert_eq!(subscription.next().await["method"], "notifications/tools/list_changed");
    }
    open.pop();
    assert_eq!(send_requests(&client, "subscriptions/listen", &params, 2).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn subscription_is_limited_to_1024_items_and_8192_byte_uris() {
    let server = create_server().resource(Resource::new("a://b", "b"), async || Ok(""));
    let client = TestClient::new(&server.tool(constant_tool("a").task()), MODERN).await;
    for (key, count, length, expected_error) in [
        ("resourceSubscriptions", 1024, 1, None),
        ("resourceSubscriptions", 1025, 1, Some("1024")),
        ("resourceSubscriptions", 100_000, 1, Some("1024")),
        ("resourceSubscriptions", 1, 8192, None),
        ("resourceSubscriptions", 1, 8193, Some("8192")),
        ("resourceSubscriptions", 1, 1 << 20, Some("8192")),
        ("taskIds", 1024, 32, None),
        ("taskIds", 100_000, 32, Some("1024")),
    ] {
        let names: Vec<_> =
            (0..count).map(|n| "0".repeat(length - 1) + &(n % 10).to_string()).collect();
        let params = json!({ "notifications": { key: names } });
        let first = client.send("subscriptions/listen", params).next().await;
        match expected_error {
            None => assert_contains(&first["method"], "acknowledged"),
            Some(limit) => assert_contains(&first["error"]["message"], limit),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_tasks_are_limited_to_1024() {
    let call_counter = Arc::new(());
    let client =
        TestClient::new(&create_server().tool(pending_tool(&call_counter).task()), MODERN).await;
    let params = json!({ "name": "pending" });
    let first = client.request_ok("tools/call", params.clone()).await;
    assert_eq!(send_requests(&client, "tools/call", &params, 10_000).len(), 1023);
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(Arc::strong_count(&call_counter) - 1, 1024);

    client.request_ok("tasks/cancel", json!({ "taskId": first["taskId"] })).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(send_requests(&client, "tools/call", &params, 2).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn remote_caller_gets_three_quarters_of_each_limit() {
    let tools = [pending_tool(&Arc::new(())).task(), constant_tool("a")];
    let server = create_server().tools(tools).max_requests(64).max_subscriptions(64).max_tasks(64);
    for (version, method, params) in [
        (LEGACY, "tools/call", json!({ "name": "pending" })),
        (MODERN, "subscriptions/listen", json!({ "notifications": {} })),
        (MODERN, "tools/call", json!({ "name": "pending" })),
    ] {
        let first = TestClient::new(&server, version).await.into_remote();
        let admitted = send_requests(&first, method, &params, 100);
        let error = first.request_error(method, params.clone()).await;
        assert_contains(&error["message"], "its share");
        let second = TestClient::new(&server, version).await.into_remote();
        assert_eq!((admitted.len(), send_requests(&second, method, &params, 100).len()), (48, 12));
    }
}

#[tokio::test(start_paused = true)]
async fn unfetched_tasks_of_one_caller_do_not_fill_the_memory_store() {
    let tool = Tool::new("large", "", async || Ok("x".repeat(10_000))).task();
    let server = create_server().tool(tool).task_store(MemoryTaskStore::with_capacity(1 << 20));
    let params = json!({ "name": "large" });
    let alice = TestClient::new(&server, MODERN).await.with_identity("alice", &[]);
    // All of these are admitted before any has a result.
    assert_eq!(send_requests(&alice, "tools/call", &params, 300).len(), 300);
    tokio::time::sleep(Duration::from_secs(1)).await;
    send_requests(&alice, "tools/call", &params, 100);
    assert_contains(&alice.request_error("tools/call", params.clone()).await["message"], "share");
    let bob = alice.with_identity("bob", &[]);
    let task = json!({ "taskId": bob.request_ok("tools/call", params).await["taskId"] });
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(bob.request_ok("tasks/get", task).await["status"], "completed");
}

#[tokio::test]
async fn memory_task_store_is_limited_to_256_mib() {
    let store = MemoryTaskStore::new();
    let task = StoredTask { revision: 1, record: vec![0; (1 << 20) - 200].into() };
    for n in 0..10_000 {
        let saved = store.save(&n.to_string(), task.clone(), Duration::from_secs(3600)).await;
        assert_eq!(saved.is_ok(), n < 256, "{n}");
    }
}

#[tokio::test]
async fn page_size_is_1000() {
    for (count, pages) in [(1000, 1), (1001, 2), (10_000, 10)] {
        let server = (0..count).fold(create_server(), |server, n| {
            server.resource(Resource::new(format!("a://{n}"), "n"), async || Ok(""))
        });
        let client = TestClient::new(&server, MODERN).await;
        let (mut sizes, mut cursor) = (Vec::new(), json!(""));
        while !cursor.is_null() {
            let mut page = client.request_ok("resources/list", json!({ "cursor": cursor })).await;
            sizes.push(page["resources"].as_array().unwrap().len());
            cursor = page["nextCursor"].take();
        }
        assert_eq!((sizes[0], sizes.len(), sizes.iter().sum()), (1000, pages, count));
    }
}

#[tokio::test]
async fn call_buffers_1024_progress_notifications() {
    let tool = Tool::new("report", "", async |cx: Context| {
        (1..=1024).for_each(|done| cx.progress(done, 1024));
        Ok(())
    });
    let client = TestClient::new(&create_server().tool(tool), MODERN).await;
    let mut messages =
        client.send("tools/call", json!({ "name": "report", "_meta": { "progressToken": 1 } }));
    for done in 1..=1024 {
        assert_eq!(messages.next().await["params"]["progress"], f64::from(done));
    }
    messages.expect_result().await;
}

#[tokio::test(start_paused = true)]
async fn legacy_call_is_limited_to_64_input_rounds() {
    for (rounds, is_within_limit) in [(64, true), (100_000, false)] {
        let tool = Tool::new("elicit", "", move |cx: Context| async move {
            for round in 0..rounds {
                cx.elicit::<Name>(&round.to_string(), "Who?")?;
            }
            Ok("done")
        });
        let client = TestClient::new(&create_server().tool(tool), LEGACY).await;
        let mut messages = client.send("tools/call", json!({ "name": "elicit" }));
        for _ in 0..64 {
            let request = messages.next().await;
            assert_eq!(request["method"], "elicitation/create");
            client.send_response(&request, Ok(accept_with_name("Ann")));
        }
        let last = messages.next().await;
        assert_eq!(
            (&last["id"], last["result"]["content"][0]["text"] == "done"),
            (&json!(1), is_within_limit)
        );
    }
}

#[tokio::test]
async fn line_is_limited_to_16_mib_and_reading_continues_after_a_longer_one() {
    const START: &[u8] = br#"{"id":1,"method":"ping","params":{"a":""#;
    for (length, code) in
        [(16 << 20, None), ((16 << 20) + 2, Some(-32600)), (256 << 20, Some(-32600))]
    {
        let padding = repeat(b'x').take(length - START.len() as u64 - 3);
        let input = START.chain(padding).chain(&b"\"}}\n{\"id\":2,\"method\":\"ping\"}\n"[..]);
        let (mut output, writer) = duplex(1 << 20);
        mcp_stdio::serve_pipe(create_server(), input, writer).await.unwrap();
        let mut text = String::new();
        output.read_to_string(&mut text).await.unwrap();
        let messages: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!((messages[0]["error"]["code"].as_i64(), &messages[1]["id"]), (code, &json!(2)));
    }
}

#[cfg(feature = "skills")]
#[test]
fn skill_is_limited_to_512_files_and_16_mib() {
    const MANIFEST: &str = "---\nname: a\ndescription: b\n---\n";
    let remaining_bytes = (16 << 20) - MANIFEST.len();
    for (extra_files, size, is_within_limit) in [
        (511, 0, true),
        (512, 0, false),
        (20_000, 0, false),
        (1, remaining_bytes, true),
        (1, remaining_bytes + 1, false),
    ] {
        let extra_files = (0..extra_files).map(|n| (n.to_string(), "x".repeat(size)));
        let files = extra_files.chain([("SKILL.md".to_owned(), MANIFEST.to_owned())]);
        assert_eq!(create_server().skill(files).is_ok(), is_within_limit, "{size}");
    }
}
