use http::Method;
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn messages_arrive_on_the_stream_when_another_replica_receives_the_post() {
    let [(replica_a, handler), (replica_b, _)] =
        create_replicas().map(|(service, handler)| (service.legacy_sse(), handler));
    let mut stream = TestRequest::new(Method::GET).uri("/sse?tenant=1").send(&replica_a).await;
    let endpoint = format!("/sse{}", stream.next_data().await.unwrap());
    assert!(endpoint.starts_with("/sse?tenant=1&sessionId="), "{endpoint}");
    let post = async |call: TestRequest| call.uri(&endpoint).send(&replica_b).await.status;

    assert_eq!(
        post(TestRequest::modern("server/discover", json!({})).without_header("mcp-method")).await,
        202
    );
    assert_eq!(stream.next_message().await.unwrap()["error"]["code"], -32600);
    assert_eq!(post(TestRequest::initialize("2024-11-05")).await, 202);
    assert_eq!(stream.next_message().await.unwrap()["result"]["protocolVersion"], "2024-11-05");

    post(TestRequest::legacy("elicit", json!({}))).await;
    let elicitation = stream.next_message().await.unwrap();
    post(TestRequest::post(json!({"id": elicitation["id"], "result": {"yes": true}}))).await;
    assert_eq!(stream.next_message().await.unwrap()["result"]["yes"], true);

    post(TestRequest::legacy("subscribe", json!({"uri": "one"}))).await;
    stream.next_message().await.unwrap();
    handler.publish_update("one").await;
    assert_eq!(stream.next_message().await.unwrap()["params"]["uri"], "one");

    drop(stream);
    yield_to_tasks().await;
    assert_eq!(
        (post(TestRequest::legacy("echo", json!({}))).await, load_count(&handler.ended)),
        (404, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_sends_pending_response_before_closing_the_stream() {
    let service = create_service().0.legacy_sse();
    let mut stream = TestRequest::new(Method::GET).send(&service).await;
    let endpoint = format!("/mcp{}", stream.next_data().await.unwrap());
    TestRequest::legacy("sleep", json!({"seconds": 5})).uri(&endpoint).send(&service).await;
    service.shutdown().await;
    assert_eq!(stream.next_message().await.unwrap()["id"], 7);
    assert_eq!(stream.next_message().await, None);
}
