//! Replica and Redis outages while clients send requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::client::RawClient;
use super::cluster::{Cluster, REPLICA_COUNT, wait_until};
use super::handover::{build_second_round, open_subscription, wait_for_task_status};

const MIN_CALLS: usize = 20_000;
/// Half of the clients are modern, and half have a legacy session.
const CLIENT_COUNT: usize = 32;

pub fn check_rolling_restart(cluster: &mut Cluster) -> Result<String> {
    let (call_count, failed) = run_under_load(cluster, |cluster, wait_for_calls| {
        for replica in 0..REPLICA_COUNT {
            wait_for_calls(MIN_CALLS * (replica + 1) / (REPLICA_COUNT + 2))?;
            cluster.stop_replica(replica, "TERM")?;
            cluster.start_replica(replica)?;
        }
        Ok(())
    })?;
    ensure!(failed.is_empty(), "{} calls failed: {failed:?}", failed.len());
    Ok(format!(
        "{call_count} calls across {REPLICA_COUNT} restarts: none failed, and each ran once"
    ))
}

pub fn check_replica_kill(cluster: &mut Cluster) -> Result<String> {
    const KILLED_INDEX: usize = 1;
    let (call_count, failed) = run_under_load(cluster, |cluster, wait_for_calls| {
        wait_for_calls(MIN_CALLS / 3)?;
        cluster.stop_replica(KILLED_INDEX, "KILL")?;
        wait_for_calls(MIN_CALLS * 2 / 3)?;
        cluster.start_replica(KILLED_INDEX)
    })?;
    for (id, (replica, error)) in &failed {
        ensure!(
            cluster.find_replica_index(replica)? == KILLED_INDEX,
            "call {id} failed on a healthy replica: {error}"
        );
    }
    // nginx may route each client to the killed replica once more before it detects the disconnect.
    ensure!(
        failed.len() <= 2 * CLIENT_COUNT,
        "{} calls failed, but at most {} can have been in flight on the killed replica",
        failed.len(),
        2 * CLIENT_COUNT
    );
    Ok(format!(
        "{call_count} calls: {} failed, all sent to the killed replica; none ran twice",
        failed.len()
    ))
}

/// Maps the id of each failed call to the address of its replica and its error.
type Failures = HashMap<usize, (String, String)>;

/// Calls a non-idempotent tool until `inject_faults` returns, and at least [`MIN_CALLS`] times.
/// `inject_faults` receives a function that waits until a given number of calls have started.
fn run_under_load(
    cluster: &mut Cluster,
    inject_faults: impl FnOnce(&mut Cluster, &dyn Fn(usize) -> Result<()>) -> Result<()>,
) -> Result<(usize, Failures)> {
    let (started_count, is_injecting) = (AtomicUsize::new(0), AtomicBool::new(true));
    let run_client = |client: RawClient| -> Result<Failures> {
        let mut failed = Failures::new();
        let should_call =
            |id| id < MIN_CALLS || (is_injecting.load(Ordering::Relaxed) && id < 10 * MIN_CALLS);
        let next = |id| should_call(id).then_some(id + 1);
        while let Ok(id) = started_count.try_update(Ordering::Relaxed, Ordering::Relaxed, next) {
            let mut response = client.call("work", json!({"id": id.to_string(), "millis": 5}))?;
            match response.read_text() {
                Ok(text) => {
                    ensure!(text == id.to_string(), "call {id} got the result of call {text}")
                }
                Err(error) => drop(failed.insert(id, (response.replica, format!("{error:#}")))),
            }
        }
        Ok(failed)
    };
    let new_client = |n| {
        if n % 2 == 0 {
            Ok(cluster.new_client())
        } else {
            cluster.new_client().open_legacy_session()
        }
    };
    let clients = (0..CLIENT_COUNT).map(new_client).collect::<Result<Vec<_>>>()?;
    let mut failed = Failures::new();
    thread::scope(|scope| {
        let threads: Vec<_> =
            clients.into_iter().map(|client| scope.spawn(|| run_client(client))).collect();
        let wait_for_calls = |call_count| {
            wait_until("calls to start", || {
                Ok((started_count.load(Ordering::Relaxed) >= call_count).then_some(()))
            })
            .map(drop)
        };
        let injection_result = inject_faults(cluster, &wait_for_calls);
        is_injecting.store(false, Ordering::Relaxed);
        for thread in threads {
            failed.extend(thread.join().map_err(|_| anyhow!("a client thread panicked"))??);
        }
        injection_result
    })?;

    let (call_count, runs) = (started_count.into_inner(), cluster.count_runs()?);
    for id in 0..call_count {
        let run_count = runs.get(&id.to_string()).copied().unwrap_or_default();
        ensure!(
            run_count == 1 || (run_count == 0 && failed.contains_key(&id)),
            "call {id} ran {run_count} times"
        );
    }
    Ok((call_count, failed))
}

pub fn check_kill_with_tasks(cluster: &mut Cluster) -> Result<String> {
    let (client, legacy) = (cluster.new_client(), cluster.new_client().open_legacy_session()?);
    // Start one task and one legacy call on every replica.
    let (mut tasks, mut streams) = (Vec::new(), Vec::new());
    for n in 0..REPLICA_COUNT {
        let mut response =
            client.call("work_in_task", json!({"id": format!("task {n}"), "millis": 600_000}))?;
        tasks.push((
            cluster.find_replica_index(&response.replica)?,
            response.read_result()?["taskId"].take(),
        ));
    }
    for _ in 0..REPLICA_COUNT {
        let mut pending_call = legacy.call("confirm", json!({}))?;
        pending_call.expect_message()?;
        streams.push(pending_call);
    }
    wait_until("the tasks to run", || {
        Ok((cluster.count_runs()?.len() == REPLICA_COUNT).then_some(()))
    })?;
    let killed_index = cluster.find_replica_index(&streams[0].replica)?;
    cluster.stop_replica(killed_index, "KILL")?;
    let killed_at = Instant::now();

    let resume_headers = [("last-event-id", streams[0].event_id.as_str())];
    let mut resumed = legacy.send(ureq::http::Method::GET, &resume_headers, String::new())?;
    let (_, orphaned_task_id) = tasks
        .iter()
        .find(|(replica, _)| *replica == killed_index)
        .context("the killed replica had no task")?;
    wait_for_task_status(&client, orphaned_task_id, "failed")?;
    let task_failure_time = killed_at.elapsed();
    let response = resumed.expect_message()?;
    ensure!(response["error"].is_object(), "expected the legacy call to fail, got {response}");
    let call_failure_time = killed_at.elapsed();

    for (_, id) in tasks.iter().filter(|(replica, _)| *replica != killed_index) {
        wait_for_task_status(&client, id, "working")?;
    }
    let runs = cluster.count_runs()?;
    ensure!(
        runs.len() == REPLICA_COUNT && runs.values().all(|run_count| *run_count == 1),
        "expected {REPLICA_COUNT} tasks with one run each, got {runs:?}"
    );
    Ok(format!(
        "its task failed in {task_failure_time:.0?} and its legacy call by {call_failure_time:.0?}; nothing ran again"
    ))
}

pub fn check_redis_outage(cluster: &mut Cluster) -> Result<String> {
    let (client, legacy) = (cluster.new_client(), cluster.new_client().open_legacy_session()?);
    let round = build_second_round(&client.call("confirm", json!({}))?.read_result()?)?;
    let build_arguments = || json!({"id": "work", "millis": 0});
    let mut subscription = open_subscription(&client)?;

    let mut max_latency = [Duration::ZERO; 2];
    for (signal, max_latency) in ["STOP", "KILL"].into_iter().zip(&mut max_latency) {
        cluster.signal_redis(signal)?;
        for request in [
            &(|| legacy.call("work", build_arguments())) as &dyn Fn() -> Result<_>,
            &|| client.initialize(),
            &|| client.call("work_in_task", build_arguments()),
        ] {
            let start = Instant::now();
            let response = request()?.expect_message()?;
            *max_latency = start.elapsed().max(*max_latency);
            ensure!(
                response["error"]["message"].to_string().contains("Redis"),
                "expected an error that names Redis, got {response}"
            );
        }
        for _ in 0..REPLICA_COUNT {
            client.call("work", build_arguments())?.read_result()?;
            client.request("tools/call", round.clone())?.read_result()?;
        }
    }

    cluster.restart_redis()?;
    // A subscriber that may have missed a notification must be notified of a list change.
    let notification = subscription.expect_message()?;
    ensure!(
        notification["method"] == "notifications/tools/list_changed",
        "expected `notifications/tools/list_changed`, got {notification}"
    );
    ensure!(
        legacy.call("work", build_arguments())?.status == 404,
        "expected status 404 for a session that Redis lost"
    );
    for _ in 0..REPLICA_COUNT {
        client.open_legacy_session()?.call("work", build_arguments())?.read_result()?;
    }
    client.call("announce", json!({}))?.read_result()?;
    subscription.expect_message()?;
    wait_for_task_status(
        &client,
        &client.call("work_in_task", build_arguments())?.read_result()?["taskId"],
        "completed",
    )?;

    // The running replicas restore the state key that Redis lost, so a restarted replica can load
    // it.
    cluster.stop_replica(0, "KILL")?;
    cluster.start_replica(0)?;
    wait_until("every replica to accept the old `requestState`", || {
        let send_round = |_| client.request("tools/call", round.clone())?.read_result();
        Ok((0..REPLICA_COUNT).map(send_round).collect::<Result<Vec<_>>>().ok())
    })?;
    let [stopped_latency, killed_latency] = max_latency;
    Ok(format!(
        "rejected in {stopped_latency:.1?} on SIGSTOP, {killed_latency:.0?} on SIGKILL; stateless calls succeeded; recovered"
    ))
}
