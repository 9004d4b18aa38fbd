use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::Method;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tower_service::Service;

use crate::support::*;

fn echo_request() -> TestRequest {
    TestRequest::modern("echo", json!({}))
}

#[tokio::test]
async fn valid_header_variants_are_accepted() {
    let (service, _) = create_service();
    for (name, value) in [
        ("host", "localhost"),
        ("host", "LOCALHOST:3000"),
        ("host", "[::1]"),
        ("host", "[::1]:8000"),
        ("origin", "http://localhost:6274"),
        ("accept", "*/*"),
        ("content-type", "Application/JSON; charset=utf-8"),
    ] {
        let reply = echo_request().header(name, value).send(&service).await;
        assert_eq!(reply.status, 200, "{name}: {value}");
        assert_eq!(reply.header("access-control-allow-origin"), "");
    }
    assert_eq!(echo_request().without_header("accept").send(&service).await.status, 200);
}

#[tokio::test]
async fn disallowed_host_or_origin_is_rejected_and_error_names_the_setting() {
    let (service, handler) = create_service();
    for (name, value, setting) in [
        ("host", "other.example", "allow_host"),
        ("host", "localhost.other.example:8000", "allow_host"),
        ("host", "192.0.2.1", "allow_host"),
        ("origin", "https://other.example", "allow_origin"),
        ("origin", "http://127.0.0.1.other.example", "allow_origin"),
        ("origin", "null", "allow_origin"),
    ] {
        for call in
            [echo_request(), TestRequest::new(Method::GET), TestRequest::new(Method::OPTIONS)]
        {
            let reply = call.header(name, value).send(&service).await;
            assert_eq!(reply.status, 403, "{name}: {value}");
            assert!(reply.text().await.contains(setting));
        }
    }
    assert_eq!(load_count(&handler.finished), 0);

    let same_origin = echo_request()
        .header("host", "mcp.example:443")
        .header("origin", "https://mcp.example:443");
    assert_eq!(
        same_origin.clone().send(&service.clone().allow_host("MCP.example")).await.status,
        200
    );
    assert_eq!(
        same_origin.send(&service.allow_host("*")).await.status,
        403,
        "a wildcard host must not allow any origin"
    );
}

#[tokio::test]
async fn allowed_origin_gets_cors_headers_on_preflight_and_error_responses() {
    let service = create_service()
        .0
        .allow_origin("https://app.example/")
        .protect(mcp_core::FixedToken::new("t"));
    let preflight = TestRequest::new(Method::OPTIONS).header("origin", "https://app.example");
    let reply =
        preflight.header("access-control-request-headers", "mcp-param-region").send(&service).await;
    assert_eq!(
        (reply.status, reply.header("access-control-allow-origin")),
        (204, "https://app.example")
    );
    assert_eq!(reply.header("access-control-allow-headers"), "mcp-param-region");

    let reply = echo_request().header("origin", "https://app.example").send(&service).await;
    assert_eq!(
        (reply.status, reply.header("access-control-allow-origin")),
        (401, "https://app.example")
    );
    assert!(reply.header("access-control-expose-headers").contains("www-authenticate"));
}

#[tokio::test]
async fn non_json_or_compressed_body_is_rejected() {
    let (service, _) = create_service();
    for call in [
        echo_request().header("content-type", "text/plain"),
        echo_request().without_header("content-type"),
        echo_request().header("content-encoding", "gzip"),
    ] {
        assert_eq!(call.send(&service).await.status, 415);
    }
}

#[tokio::test(start_paused = true)]
async fn request_body_has_size_limit_and_idle_timeout() {
    let call = TestRequest::modern("echo", json!({"text": "x".repeat(100_000)}));
    let size = call.0.body().len();
    let mut service = create_service().0.max_message_size(size);
    assert_eq!(call.clone().send(&service).await.status, 200);
    assert_eq!(call.send(&service.clone().max_message_size(size - 1)).await.status, 413);

    let chunk = || Ok::<_, Infallible>(Frame::data(Bytes::from_static(&[b' '; 1024])));
    let infinite_body = echo_request().0.map(|_| StreamBody::new(stream::repeat_with(chunk)));
    assert_eq!(service.call(infinite_body).await.unwrap().status(), 413);
    let stalled_body = echo_request()
        .0
        .map(|_| StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>()));
    assert_eq!(service.call(stalled_body).await.unwrap().status(), 408);
}

#[tokio::test(start_paused = true)]
async fn total_size_of_large_bodies_is_limited() {
    let service = create_service().0.max_message_size(100_000).max_buffered_bytes(6_400_000);
    let large_request = TestRequest::modern("steps", json!({"text": "x".repeat(99_000)}));
    let mut open_replies = Vec::new();
    // One caller can use three quarters of the limit.
    for _ in 0..48 {
        open_replies.push(large_request.clone().send(&service).await);
    }
    assert_eq!(large_request.clone().send(&service).await.status, 503);
    assert_eq!(echo_request().send(&service).await.status, 200);
    assert_eq!(large_request.clone().subject("other").send(&service).await.status, 200);
    open_replies.pop();
    assert_eq!(large_request.send(&service).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn overloaded_service_rejects_requests_but_accepts_responses() {
    let service = create_service().0.max_calls(1).max_streams(1);
    let session = open_session(&service, LATEST_LEGACY).await;
    let listen = || TestRequest::modern("subscriptions/listen", json!({})).send(&service);
    let _subscription = listen().await;
    let mut eliciting_call =
        TestRequest::legacy("elicit", json!({})).session(&session).send(&service).await;
    let elicitation = eliciting_call.next_message().await.unwrap();

    for reply in [
        echo_request().send(&service).await,
        listen().await,
        TestRequest::initialize(LATEST_LEGACY).send(&service).await,
    ] {
        assert_eq!(reply.header("retry-after"), "1");
        assert_eq!(reply.status_and_error_code().await, (503, -31503));
    }
    let response =
        TestRequest::post(json!({"id": elicitation["id"], "result": {}})).session(&session);
    assert_eq!(response.send(&service).await.status, 202);
    yield_to_tasks().await;
    assert_eq!(echo_request().send(&service).await.status, 200);
}

#[tokio::test]
async fn builder_methods_do_not_change_other_clones() {
    let (base, _) = create_service();
    for (configured, expected) in [
        (base.clone().protect(mcp_core::FixedToken::new("token")), 401),
        (base.clone().require_scopes(["read"]), 401),
        (base.clone().max_message_size(1), 413),
        (base.clone().max_calls(0), 503),
    ] {
        assert_eq!(echo_request().send(&configured).await.status, expected);
        assert_eq!(echo_request().send(&base).await.status, 200);
    }

    let permissive = base.clone().allow_host("mcp.example").allow_origin("https://app.example");
    for (name, value) in [("host", "mcp.example"), ("origin", "https://app.example")] {
        assert_eq!(echo_request().header(name, value).send(&permissive).await.status, 200);
        assert_eq!(echo_request().header(name, value).send(&base).await.status, 403);
    }
}
