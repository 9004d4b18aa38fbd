//! The HTTP/1 connection pool.

use std::collections::HashSet;

use futures_util::future::join_all;
use mcp_client::Client;
use mcp_http::HyperClient;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, for_each_config};

fn count_call_connections(server: &MockServer) -> usize {
    server
        .find_requests("tools/call")
        .iter()
        .map(|call| call.connection)
        .collect::<HashSet<_>>()
        .len()
}

#[tokio::test]
async fn sequential_calls_reuse_connections() {
    for delays_body_end in [false, true] {
        for_each_config(MockConfig::is_http, async |server| {
            server.on("tools/call", move |reply| {
                if delays_body_end {
                    reply.default_response().flush()
                } else {
                    reply.default_response()
                }
            });
            let client = server.connect().await;
            for _ in 0..50 {
                add_row(&client).await.unwrap();
            }
            assert!(count_call_connections(&server) <= 3, "{}", count_call_connections(&server));
        })
        .await;
    }
}

#[tokio::test]
async fn connection_closed_while_idle_fails_no_call() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let client = Client::builder().retries(0).connect(server.http()).await.unwrap();
        server.on("tools/call", |reply| {
            let body = reply.encode_response(crate::mock::build_text_result("done"));
            reply
                .socket(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
                .disconnect()
        });
        for _ in 0..20 {
            assert_eq!(add_row(&client).await.unwrap(), "done");
            tokio::time::sleep(millis(5)).await;
        }
        assert_eq!(server.count_requests("tools/call"), 20);
    })
    .await;
}

/// If a program blocks between calls, for example on a prompt, its runtime has not polled the
/// closed socket.
#[tokio::test]
async fn connection_closed_while_the_runtime_is_blocked_fails_no_call() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    server.on("tools/call", |reply| {
        let body = reply.encode_response(crate::mock::build_text_result("done"));
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        reply.socket(response).wait_for_request("tools/list", 1).disconnect()
    });
    let (http, other_client) = (server.http(), server.connect().await);
    let outer_runtime = tokio::runtime::Handle::current();
    let program = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(Client::builder().retries(0).connect(http)).unwrap();
        runtime.block_on(add_row(&client)).unwrap();
        outer_runtime.block_on(async {
            other_client.list_tools().await.unwrap();
            other_client.list_prompts().await.unwrap();
            tokio::time::sleep(millis(20)).await;
        });
        runtime.block_on(add_row(&client))
    };
    assert_eq!(tokio::task::spawn_blocking(program).await.unwrap().unwrap(), "done");
}

#[tokio::test]
async fn calls_succeed_when_the_server_resets_reused_connections() {
    for_each_config(
        |config| config.is_streamable() && config.modern,
        async |server| {
            server.on("*", |reply| {
                let is_same_connection = |request: &&crate::mock::RecordedRequest| {
                    request.connection == reply.request.connection
                };
                let reused =
                    reply.server.request_log().iter().filter(is_same_connection).count() > 1;
                if reused { reply.reset() } else { reply.default_response() }
            });
            let client = server.connect().await;
            client.list_tools().await.unwrap();
            assert_eq!(add_row(&client).await.unwrap(), "done");
            assert_eq!(add_row(&client).await.unwrap(), "done");
        },
    )
    .await;
}

#[tokio::test]
async fn connection_is_not_reused_after_idle_timeout() {
    let server = MockServer::start(MockConfig::modern(TransportKind::Json)).await;
    let http_client = HyperClient::builder().idle_timeout(millis(10)).build().unwrap();
    let client = Client::connect(server.http().http_client(http_client)).await.unwrap();
    add_row(&client).await.unwrap();
    tokio::time::sleep(millis(20)).await;
    add_row(&client).await.unwrap();
    assert_eq!(count_call_connections(&server), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_calls_receive_their_own_responses() {
    for_each_config(crate::mock::all_configs, async |server| {
        let client = server.connect().await;
        let tasks = (0..16).map(|task| {
            let client = client.clone();
            tokio::spawn(async move {
                for call in 0..20 {
                    let message = format!("{task}/{call}");
                    assert_eq!(call_echo(&client, &message).await.unwrap(), message);
                }
            })
        });
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
    })
    .await;
}
