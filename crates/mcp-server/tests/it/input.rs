//! Input requests (elicitation, sampling and roots) with legacy and modern clients.

use std::time::Duration;

use mcp_core::types::{ElicitRequest, ElicitResult, InputRequest, Resource, ToolDefinition};
use mcp_core::{Json, RpcError};
use mcp_server::StateKeys;
use mcp_tools::{Context, Tool, ToolError};
use serde_json::{Value, json};

use crate::support::*;

fn build_retry_params(input_required: &Value, key: &str, response: Value) -> Value {
    json!({ "name": "introduce", "requestState": input_required["requestState"], "inputResponses": { key: response } })
}

#[tokio::test]
async fn modern_client_responds_per_round_and_cannot_change_earlier_responses() {
    let client = TestClient::new(&create_server().tool(introduce_tool()), MODERN).await;
    let first = client.call_tool("introduce", json!({})).await;
    assert_eq!(first["resultType"], "input_required");
    assert_eq!(
        first["inputRequests"]["first"]["params"]["requestedSchema"]["required"],
        json!(["name"])
    );

    let invalid_response = json!({ "action": "accept", "content": { "name": 5 } });
    let repeated_request = client
        .request_ok("tools/call", build_retry_params(&first, "first", invalid_response))
        .await;
    assert_eq!(repeated_request["inputRequests"], first["inputRequests"]);

    let second = client
        .request_ok("tools/call", build_retry_params(&first, "first", accept_with_name("Ada")))
        .await;
    let mut last = build_retry_params(&second, "second", accept_with_name("Bob"));
    last["inputResponses"]["first"] = accept_with_name("Eve");
    assert_eq!(get_text(&client.request_ok("tools/call", last).await), "Ada, meet Bob");
    let declined = client
        .request_ok(
            "tools/call",
            build_retry_params(&first, "first", json!({ "action": "decline" })),
        )
        .await;
    assert_eq!(get_text(&declined), "Declined");
}

#[tokio::test]
async fn request_state_is_bound_to_caller_request_and_server() {
    let tools = [introduce_tool(), introduce_tool().rename("other")];
    let origin_server =
        create_server().tools(tools.clone()).prompt("introduce", "", async || Ok("Hello"));
    let ada = TestClient::new(&origin_server, MODERN).await.with_identity("ada", &[]);
    let input_required = ada.call_tool("introduce", json!({ "a": 1, "b": 2 })).await;
    let mut valid_params = build_retry_params(&input_required, "first", accept_with_name("Ada"));
    valid_params["arguments"] = json!({ "b": 2, "a": 1 });
    assert_eq!(
        ada.request_ok("tools/call", valid_params.clone()).await["resultType"],
        "input_required"
    );

    let with_param = |key: &str, value: Value| {
        let mut params = valid_params.clone();
        params[key] = value;
        params
    };
    let state = input_required["requestState"].as_str().unwrap();
    let other_server_client =
        TestClient::new(&create_server().tools(tools), MODERN).await.with_identity("ada", &[]);
    for (client, method, params) in [
        (&ada.clone().with_identity("bob", &[]), "tools/call", valid_params.clone()),
        (&TestClient::new(&origin_server, MODERN).await, "tools/call", valid_params.clone()),
        (&other_server_client, "tools/call", valid_params.clone()),
        (&ada, "prompts/get", valid_params.clone()),
        (&ada, "tools/call", with_param("name", json!("other"))),
        (&ada, "tools/call", with_param("arguments", json!({ "a": 1, "b": 3 }))),
        (&ada, "tools/call", with_param("requestState", json!(state.replacen("2.", "2.AAAA", 1)))),
        (&ada, "tools/call", with_param("requestState", json!(""))),
    ] {
        assert_contains(
            &client.request_error(method, params).await["message"],
            "`requestState` was altered",
        );
    }

    origin_server.update(|server| server.input_timeout(Duration::ZERO));
    let input_required = ada.call_tool("introduce", json!({})).await;
    assert_contains(
        &ada.request_error(
            "tools/call",
            build_retry_params(&input_required, "first", accept_with_name("Ada")),
        )
        .await["message"],
        "expired",
    );
}

#[tokio::test]
async fn replicas_with_shared_keys_resume_rounds_across_key_rotation() {
    let keys = StateKeys::new(["old"]);
    let first_client =
        TestClient::new(&create_server().tool(introduce_tool()).state_keys(["old"]), MODERN).await;
    let second_client =
        TestClient::new(&create_server().tool(introduce_tool()).state_keys(keys.clone()), MODERN)
            .await;
    let params = build_retry_params(
        &first_client.call_tool("introduce", json!({})).await,
        "first",
        accept_with_name("Ada"),
    );
    keys.set(["new", "old"]);
    let second = second_client.request_ok("tools/call", params.clone()).await;
    keys.set(["new"]);
    assert_eq!(second_client.request_error("tools/call", params).await["code"], -32602);
    assert_eq!(
        get_text(
            &second_client
                .request_ok(
                    "tools/call",
                    build_retry_params(&second, "second", accept_with_name("Bob"))
                )
                .await
        ),
        "Ada, meet Bob"
    );
}

#[tokio::test(start_paused = true)]
async fn legacy_input_request_accepts_responses_only_from_its_session() {
    let server = create_server().tool(introduce_tool());
    let (client, other) =
        (TestClient::new(&server, LEGACY).await, TestClient::new(&server, LEGACY).await);
    let mut messages = client.send("tools/call", json!({ "name": "introduce" }));
    for (message, name) in [("Who?", "Ada"), ("To whom?", "Bob")] {
        let request = messages.next().await;
        assert_eq!(
            [&request["method"], &request["params"]["message"]],
            ["elicitation/create", message]
        );
        other.send_response(&request, Ok(accept_with_name("Eve")));
        messages.assert_no_message().await;
        client.send_response(&request, Ok(accept_with_name(name)));
    }
    assert_eq!(get_text(&messages.expect_result().await), "Ada, meet Bob");
}

#[tokio::test(start_paused = true)]
async fn legacy_call_fails_on_error_response_timeout_or_invalid_responses() {
    let client = TestClient::new(&create_server().tool(introduce_tool()), LEGACY).await;
    let call = || client.send("tools/call", json!({ "name": "introduce" }));

    let mut messages = call();
    client.send_response(&messages.next().await, Err(RpcError::internal("no screen")));
    assert!(get_text(&messages.expect_result().await).contains("no screen"));

    let mut messages = call();
    let request = messages.next().await;
    assert_eq!(messages.next().await["params"], json!({ "requestId": request["id"] }));
    assert!(get_text(&messages.expect_result().await).contains("did not respond within 10m"));

    let mut messages = call();
    for _ in 0..64 {
        client.send_response(&messages.next().await, Ok(json!({})));
    }
    assert!(get_text(&messages.expect_result().await).contains("after 64 rounds"));
}

#[tokio::test]
async fn input_request_requires_a_declared_client_capability() {
    let visit = Tool::new("visit", "", async |cx: Context| {
        let (page, roots) = (
            cx.ask("page", ElicitRequest::url("Log in", "https://example.com")),
            cx.roots("roots"),
        );
        let ElicitResult { action, .. } = page?;
        Ok(format!("{action} {}", roots?.len()))
    });
    let (server, form_only) = (create_server().tool(visit), json!({ "elicitation": {} }));
    let modern = TestClient::with_capabilities(&server, MODERN, form_only.clone()).await;
    let error = modern.request_error("tools/call", json!({ "name": "visit" })).await;
    assert_eq!(error["code"], -32021);
    assert_eq!(
        error["data"]["requiredCapabilities"],
        json!({ "elicitation": { "url": {} }, "roots": {} })
    );
    assert_eq!(
        TestClient::with_capabilities(&server, LEGACY, form_only)
            .await
            .call_tool("visit", json!({}))
            .await["isError"],
        true
    );

    let mut messages =
        TestClient::new(&server, LEGACY).await.send("tools/call", json!({ "name": "visit" }));
    assert!(messages.next().await["params"]["elicitationId"].is_string());
    assert_eq!(messages.next().await["method"], "roots/list");
}

#[tokio::test]
async fn resource_can_request_input_through_a_wrapped_error() {
    let read = async |cx: Context| {
        let name: Option<Name> =
            cx.elicit("who", "Who?").map_err(|error| format!("wrapped: {error}"))?;
        Ok(name.map(|input| input.name))
    };
    let client =
        TestClient::new(&create_server().resource(Resource::new("a://b", "b"), read), MODERN).await;
    let input_required = client.request_ok("resources/read", json!({ "uri": "a://b" })).await;
    assert_eq!(
        (&input_required["resultType"], input_required.get("ttlMs")),
        (&json!("input_required"), None)
    );
    let params = json!({ "uri": "a://b", "inputResponses": { "who": accept_with_name("Ada") } });
    assert_eq!(client.request_ok("resources/read", params).await["contents"][0]["text"], "Ada");
}

#[tokio::test]
async fn upstream_input_requests_and_state_are_forwarded() {
    let proxy_tool = Tool::raw(ToolDefinition::new("introduce"), async |_, cx: Context| {
        let Some(state) = cx.state::<String>() else {
            let input_requests = [("q", InputRequest::Roots)].into_iter().collect();
            return Err(ToolError::needs_input(input_requests, Some("upstream".to_owned())));
        };
        Err(format!("{state} {}", Json::from(cx.input_responses())).into())
    });
    let (server, expected) = (create_server().tool(proxy_tool), r#"upstream {"q":{"roots":[]}}"#);
    let modern = TestClient::new(&server, MODERN).await;
    let input_required = modern.call_tool("introduce", json!({})).await;
    assert_eq!(
        get_text(
            &modern
                .request_ok(
                    "tools/call",
                    build_retry_params(&input_required, "q", json!({ "roots": [] }))
                )
                .await
        ),
        expected
    );

    let legacy = TestClient::new(&server, LEGACY).await;
    let mut messages = legacy.send("tools/call", json!({ "name": "introduce" }));
    legacy.send_response(&messages.next().await, Ok(json!({ "roots": [] })));
    assert_eq!(get_text(&messages.expect_result().await), expected);
}

#[tokio::test]
async fn request_state_is_bound_to_arguments_that_serde_value_cannot_represent() {
    let client = TestClient::new(&create_server().tool(introduce_tool()), MODERN).await;
    let call = |path: &str, state: &Value| {
        let params = json!({ "name": "introduce", "arguments": "HERE", "requestState": state });
        client.send_edited("tools/call", params, |text| {
            text.replace(r#""HERE""#, &format!(r#"{{"path":"{path}","unread":1e999}}"#))
        })
    };
    let state = call("a", &Value::Null).expect_result().await["requestState"].take();
    assert_eq!(call("a", &state).expect_result().await["resultType"], "input_required");
    assert_contains(
        &call("b", &state).expect_error().await["message"],
        "`requestState` was altered",
    );
}
