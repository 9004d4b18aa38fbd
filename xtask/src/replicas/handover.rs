//! Operations that start on one replica and complete through another.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::client::{RawClient, RawResponse};
use super::cluster::{Cluster, REPLICA_COUNT, wait_until};

pub fn check_task(cluster: &mut Cluster) -> Result<String> {
    let client = cluster.new_client();
    let mut started = client.call("confirm_in_task", json!({}))?;
    let id = started.read_result()?["taskId"].take();
    let update = build_task_update(&wait_for_task_status(&client, &id, "input_required")?)?;
    let mut continued =
        send_to_other_replica(&client, &started, || client.request("tasks/update", update))?;
    continued.read_result()?;
    wait_for_task_status(&client, &id, "completed")?;
    for _ in 0..REPLICA_COUNT {
        let task = client.request("tasks/get", json!({"taskId": id}))?.read_result()?;
        ensure!(
            task["result"]["content"][0]["text"] == "Hello, Ada",
            "expected the text `Hello, Ada`, got {task}"
        );
    }
    check_different_replicas(cluster, &started, &continued)
}

pub fn check_task_cancellation(cluster: &mut Cluster) -> Result<String> {
    let client = cluster.new_client();
    let mut started = client.call("work_in_task", json!({"id": "task", "millis": 600_000}))?;
    let params = json!({"taskId": started.read_result()?["taskId"]});
    wait_until("the task to run", || Ok(cluster.count_runs()?.remove("task")))?;
    let mut cancelled = send_to_other_replica(&client, &started, || {
        client.request("tasks/cancel", params.clone())
    })?;
    cancelled.read_result()?;
    wait_for_task_status(&client, &params["taskId"], "cancelled")?;
    wait_until("the tool to be dropped", || Ok(cluster.count_runs()?.remove("task dropped")))?;
    check_different_replicas(cluster, &started, &cancelled)
}

pub fn check_input_round(cluster: &mut Cluster) -> Result<String> {
    let client = cluster.new_client();
    let mut first_round = client.call("confirm", json!({}))?;
    let params = build_second_round(&first_round.read_result()?)?;
    let mut continued =
        send_to_other_replica(&client, &first_round, || client.request("tools/call", params))?;
    ensure!(continued.read_text()? == "Hello, Ada");
    check_different_replicas(cluster, &first_round, &continued)
}

pub fn check_subscription(cluster: &mut Cluster) -> Result<String> {
    let client = cluster.new_client();
    let mut subscription = open_subscription(&client)?;
    let mut legacy =
        client.open_legacy_session()?.send(ureq::http::Method::GET, &[], String::new())?;
    let mut published =
        send_to_other_replica(&client, &subscription, || client.call("announce", json!({})))?;
    published.read_result()?;
    for stream in [&mut subscription, &mut legacy] {
        let notification = stream.expect_message()?;
        ensure!(
            notification["method"] == "notifications/tools/list_changed",
            "expected `notifications/tools/list_changed`, got {notification}"
        );
    }
    check_different_replicas(cluster, &subscription, &published)
}

pub fn check_legacy_elicitation(cluster: &mut Cluster) -> Result<String> {
    let client = cluster.new_client().open_legacy_session()?;
    let mut pending_call = client.call("confirm", json!({}))?;
    let elicitation = pending_call.expect_message()?;
    ensure!(
        elicitation["method"] == "elicitation/create",
        "expected `elicitation/create`, got {elicitation}"
    );
    let response = json!({"id": elicitation["id"], "result": build_accept_result("Ada")});
    let continued = send_to_other_replica(&client, &pending_call, || client.post(response))?;
    ensure!(pending_call.read_text()? == "Hello, Ada");
    check_different_replicas(cluster, &pending_call, &continued)
}

pub fn build_accept_result(name: &str) -> Value {
    json!({"action": "accept", "content": {"name": name}})
}

/// Builds the `tasks/update` params that respond to the single input request of `task`.
pub fn build_task_update(task: &Value) -> Result<Value> {
    let key = task["inputRequests"].as_object().and_then(|requests| requests.keys().next());
    let key = key.with_context(|| format!("the task has no `inputRequests`: {task}"))?;
    Ok(json!({"taskId": task["taskId"], "inputResponses": {key: build_accept_result("Ada")}}))
}

/// Builds the `tools/call` params that respond to the first round of `confirm`.
pub fn build_second_round(first: &Value) -> Result<Value> {
    ensure!(first["requestState"].is_string(), "the first round has no `requestState`: {first}");
    let responses = json!({"name": build_accept_result("Ada")});
    Ok(
        json!({"name": "confirm", "arguments": {}, "inputResponses": responses, "requestState": first["requestState"]}),
    )
}

/// Subscribes to tool list changes, and waits for the acknowledgement.
pub fn open_subscription(client: &RawClient) -> Result<RawResponse> {
    let mut stream = client
        .request("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}))?;
    let first = stream.expect_message()?;
    ensure!(
        first["method"] == "notifications/subscriptions/acknowledged",
        "expected a subscription acknowledgement, got {first}"
    );
    Ok(stream)
}

pub fn wait_for_task_status(client: &RawClient, id: &Value, status: &str) -> Result<Value> {
    let result = wait_until(&format!("a task to be {status}"), || {
        let task = client.request("tasks/get", json!({"taskId": id}))?.read_result()?;
        ensure!(
            task["status"] == status || task["status"] == "working",
            "expected the status `{status}` or `working`, got {task}"
        );
        Ok((task["status"] == status).then_some(task))
    });
    Ok(result?.0)
}

/// Advances the round robin to just past the replica of `first`, then sends `request`.
fn send_to_other_replica(
    client: &RawClient,
    first: &RawResponse,
    request: impl FnOnce() -> Result<RawResponse>,
) -> Result<RawResponse> {
    wait_until("the round robin to select the first replica", || {
        Ok((client.request("tools/list", json!({}))?.replica == first.replica).then_some(()))
    })?;
    request()
}

fn check_different_replicas(
    cluster: &Cluster,
    first: &RawResponse,
    second: &RawResponse,
) -> Result<String> {
    let (first, second) =
        (cluster.find_replica_index(&first.replica)?, cluster.find_replica_index(&second.replica)?);
    ensure!(first != second, "replica {first} handled both requests");
    Ok(format!("started on replica {first}, continued on replica {second}"))
}
