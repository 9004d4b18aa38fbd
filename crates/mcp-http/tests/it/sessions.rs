use std::time::Duration;

use futures_util::future::join_all;
use http::Method;
use mcp_core::MemoryBus;
use mcp_http::{HttpService, MemorySessionStore, SessionLimits, SessionStore};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

async fn get_status(service: &HttpService, session: &str) -> u16 {
    TestRequest::legacy("echo", json!({})).session(session).send(service).await.status
}

#[tokio::test]
async fn session_exists_from_initialize_to_delete() {
    let (service, handler) = create_service();
    assert_eq!(TestRequest::legacy("echo", json!({})).send(&service).await.status, 400);
    assert_eq!(get_status(&service, "unknown").await, 404);
    assert_eq!(get_status(&service, &"0".repeat(32)).await, 404);

    let session = open_session(&service, LATEST_LEGACY).await;
    assert_eq!(get_status(&service, &session).await, 200);
    assert_eq!(TestRequest::new(Method::DELETE).session(&session).send(&service).await.status, 204);
    assert_eq!((get_status(&service, &session).await, load_count(&handler.ended)), (404, 1));
    for (session_id, expected) in [(&*session, 404), ("", 200)] {
        let reply = TestRequest::initialize(LATEST_LEGACY).session(session_id).send(&service).await;
        assert_eq!(reply.status, expected);
    }
}

#[tokio::test]
async fn version_header_is_validated_only_after_the_handshake() {
    let (service, _) = create_service();
    for requested_version in ["2099-01-01", "2026-07-28", "2025-03-26"] {
        let reply = TestRequest::initialize(requested_version)
            .header("mcp-protocol-version", requested_version)
            .send(&service)
            .await;
        assert_eq!(
            (reply.status, reply.header("mcp-session-id").len()),
            (200, 32),
            "{requested_version}"
        );
    }
    let call = TestRequest::legacy("echo", json!({}))
        .session(&open_session(&service, LATEST_LEGACY).await);
    assert_eq!(call.header("mcp-protocol-version", "2099-01-01").send(&service).await.status, 400);
    let call = TestRequest::post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    assert_eq!(call.header("mcp-protocol-version", "2099-01-01").send(&service).await.status, 400);
}

#[tokio::test(start_paused = true)]
async fn session_record_size_is_limited() {
    let (service, _) = create_service();
    let session = open_session(&service, LATEST_LEGACY).await;
    let subscribe = |uri: &str| {
        TestRequest::legacy("subscribe", json!({"uri": uri.repeat(200_000)}))
            .session(&session)
            .send(&service)
    };
    assert!(subscribe("a").await.json().await["result"].is_object());
    assert_eq!(subscribe("b").await.status_and_error_code().await, (200, -32603));
    assert_eq!(get_status(&service, &session).await, 200);
}

#[tokio::test]
async fn client_can_alternate_modern_and_legacy_requests() {
    let (service, _) = create_service();
    assert_eq!(TestRequest::modern("echo", json!({})).send(&service).await.status, 200);
    let session = open_session(&service, "2025-06-18").await;
    assert_eq!(get_status(&service, &session).await, 200);
    assert_eq!(
        TestRequest::modern("echo", json!({})).session(&session).send(&service).await.status,
        200
    );
}

#[tokio::test(start_paused = true)]
async fn full_store_evicts_abandoned_sessions_after_a_minute() {
    let (service, handler) = create_service();
    let active = open_session(&service, LATEST_LEGACY).await;
    let _stream = TestRequest::new(Method::GET).session(&active).send(&service).await;
    let oldest = open_session(&service, LATEST_LEGACY).await;
    for _ in 2..10_000 {
        open_session(&service, LATEST_LEGACY).await;
    }
    let rejected = TestRequest::initialize(LATEST_LEGACY).send(&service).await;
    assert_eq!((rejected.status, rejected.header("mcp-session-id")), (503, ""));
    assert_eq!(TestRequest::modern("echo", json!({})).send(&service).await.status, 200);

    sleep(Duration::from_secs(61)).await;
    assert_eq!(TestRequest::initialize(LATEST_LEGACY).send(&service).await.status, 200);
    assert_eq!(
        (get_status(&service, &oldest).await, get_status(&service, &active).await),
        (404, 200)
    );

    sleep(Duration::from_secs(3700)).await;
    assert_eq!(
        load_count(&handler.ended),
        10_001,
        "the handler is notified of the end of every session except the active one"
    );
}

#[tokio::test(start_paused = true)]
async fn idle_sessions_expire_and_active_sessions_do_not() {
    let limits =
        SessionLimits { idle_timeout: Duration::from_secs(30), ..SessionLimits::default() };
    let service = create_service().0.session_limits(limits);
    let [idle, calling, listening, disconnected] =
        [(); 4].map(|()| open_session(&service, LATEST_LEGACY));
    let (idle, calling, listening, disconnected) =
        tokio::join!(idle, calling, listening, disconnected);
    drop(
        TestRequest::legacy("sleep", json!({"seconds": 200}))
            .session(&calling)
            .send(&service)
            .await,
    );
    let _stream = TestRequest::new(Method::GET).session(&listening).send(&service).await;
    drop(TestRequest::new(Method::GET).session(&disconnected).send(&service).await);

    sleep(Duration::from_secs(100)).await;
    for (session, expected) in [(idle, 404), (calling, 200), (listening, 200), (disconnected, 404)]
    {
        assert_eq!(get_status(&service, &session).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_changes_on_two_replicas_are_merged() {
    let replicas = create_replicas();
    let session = open_session(&replicas[0].0, LATEST_LEGACY).await;
    let subscribe = |index: usize| {
        TestRequest::legacy("subscribe", json!({"uri": index.to_string()}))
            .session(&session)
            .send(&replicas[index % 2].0)
    };
    join_all((0..20).map(subscribe)).await;
    let state = TestRequest::legacy("state", json!({}))
        .session(&session)
        .send(&replicas[1].0)
        .await
        .json()
        .await;
    assert_eq!(state["result"]["subscriptions"].as_array().unwrap().len(), 20);
    assert_eq!(state["result"]["version"], LATEST_LEGACY);
}

#[tokio::test(start_paused = true)]
async fn batch_is_accepted_only_in_protocol_versions_that_support_it() {
    let (service, _) = create_service();
    let batch = TestRequest::post(json!([
        {"id": 1, "method": "echo", "params": {"text": "a"}},
        {"method": "notifications/initialized"},
        {"id": "two", "method": "missing"},
        {"id": 3},
    ]));
    let batching_session = open_session(&service, "2025-03-26").await;
    let responses = batch.clone().session(&batching_session).send(&service).await.json().await;
    let find_response =
        |id| responses.as_array().unwrap().iter().find(|response| response["id"] == id).unwrap();
    assert_eq!(responses.as_array().unwrap().len(), 3);
    assert_eq!(find_response(json!(1))["result"]["echo"], "a");
    assert_eq!(find_response(json!("two"))["error"]["code"], -32601);
    assert_eq!(find_response(json!(3))["error"]["code"], -32600);

    let notifications_only = TestRequest::post(json!([{"method": "notifications/initialized"}]));
    assert_eq!(notifications_only.session(&batching_session).send(&service).await.status, 202);

    let slow_batch = TestRequest::post(
        json!([{"id": 1, "method": "sleep", "params": {"seconds": 5}}, {"id": 2, "method": "echo"}]),
    );
    let mut reply = slow_batch.session(&batching_session).send(&service).await;
    assert_eq!(reply.next_message().await.unwrap()["id"], 2);
    assert_eq!(reply.next_message().await.unwrap()["id"], 1);
    assert_eq!(reply.next_message().await, None);

    let newer_session = open_session(&service, "2025-06-18").await;
    assert_eq!(batch.session(&newer_session).send(&service).await.status, 400);
}

#[tokio::test]
async fn session_and_event_log_in_format_version_1_are_readable() {
    let (store, id) = (MemorySessionStore::new(), "0123456789abcdef0123456789abcdef");
    let record = include_str!("../fixtures/session-v1.json");
    store.create(id, record.into(), SessionLimits::default()).await.unwrap();
    store
        .append(&format!("{id}:c{id}"), 2, include_str!("../fixtures/journal-v1.txt").into())
        .await
        .unwrap();
    let service = create_service().0.session_store(store, MemoryBus::new());

    let state =
        TestRequest::legacy("state", json!({})).session(id).send(&service).await.json().await;
    assert_eq!(
        state["result"],
        serde_json::from_str::<serde_json::Value>(record).unwrap()["state"]
    );
    let resume =
        TestRequest::new(Method::GET).session(id).header("last-event-id", &format!("c{id}-1"));
    assert_eq!(resume.send(&service).await.next_message().await.unwrap()["result"]["kept"], true);
}
