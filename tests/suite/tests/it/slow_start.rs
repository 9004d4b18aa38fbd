//! Negotiation with a server on a pipe that is slow to start or ignores early requests.

use std::time::Duration;

use mcp_client::Client;
use mcp_core::Version;
use mcp_stdio::Pipe;
use serde_json::json;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, ResponseBuilder, TransportKind};

#[tokio::test(start_paused = true)]
async fn start_time_does_not_affect_the_negotiated_version() {
    for (start_time, expected_starts) in [(1500, 1), (4500, 1), (5500, 2), (45_000, 2)] {
        let server = MockServer::start(MockConfig::modern(TransportKind::Pipe)).await;
        server
            .on("initialize", |reply| reply.initialize_result("2025-11-25", json!({"tools": {}})));
        let client = Client::connect(delay_start(&server, millis(start_time))).await.unwrap();
        assert_calls_succeed(&client).await;
        assert_eq!(client.server().version, Version::LATEST, "{start_time} ms");
        assert_eq!(server.count_requests("server/discover"), expected_starts, "{start_time} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn legacy_server_that_ignores_the_probe_and_the_ping_connects() {
    let server = MockServer::start(MockConfig::legacy(TransportKind::Pipe)).await;
    server.on("server/discover", ResponseBuilder::hang).on("ping", ResponseBuilder::hang);
    assert_calls_succeed(&server.connect().await).await;
    assert_eq!(server.request_names()[..3], ["server/discover", "ping", "initialize"]);
    assert_eq!(server.count_requests("notifications/cancelled"), 0);
}

/// Returns a pipe to `server`, which starts to read `start_time` after each connect.
fn delay_start(server: &MockServer, start_time: Duration) -> Pipe {
    let server = server.clone();
    Pipe::dial("slow", move || {
        let (server, (server_io, client_io)) = (server.clone(), tokio::io::duplex(64 << 10));
        tokio::spawn(async move {
            tokio::time::sleep(start_time).await;
            server.serve_pipe(server_io).await
        });
        std::future::ready(Ok(client_io))
    })
}
