//! Limits on a pipe's receive queues and on mirrored arguments.

use futures_util::{FutureExt, StreamExt, stream};
use mcp_core::__private::routing::HeaderParams;
use mcp_core::pipe::Multiplexer;
use mcp_core::{Bytes, Exchange, Message, Payload, Request, Transport, TransportErrorKind};
use serde_json::{Map, json};

/// Drains `messages`. Returns the notification count and whether a `Lagged` error was reported.
fn drain_queue(mut messages: Exchange) -> (usize, bool) {
    let (mut notification_count, mut lagged) = (0, false);
    while let Some(Some(item)) = messages.next().now_or_never() {
        match item {
            Ok(Message::Notification(_)) => notification_count += 1,
            Ok(_) => {}
            Err(error) => lagged |= error.kind() == TransportErrorKind::Lagged,
        }
    }
    (notification_count, lagged)
}

/// Delivers `line` `count` times while request 1 is pending. Returns the drained queues of that
/// request and of the unsolicited stream.
async fn deliver_repeatedly(line: impl Into<Bytes>, count: usize) -> [(usize, bool); 2] {
    let (transport, driver) = Multiplexer::new();
    let call = transport.call(Request::new(1, "subscriptions/listen", Payload::default()));
    driver.read(stream::repeat(Ok(line.into())).take(count)).await.unwrap();
    [drain_queue(call), drain_queue(transport.unsolicited())]
}

const EMPTY_QUEUE: (usize, bool) = (0, false);

#[tokio::test]
async fn request_and_unsolicited_queues_each_buffer_16384_messages() {
    let subscription_message =
        r#"{"method":"a","params":{"_meta":{"io.modelcontextprotocol/subscriptionId":1}}}"#;
    for (sent_count, lagged) in [(16_384, false), (16_385, true), (50_000, true)] {
        assert_eq!(
            deliver_repeatedly(r#"{"method":"a"}"#, sent_count).await,
            [EMPTY_QUEUE, (16_384, lagged)]
        );
        assert_eq!(deliver_repeatedly(subscription_message, sent_count).await[0], (16_384, lagged));
    }
}

#[tokio::test]
async fn progress_is_dropped_at_half_capacity_without_failing_the_request() {
    let progress = r#"{"method":"notifications/progress","params":{"progressToken":1}}"#;
    for sent_count in [8192, 30_000] {
        assert_eq!(deliver_repeatedly(progress, sent_count).await, [(8192, false), EMPTY_QUEUE]);
    }
}

#[tokio::test]
async fn queue_is_limited_to_64_mebibytes_regardless_of_which_field_is_large() {
    let padding = "x".repeat(1 << 20);
    for template in [
        r#"{"method":"a","params":{"a":"@"}}"#,
        r#"{"method":"@"}"#,
        // The params retain the entire line in memory.
        r#"{"pad":"@","method":"a","params":{}}"#,
        r#"[{"id":9,"result":"@"},{"method":"a","params":{}}]"#,
    ] {
        let line = Bytes::from(template.replace('@', &padding));
        for (sent_count, lagged) in [(64, false), (80, true)] {
            assert_eq!(
                deliver_repeatedly(line.clone(), sent_count).await[1],
                (64, lagged),
                "{template}"
            );
        }
    }
}

#[test]
fn mirrored_arguments_are_limited_to_64() {
    for (count, is_valid) in [(64, true), (65, false), (20_000, false)] {
        let property =
            |n| (format!("p{n}"), json!({"type": "string", "x-mcp-header": format!("H{n}")}));
        let schema = json!({"properties": (0..count).map(property).collect::<Map<_, _>>()});
        let error = HeaderParams::from_schema(&schema.into()).err();
        assert_eq!(
            error.map(|error| error.contains("exceeds the limit of 64")),
            (!is_valid).then_some(true)
        );
    }
}
