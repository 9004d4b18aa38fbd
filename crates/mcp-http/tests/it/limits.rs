//! Tests each default limit of the service, at its value and far above it.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use mcp_http::{HttpService, MemorySessionStore, SessionStore};
use serde_json::json;
use tokio::time::sleep;
use tower_service::Service;

use crate::support::*;

/// Sends `call` `request_count` times, and returns the replies that are not overload rejections.
async fn collect_admitted(
    service: &HttpService,
    call: &TestRequest,
    request_count: usize,
) -> Vec<TestResponse> {
    let mut replies = Vec::new();
    for _ in 0..request_count {
        let reply = call.clone().send(service).await;
        match reply.status {
            200 => replies.push(reply),
            status => assert_eq!(status, 503),
        }
    }
    replies
}

#[tokio::test(start_paused = true)]
async fn service_admits_10_000_calls_and_10_000_streams() {
    let (service, handler) = create_service();
    let mut open_replies = Vec::new();
    for method in ["steps", "subscriptions/listen"] {
        let call = TestRequest::modern(method, json!({}));
        let mut replies = collect_admitted(&service, &call, 12_000).await;
        assert_eq!(replies.len(), 7500, "one caller's share of {method}");
        for subject in 0..2600 {
            replies.extend(
                collect_admitted(&service, &call.clone().subject(&subject.to_string()), 1).await,
            );
        }
        assert_eq!(replies.len(), 10_000, "{method}");
        replies.pop();
        replies.extend(collect_admitted(&service, &call.subject("last"), 2).await);
        open_replies.push(replies);
    }
    assert_eq!(load_count(&handler.running), 20_000);
    drop(open_replies);
    assert_eq!(load_count(&handler.running), 0);
}

#[tokio::test(start_paused = true)]
async fn service_admits_10_000_sessions_and_releases_rejected_ones() {
    let (service, handler) = create_service();
    let opened = collect_admitted(&service, &TestRequest::initialize(LATEST_LEGACY), 25_000).await;
    assert_eq!(opened.len(), 10_000);
    let get_status = async |reply: &TestResponse| {
        let echo = TestRequest::legacy("echo", json!({})).session(reply.header("mcp-session-id"));
        echo.send(&service).await.status
    };
    sleep(Duration::from_secs(3599)).await;
    assert_eq!(get_status(&opened[0]).await, 200);
    sleep(Duration::from_secs(300)).await;
    assert_eq!((get_status(&opened[0]).await, get_status(&opened[1]).await), (200, 404));
    assert_eq!(
        load_count(&handler.ended),
        load_count(&handler.finished) - 3,
        "one session is still active"
    );
}

/// Sends a call followed, after `delay`, by `padding` bytes of whitespace. Returns the HTTP status.
async fn send_padded(padding: usize, delay: Duration) -> u16 {
    static SPACES: [u8; 1 << 16] = [b' '; 1 << 16];
    let chunk =
        move |offset: usize| Bytes::from_static(&SPACES[..SPACES.len().min(padding - offset)]);
    let spaces = stream::iter((0..padding).step_by(SPACES.len()).map(chunk));
    let request = TestRequest::modern("echo", json!({})).0.map(|prefix| {
        let delayed = stream::once(async move { sleep(delay).await }).map(|()| Bytes::new());
        let chunks = stream::iter([prefix]).chain(delayed).chain(spaces).boxed();
        StreamBody::new(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))))
    });
    create_service().0.call(request).await.unwrap().status().as_u16()
}

#[tokio::test(start_paused = true)]
async fn body_limits_are_16_mebibytes_and_30_seconds_idle() {
    let max_padding = (16 << 20) - TestRequest::modern("echo", json!({})).0.body().len();
    for (padding, delay, status) in [
        (max_padding, 0, 200),
        (max_padding + 1, 0, 413),
        (1 << 30, 0, 413),
        (1, 29, 200),
        (1, 31, 408),
    ] {
        assert_eq!(
            send_padded(padding, Duration::from_secs(delay)).await,
            status,
            "{padding} {delay}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn event_log_retains_256_events_for_5_minutes() {
    for event_count in [256, 50_000] {
        let store = MemorySessionStore::new();
        for number in 0..event_count {
            store.append("log", number, number.to_string().into()).await.unwrap();
        }
        sleep(Duration::from_secs(299)).await;
        let events = store.events("log", 0).await.unwrap();
        assert_eq!((events.len(), &events[0]), (256, &(event_count - 256).to_string().into()));
        sleep(Duration::from_secs(2)).await;
        assert!(store.events("log", 0).await.unwrap().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn memory_store_retains_the_latest_128_mebibytes_of_events() {
    let event = Bytes::from(vec![0; (1 << 20) - 256]);
    for stream_count in [128, 5000] {
        let store = MemorySessionStore::new();
        for log in 0..stream_count {
            store.append(&log.to_string(), 0, event.clone()).await.unwrap();
        }
        for log in 0..stream_count {
            let retained_count = store.events(&log.to_string(), 0).await.unwrap().len();
            assert_eq!(retained_count, usize::from(log >= stream_count - 128), "{log}");
        }
    }
}
