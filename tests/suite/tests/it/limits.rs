//! Limits on message size, nesting depth and input rounds.

use mcp_client::Client;
use serde_json::json;

use crate::helpers::*;
use crate::mock::{MockConfig, MockServer, TransportKind, all_configs, for_each_config};

async fn connect_with_size_limit(server: &MockServer, max_bytes: usize) -> Client {
    server.connect_with(Client::builder().max_message_size(max_bytes)).await
}

fn build_long_result(length: usize) -> String {
    format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, "x".repeat(length))
}

#[tokio::test]
async fn ten_mib_result_is_received_intact() {
    for_each_config(
        |config| config.modern || config.transport == TransportKind::LegacySse,
        async |server| {
            server.on("tools/call", |reply| reply.raw_result(&build_long_result(10 << 20)));
            let result = server.connect().await.call_tool("echo", json!({})).await.unwrap();
            assert_eq!(result.text().len(), 10 << 20);
        },
    )
    .await;
}

#[tokio::test]
async fn concurrent_large_requests_and_responses_do_not_deadlock() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        let messages = ["a", "b", "c"].map(|letter| letter.repeat(200_000));
        let calls = messages.iter().map(|message| call_echo(&client, message));
        assert!(futures_util::future::try_join_all(calls).await.unwrap() == messages);
    })
    .await;
}

#[tokio::test]
async fn unterminated_message_fails_at_the_default_size_limit() {
    for_each_config(
        |config| config.modern && config.transport != TransportKind::Pipe,
        async |server| {
            server.on("tools/call", |reply| {
                let reply = match reply.server.config().transport {
                    TransportKind::Json => reply.header("content-type", "application/json"),
                    TransportKind::Events => reply.raw("data: "),
                    _ => reply,
                };
                reply.raw(r#"{"jsonrpc":"2.0","result":""#).send_repeatedly(vec![b'x'; 1 << 20])
            });
            assert_error_contains(add_row(&server.connect().await).await, &["64 MiB"]);
        },
    )
    .await;
}

#[tokio::test]
async fn message_over_the_size_limit_fails_without_retry() {
    for_each_config(all_configs, async |server| {
        let client = connect_with_size_limit(&server, 1 << 20).await;
        client.list_tools().await.unwrap();
        server.once("tools/call", |reply| reply.raw_result(&build_long_result((1 << 20) - 200)));
        client.call_tool("echo", json!({})).await.unwrap();
        server.once("tools/call", |reply| reply.raw_result(&build_long_result(1 << 20)));
        assert_error_contains(call_echo(&client, "a").await, &["1 MiB"]);
        assert_eq!(server.count_requests("tools/call"), 2);
        assert_calls_succeed(&client).await;
    })
    .await;
}

#[tokio::test]
async fn size_limit_applies_to_an_event_of_many_short_lines() {
    for_each_config(
        |config| matches!(config.transport, TransportKind::Events | TransportKind::LegacySse),
        async |server| {
            server.on("tools/call", |reply| {
                reply.send_repeatedly(format!("data: {}\n", "x".repeat(999)).repeat(64))
            });
            assert_error_contains(
                add_row(&connect_with_size_limit(&server, 1 << 20).await).await,
                &["1 MiB"],
            );
        },
    )
    .await;
}

#[tokio::test]
async fn size_limit_applies_per_message_not_per_stream() {
    for_each_config(all_configs, async |server| {
        server.on("tools/call", |reply| {
            (0..500).map(f64::from).fold(reply, |t, n| t.progress(n)).default_response()
        });
        assert_eq!(add_row(&connect_with_size_limit(&server, 4096).await).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test]
async fn content_length_over_the_limit_is_rejected_before_the_body() {
    for_each_config(MockConfig::is_streamable, async |server| {
        server.on("tools/call", |reply| {
            let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 9000000000000\r\n\r\n";
            reply.socket(head).hang()
        });
        assert_error_contains(add_row(&server.connect().await).await, &["64 MiB"]);
    })
    .await;
}

#[tokio::test]
async fn excessive_nesting_fails_only_its_call() {
    let build_nested_result = |depth| {
        format!(
            r#"{{"content":[],"structuredContent":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        server.once("tools/call", move |reply| reply.raw_result(&build_nested_result(100)));
        client.call_tool("echo", json!({})).await.unwrap();
        server.once("tools/call", move |reply| reply.raw_result(&build_nested_result(100_000)));
        assert_error_contains(client.call_tool("echo", json!({})).await, &["128"]);
        assert_calls_succeed(&client).await;
    })
    .await;
}

#[tokio::test]
async fn unread_notifications_do_not_block_calls() {
    for_each_config(all_configs, async |server| {
        let client = server.connect().await;
        let _unread = client.changes().await.unwrap();
        server.on("tools/call", |reply| {
            let notification = r#"{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"a:b"}}"#;
            (0..3000).fold(reply, |reply, _| reply.send(notification)).default_response()
        });
        assert_eq!(add_row(&client).await.unwrap(), "done");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn endless_input_required_results_fail_at_the_round_limit() {
    crate::mock::for_each_config_in_memory(
        |config| config.modern,
        async |server| {
            server.on("tools/call", |reply| {
                reply.result(json!({"resultType": "input_required", "requestState": "q"}))
            });
            assert_error_contains(add_row(&server.connect().await).await, &["rounds"]);
            assert!(server.count_requests("tools/call") <= 100);
        },
    )
    .await;
}

#[tokio::test]
async fn retained_large_result_is_not_overwritten_by_the_next() {
    for_each_config(MockConfig::is_streamable, async |server| {
        let client = server.connect().await;
        let mut results = Vec::new();
        for letter in ["a", "b", "c", "d"] {
            let call = client.call_tool("echo", json!({"message": letter.repeat(100_000)}));
            results.push((letter, call.raw().await.unwrap()));
        }
        for (letter, result) in results {
            assert!(get_text(&result.decode().unwrap()) == letter.repeat(100_000));
        }
    })
    .await;
}

#[tokio::test]
async fn always_ready_event_stream_yields_to_other_tasks() {
    let comments = mcp_core::Bytes::from(format!(":{}\n", "x".repeat(1022)).repeat(1024));
    let body = futures_util::stream::iter(vec![comments; 8].into_iter().map(Ok));
    let mut events = mcp_http::__private::Events::new(Box::pin(body), 1 << 20);
    assert!(futures_util::FutureExt::now_or_never(events.next()).is_none());
    assert_eq!(events.next().await.unwrap(), None);
}

#[tokio::test]
async fn message_just_under_the_default_size_limit_is_accepted() {
    for_each_config(
        |config| config.modern && config.transport == TransportKind::Pipe,
        async |server| {
            const LENGTH: usize = mcp_core::limits::MAX_CLIENT_MESSAGE_SIZE - 200;
            server.on("tools/call", |reply| {
                let start =
                    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"text":""#, reply.request.id());
                reply.raw(start).raw(vec![b'x'; LENGTH]).raw("\"}}\n")
            });
            let result = server.connect().await.call_tool("echo", ()).raw().await.unwrap();
            assert!(result.as_bytes().len() > LENGTH);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn exactly_ten_input_rounds_are_allowed() {
    for (rounds, is_allowed) in [(10, true), (11, false)] {
        crate::mock::for_each_config_in_memory(
            |config| config.modern,
            async |server| {
                server.on("tools/call", move |reply| {
                    match reply.server.count_requests("tools/call") {
                        call_count if call_count > rounds => reply.default_response(),
                        _ => reply
                            .result(json!({"resultType": "input_required", "requestState": "q"})),
                    }
                });
                assert_eq!(add_row(&server.connect().await).await.is_ok(), is_allowed);
            },
        )
        .await;
    }
}
