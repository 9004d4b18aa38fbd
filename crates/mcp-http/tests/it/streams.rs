//! Legacy streams. Each starts on one replica and is resumed or controlled through another.

use std::time::Duration;

use http::Method;
use mcp_core::MemoryBus;
use mcp_http::{MemorySessionStore, SessionLimits, SessionStore};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::support::*;

fn resume_request(session: &str, last_event_id: &str) -> TestRequest {
    TestRequest::new(Method::GET).session(session).header("last-event-id", last_event_id)
}

#[tokio::test(start_paused = true)]
async fn priming_event_is_sent_only_to_clients_that_support_it() {
    let (service, _) = create_service();
    for (version, expected_prefix) in
        [(LATEST_LEGACY, "retry: 1000\nid: "), ("2025-06-18", ":\n\nid: ")]
    {
        let session = open_session(&service, version).await;
        let text = TestRequest::legacy("steps", json!({}))
            .session(&session)
            .send(&service)
            .await
            .text()
            .await;
        assert!(text.starts_with(expected_prefix), "{text:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn call_resumes_after_disconnect_without_lost_or_duplicate_events() {
    let [(replica_a, handler), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_b, LATEST_LEGACY).await;
    let mut first =
        TestRequest::legacy("steps", json!({})).session(&session).send(&replica_a).await;
    let _other = TestRequest::legacy("steps", json!({})).session(&session).send(&replica_b).await;
    assert_eq!(first.next_message().await.unwrap()["params"]["n"], 1);
    let last_event_id = first.last_event_id();
    drop(first);
    sleep(Duration::from_secs(12)).await;

    let mut resumed = resume_request(&session, &last_event_id).send(&replica_b).await;
    assert_eq!(resumed.next_message().await.unwrap()["params"]["n"], 2);
    assert_eq!(resumed.next_message().await.unwrap()["params"]["n"], 3);
    assert_eq!(resumed.next_message().await.unwrap()["result"], json!({"echo": null}));
    assert_eq!(resumed.next_message().await, None);
    assert_eq!(load_count(&handler.finished), 1);

    assert_eq!(
        resume_request(&session, &resumed.last_event_id()).send(&replica_a).await.status,
        204
    );
    let other_session = open_session(&replica_a, LATEST_LEGACY).await;
    assert_eq!(resume_request(&other_session, &last_event_id).send(&replica_a).await.status, 410);
}

#[tokio::test(start_paused = true)]
async fn resuming_closes_the_previous_connection() {
    let [(replica_a, _), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let mut first =
        TestRequest::legacy("steps", json!({})).session(&session).send(&replica_a).await;
    first.next_message().await.unwrap();
    let mut second = resume_request(&session, &first.last_event_id()).send(&replica_b).await;
    assert_eq!(first.next_message().await, None);
    assert_eq!(second.next_message().await.unwrap()["params"]["n"], 2);
}

#[tokio::test(start_paused = true)]
async fn handler_can_close_the_connection_only_if_the_client_can_resume() {
    let [(replica_a, _), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let mut closed =
        TestRequest::legacy("close-stream", json!({})).session(&session).send(&replica_a).await;
    assert_eq!(closed.next_message().await, None);
    let mut resumed = resume_request(&session, &closed.last_event_id()).send(&replica_b).await;
    assert_eq!(resumed.next_message().await.unwrap()["id"], 7);

    let older_session = open_session(&replica_a, "2025-06-18").await;
    for call in [
        TestRequest::legacy("close-stream", json!({})).session(&older_session),
        TestRequest::modern("close-stream", json!({})),
    ] {
        assert_eq!(call.send(&replica_a).await.next_message().await.unwrap()["id"], 7);
    }
}

#[tokio::test(start_paused = true)]
async fn client_responses_are_routed_correctly_when_request_ids_collide() {
    let [(replica_a, _), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let elicit_request = || TestRequest::legacy("elicit", json!({})).session(&session);
    let mut calls = [
        (elicit_request().send(&replica_a).await, &replica_b, "for a"),
        (elicit_request().send(&replica_b).await, &replica_a, "for b"),
    ];
    for (call, other_replica, text) in &mut calls {
        let elicitation = call.next_message().await.unwrap();
        let response =
            TestRequest::post(json!({"id": elicitation["id"], "result": {"text": text}}));
        assert_eq!(response.session(&session).send(other_replica).await.status, 202);
        assert_eq!(call.next_message().await.unwrap()["result"]["text"], *text);
    }
    let unmatched_response = TestRequest::post(json!({"id": 1, "result": {}})).session(&session);
    assert_eq!(unmatched_response.send(&replica_a).await.status, 400);
}

#[tokio::test(start_paused = true)]
async fn cancellation_affects_only_its_own_session() {
    let [(replica_a, handler), (replica_b, _)] = create_replicas();
    let (own_session, other_session) = (
        open_session(&replica_a, LATEST_LEGACY).await,
        open_session(&replica_a, LATEST_LEGACY).await,
    );
    let call = |session| {
        TestRequest::legacy("sleep", json!({"seconds": 60})).session(session).send(&replica_a)
    };
    let (mut cancelled, mut other) = (call(&own_session).await, call(&other_session).await);

    let cancel =
        TestRequest::post(json!({"method": "notifications/cancelled", "params": {"requestId": 7}}));
    assert_eq!(cancel.session(&own_session).send(&replica_b).await.status, 202);
    assert_eq!(cancelled.next_message().await, None);
    assert_eq!(load_count(&handler.running), 1);
    assert_eq!(
        resume_request(&own_session, &cancelled.last_event_id()).send(&replica_b).await.status,
        204
    );
    assert!(other.next_message().await.unwrap()["result"].is_object());
}

#[tokio::test(start_paused = true)]
async fn delete_ends_calls_and_streams_on_all_replicas() {
    let [(replica_a, handler), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let mut call = TestRequest::legacy("sleep", json!({"seconds": 60}))
        .session(&session)
        .send(&replica_a)
        .await;
    let mut stream = TestRequest::new(Method::GET).session(&session).send(&replica_a).await;
    TestRequest::new(Method::DELETE).session(&session).send(&replica_b).await;
    assert_eq!(call.next_message().await.unwrap()["error"]["message"], "The session has ended");
    assert_eq!(stream.next_message().await, None);
    assert_eq!((load_count(&handler.running), load_count(&handler.ended)), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn get_stream_applies_session_changes_and_replays_missed_events() {
    let [(replica_a, handler_a), (replica_b, handler_b)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let mut stream = TestRequest::new(Method::GET).session(&session).send(&replica_a).await;
    handler_a.publish_update("one").await;
    for uri in ["two", "three", "four"] {
        TestRequest::legacy("subscribe", json!({"uri": uri}))
            .session(&session)
            .send(&replica_b)
            .await;
    }
    handler_a.publish_update("two").await;
    assert_eq!(stream.next_message().await.unwrap()["params"]["uri"], "two");
    let last_event_id = stream.last_event_id();
    drop(stream);
    handler_a.publish_update("three").await;

    let mut stream = resume_request(&session, &last_event_id).send(&replica_b).await;
    handler_a.publish_update("four").await;
    handler_b.publish_update("four").await;
    assert_eq!(stream.next_message().await.unwrap()["params"]["uri"], "three");
    assert_eq!(stream.next_message().await.unwrap()["params"]["uri"], "four");
    assert!(timeout(Duration::from_secs(300), stream.next_message()).await.is_err());

    let _newer = TestRequest::new(Method::GET).session(&session).send(&replica_a).await;
    assert_eq!(stream.next_message().await, None, "a message is sent on only one stream");
}

#[tokio::test(start_paused = true)]
async fn resumed_call_fails_when_its_replica_has_crashed() {
    let (store, id) = (MemorySessionStore::new(), "0123456789abcdef0123456789abcdef");
    store
        .create(id, include_str!("../fixtures/session-v1.json").into(), SessionLimits::default())
        .await
        .unwrap();
    let last_entry = "{\"format\":1,\"number\":1,\"waiting\":[7]}\n";
    store.append(&format!("{id}:c{id}"), 1, last_entry.into()).await.unwrap();
    let service = create_service().0.session_store(store, MemoryBus::new());

    let mut stream = resume_request(id, &format!("c{id}-1")).send(&service).await;
    let error_response =
        timeout(Duration::from_secs(25), stream.next_message()).await.unwrap().unwrap();
    assert_eq!(
        (&error_response["id"], &error_response["error"]["code"]),
        (&json!(7), &json!(-32603))
    );
    assert_eq!(stream.next_message().await, None);
}

#[tokio::test(start_paused = true)]
async fn idle_call_stays_alive_but_abandoned_call_is_cancelled() {
    let [(replica_a, handler), (replica_b, _)] = create_replicas();
    let session = open_session(&replica_a, LATEST_LEGACY).await;
    let mut first = TestRequest::legacy("sleep", json!({"seconds": 2000}))
        .session(&session)
        .send(&replica_a)
        .await;
    assert!(timeout(Duration::from_secs(1), first.next_message()).await.is_err());
    drop(
        TestRequest::legacy("sleep", json!({"seconds": 9000}))
            .session(&session)
            .send(&replica_a)
            .await,
    );
    let mut resumed = resume_request(&session, &first.last_event_id()).send(&replica_b).await;
    assert!(resumed.next_message().await.unwrap()["result"].is_object());
    assert_eq!(load_count(&handler.running), 0);
}

#[tokio::test(start_paused = true)]
async fn call_that_exceeds_shutdown_timeout_receives_an_error() {
    let (service, handler) = create_service();
    let session = open_session(&service, LATEST_LEGACY).await;
    let mut call =
        TestRequest::legacy("sleep", json!({"seconds": 60})).session(&session).send(&service).await;
    service.shutdown().await;
    assert_eq!(load_count(&handler.running), 0);
    assert_eq!(call.next_message().await.unwrap()["error"]["message"], "The server has shut down");
}
