//! Finished calls retain no memory, whatever their outcome.

use mcp_client::Client;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, build_tool};

/// A power of two, so that a bounded cache that clears when full ends at its initial size.
const ITERATIONS: usize = 256;

/// Each iteration lists a tool with a new schema, then makes calls that succeed, fail, time out and
/// are dropped.
async fn run_workload(server: &MockServer, client: &Client) {
    for _ in 0..ITERATIONS {
        let name = list_tool_names(client).await.unwrap().remove(0);
        client.call_tool(&name, json!({})).on_progress(drop).await.unwrap();
        client.call_tool("fails", json!({})).await.unwrap_err();
        client.call_tool("slow", json!({})).timeout(millis(10)).await.unwrap_err();
        timeout(millis(10), client.call_tool("slow", json!({}))).await.unwrap_err();
    }
    sleep(secs(3600)).await;
    server.clear_log();
}

#[test]
fn memory_is_constant_over_successful_failed_timed_out_and_dropped_calls() {
    let transports = [TransportKind::Pipe, TransportKind::Events];
    let configs = transports
        .into_iter()
        .flat_map(|transport| [MockConfig::modern(transport), MockConfig::legacy(transport)]);
    for config in configs.chain([MockConfig::legacy(TransportKind::LegacySse)]) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let server = runtime.block_on(MockServer::start(config.in_memory()));
        server.on("tools/list", |reply| {
            let mut tool = build_tool(&format!("t{:06}", reply.nth));
            tool["outputSchema"] = json!({"maxItems": reply.nth});
            reply.result(json!({"tools": [tool]}))
        });
        server.on("tools/call", |reply| match reply.request.params()["name"].as_str() {
            Some("fails") => reply.error(-32603, "no"),
            Some("slow") => reply.delay(millis(15)).default_response(),
            _ => reply.progress(1.0).result(json!({"content": [], "structuredContent": []})),
        });
        let client = runtime.block_on(server.connect());
        runtime.block_on(run_workload(&server, &client));
        let retained_bytes =
            allocation_counter::measure(|| runtime.block_on(run_workload(&server, &client)))
                .bytes_current;
        assert!(
            retained_bytes < 8 * ITERATIONS as i64,
            "{config:?} retained {retained_bytes} bytes"
        );
    }
}
