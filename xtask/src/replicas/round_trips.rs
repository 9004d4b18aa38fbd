//! Counts each operation's round trips to Redis with the MONITOR command.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use ureq::http::Method;

use super::cluster::{Cluster, REPLICA_COUNT};
use super::handover::{
    build_accept_result, build_second_round, build_task_update, open_subscription,
    wait_for_task_status,
};

/// Name prefix of the operations that must send no Redis command.
const STATELESS_PREFIX: &str = "stateless";

pub fn count_round_trips(cluster: &mut Cluster) -> Result<String> {
    let mut monitor = Monitor::new(cluster.redis_port)?;
    // Warm up: every replica connects, and Redis caches the scripts.
    for _ in 0..REPLICA_COUNT {
        run_operations(cluster, &mut |_| Ok(()))?;
        for _ in 0..REPLICA_COUNT {
            open_subscription(&cluster.new_client())?;
        }
    }
    monitor.read_commands()?;
    let mut report = String::new();
    run_operations(cluster, &mut |operation| {
        let commands = monitor.read_commands()?;
        ensure!(
            commands.is_empty() || !operation.starts_with(STATELESS_PREFIX),
            "`{operation}` must send no Redis command, but sent {commands:?}"
        );
        Ok(writeln!(report, "{:3}  {operation}: {}", commands.len(), commands.join(" "))?)
    })?;
    eprintln!("round trips to Redis:\n{report}");
    Ok("none for a stateless call; the others are listed above".into())
}

/// Runs each operation, and calls `on_complete` with its name.
fn run_operations(
    cluster: &Cluster,
    on_complete: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<()> {
    let client = cluster.new_client();
    let build_arguments = |millis: u64| json!({"id": "work", "millis": millis});
    client.request("server/discover", json!({}))?.read_result()?;
    client.request("tools/list", json!({}))?.read_result()?;
    on_complete("stateless discovery and list")?;
    for millis in (0..30).map(|n| n % 2) {
        client.call("work", build_arguments(millis))?.read_result()?;
    }
    on_complete("stateless calls, 30 of them")?;
    let round = build_second_round(&client.call("confirm", json!({}))?.read_result()?)?;
    client.request("tools/call", round)?.read_result()?;
    on_complete("stateless input round")?;

    let subscription = open_subscription(&client)?;
    on_complete("open a subscription")?;
    client.call("announce", json!({}))?.read_result()?;
    on_complete("publish a change")?;
    drop(subscription);
    on_complete("close a subscription")?;

    let id = client.call("work_in_task", build_arguments(0))?.read_result()?["taskId"].take();
    on_complete("a short task, from start to end")?;
    wait_for_task_status(&client, &id, "completed")?;
    on_complete("tasks/get, finished")?;
    let running = json!({"taskId": client.call("work_in_task", build_arguments(600_000))?.read_result()?["taskId"]});
    on_complete("start a task")?;
    client.request("tasks/get", running.clone())?.read_result()?;
    on_complete("tasks/get, running")?;
    client.request("tasks/cancel", running)?.read_result()?;
    on_complete("tasks/cancel")?;
    let id = client.call("confirm_in_task", json!({}))?.read_result()?["taskId"].take();
    on_complete("a task, until it needs input")?;
    let update = build_task_update(&wait_for_task_status(&client, &id, "input_required")?)?;
    on_complete("tasks/get, waiting for input")?;
    client.request("tasks/update", update)?.read_result()?;
    on_complete("tasks/update, and the rest of the task")?;

    let legacy = client.open_legacy_session()?;
    on_complete("legacy initialize")?;
    legacy.post(json!({"method": "notifications/initialized"}))?;
    on_complete("legacy notification")?;
    legacy.call("work", build_arguments(0))?.read_result()?;
    on_complete("legacy call that finishes immediately")?;
    legacy.call("work", build_arguments(50))?.read_result()?;
    on_complete("legacy call that waits")?;
    legacy.request("logging/setLevel", json!({"level": "error"}))?.read_result()?;
    on_complete("legacy change to the session")?;
    let mut pending_call = legacy.call("confirm", json!({}))?;
    legacy.post(
        json!({"id": pending_call.expect_message()?["id"], "result": build_accept_result("Ada")}),
    )?;
    let last_event_id = pending_call.event_id.clone();
    pending_call.read_result()?;
    on_complete("legacy call with one elicitation")?;
    legacy.send(Method::GET, &[("last-event-id", &last_event_id)], String::new())?.read_result()?;
    on_complete("legacy resume")?;
    let _stream = legacy.send(Method::GET, &[], String::new())?;
    on_complete("legacy GET stream opens")?;
    legacy.send(Method::DELETE, &[], String::new())?;
    on_complete("legacy DELETE, which closes that stream")
}

struct Monitor {
    lines: BufReader<TcpStream>,
    marker: TcpStream,
}

impl Monitor {
    fn new(port: u16) -> Result<Self> {
        let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port));
        let mut monitor = connect()?;
        monitor.set_read_timeout(Some(Duration::from_secs(30)))?;
        monitor.write_all(b"MONITOR\r\n")?;
        let mut lines = BufReader::new(monitor);
        lines.read_line(&mut String::new())?;
        Ok(Self { lines, marker: connect()? })
    }

    /// Waits for background work, then returns the commands since the last call. A script or a
    /// transaction counts as one command, and the periodic state key refresh and role check
    /// are excluded.
    fn read_commands(&mut self) -> Result<Vec<String>> {
        sleep(Duration::from_millis(150));
        self.marker.write_all(b"ECHO marker\r\n")?;
        let (mut commands, mut in_transaction) = (Vec::new(), false);
        for line in (&mut self.lines).lines() {
            let line = line?;
            match line.split('"').nth(1).unwrap_or_default() {
                "ECHO" => return Ok(commands),
                "HELLO" => {}
                "EXEC" => in_transaction = false,
                _ if in_transaction || line.contains(" lua] ") || line.contains(":state-keys:") => {
                }
                name => {
                    in_transaction = name == "MULTI";
                    commands.push(name.to_owned());
                }
            }
        }
        bail!("Redis closed the MONITOR connection")
    }
}
