//! Middleware.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use mcp_core::{CallStatus, Invocation, Json, Middleware, Next, Payload, RpcError};
use mcp_tools::{Context, Tool, ToolError};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<(Invocation, CallStatus)>>>);

impl Recorder {
    /// Returns a layer that records each request, `delay` after its outcome.
    fn create_layer(&self, delay: Option<Duration>) -> impl Middleware + use<> {
        let records = self.0.clone();
        move |call: Invocation, next: Next| {
            let records = records.clone();
            async move {
                let outcome = next.run(call.clone()).await;
                if let Some(delay) = delay {
                    sleep(delay).await;
                }
                records.lock().unwrap().push((call, CallStatus::from_outcome(&outcome)));
                outcome
            }
        }
    }

    fn take_records(&self) -> Vec<(Invocation, CallStatus)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn take_statuses(&self) -> Vec<CallStatus> {
        self.take_records().into_iter().map(|(_, status)| status).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn layer_sees_successful_failed_rejected_and_cancelled_requests() {
    let (recorder, call_counter) = (Recorder::default(), Arc::new(()));
    let failing = Tool::new("fail", "", async || Err::<(), _>(ToolError::failed("no")));
    let tools = [
        constant_tool("a"),
        constant_tool("b").scopes(["b"]),
        failing,
        pending_tool(&call_counter),
    ];
    let server = create_server().tools(tools).max_requests(1).layer(recorder.create_layer(None));
    for version in [LEGACY, MODERN] {
        let client = TestClient::new(&server, version).await.with_identity("ada", &[]);
        recorder.take_records();
        let send_call = |name| client.send("tools/call", json!({ "name": name }));
        for name in ["a", "fail", "b", "unknown"] {
            send_call(name).next().await;
        }
        client.request_error("no/such/method", json!({})).await;
        let mut pending = send_call("pending");
        pending.assert_no_message().await;
        send_call("a").expect_error().await;
        drop(pending);
        assert_eq!(Arc::strong_count(&call_counter), 1);
        drop(send_call("a"));

        let records = recorder.take_records();
        let (first, _) = &records[0];
        assert_eq!(
            (first.method(), first.name().as_deref(), first.subject()),
            ("tools/call", Some("a"), Some("ada"))
        );
        let expected = [
            CallStatus::Ok,
            CallStatus::ToolError,
            CallStatus::Error(RpcError::INSUFFICIENT_SCOPE),
            CallStatus::Error(RpcError::INVALID_PARAMS),
            CallStatus::Error(RpcError::METHOD_NOT_FOUND),
            CallStatus::Error(RpcError::OVERLOADED),
            CallStatus::Cancelled,
            CallStatus::Cancelled,
        ];
        assert_eq!(records.iter().map(|(_, status)| *status).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn layers_that_await_after_a_cancellation_all_complete() {
    let (recorder, delay) = (Recorder::default(), Some(Duration::from_secs(1)));
    let server = create_server().tool(pending_tool(&Arc::new(())));
    let server = server.layer(recorder.create_layer(delay)).layer(recorder.create_layer(delay));
    let client = TestClient::new(&server, MODERN).await;
    client.send("tools/call", json!({ "name": "pending" })).assert_no_message().await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(recorder.take_statuses(), [CallStatus::Cancelled; 2]);
}

#[tokio::test]
async fn layer_can_change_respond_to_or_fail_a_request() {
    let recorder = Recorder::default();
    let intercept = async |mut call: Invocation, next: Next| {
        match call.name().as_deref() {
            Some("alias") => call.params = call.params.decode::<Json>()?.with("name", "a").into(),
            Some("cached") => return Ok(Payload::from(Json::from(json!({ "content": [] })))),
            Some("secret") => return Err(RpcError::invalid_params("Denied")),
            Some("panic") => panic!("s3cret"),
            _ => {}
        }
        next.run(call).await
    };
    let server = create_server().tools([constant_tool("a"), constant_tool("secret")]);
    let server = server.layer(recorder.create_layer(None)).layer(intercept);
    let client = TestClient::new(&server, MODERN).await;
    assert_eq!(get_text(&client.call_tool("alias", json!({})).await), "a");
    assert_eq!(client.call_tool("cached", json!({})).await["resultType"], "complete");
    client.request_error("tools/call", json!({ "name": "panic" })).await;
    assert_eq!(
        recorder.take_statuses(),
        [CallStatus::Ok, CallStatus::Ok, CallStatus::Error(-32603)]
    );

    // No encoding of the name reaches the tool without the layer seeing it.
    let client = TestClient::new(&server, LEGACY).await;
    for params in [
        r#"{"name":"secret"}"#,
        r#"{"n\u0061me":"secr\u0065t"}"#,
        r#"{"name":"a","name":"secret"}"#,
        r#"{"name":"secret","name":"a"}"#,
        r#" ["secret"]"#,
    ] {
        client.send_edited("tools/call", json!({}), |_| params.into()).expect_error().await;
    }
}

#[tokio::test]
async fn notifications_precede_the_response() {
    let tool = Tool::new("report", "", async |cx: Context| {
        (1..=300).for_each(|done| cx.progress(done, 300));
        Ok(())
    });
    let server = create_server().tool(tool).layer(Recorder::default().create_layer(None));
    let client = TestClient::new(&server, MODERN).await;
    let mut messages =
        client.send("tools/call", json!({ "name": "report", "_meta": { "progressToken": 1 } }));
    for done in 1..=300 {
        assert_eq!(messages.next().await["params"]["progress"], f64::from(done));
    }
    messages.expect_result().await;
}

#[tokio::test]
async fn elicited_call_is_one_logical_call() {
    let recorder = Recorder::default();
    let create_replica = || {
        create_server()
            .tool(introduce_tool())
            .state_keys([[1; 32]])
            .layer(recorder.create_layer(None))
    };
    let client = TestClient::new(&create_replica(), LEGACY).await;
    recorder.take_records();
    let mut messages = client.send("tools/call", json!({ "name": "introduce" }));
    for name in ["Ann", "Bob"] {
        client.send_response(&messages.next().await, Ok(accept_with_name(name)));
    }
    assert_eq!(get_text(&messages.expect_result().await), "Ann, meet Bob");
    assert_eq!(recorder.take_statuses(), [CallStatus::Ok]);

    let send_to_new_replica = async |params| {
        TestClient::new(&create_replica(), MODERN).await.send("tools/call", params).next().await
    };
    let mut params = json!({ "name": "introduce" });
    for (key, name) in [("first", "Ann"), ("second", "Bob")] {
        let response = send_to_new_replica(params.clone()).await;
        params["requestState"] = response["result"]["requestState"].clone();
        params["inputResponses"] = json!({ key: accept_with_name(name) });
    }
    assert_eq!(get_text(&send_to_new_replica(params.clone()).await["result"]), "Ann, meet Bob");
    let records = recorder.take_records();
    let (first, _) = &records[0];
    assert!(
        records
            .iter()
            .all(|(call, _)| (call.call_id, call.started_at) == (first.call_id, first.started_at))
    );
    let rounds: Vec<_> = records.iter().map(|(call, status)| (call.round, *status)).collect();
    assert_eq!(
        rounds,
        [(0, CallStatus::InputRequired), (1, CallStatus::InputRequired), (2, CallStatus::Ok)]
    );

    params["requestState"] = params["requestState"].as_str().unwrap().replace('~', "A~").into();
    assert_eq!(send_to_new_replica(params).await["error"]["code"], -32602);
    let (forged, _) = recorder.take_records().remove(0);
    assert!(forged.round == 0 && forged.call_id != first.call_id);
}
