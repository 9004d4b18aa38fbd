use std::time::Duration;

use mcp_core::types::SamplingRequest;
use mcp_tools::model::{
    ChatPart, ChatRole, FinishReason, ModelError, ModelResponse, Sampler, ScriptedModel, ToolCall,
    ToolChoice,
};
use serde_json::{Value, json};

use crate::support::encode_png;

fn parse_request(params: Value) -> SamplingRequest {
    serde_json::from_str(&params.to_string()).unwrap()
}

fn hello_request() -> SamplingRequest {
    SamplingRequest::new("Hello", 100)
}

#[tokio::test]
async fn request_reaches_the_model_within_the_token_limit() {
    let model = ScriptedModel::new().text("Paris").text("Paris");
    let sampler = Sampler::new(model.clone()).name("small").max_tokens(500);
    let content = json!([{"type": "text", "text": "Where?"}, {"type": "image", "mimeType": "image/png", "data": encode_png(8, 8, 32)}]);
    let params = json!({"messages": [{"role": "user", "content": content}], "systemPrompt": "Be brief.", "maxTokens": u64::MAX});
    assert_eq!(
        json!(sampler.handle_request(parse_request(params)).await.unwrap()),
        json!({"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "small", "stopReason": "endTurn"})
    );
    sampler.handle_request(hello_request()).await.unwrap();

    let requests = model.requests();
    assert_eq!(
        (requests[0].system.as_deref(), requests[0].messages[0].parts.len()),
        (Some("Be brief."), 2)
    );
    assert_eq!(
        [0, 1].map(|index| requests[index].settings.max_output_tokens),
        [Some(500), Some(100)]
    );
}

#[tokio::test]
async fn server_tools_are_converted_in_both_directions() {
    let model = ScriptedModel::new().call("files_list", r#"{"_top":2}"#);
    let params = json!({
        "messages": [
            {"role": "user", "content": {"type": "text", "text": "List."}},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "files.list", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "toolUseId": "a", "isError": true, "content": [{"type": "text", "text": "Too many."}]}]},
        ],
        "tools": [{"name": "files.list", "inputSchema": {"properties": {"$top": {"type": "integer"}}}}],
        "toolChoice": {"mode": "required"},
        "maxTokens": 100,
    });
    let result =
        json!(Sampler::new(model.clone()).handle_request(parse_request(params)).await.unwrap());
    assert_eq!(
        result["content"],
        json!([{"type": "tool_use", "id": "call_1", "name": "files.list", "input": {"$top": 2}}])
    );
    assert_eq!(result["stopReason"], "toolUse");

    let model_request = &model.requests()[0];
    let reply = model_request.messages[2].parts[0].as_tool_reply().unwrap();
    assert_eq!(
        (model_request.messages[2].role, &*reply.name, &*reply.text, reply.is_error),
        (ChatRole::Tool, "files_list", "Too many.", true)
    );
    assert_eq!(model_request.tool_choice, ToolChoice::Required);
}

#[tokio::test]
async fn invalid_conversation_is_rejected_without_a_model_call() {
    let tool_use = json!({"role": "assistant", "content": {"type": "tool_use", "id": "a", "name": "f", "input": {}}});
    let result = json!({"type": "tool_result", "toolUseId": "a", "content": []});
    let user = |content| json!({"role": "user", "content": content});
    let model = ScriptedModel::new();
    for messages in [
        json!([tool_use]),
        json!([user(json!([result]))]),
        json!([tool_use, user(json!([result, {"type": "text", "text": "And?"}]))]),
        json!([user(json!({"type": "audio", "mimeType": "audio/wav", "data": ""}))]),
    ] {
        let error = Sampler::new(model.clone())
            .handle_request(parse_request(json!({"messages": messages, "maxTokens": 1})))
            .await;
        assert_eq!(error.unwrap_err().code, -32602, "{messages}");
    }
    assert_eq!(model.requests(), []);
}

#[tokio::test(start_paused = true)]
async fn declined_and_rate_limited_requests_do_not_call_the_model() {
    let model = ScriptedModel::new().text("One").text("Two");
    let declining = Sampler::new(model.clone()).approve(|_| async { false });
    assert_eq!(declining.handle_request(hello_request()).await.unwrap_err().code, -1);

    let limited = Sampler::new(model.clone()).requests_per_minute(1);
    limited.handle_request(hello_request()).await.unwrap();
    assert!(
        limited
            .clone()
            .handle_request(hello_request())
            .await
            .unwrap_err()
            .message
            .contains("per minute")
    );
    tokio::time::advance(Duration::from_secs(60)).await;
    assert_eq!(limited.handle_request(hello_request()).await.unwrap().content.text(), "Two");
}

#[tokio::test]
async fn model_error_details_are_not_sent_to_the_server() {
    let sampler =
        Sampler::new(ScriptedModel::new().error(ModelError::new("account 4711 is out of credit")));
    assert_eq!(
        sampler.handle_request(hello_request()).await.unwrap_err().message,
        "the client's model failed"
    );
}

#[cfg(feature = "client")]
#[tokio::test]
async fn client_declares_sampling_and_responds_with_the_sampler() {
    use mcp_core::{Caller, Exchange, Handler, Json, Request, Response};

    /// Sends a sampling request in the first round, and returns the received params in the second.
    #[derive(Clone)]
    struct SamplingServer;

    impl Handler for SamplingServer {
        fn call(&self, request: Request, _: Caller) -> Exchange {
            let params: Value = request.params.decode().unwrap();
            let input_request =
                json!({"method": "sampling/createMessage", "params": hello_request()});
            let result = match &*request.method {
                "server/discover" => {
                    json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
                }
                _ if params["inputResponses"].is_null() => {
                    json!({"resultType": "input_required", "inputRequests": {"q": input_request}})
                }
                _ => json!({"content": [], "structuredContent": params}),
            };
            Exchange::ready(Response::new(request.id, Ok(Json::from(result).into())))
        }
    }

    let sampler = Sampler::new(ScriptedModel::new().text("Hi"));
    let client =
        mcp_client::Client::builder().input(sampler.into()).connect(SamplingServer).await.unwrap();
    let sent = json!(client.call_tool("ask", json!({})).await.unwrap().structured_content);
    assert_eq!(sent["inputResponses"]["q"]["content"]["text"], "Hi");
    assert!(
        sent["_meta"]["io.modelcontextprotocol/clientCapabilities"]["sampling"]["tools"]
            .is_object()
    );
}

#[tokio::test(start_paused = true)]
async fn unusable_response_is_retried_continued_or_reported() {
    let build_response = |reason| ModelResponse::from_text("One, ").with_finish_reason(reason);
    let model = ScriptedModel::new().text("").response(build_response(FinishReason::Paused));
    let result = Sampler::new(model.text("two.")).handle_request(hello_request()).await.unwrap();
    assert_eq!(json!(result)["content"]["text"], "One, two.");

    for (reason, request_count) in
        [(FinishReason::Refusal, 1), (FinishReason::Other, 1), (FinishReason::Paused, 5)]
    {
        let model =
            (0..9).fold(ScriptedModel::new(), |model, _| model.response(build_response(reason)));
        Sampler::new(model.clone()).handle_request(hello_request()).await.unwrap_err();
        assert_eq!(model.requests().len(), request_count);
    }

    let call = ModelResponse::new(vec![ChatPart::ToolCall(ToolCall::new("1", "delete", ""))]);
    let model = ScriptedModel::new().response(call.with_finish_reason(FinishReason::Length));
    let result = Sampler::new(model).handle_request(hello_request()).await.unwrap();
    assert_eq!(result.stop_reason.as_deref(), Some("maxTokens"));
}
