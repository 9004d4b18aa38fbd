use futures_util::StreamExt;
use mcp_client::{Client, ClientBuilder, ClientError, Step};
use mcp_core::types::ClientCapabilities;
use mcp_core::{Era, Invocation, Json, Next, Object, Payload, RpcError};
use serde_json::json;

use crate::input::{elicitation_handler, eliciting_server};
use crate::scripted::{ERAS, Recorder, ScriptedServer, text_result};

fn build_recording_client(calls: &Recorder<Invocation>) -> ClientBuilder {
    let record_call = calls.callback();
    Client::builder().layer(move |call: Invocation, next: Next<ClientError>| {
        record_call(call.clone());
        next.run(call)
    })
}

fn filter_calls(calls: &Recorder<Invocation>, method: &str) -> Vec<Invocation> {
    calls.values().into_iter().filter(|call| call.method() == method).collect()
}

#[tokio::test]
async fn awaited_call_with_elicitation_is_one_invocation() {
    for era in ERAS {
        let calls = Recorder::default();
        let builder = build_recording_client(&calls).era(era).input(elicitation_handler("Ada"));
        let client = builder.connect(eliciting_server()).await.unwrap();
        assert!(client.call_tool("form", ()).await.unwrap().text().contains("Ada"));
        let names: Vec<_> =
            filter_calls(&calls, "tools/call").iter().map(Invocation::name).collect();
        assert_eq!(names, [Some("form".to_owned())]);
    }
}

#[tokio::test]
async fn rounds_of_a_stepped_call_share_a_call_id() {
    let calls = Recorder::default();
    let builder = build_recording_client(&calls).era(Era::Modern);
    let client = builder.connect(eliciting_server()).await.unwrap();
    let capabilities: ClientCapabilities =
        serde_json::from_value(json!({"elicitation": {"form": {}}})).unwrap();
    let build_call = || client.call_tool("form", ()).capabilities(capabilities.clone());
    let Step::InputRequired(required) = build_call().step().await.unwrap() else { panic!() };
    build_call().step().await.unwrap();
    let mut responses = Object::new();
    responses.insert("who", json!({"action": "decline"}).into());
    let step = build_call().answers(responses, required.request_state).step().await.unwrap();
    assert!(matches!(step, Step::Complete(_)));

    let [first, other, second] = &filter_calls(&calls, "tools/call")[..] else { panic!() };
    assert_eq!((second.call_id, second.round), (first.call_id, 1));
    assert_ne!(other.call_id, first.call_id);
}

#[tokio::test]
async fn layers_see_lists_streams_and_subscriptions() {
    let calls = Recorder::default();
    let builder = build_recording_client(&calls).era(Era::Modern);
    let client = builder.connect(eliciting_server()).await.unwrap();
    assert_eq!(client.list_tools().await.unwrap().len(), 2);
    assert_eq!(client.call_tool("missing", ()).exchange().count().await, 1);
    let _changes = client.changes().await.unwrap();
    for method in ["tools/list", "tools/call", "subscriptions/listen"] {
        assert_eq!(filter_calls(&calls, method).len(), 1, "{method}");
    }
}

#[tokio::test]
async fn layer_changes_responds_to_and_rejects_requests() {
    let layer = async |mut call: Invocation, next: Next<ClientError>| match call.name().as_deref() {
        Some("local") => Ok(Payload::encode(&text_result("from the layer")).unwrap()),
        Some("denied") => Err(RpcError::invalid_params("not allowed").into()),
        Some(_) => {
            call.params = call.params.decode::<Json>().unwrap().with("name", "renamed").into();
            next.run(call).await
        }
        None => next.run(call).await,
    };
    let server = ScriptedServer::new(|_, _| Ok(text_result("from the server")));
    let client = server.connect_with(Client::builder().name("shop").layer(layer)).await;

    assert_eq!(client.call_tool("local", ()).await.unwrap().text(), "from the layer");
    let error = client.call_tool("denied", ()).await.unwrap_err();
    assert_eq!((error.server(), error.rpc_error().unwrap().code), ("shop", -32602));
    let result = client.call_tool("original", json!({"a": 1})).meta("tenant", "t").await;
    assert_eq!(result.unwrap().text(), "from the server");
    let [sent] = &server.params("tools/call")[..] else { panic!() };
    assert_eq!((&sent["name"], &sent["arguments"]), (&json!("renamed"), &json!({"a": 1})));
    assert_eq!(sent["_meta"]["tenant"], "t");
}
