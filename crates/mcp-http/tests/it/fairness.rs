//! One slow or greedy client, or a store outage, does not cost other clients their requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use http::Method;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use mcp_core::{BoxFuture, MemoryBus, StoreError};
use mcp_http::{MemorySessionStore, SessionLimits, SessionStore};
use serde_json::json;
use tokio::time::sleep;
use tower_service::Service;

use crate::support::*;

const MEBIBYTE: usize = 1 << 20;

#[tokio::test(start_paused = true)]
async fn session_that_abandons_calls_leaves_capacity_for_others() {
    for subject in [None, Some("shared token")] {
        let service = create_service().0.max_calls(64);
        let send = |request: TestRequest| {
            subject.into_iter().fold(request, TestRequest::subject).send(&service)
        };
        let open = async || {
            send(TestRequest::initialize(LATEST_LEGACY)).await.header("mcp-session-id").to_owned()
        };
        let (greedy, mut status) = (open().await, 0);
        for _ in 0..100 {
            status = send(TestRequest::legacy("steps", json!({})).session(&greedy)).await.status;
        }
        assert_eq!(status, 503);
        assert_eq!(
            send(TestRequest::legacy("echo", json!({})).session(&open().await)).await.status,
            200
        );
    }
}

#[tokio::test(start_paused = true)]
async fn principal_that_opens_sessions_ends_only_its_own() {
    let (service, handler) = create_service();
    let service = service.session_limits(SessionLimits { max_sessions: 8, ..Default::default() });
    let open = |subject| TestRequest::initialize(LATEST_LEGACY).subject(subject).send(&service);
    let alice = open("alice").await;
    for _ in 0..3 {
        for _ in 0..6 {
            assert_eq!(open("mallory").await.status, 200);
        }
        assert_eq!(open("mallory").await.status, 503);
        sleep(Duration::from_secs(61)).await;
    }
    assert_eq!(load_count(&handler.ended), 12 + 3, "12 were evicted and 3 rejected");
    let echo = TestRequest::legacy("echo", json!({})).session(alice.header("mcp-session-id"));
    assert_eq!(echo.subject("alice").send(&service).await.status, 200);
    assert_eq!(open("bob").await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn derived_services_expire_only_their_own_sessions() {
    let (base, handler) = create_service();
    let limits = SessionLimits { idle_timeout: Duration::from_secs(1), ..Default::default() };
    let (short_lived, dropped) = (base.clone().session_limits(limits), base.clone().legacy_sse());
    let session = open_session(&dropped, LATEST_LEGACY).await;
    drop(dropped);
    sleep(Duration::from_secs(10)).await;
    open_session(&short_lived, LATEST_LEGACY).await;
    assert_eq!(
        TestRequest::legacy("echo", json!({})).session(&session).send(&base).await.status,
        200
    );
    sleep(Duration::from_secs(3700)).await;
    assert_eq!(load_count(&handler.ended), 2);
}

#[tokio::test(start_paused = true)]
async fn request_body_must_sustain_the_minimum_rate() {
    // A large first chunk earns no more than the timeout.
    for (first_size, bytes_per_second, status) in
        [(0, 1, 408), (8 * MEBIBYTE, 1, 408), (0, 5000, 200)]
    {
        let create_padding = |size| Bytes::from(vec![b' '; size]);
        let request = TestRequest::modern("echo", json!({})).0.map(|prefix| {
            let slow_chunks = stream::iter(0..100).then(move |_| async move {
                sleep(Duration::from_secs(1)).await;
                create_padding(bytes_per_second)
            });
            let chunks =
                stream::iter([prefix, create_padding(first_size)]).chain(slow_chunks).boxed();
            StreamBody::new(chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk))))
        });
        assert_eq!(create_service().0.call(request).await.unwrap().status(), status);
    }
}

/// Reads as much of a response as the buffers of an HTTP server would take.
async fn read_start(mut response: TestResponse) -> TestResponse {
    for _ in 0..2 {
        response.body.frame().await;
    }
    response
}

#[tokio::test(start_paused = true)]
async fn unread_responses_have_a_budget_and_a_timeout() {
    let service = create_service().0.max_buffered_bytes(4 * MEBIBYTE);
    let call = TestRequest::modern("large", json!({ "size": MEBIBYTE }));
    let send = |subject| call.clone().subject(subject).send(&service);
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(read_start(send("mallory").await).await);
    }
    let rejection = send("mallory").await;
    assert_eq!(rejection.status, 503);
    assert!(rejection.text().await.contains("max_buffered_bytes"));
    assert!(send("alice").await.text().await.len() > MEBIBYTE);

    sleep(Duration::from_secs(6)).await;
    assert!(unread.pop().unwrap().text().await.len() < MEBIBYTE / 2, "it was over the budget");
    assert!(unread.remove(0).text().await.ends_with('}'));
    sleep(Duration::from_secs(25)).await;
    assert!(unread.remove(0).text().await.len() < MEBIBYTE / 2, "it has timed out");
    assert!(send("mallory").await.text().await.len() > MEBIBYTE);
}

#[tokio::test(start_paused = true)]
async fn sse_session_that_reads_nothing_is_ended_at_the_budget() {
    let service = create_service().0.legacy_sse().max_buffered_bytes(4 * MEBIBYTE);
    let mut stream = TestRequest::new(Method::GET).send(&service).await;
    let uri = format!("/mcp{}", stream.next_data().await.unwrap());
    let mut statuses = Vec::new();
    for _ in 0..4 {
        let call = TestRequest::legacy("large", json!({ "size": MEBIBYTE })).uri(&uri);
        statuses.push(call.send(&service).await.status);
        yield_to_tasks().await;
    }
    assert_eq!(statuses, [202, 202, 202, 404]);
}

/// A store whose `append` fails while `is_down` is set.
#[derive(Clone, Default)]
struct FailingStore {
    store: MemorySessionStore,
    is_down: Arc<AtomicBool>,
}

type StoreFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

impl SessionStore for FailingStore {
    fn create<'a>(
        &'a self,
        key: &'a str,
        record: Bytes,
        limits: SessionLimits,
    ) -> StoreFuture<'a, bool> {
        self.store.create(key, record, limits)
    }

    fn load<'a>(&'a self, key: &'a str, limits: SessionLimits) -> StoreFuture<'a, Option<Bytes>> {
        self.store.load(key, limits)
    }

    fn replace<'a>(&'a self, key: &'a str, old: Bytes, new: Bytes) -> StoreFuture<'a, bool> {
        self.store.replace(key, old, new)
    }

    fn remove<'a>(&'a self, key: &'a str) -> StoreFuture<'a, ()> {
        self.store.remove(key)
    }

    fn append<'a>(&'a self, log: &'a str, number: u64, event: Bytes) -> StoreFuture<'a, ()> {
        if self.is_down.load(Ordering::Relaxed) {
            return Box::pin(future::err(StoreError::new("the store is down")));
        }
        self.store.append(log, number, event)
    }

    fn events<'a>(&'a self, log: &'a str, from: u64) -> StoreFuture<'a, Vec<Bytes>> {
        self.store.events(log, from)
    }
}

#[tokio::test(start_paused = true)]
async fn result_of_a_disconnected_call_survives_a_store_outage() {
    let store = FailingStore::default();
    let service = create_service().0.session_store(store.clone(), MemoryBus::new());
    let session = open_session(&service, LATEST_LEGACY).await;
    let call = TestRequest::legacy("close-stream", json!({ "text": "done" })).session(&session);
    let mut response = call.send(&service).await;
    assert_eq!(response.next_message().await, None);
    store.is_down.store(true, Ordering::Relaxed);
    sleep(Duration::from_secs(100)).await;
    store.is_down.store(false, Ordering::Relaxed);
    let resume = TestRequest::new(Method::GET).header("last-event-id", &response.last_event_id());
    let mut resumed = resume.session(&session).send(&service).await;
    assert_eq!(resumed.next_message().await.unwrap()["result"]["echo"], "done");
}
