//! Differential tests of the fast path against the slow path.
//!
//! Each case runs once through `Call` and once through the slow path alone, and the two runs must
//! have the same result, requests and duration. A third run asserts which path `Call` takes.

use std::fmt::Debug;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use mcp_core::__private::lock;
use mcp_core::types::{CallToolResult, ElicitResult, ToolDefinition};
use mcp_core::{
    BoxFuture, CloseMode, Connect, ConnectOptions, Era, Exchange, Json, Notification,
    OneWayMessage, Request, Response, RpcError, Transport, TransportError, TransportErrorKind,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Call, FastPathResult, Output, start_slow_path};
use crate::{Client, ClientErrorKind, InputHandler};

/// One item of a scripted exchange.
#[derive(Clone, Debug)]
enum Event {
    Result(Value),
    Error(RpcError),
    Progress,
    Disconnect,
    /// Sleeps for this many seconds before the next event.
    Delay(u64),
}

/// The path that a `Call` takes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    /// The fast path sent the request and completed it.
    Fast,
    /// The fast path sent the request, and the slow path must complete it.
    FallbackAfterSend,
    /// The fast path did not send the request.
    FallbackBeforeSend,
}

/// Responds to the first request after the handshake with `events`, and to later ones with success.
#[derive(Clone)]
struct MockServer {
    events: Vec<Event>,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Connect for MockServer {
    fn connect(
        &self,
        _: ConnectOptions,
    ) -> BoxFuture<'_, Result<Box<dyn Transport>, TransportError>> {
        Box::pin(async { Ok(Box::new(self.clone()) as _) })
    }

    fn label(&self) -> String {
        "mock".into()
    }
}

impl Transport for MockServer {
    fn call(&self, request: Request) -> Exchange {
        let capabilities = json!({"tools": {}});
        let events = match &*request.method {
            "server/discover" => vec![Event::Result(
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities}),
            )],
            "initialize" => vec![Event::Result(
                json!({"protocolVersion": "2025-11-25", "capabilities": capabilities}),
            )],
            method => {
                let mut requests = lock(&self.requests);
                requests.push((method.to_owned(), request.params.decode().unwrap()));
                match method {
                    _ if requests.len() == 1 => self.events.clone(),
                    "tools/list" => vec![Event::Result(json!({"tools": []}))],
                    "tasks/get" => vec![Event::Result(
                        json!({"taskId": "t", "status": "completed", "result": valid_result()}),
                    )],
                    _ => vec![Event::Result(valid_result())],
                }
            }
        };
        Exchange::new(stream::iter(events).filter_map(move |event| {
            let id = request.id.clone();
            async move {
                Some(match event {
                    Event::Result(result) => {
                        Ok(Response::new(id, Ok(Json::from(result).into())).into())
                    }
                    Event::Error(error) => Ok(Response::new(id, Err(error)).into()),
                    Event::Progress => {
                        let params = Json::from(json!({"progressToken": id, "progress": 1}));
                        Ok(Notification::new("notifications/progress", params.into()).into())
                    }
                    Event::Disconnect => Err(TransportError::outcome_unknown(
                        TransportErrorKind::Closed,
                        "disconnected",
                    )),
                    Event::Delay(seconds) => {
                        sleep(Duration::from_secs(seconds)).await;
                        return None;
                    }
                })
            }
        }))
    }

    fn send(&self, _: OneWayMessage) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async { Ok(()) })
    }

    fn close(&self, _: CloseMode) -> BoxFuture<'_, Result<(), TransportError>> {
        Box::pin(async { Ok(()) })
    }
}

fn valid_result() -> Value {
    json!({"content": [{"type": "text", "text": "done"}], "structuredContent": {"count": 1}})
}

async fn connect(era: Era, events: &[Event]) -> (MockServer, Client) {
    let server = MockServer { events: events.to_vec(), requests: Arc::default() };
    let input = InputHandler::new().form(|_| async { Ok(ElicitResult::decline()) });
    (server.clone(), Client::builder().era(era).input(input).connect(server).await.unwrap())
}

/// Asserts that both paths behave identically, and that `Call` takes `expected_path`. Returns the
/// error kind, or `None` on success.
async fn assert_paths_agree<T: Output + Debug>(
    events: &[Event],
    expected_path: Path,
    build_call: impl Fn(&Client) -> Call<T>,
) -> Option<ClientErrorKind> {
    let mut error_kinds = Vec::new();
    for era in [Era::Modern, Era::Legacy] {
        let (_, client) = connect(era, events).await;
        let mut call = pin!(build_call(&client));
        let path = match poll_fn(|cx| call.as_mut().poll_fast_path(cx)).await {
            FastPathResult::Complete(_) => Path::Fast,
            FastPathResult::Fallback(Some(_)) => Path::FallbackAfterSend,
            FastPathResult::Fallback(None) => Path::FallbackBeforeSend,
        };
        assert_eq!(path, expected_path, "{era:?}: {events:?}");

        let mut runs = Vec::new();
        for skip_fast_path in [false, true] {
            let (server, client) = connect(era, events).await;
            let (call, started_at) = (build_call(&client), Instant::now());
            let result = match skip_fast_path {
                false => call.await,
                true => start_slow_path(call.spec.unwrap(), None).await,
            };
            error_kinds.push(result.as_ref().err().map(|error| error.kind()));
            // The `Debug` output of an error has its message, kind and outcome.
            let result = result
                .map_err(|error| (error.rpc_error().cloned(), error.result().cloned(), error));
            // Compare whole seconds, because the backoff has random jitter of under a second.
            let elapsed_seconds = started_at.elapsed().as_secs();
            runs.push((format!("{result:?}"), lock(&server.requests).clone(), elapsed_seconds));
        }
        assert_eq!(runs[0], runs[1], "{era:?}: {events:?}");
    }
    error_kinds.dedup();
    assert_eq!(error_kinds.len(), 1, "{error_kinds:?}: {events:?}");
    error_kinds[0]
}

fn call_tool(client: &Client) -> Call<CallToolResult> {
    client.call_tool("tool", json!({"n": 1}))
}

#[tokio::test(start_paused = true)]
async fn paths_agree_on_complete_results() {
    for result in [
        valid_result(),
        json!({}),
        json!({"resultType": "complete", "content": [], "_meta": {"key": 1}}),
        json!({"content": [{"type": "text", "text": "failed"}], "isError": true}),
        json!({"toolResult": {"count": 1}}),
        json!({"content": [], "structuredContent": {"resultType": "task"}}),
    ] {
        let response = Event::Result(result);
        for events in [vec![response.clone()], vec![Event::Delay(59), response]] {
            assert_eq!(assert_paths_agree(&events, Path::Fast, call_tool).await, None);
            let call_raw = |client: &Client| call_tool(client).raw();
            assert_eq!(assert_paths_agree(&events, Path::Fast, call_raw).await, None);
        }
    }
}

#[cfg(feature = "validate")]
#[tokio::test(start_paused = true)]
async fn paths_agree_on_output_validation() {
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}});
    let tool = ToolDefinition { output_schema: Some(schema.into()), ..ToolDefinition::new("tool") };
    for (result, expected) in [
        (valid_result(), None),
        (json!({"structuredContent": {"count": "one"}}), Some(ClientErrorKind::InvalidOutput)),
        (json!({"content": []}), Some(ClientErrorKind::InvalidOutput)),
        (json!({"content": [], "isError": true}), None),
    ] {
        let events = [Event::Result(result)];
        let actual = assert_paths_agree(&events, Path::Fast, |client| client.call(&tool, ())).await;
        assert_eq!(actual, expected, "{events:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn paths_agree_after_fallback_with_request_in_flight() {
    use ClientErrorKind::{Malformed, Rpc, Timeout, Transport};
    use Event::{Delay, Disconnect, Error, Progress};

    let success = || Event::Result(valid_result());
    let elicitation = json!({"method": "elicitation/create", "params": {"message": "?"}});
    let input_required =
        json!({"resultType": "input_required", "inputRequests": {"key": elicitation}});
    // Progress resets the 60 s idle timeout until the 10 min total timeout expires.
    let continuous_progress = std::iter::repeat_n([Delay(45), Progress], 20).flatten().collect();
    for (events, expected) in [
        (vec![Error(RpcError::invalid_params("invalid"))], Some(Rpc)),
        (vec![Error(RpcError::overloaded("busy"))], None),
        (vec![Event::Result(json!({"resultType": "unknown"}))], Some(Malformed)),
        (vec![Event::Result(json!({"resultType": "input_required"}))], Some(Malformed)),
        (vec![Event::Result(input_required)], None),
        (vec![Event::Result(json!({"resultType": "input_required", "requestState": "s"}))], None),
        (
            vec![Event::Result(json!({"resultType": "task", "taskId": "t", "status": "working"}))],
            None,
        ),
        (vec![Progress, success()], None),
        (vec![Delay(50), Progress, Delay(50), success()], None),
        (vec![Delay(61), success()], Some(Timeout)),
        (continuous_progress, Some(Timeout)),
        (vec![Disconnect], Some(Transport)),
        (vec![Delay(10), Disconnect], Some(Transport)),
        (vec![], Some(Transport)),
    ] {
        let path = Path::FallbackAfterSend;
        assert_eq!(assert_paths_agree(&events, path, call_tool).await, expected, "{events:?}");
        let call_raw = |client: &Client| call_tool(client).raw();
        assert_eq!(assert_paths_agree(&events, path, call_raw).await, expected, "{events:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn paths_agree_on_per_call_timeouts() {
    let events = [Event::Delay(10), Event::Result(valid_result())];
    for (timeout, max_timeout, path, expected) in [
        (11, 11, Path::Fast, None),
        (9, 60, Path::FallbackAfterSend, Some(ClientErrorKind::Timeout)),
        (60, 9, Path::FallbackAfterSend, Some(ClientErrorKind::Timeout)),
    ] {
        let [timeout, max_timeout] = [timeout, max_timeout].map(Duration::from_secs);
        let build_call =
            |client: &Client| call_tool(client).timeout(timeout).max_timeout(max_timeout);
        assert_eq!(assert_paths_agree(&events, path, build_call).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn paths_agree_when_fast_path_does_not_send() {
    let (events, path) = ([Event::Result(valid_result())], Path::FallbackBeforeSend);

    let with_log_callback = |client: &Client| call_tool(client).on_log(drop);
    assert_eq!(assert_paths_agree(&events, path, with_log_callback).await, None);

    let with_invalid_arguments = |client: &Client| client.call_tool("tool", [1]);
    let actual = assert_paths_agree(&events, path, with_invalid_arguments).await;
    assert_eq!(actual, Some(ClientErrorKind::InvalidRequest));

    let without_capability = |client: &Client| client.get_prompt("prompt", ());
    let actual = assert_paths_agree(&events, path, without_capability).await;
    assert_eq!(actual, Some(ClientErrorKind::Unsupported));
}
