use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
async fn immediate_response_is_json_and_preserves_the_request_id() {
    let (service, _) = create_service();
    for id in [json!(7), json!("7"), json!(i64::MAX)] {
        let mut call = TestRequest::modern("echo", json!({"text": "上海"})).session("ignored");
        let mut body: serde_json::Value = serde_json::from_slice(call.0.body()).unwrap();
        body["id"] = id.clone();
        *call.0.body_mut() = body.to_string().into();
        let reply = call.send(&service).await;
        assert_eq!((reply.status, reply.header("mcp-session-id")), (200, ""));
        assert_eq!(
            reply.json().await,
            json!({"jsonrpc": "2.0", "id": id, "result": {"echo": "上海"}})
        );
    }
}

#[tokio::test(start_paused = true)]
async fn notifications_switch_to_an_event_stream_with_proxy_buffering_disabled() {
    let (service, _) = create_service();
    let mut reply = TestRequest::modern("steps", json!({})).send(&service).await;
    assert_eq!(reply.header("x-accel-buffering"), "no");
    assert_eq!(reply.header("cache-control"), "no-cache, no-transform");
    for step in 1..=3 {
        assert_eq!(reply.next_message().await.unwrap()["params"]["n"], step);
    }
    assert_eq!(reply.next_message().await.unwrap()["id"], 7);
    assert_eq!(reply.next_message().await, None);
}

#[tokio::test(start_paused = true)]
async fn idle_response_sends_keep_alive_comments() {
    let (service, _) = create_service();
    let sleep = |seconds| TestRequest::modern("sleep", json!({"seconds": seconds})).send(&service);
    assert_eq!(sleep(14).await.header("content-type"), "application/json");
    let text = sleep(50).await.text().await;
    assert!(text.starts_with(":\n\n:\n\n:\n\nevent: message\n"), "{text:?}");
}

#[tokio::test(start_paused = true)]
async fn client_that_accepts_only_json_receives_json() {
    let (service, _) = create_service();
    let session = open_session(&service, LATEST_LEGACY).await;
    for call in [
        TestRequest::modern("steps", json!({})),
        TestRequest::legacy("steps", json!({})).session(&session),
    ] {
        let reply = call.header("accept", "application/json").send(&service).await;
        assert_eq!(reply.json().await["result"], json!({"echo": null}));
    }
}

#[tokio::test(start_paused = true)]
async fn disconnect_cancels_the_call_before_and_during_the_response() {
    let (service, handler) = create_service();
    let idle_call = TestRequest::modern("sleep", json!({"seconds": 5})).send(&service);
    assert!(timeout(Duration::from_secs(1), idle_call).await.is_err());
    let streaming = TestRequest::modern("steps", json!({})).send(&service).await;
    assert_eq!(load_count(&handler.running), 1);
    drop(streaming);
    assert_eq!((load_count(&handler.running), load_count(&handler.finished)), (0, 0));
}

#[tokio::test]
async fn routing_headers_are_required_and_must_match_the_body() {
    let (service, handler) = create_service();
    let valid = TestRequest::modern("tools/call", json!({"name": "größe"}))
        .header("mcp-name", "=?base64?Z3LDtsOfZQ==?=");
    let mut duplicate_header = valid.clone();
    duplicate_header.0.headers_mut().append("mcp-name", "other".parse().unwrap());
    let session = open_session(&service, LATEST_LEGACY).await;
    for invalid in [
        valid.clone().without_header("mcp-method"),
        valid.clone().without_header("mcp-name"),
        valid.clone().without_header("mcp-protocol-version"),
        valid.clone().header("mcp-method", "TOOLS/CALL"),
        valid.clone().header("mcp-name", "other"),
        valid.clone().header("mcp-name", "größe"),
        valid.clone().header("mcp-name", "=?base64?Z3LDtsOfZQ?="),
        valid.clone().header("mcp-protocol-version", "2099-01-01"),
        valid.clone().header("mcp-protocol-version", LATEST_LEGACY).session(&session),
        duplicate_header,
    ] {
        let reply = invalid.send(&service).await;
        assert_eq!(reply.status, 400);
        let body = reply.json().await;
        assert_eq!((&body["error"]["code"], &body["id"]), (&json!(-32020), &json!(7)), "{body}");
    }
    assert_eq!(load_count(&handler.finished), 1, "only `initialize` has run");
    assert_eq!(valid.send(&service).await.status, 200);
}

#[tokio::test]
async fn error_status_depends_on_protocol_version() {
    let (service, _) = create_service();
    let session = open_session(&service, LATEST_LEGACY).await;
    for (code, modern, legacy) in [
        (-32601, 404, 200),
        (-32021, 400, 200),
        (-32022, 400, 200),
        (-32602, 200, 200),
        (-32603, 200, 200),
        (-31503, 503, 503),
    ] {
        let params = json!({"code": code});
        assert_eq!(
            TestRequest::modern("fail", params.clone())
                .send(&service)
                .await
                .status_and_error_code()
                .await,
            (modern, code)
        );
        assert_eq!(
            TestRequest::legacy("fail", params)
                .session(&session)
                .send(&service)
                .await
                .status_and_error_code()
                .await,
            (legacy, code)
        );
    }
    for meta in [json!({}), json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"})] {
        let call = TestRequest::legacy("echo", json!({"_meta": meta}));
        let call = call.header("mcp-protocol-version", "2026-07-28").header("mcp-method", "echo");
        assert_eq!(call.send(&service).await.status_and_error_code().await, (400, -32602));
    }
}

#[tokio::test]
async fn body_that_is_not_a_single_request_is_rejected() {
    let (service, _) = create_service();
    for (body, code) in [
        ("{", -32700),
        ("", -32700),
        ("5", -32600),
        (r#"{"id":1,"method":"echo","params":{"a":}}"#, -32700),
        (r#"[{"id":1,"method":"echo"}]"#, -32600),
        (r#"{"id":1,"result":{}}"#, -32600),
    ] {
        let call = TestRequest::post(body)
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", "echo");
        assert_eq!(call.send(&service).await.status_and_error_code().await, (400, code), "{body}");
    }
    for method in [Method::GET, Method::DELETE, Method::PUT] {
        let reply = TestRequest::new(method).send(&service).await;
        assert_eq!((reply.status, reply.header("allow")), (405, "POST"));
    }
}

#[tokio::test]
async fn modern_and_legacy_notifications_receive_an_empty_202() {
    let (service, _) = create_service();
    let notification =
        TestRequest::post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let session = open_session(&service, LATEST_LEGACY).await;
    for call in [
        notification.clone().session(&session),
        notification.header("mcp-protocol-version", "2026-07-28"),
    ] {
        let reply = call.send(&service).await;
        assert_eq!((reply.status, reply.header("content-type")), (202, ""));
        assert_eq!(reply.text().await, "");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_closes_subscriptions_and_waits_for_calls() {
    let (service, handler) = create_service();
    let mut subscription =
        TestRequest::modern("subscriptions/listen", json!({})).send(&service).await;
    subscription.next_message().await.unwrap();
    let call = tokio::spawn(TestRequest::modern("sleep", json!({"seconds": 5})).send(&service));
    yield_to_tasks().await;
    service.shutdown().await;
    assert_eq!(load_count(&handler.finished), 1);
    assert_eq!(call.await.unwrap().status, 200);

    let final_response = subscription.next_message().await.unwrap();
    assert_eq!(final_response["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 7);
    assert_eq!(subscription.next_message().await, None);
}
