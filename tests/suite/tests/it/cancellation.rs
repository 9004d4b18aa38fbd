//! Request cancellation.

use mcp_client::Client;
use serde_json::json;
use tokio::time::sleep;

use crate::helpers::*;
use crate::mock::{
    MockServer, RecordedRequest, ResponseBuilder, TransportKind, all_configs, for_each_config,
    for_each_config_in_memory,
};

/// Asserts that `call` was cancelled by the mechanism that its transport and protocol version
/// specify.
async fn assert_cancelled(server: &MockServer, call: &RecordedRequest) {
    if server.config().is_streamable() && server.config().modern {
        assert_eq!(server.wait_for_request("disconnect", 1).await.id(), call.id());
        assert_eq!(server.count_requests("notifications/cancelled"), 0);
    } else {
        let notification = server.wait_for_request("notifications/cancelled", 1).await;
        assert_eq!(&notification.params()["requestId"], call.id());
        assert_eq!(notification.header("mcp-session-id"), call.header("mcp-session-id"));
    }
}

#[tokio::test]
async fn dropping_a_call_cancels_it_and_ignores_its_late_response() {
    for streaming in [false, true] {
        for_each_config(all_configs, async |server| {
            let client = server.connect().await;
            server.once("tools/call", move |reply| {
                let reply = if streaming { reply.progress(1.0) } else { reply };
                reply.wait_for_request("tools/list", 2).text("late")
            });
            client.list_tools().await.unwrap();
            let call = tokio::select! {
                _ = add_row(&client) => panic!("the request completed although the server hangs"),
                call = async { (server.wait_for_request("tools/call", 1).await, sleep(millis(20)).await) } => call.0,
            };
            assert_cancelled(&server, &call).await;
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn timeout_cancels_the_call_and_keeps_the_connection() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        server.once("tools/call", ResponseBuilder::hang);
        assert_error_contains(
            client.call_tool("add_row", json!({})).timeout(secs(2)).await,
            &["2"],
        );
        assert_cancelled(&server, &server.find_requests("tools/call")[0]).await;
        assert_calls_succeed(&client).await;
        assert!(
            server.count_requests("initialize") <= 1
                && server.count_requests("server/discover") <= 1
        );
    })
    .await;
}

/// A program that times out, closes the client and exits must still send the cancellation.
#[tokio::test]
async fn close_flushes_pending_cancellations() {
    for_each_config(
        |config| config.is_legacy() && config.transport != TransportKind::Pipe,
        async |server| {
            let client = server.connect().await;
            server.on("tools/call", ResponseBuilder::hang);
            tokio::select! {
                _ = add_row(&client) => panic!("the request completed although the server hangs"),
                _ = server.wait_for_request("tools/call", 1) => {}
            }
            client.close().await.unwrap();
            let names = server.request_names();
            let mut before_delete = names.iter().take_while(|name| *name != "DELETE");
            assert!(before_delete.any(|name| name == "notifications/cancelled"), "{names:?}");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn initialize_is_never_cancelled() {
    for_each_config_in_memory(
        |config| config.is_legacy(),
        async |server| {
            server.on("initialize", ResponseBuilder::hang);
            Client::builder()
                .connect_timeout(secs(5))
                .connect(server.connector())
                .await
                .unwrap_err();
            sleep(secs(60)).await;
            assert_eq!(
                (
                    server.count_requests("initialize"),
                    server.count_requests("notifications/cancelled")
                ),
                (1, 0)
            );
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn completed_and_unpolled_calls_are_not_cancelled() {
    for_each_config_in_memory(all_configs, async |server| {
        let client = server.connect().await;
        drop(client.call_tool("add_row", json!({})));
        assert_calls_succeed(&client).await;
        server.once("tools/call", |reply| reply.error(-32603, "no"));
        add_row(&client).await.unwrap_err();
        sleep(secs(60)).await;
        assert_eq!(
            (server.count_requests("tools/call"), server.count_requests("notifications/cancelled")),
            (2, 0)
        );
    })
    .await;
}

#[tokio::test]
async fn close_fails_in_flight_calls() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        server.on("tools/call", ResponseBuilder::hang);
        let close = async {
            server.wait_for_request("tools/call", 1).await;
            client.close().await.unwrap();
        };
        assert_error_contains(tokio::join!(add_row(&client), close).0, &["closed"]);
    })
    .await;
}
