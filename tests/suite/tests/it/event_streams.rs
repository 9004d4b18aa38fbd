//! Responses sent as server-sent events.

use mcp_client::Outcome;
use serde_json::json;

use crate::helpers::*;
use crate::mock::{
    MockConfig, ResponseRule, TransportKind, build_text_result, for_each_config,
    for_each_config_in_memory,
};

fn uses_sse(config: MockConfig) -> bool {
    matches!(config.transport, TransportKind::Events | TransportKind::LegacySse)
}

fn is_resumable(config: MockConfig) -> bool {
    config.transport == TransportKind::Events && config.is_legacy()
}

#[tokio::test]
async fn non_message_events_are_skipped() {
    let events = [
        "id: 4\ndata:\n\n",
        ": hi\n\n:\n\n\n\n",
        "event: tick\ndata: {}\n\n",
        "event: ping\ndata: 2027-01-01 00:00:00\n\n",
        "event: tick\ndata: {\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"code\":1,\"message\":\"\"}}\n\n",
        "data: keep-alive\n\ndata: [DONE]\n\ndata: {}\n\ndata\n\n",
        "retry: soon\nunknown: field\n\n",
        "data: {\"jsonrpc\":\"2.0\",\"id\":987654,\"result\":{}}\n\n",
    ];
    for event in events {
        for_each_config(uses_sse, async |server| {
            let client = server.connect().await;
            server.on("tools/call", move |reply| reply.raw(event).default_response());
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test]
async fn only_cr_and_lf_end_lines_at_any_chunk_boundary() {
    const TEXT: &str = "a\u{2028}b\u{85}c\u{2029}🦀";
    for line_ending in ["\n", "\r\n", "\r"] {
        for_each_config(uses_sse, async |server| {
            server.on("tools/call", move |reply| {
                let response = reply.encode_response(build_text_result(TEXT));
                let (first, second) = response.split_once(',').unwrap();
                let event = format!("event:message{line_ending}data:{first},{line_ending}data: {second}{line_ending}{line_ending}");
                reply.send_bytewise(event).hang()
            });
            assert_eq!(add_row(&server.connect().await).await.unwrap(), TEXT);
        })
        .await;
    }
}

#[tokio::test]
async fn response_is_parsed_with_a_bom_or_without_a_final_blank_line() {
    for frame in ["\u{feff}data: {}\n\n", "data: {}\n", "data: {}"] {
        for_each_config(
            |config| config.transport == TransportKind::Events,
            async |server| {
                server.on("tools/call", move |reply| {
                    let event =
                        frame.replace("{}", &reply.encode_response(build_text_result("read")));
                    reply.raw(event)
                });
                assert_eq!(add_row(&server.connect().await).await.unwrap(), "read");
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn client_closes_a_stream_left_open_after_the_response() {
    for_each_config_in_memory(
        |config| config.transport == TransportKind::Events,
        async |server| {
            let client = server.connect().await;
            server.on("tools/call", |reply| reply.default_response().hang());
            add_row(&client).await.unwrap();
            assert_eq!(
                server.wait_for_request("disconnect", 1).await.message["method"],
                "tools/call"
            );
            assert_eq!(server.count_requests("notifications/cancelled"), 0);
        },
    )
    .await;
}

#[tokio::test]
async fn stream_that_ends_before_the_response_fails_the_call() {
    for disconnects in [false, true] {
        for_each_config(MockConfig::is_streamable, async |server| {
            let client = server.connect().await;
            // A modern stream is not resumable, even if its events have ids.
            let id = if server.config().modern { "id: 1\ndata:\n\n" } else { "" };
            server.once("tools/call", move |reply| match reply.raw(id).progress(1.0) {
                reply if disconnects => reply.raw("data: {\"jsonrpc\":").disconnect(),
                reply => reply,
            });
            let error = assert_error_contains(add_row(&client).await, &["outcome unknown"]);
            assert_eq!(error.outcome(), Outcome::Unknown);
            assert_eq!(server.count_requests("tools/call"), 1);
            assert!(
                server.find_requests("GET").iter().all(|get| get.header("last-event-id").is_none())
            );
            assert_calls_succeed(&client).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn interrupted_legacy_stream_is_resumed_after_the_retry_delay() {
    for_each_config_in_memory(is_resumable, async |server| {
        server.on("tools/call", |reply| reply.raw("id: e1\nretry: 7000\ndata:\n\n"));
        server.on("GET", |reply| {
            let id = reply.server.find_requests("tools/call").first().map(|call| call.id().clone());
            match reply.request.header("last-event-id") {
                // The id of an incomplete event must not be used as `Last-Event-ID`.
                Some("e1") => reply.raw("id: e2\ndata:\n\nid: e3\ndata: {\"jso").disconnect(),
                Some("e2") => reply
                    .send(json!({"jsonrpc": "2.0", "id": id, "result": build_text_result("late")})),
                _ => reply.status(405),
            }
        });
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "late");
        let calls = server.find_requests("tools/call");
        let resumed: Vec<_> = server
            .find_requests("GET")
            .into_iter()
            .filter(|get| get.header("last-event-id").is_some())
            .collect();
        assert_eq!((calls.len(), resumed.len()), (1, 2));
        assert_eq!((resumed[0].received_at - calls[0].received_at).as_secs(), 7);
        assert_eq!((resumed[1].received_at - resumed[0].received_at).as_secs(), 7);
        assert_eq!(resumed[0].header("mcp-session-id"), Some("s1"));
        assert_eq!(resumed[0].header("mcp-protocol-version"), Some("2025-11-25"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn stream_can_be_resumed_many_times_for_one_response() {
    for_each_config_in_memory(is_resumable, async |server| {
        server.on("tools/call", |reply| reply.raw("id: 0\nretry: 1000\ndata:\n\n"));
        server.on("GET", |reply| {
            match reply.request.header("last-event-id").map(str::parse::<u32>) {
                Some(Ok(20)) => {
                    let id = reply.server.find_requests("tools/call")[0].id().clone();
                    reply.send(
                        json!({"jsonrpc": "2.0", "id": id, "result": build_text_result("late")}),
                    )
                }
                Some(Ok(id)) => reply.raw(format!("id: {}\ndata:\n\n", id + 1)),
                _ => reply.status(405),
            }
        });
        assert_eq!(add_row(&server.connect().await).await.unwrap(), "late");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn resume_attempts_are_bounded_and_never_resend_the_call() {
    let rules: [ResponseRule; 6] = [
        |reply| reply.start_event_stream(),
        |reply| reply.raw("id: e1\nretry: 0\ndata:\n\n"),
        |reply| {
            let event = format!("id: fresh-{}\nretry: 0\ndata:\n\n", reply.nth);
            reply.raw(event)
        },
        |reply| reply.status(405),
        |reply| reply.status(503),
        |reply| reply.status(404),
    ];
    for rule in rules {
        for_each_config_in_memory(is_resumable, async |server| {
            server.on("tools/call", |reply| reply.raw("id: e1\ndata:\n\n"));
            server.on("GET", move |reply| match reply.request.header("last-event-id") {
                Some(_) => rule(reply),
                None => reply.status(405),
            });
            let error =
                assert_error_contains(add_row(&server.connect().await).await, &["outcome unknown"]);
            assert_eq!(error.outcome(), Outcome::Unknown);
            assert_eq!(server.count_requests("tools/call"), 1);
            assert!(
                server.count_requests("GET") <= 42,
                "{} attempts",
                server.count_requests("GET")
            );
        })
        .await;
    }
}
