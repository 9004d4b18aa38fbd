//! Modern and 2025-11-25 tasks, on one replica and on several.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mcp_core::{BoxFuture, Handler, MemoryBus, RpcError, StoreError, Version};
use mcp_server::{MemoryTaskStore, Server, StoredTask, TaskStore};
use mcp_tools::{Context, Tool};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

async fn sleep_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds) + Duration::from_millis(1)).await;
}

/// Starts a task and returns the params that identify it.
async fn start_task(client: &TestClient, name: &str) -> Value {
    let result = client.request_ok("tools/call", json!({ "name": name, "task": {} })).await;
    let task = result.get("task").unwrap_or(&result);
    assert_eq!(task["status"], "working", "{result}");
    sleep_seconds(0).await;
    json!({ "taskId": task["taskId"] })
}

async fn update_task(client: &TestClient, task: &Value, key: &str, response: Value) {
    client
        .request_ok(
            "tasks/update",
            json!({ "taskId": task["taskId"], "inputResponses": { key: response } }),
        )
        .await;
    sleep_seconds(0).await;
}

fn slow_tool() -> Tool {
    Tool::new("slow", "", async |cx: Context| {
        cx.progress(1, 4);
        sleep_seconds(100).await;
        Ok(7)
    })
    .task()
}

fn create_replicas(tool: Tool) -> [Server; 2] {
    let (store, bus) = (MemoryTaskStore::new(), MemoryBus::new());
    [(); 2].map(|()| create_server().tool(tool.clone()).task_store(store.clone()).bus(bus.clone()))
}

#[tokio::test(start_paused = true)]
async fn optional_task_tool_runs_as_a_task_only_for_supporting_clients() {
    let [replica_a, replica_b] = create_replicas(slow_tool());
    let (starter, poller) =
        (TestClient::new(&replica_a, MODERN).await, TestClient::new(&replica_b, MODERN).await);
    let task = start_task(&starter, "slow").await;
    sleep_seconds(60).await;
    let state = poller.request_ok("tasks/get", task.clone()).await;
    assert_eq!([&state["status"], &state["statusMessage"]], ["working", "1 of 4"]);
    replica_a.wait_until_idle().await;
    assert_eq!(
        poller.request_ok("tasks/get", task.clone()).await["result"]["structuredContent"],
        7
    );
    sleep_seconds(601).await;
    assert_eq!(poller.request_error("tasks/get", task).await["code"], -32602);

    for version in Version::ALL {
        assert_eq!(
            get_text(
                &TestClient::with_capabilities(&replica_a, version, json!({}))
                    .await
                    .call_tool("slow", json!({}))
                    .await
            ),
            "7"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn task_is_inaccessible_to_other_callers() {
    let server = create_server().tool(introduce_tool().task());
    let anonymous = TestClient::new(&server, MODERN).await;
    let ada = anonymous.clone().with_identity("ada", &[]);
    let task = start_task(&ada, "introduce").await;
    let legacy = TestClient::new(&server, LEGACY).await.with_identity("bob", &[]);
    for other in [anonymous.clone().with_identity("bob", &[]), anonymous] {
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            assert_eq!(other.request_error(method, task.clone()).await["code"], -32602);
        }
        let mut messages = other.send(
            "subscriptions/listen",
            json!({ "notifications": { "taskIds": [task["taskId"]] } }),
        );
        assert_eq!(messages.next().await["params"]["notifications"]["taskIds"], json!([]));
    }
    assert_eq!(legacy.request_error("tasks/result", task.clone()).await["code"], -32602);
    assert_eq!(ada.request_ok("tasks/get", task).await["status"], "input_required");
}

#[tokio::test(start_paused = true)]
async fn task_requires_its_tool_scopes_for_its_lifetime() {
    for (version, version_specific_method) in [(MODERN, "tasks/update"), (LEGACY, "tasks/result")] {
        let client =
            TestClient::new(&create_server().tool(slow_tool().scopes(["pay"])), version).await;
        let (authorized, unauthorized) =
            (client.clone().with_identity("ada", &["pay"]), client.with_identity("ada", &["read"]));
        let task = start_task(&authorized, "slow").await;
        assert!(authorized.server.remove_tool("slow"));
        for method in ["tasks/get", "tasks/cancel", version_specific_method] {
            let error = unauthorized.request_error(method, task.clone()).await;
            assert_eq!(error["data"]["requiredScopes"], json!(["pay"]), "{method}");
        }
        assert_eq!(authorized.request_ok("tasks/get", task).await["status"], "working");
    }
}

#[tokio::test(start_paused = true)]
async fn task_accepts_input_on_any_replica_and_notifies_its_subscriber() {
    let [replica_a, replica_b] = create_replicas(introduce_tool().task());
    let (replica_a, replica_b) =
        (TestClient::new(&replica_a, MODERN).await, TestClient::new(&replica_b, MODERN).await);
    let task = start_task(&replica_a, "introduce").await;
    let mut notifications = replica_a
        .send("subscriptions/listen", json!({ "notifications": { "taskIds": [task["taskId"]] } }));
    assert_eq!(notifications.next().await["params"]["notifications"]["taskIds"][0], task["taskId"]);
    for (client, name) in [(&replica_b, "Ada"), (&replica_a, "Bob")] {
        sleep_seconds(60).await;
        let state = notifications.next().await["params"].take();
        let key = state["inputRequests"].as_object().unwrap().keys().next().unwrap();
        update_task(client, &task, "unknown_key", accept_with_name("Eve")).await;
        update_task(client, &task, key, accept_with_name(name)).await;
        update_task(client, &task, key, accept_with_name("Eve")).await;
    }
    assert_eq!(get_text(&notifications.next().await["params"]["result"]), "Ada, meet Bob");
}

#[tokio::test(start_paused = true)]
async fn remote_cancellation_and_expiry_drop_the_task_future() {
    let call_counter = Arc::new(());
    let [replica_a, replica_b] = create_replicas(pending_tool(&call_counter).task());
    let (starter, other) =
        (TestClient::new(&replica_a, MODERN).await, TestClient::new(&replica_b, MODERN).await);
    let task = start_task(&starter, "pending").await;
    assert_eq!(Arc::strong_count(&call_counter), 2);
    other.request_ok("tasks/cancel", task.clone()).await;
    sleep_seconds(0).await;
    assert_eq!(Arc::strong_count(&call_counter), 1);
    assert_eq!(starter.request_ok("tasks/get", task).await["status"], "cancelled");

    replica_a.update(|server| server.task_lifetime(Duration::from_secs(30)).max_tasks(1));
    start_task(&starter, "pending").await;
    assert_eq!(
        starter.request_error("tools/call", json!({ "name": "pending" })).await["code"],
        RpcError::OVERLOADED
    );
    sleep_seconds(40).await;
    assert_eq!(Arc::strong_count(&call_counter), 1);
    start_task(&starter, "pending").await;
}

/// A store that can simulate a network partition for one replica.
#[derive(Clone, Default)]
struct PartitionableStore {
    store: MemoryTaskStore,
    is_partitioned: Arc<AtomicBool>,
}

impl PartitionableStore {
    fn run_if_connected<'a, T: Send + 'a>(
        &self,
        operation: impl FnOnce() -> BoxFuture<'a, Result<T, StoreError>>,
    ) -> BoxFuture<'a, Result<T, StoreError>> {
        match self.is_partitioned.load(Ordering::Relaxed) {
            true => Box::pin(async { Err(StoreError::new("the store is unreachable")) }),
            false => operation(),
        }
    }
}

impl TaskStore for PartitionableStore {
    fn load<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<StoredTask>, StoreError>> {
        self.run_if_connected(|| self.store.load(key))
    }

    fn save<'a>(
        &'a self,
        key: &'a str,
        task: StoredTask,
        ttl: Duration,
    ) -> BoxFuture<'a, Result<bool, StoreError>> {
        self.run_if_connected(|| self.store.save(key, task, ttl))
    }
}

#[tokio::test(start_paused = true)]
async fn task_fails_permanently_on_lease_expiry_while_direct_calls_continue() {
    let (partitionable, call_counter) = (PartitionableStore::default(), Arc::new(()));
    let replica_a = create_server()
        .tools([pending_tool(&call_counter).task(), constant_tool("plain")])
        .task_store(partitionable.clone());
    let (replica_a, replica_b) = (
        TestClient::new(&replica_a, MODERN).await,
        TestClient::new(&create_server().task_store(partitionable.store), MODERN).await,
    );
    let task = start_task(&replica_a, "pending").await;
    partitionable.is_partitioned.store(true, Ordering::Relaxed);
    assert_contains(
        &replica_a.request_error("tasks/get", task.clone()).await["message"],
        "unreachable",
    );
    assert_eq!(get_text(&replica_a.call_tool("plain", json!({})).await), "plain");
    sleep_seconds(14).await;
    assert_eq!(replica_b.request_ok("tasks/get", task.clone()).await["status"], "working");
    sleep_seconds(2).await;
    assert_contains(
        &replica_b.request_ok("tasks/get", task.clone()).await["error"]["message"],
        "outcome is unknown",
    );

    partitionable.is_partitioned.store(false, Ordering::Relaxed);
    sleep_seconds(2).await;
    assert_eq!(Arc::strong_count(&call_counter), 1);
    assert_eq!(replica_a.request_ok("tasks/get", task).await["status"], "failed");
}

#[tokio::test(start_paused = true)]
async fn task_survives_a_store_outage_of_any_length() {
    // The tool runs for 100 s, so it finishes after, during and long before the end of the outage.
    for outage_seconds in [17, 101, 3600] {
        let store = PartitionableStore::default();
        let create_replica = || create_server().tool(slow_tool()).task_store(store.clone());
        let owner = TestClient::new(&create_replica(), MODERN).await;
        let observer = TestClient::new(&create_replica(), MODERN).await;
        let task = start_task(&owner, "slow").await;
        store.is_partitioned.store(true, Ordering::Relaxed);
        sleep_seconds(outage_seconds).await;
        store.is_partitioned.store(false, Ordering::Relaxed);
        let expected = if outage_seconds < 100 { "working" } else { "completed" };
        assert_eq!(observer.request_ok("tasks/get", task.clone()).await["status"], expected);
        owner.server.wait_until_idle().await;
        assert_eq!(observer.request_ok("tasks/get", task).await["result"]["structuredContent"], 7);
    }
}

#[tokio::test(start_paused = true)]
async fn task_whose_result_the_store_rejects_fails_with_the_cause() {
    let tool = Tool::new("large", "", async || Ok("x".repeat(100_000))).task();
    let server = create_server().tool(tool).task_store(MemoryTaskStore::with_capacity(10_000));
    let client = TestClient::new(&server, MODERN).await;
    let task = start_task(&client, "large").await;
    server.wait_until_idle().await;
    let state = client.request_ok("tasks/get", task).await;
    assert_contains(
        &state["error"]["message"],
        "cannot be stored: the in-memory task store is full",
    );
}

#[tokio::test(start_paused = true)]
async fn tool_can_become_a_task_while_running() {
    let tool = Tool::new("late", "", async |cx: Context| {
        let could_start_task = cx.can_start_task();
        cx.start_task().await;
        Ok(format!("{could_start_task} {}", cx.can_start_task()))
    });
    let server = create_server()
        .tools([tool.task().defer_task(), constant_tool("quick").task().defer_task()]);
    let client = TestClient::new(&server, MODERN).await;
    assert_eq!(get_text(&client.call_tool("quick", json!({})).await), "quick");
    let task = start_task(&client, "late").await;
    assert_eq!(get_text(&client.request_ok("tasks/get", task).await["result"]), "true false");
    assert_eq!(
        get_text(&TestClient::new(&server, LEGACY).await.call_tool("late", json!({})).await),
        "false false"
    );
}

#[tokio::test(start_paused = true)]
async fn legacy_task_requests_input_during_tasks_result() {
    let client = TestClient::new(
        &create_server().tools([
            introduce_tool().task_required(),
            slow_tool(),
            constant_tool("plain"),
        ]),
        LEGACY,
    )
    .await;
    assert_eq!(
        client.request_ok("tools/list", json!({})).await["tools"][0]["execution"]["taskSupport"],
        "required"
    );
    assert_eq!(
        client.request_error("tools/call", json!({ "name": "introduce" })).await["code"],
        -32601
    );
    assert_eq!(
        client.request_error("tools/call", json!({ "name": "plain", "task": {} })).await["code"],
        -32601
    );

    let task = start_task(&client, "introduce").await;
    let related = json!({ "io.modelcontextprotocol/related-task": task });
    let mut messages = client.send("tasks/result", task.clone());
    for response in [accept_with_name("Ada"), json!({ "action": "decline" })] {
        let request = messages.next().await;
        assert_eq!(request["params"]["_meta"], related);
        client.send_response(&request, Ok(response));
    }
    let result = messages.expect_result().await;
    assert_eq!((get_text(&result), &result["_meta"]), ("Declined", &related));
    let state = client.request_ok("tasks/get", task.clone()).await;
    assert_eq!([&state["status"], &state["statusMessage"]], ["failed", "Declined"]);
    assert_eq!(client.request_error("tasks/cancel", task).await["code"], -32602);

    let task = start_task(&client, "slow").await;
    assert_eq!(
        client.request_ok("tasks/result", task).await["structuredContent"],
        json!({ "result": 7 })
    );
    let task = start_task(&client, "slow").await;
    assert_eq!(client.request_ok("tasks/cancel", task.clone()).await["status"], "cancelled");
    assert_contains(&client.request_error("tasks/result", task).await["message"], "cancelled");
}

#[tokio::test(start_paused = true)]
async fn legacy_task_input_requires_capability_and_is_cancelled_with_the_task() {
    let server = create_server().tool(introduce_tool().task());
    let client = TestClient::new(&server, LEGACY).await;
    let task = start_task(&client, "introduce").await;
    let client_without_elicitation =
        TestClient::with_capabilities(&server, LEGACY, json!({})).await;
    assert_contains(
        &client_without_elicitation.request_error("tasks/result", task.clone()).await["message"],
        "elicitation",
    );

    let mut messages = client.send("tasks/result", task.clone());
    let request = messages.next().await;
    client.request_ok("tasks/cancel", task).await;
    // Stay below the 600 s input timeout, which would send the same cancellation.
    let cancellation =
        tokio::time::timeout(Duration::from_secs(599), messages.next()).await.unwrap();
    assert_eq!(cancellation["params"]["requestId"], request["id"]);
    assert_contains(&messages.expect_error().await["message"], "cancelled");
}

#[tokio::test(start_paused = true)]
async fn legacy_client_can_use_only_declared_task_methods() {
    let client = TestClient::new(&create_server().tool(slow_tool()), LEGACY).await;
    let result = client.request_ok("initialize", json!({ "protocolVersion": LEGACY })).await;
    let declared = json!({ "cancel": {}, "requests": { "tools": { "call": {} } } });
    assert_eq!(result["capabilities"]["tasks"], declared);
    assert_eq!(client.request_error("tasks/list", json!({})).await["code"], -32601);

    client.server.update(|server| server.capabilities(|capabilities| capabilities.tasks = None));
    assert_eq!(
        get_text(&client.request_ok("tools/call", json!({ "name": "slow", "task": {} })).await),
        "7"
    );
}

#[tokio::test(start_paused = true)]
async fn task_stored_in_format_1_is_resumed() {
    let (store, id) = (MemoryTaskStore::new(), "0123456789abcdef0123456789abcdef");
    let stored = StoredTask { revision: 1, record: include_str!("../fixtures/task-1.json").into() };
    assert!(store.save(id, stored, Duration::from_secs(60)).await.unwrap());
    let client =
        TestClient::new(&create_server().tool(introduce_tool().task()).task_store(store), MODERN)
            .await
            .with_identity("ada", &[]);
    let task = json!({ "taskId": id });
    assert_eq!(
        client.request_ok("tasks/get", task.clone()).await["createdAt"],
        "2026-01-01T00:00:00.000Z"
    );
    update_task(&client, &task, "2:second", accept_with_name("Bob")).await;
    assert_eq!(get_text(&client.request_ok("tasks/get", task).await["result"]), "Ada, meet Bob");
}

#[tokio::test(start_paused = true)]
async fn full_memory_store_rejects_new_records_until_old_ones_expire() {
    let store = MemoryTaskStore::with_capacity(2000);
    let save = |key, revision, size| {
        store.save(
            key,
            StoredTask { revision, record: vec![0; size].into() },
            Duration::from_secs(9),
        )
    };
    assert!(save("a", 1, 1000).await.unwrap());
    assert!(!save("a", 1, 1000).await.unwrap());
    assert!(save("b", 1, 1000).await.is_err());
    assert!(save("a", 2, 3000).await.unwrap());
    assert!(save("a", 3, 5000).await.is_err());
    sleep_seconds(9).await;
    assert!(save("b", 1, 1000).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn handler_awaiting_input_is_notified_of_task_cancellation() {
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let flag = is_abandoned.clone();
    let tool = introduce_tool().task().wrap(move |tool: Tool, arguments, cx| {
        let flag = flag.clone();
        mcp_tools::__private::serving::on_input_abandoned(&cx, move || {
            flag.store(true, Ordering::SeqCst)
        });
        tool.call(arguments, cx)
    });
    let [replica_a, replica_b] = create_replicas(tool);
    let (replica_a, replica_b) =
        (TestClient::new(&replica_a, MODERN).await, TestClient::new(&replica_b, MODERN).await);
    let task = start_task(&replica_a, "introduce").await;
    update_task(&replica_a, &task, "1:first", accept_with_name("Ada")).await;
    sleep_seconds(60).await;
    assert_eq!(replica_b.request_ok("tasks/get", task.clone()).await["status"], "input_required");
    assert!(!is_abandoned.load(Ordering::SeqCst));
    replica_b.request_ok("tasks/cancel", task).await;
    sleep_seconds(0).await;
    assert!(is_abandoned.load(Ordering::SeqCst));
}
