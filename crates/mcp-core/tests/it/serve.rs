use std::sync::Arc;

use futures_util::{SinkExt, future, stream};
use mcp_core::{Caller, Exchange, Frame, Handler, Notification, Request, Response, TransportError};
use serde_json::{Value, json};

/// Responds to `immediate` immediately and to `deferred` after a yield. Ends `empty` without a
/// response, streams notifications indefinitely for `endless`, and never responds to other methods.
#[derive(Clone, Default)]
struct MockHandler(Arc<()>);

impl Handler for MockHandler {
    fn call(&self, request: Request, _: Caller) -> Exchange {
        let liveness_guard = self.0.clone();
        if request.method == "empty" {
            return Exchange::empty();
        }
        if request.method == "endless" {
            let notification = Notification::new("note", request.params);
            return Exchange::new(stream::repeat(Ok(notification.into())));
        }
        Exchange::respond(async move {
            match &*request.method {
                "immediate" => {}
                "deferred" => tokio::task::yield_now().await,
                _ => future::pending().await,
            }
            drop(liveness_guard);
            Response::new(request.id, Ok(request.params))
        })
    }
}

async fn serve_lines(lines: &[&'static str], grace_period: impl Future<Output = ()>) -> Vec<Value> {
    let (handler, mut frames) = (MockHandler::default(), Vec::<Frame>::new());
    let incoming = stream::iter(lines.iter().map(|line| Ok((*line).into())));
    let outgoing = (&mut frames).sink_map_err(|never| -> TransportError { match never {} });
    let result =
        mcp_core::pipe::serve(handler.clone(), Caller::default(), incoming, outgoing, grace_period)
            .await;
    assert_eq!(Arc::strong_count(&handler.0), 1, "a request outlived the connection");
    let to_json = |frame: &Frame| {
        let mut line = Vec::new();
        frame.write_to(&mut line);
        serde_json::from_slice(&line).unwrap()
    };
    let frames: Vec<Value> = frames.iter().map(to_json).collect();
    let has_cancelled =
        frames.iter().any(|frame| frame["error"].to_string().contains("input ended"));
    assert_eq!(result.is_err(), has_cancelled, "{result:?}");
    frames
}

fn collect_ids(responses: &[Value]) -> Value {
    responses.iter().map(|response| response["id"].clone()).collect()
}

#[tokio::test]
async fn invalid_input_receives_an_error_and_reading_continues() {
    let frames = serve_lines(
        &["invalid", r#"{"id":1,"method":"empty"}"#, r#"{"id":"2","method":"immediate"}"#],
        future::pending(),
    )
    .await;
    assert_eq!(collect_ids(&frames), json!([null, 1, "2"]));
    assert_eq!([&frames[0]["error"]["code"], &frames[1]["error"]["code"]], [-32700, -32603]);
}

#[tokio::test]
async fn cancelled_request_has_no_response_and_does_not_block_its_batch() {
    let batch = r#"[{"id":1,"method":"never"},{"id":2,"method":"deferred"},{"method":"note"},7]"#;
    let frames = serve_lines(
        &[batch, r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#],
        future::pending(),
    )
    .await;
    assert_eq!(collect_ids(frames[0].as_array().unwrap()), json!([null, 2]));
    assert_eq!(frames.len(), 1);
}

#[tokio::test]
async fn endless_stream_does_not_starve_other_requests_and_is_cancellable() {
    let lines = [
        r#"{"id":1,"method":"endless"}"#,
        r#"{"id":2,"method":"deferred"}"#,
        r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#,
        // This request reuses the key of request 1, which is still in the ready queue.
        r#"{"id":3,"method":"deferred"}"#,
    ];
    let (notifications, responses): (Vec<_>, Vec<_>) = serve_lines(&lines, future::pending())
        .await
        .into_iter()
        .partition(|frame| frame["id"].is_null());
    assert!((1..10).contains(&notifications.len()), "{}", notifications.len());
    let mut response_ids: Vec<_> =
        responses.iter().map(|response| response["id"].as_u64()).collect();
    response_ids.sort();
    assert_eq!(response_ids, [Some(2), Some(3)]);
}

#[tokio::test]
async fn end_of_input_waits_for_requests_but_not_subscriptions() {
    let lines = [r#"{"id":1,"method":"subscriptions/listen"}"#, r#"{"id":2,"method":"deferred"}"#];
    assert_eq!(collect_ids(&serve_lines(&lines, future::pending()).await), json!([2]));
}

#[tokio::test]
async fn pending_request_reserves_its_id_and_is_dropped_after_grace_period() {
    let frames =
        serve_lines(&[r#"{"id":1,"method":"never"}"#, r#"{"id":1,"method":"immediate"}"#], async {
        })
        .await;
    assert_eq!(frames[0]["error"]["code"], -32600);
    assert_eq!([&frames[1]["id"], &frames[1]["error"]["code"]], [1, -32603]);
}

#[tokio::test]
async fn endless_stream_does_not_extend_the_grace_period() {
    let frames = serve_lines(&[r#"{"id":1,"method":"endless"}"#], async {}).await;
    assert_eq!(frames.last().unwrap()["error"]["code"], -32603);
}
