//! Rules that apply to one provider or one model family.

use futures_util::future::BoxFuture;
use mcp_core::TransportError;
use mcp_core::http_client::{HttpClient, HttpRequest, HttpResponse};
use mcp_http::HyperClient;
use mcp_models::Model;
use mcp_tools::model::{
    Attachment, ChatMessage, ChatPart, ChatRole, FinishReason, LanguageModel, ModelRequest,
    ModelResponse, ModelSettings, ResponseFormat, ToolCall, ToolChoice, ToolReply,
};
use serde_json::{Value, json};

use crate::mock::*;
use crate::replay::run_loop;
use crate::turns::*;

/// Sends every request to a mock, whatever its host.
struct MockClient(http::Uri, HyperClient);

impl HttpClient for MockClient {
    fn send(
        &self,
        mut request: HttpRequest,
    ) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        *request.uri_mut() = self.0.clone();
        self.1.send(request)
    }
}

/// Returns the streaming request that `model` would send to its provider.
async fn intercept_request(model: Model, request: &ModelRequest) -> Request {
    let mock = Mock::start(Vec::<Reply>::new()).await;
    let model =
        model.api_key("key").http_client(MockClient(mock.url.parse().unwrap(), HyperClient::new()));
    call_model(&model, request, true).await.unwrap_err();
    mock.get_requests().remove(0)
}

async fn capture_with_extra(name: &str, request: &ModelRequest, extra_body: Value) -> Value {
    capture_request_with(name, request, |model| model.extra_body(extra_body)).await.body
}

async fn capture_replay(name: &str, response: ModelResponse) -> Value {
    let mut request = build_request();
    request.messages.extend([response.into(), ChatMessage::user("Continue.")]);
    capture_body(name, &request).await
}

fn build_request_with(settings: ModelSettings) -> ModelRequest {
    let mut request = build_request();
    request.settings = settings;
    request
}

#[tokio::test]
async fn hosted_providers_receive_their_own_fields_and_headers() {
    let request = build_request();
    let hosted = intercept_request(Model::new("claude-sonnet-5-5").unwrap(), &request).await;
    let proxy = Model::with_base_url(ANTHROPIC, "http://127.0.0.1:1").unwrap();
    assert_eq!(hosted.body["tools"][0]["eager_input_streaming"], true);
    assert!(!intercept_request(proxy, &request).await.text.contains("eager"));

    let github =
        intercept_request(Model::new("github_copilot::openai/gpt-4.1").unwrap(), &request).await;
    assert_eq!(github.headers["accept"], "application/vnd.github+json");
}

#[tokio::test]
async fn deepseek_receives_reasoning_with_every_assistant_message() {
    let mut request = build_request();
    request
        .messages
        .extend([ModelResponse::from_text("Hello.").into(), ChatMessage::user("Continue.")]);
    let by_host = Model::with_base_url("deepseek-v4-pro", "https://api.deepseek.com").unwrap();
    for model in [Model::new("deepseek-v4-pro").unwrap(), by_host] {
        assert_eq!(
            intercept_request(model, &request).await.body["messages"][1]["reasoning_content"],
            ""
        );
    }
    let body = capture_body("open_router::deepseek/deepseek-v4-pro", &request).await;
    assert_eq!(body["messages"][1]["reasoning_details"], json!([]));
}

#[tokio::test]
async fn openai_chat_disables_reasoning_for_tools() {
    let request = build_request_with(ModelSettings::new().temperature(0.25));
    let body = capture_body("openai::gpt-5.5", &request).await;
    assert_eq!((&body["reasoning_effort"], &body["temperature"]), (&json!("none"), &json!(0.25)));
    for name in ["openai::gpt-5.2", "gpt-5.5", "open_router::openai/gpt-5.5"] {
        assert_eq!(capture_body(name, &request).await.get("reasoning_effort"), None, "{name}");
    }
    let without_tools = ModelRequest::new(vec![ChatMessage::user("Go.")]);
    assert_eq!(
        capture_body("openai::gpt-6-astra", &without_tools).await.get("reasoning_effort"),
        None
    );
}

#[tokio::test]
async fn model_specific_settings_are_omitted_or_clamped() {
    let request =
        build_request_with(ModelSettings::new().temperature(0.25).max_output_tokens(500_000));
    for name in [
        "anthropic::claude-mythos-preview",
        "bedrock_api::us.openai.gpt-5.6-luna",
        "bedrock_api::us.amazon.ergo-1.0",
        "openai::gpt-4o-search-preview",
        "openai_resp::codex-mini-latest",
    ] {
        assert!(!capture_body(name, &request).await.to_string().contains("temperature"), "{name}");
    }
    assert_eq!(capture_body(ANTHROPIC, &request).await["max_tokens"], 128_000);
    assert_eq!(capture_body(BEDROCK, &request).await["inferenceConfig"]["maxTokens"], 64_000);
}

#[tokio::test]
async fn model_specific_conflicts_are_local_errors() {
    let mut forced = build_request();
    forced.tool_choice = ToolChoice::Required;
    let budget = json!({"thinking": {"type": "enabled", "budget_tokens": 1024}});
    let cases = [
        ("openai::gpt-6-astra", build_request(), Value::Null, "`openai_resp::gpt-6-astra`"),
        ("openai::gpt-6.1-sol", build_request(), Value::Null, "`openai_resp::gpt-6.1-sol`"),
        ("anthropic::claude-haiku-4-5", forced, budget, "`tool_choice`"),
        (
            "bedrock_api::meta.llama4",
            build_request_with(ModelSettings::new().temperature(1.5)),
            Value::Null,
            "`temperature`",
        ),
        (
            "bedrock_api::openai.gpt-oss-20b-1:0",
            build_request_with(ModelSettings::new().stop_sequences(["END"])),
            Value::Null,
            "`stop_sequences`",
        ),
    ];
    for (name, request, extra_body, expected) in cases {
        assert_local_error(name, &request, extra_body, expected).await;
    }
}

#[tokio::test]
async fn extra_body_keeps_the_entries_that_replay_requires() {
    let body = capture_with_extra(RESPONSES, &build_request(), json!({"include": ["other"]})).await;
    assert_eq!(body["include"], json!(["reasoning.encrypted_content", "other"]));
    let extra_body = json!({"additionalModelRequestFields": {"anthropic_beta": ["other"]}});
    let body =
        capture_with_extra("bedrock_api::anthropic.claude-opus-5-6", &build_request(), extra_body)
            .await;
    assert_eq!(
        body["additionalModelRequestFields"]["anthropic_beta"],
        json!(["thinking-binding-controls-2026-08-01", "other"])
    );
}

#[tokio::test]
async fn gemini_request_depends_on_its_tools_and_model() {
    let mut request = build_request();
    let body = capture_with_extra(GEMINI, &request, json!({"tools": [{"googleSearch": {}}]})).await;
    assert_eq!(
        body["toolConfig"],
        json!({"functionCallingConfig": {"mode": "VALIDATED"}, "includeServerSideToolInvocations": true})
    );

    let schema = json!({"type": "object", "description": "SCHEMA"}).into();
    request.response_format = ResponseFormat::Json { name: "output".into(), schema, strict: false };
    request.tool_choice = ToolChoice::Required;
    let body = capture_body(GEMINI, &request).await;
    assert!(
        body.get("generationConfig").is_none()
            && body["systemInstruction"].to_string().contains("SCHEMA"),
        "{body}"
    );

    let body = capture_body("gemini::gemma-3-27b-it", &request).await;
    assert!(
        body.get("systemInstruction").is_none()
            && body["contents"][0]["parts"][0].to_string().contains("SCHEMA"),
        "{body}"
    );
}

#[tokio::test]
async fn gemini_call_ids_are_unique_across_turns() {
    let parts = json!([{"functionCall": {"id": "call_1", "name": "probe", "args": {"n": 1}}}]);
    let turn = build_turn(GEMINI, &parts, "STOP", true);
    let mock = Mock::start([turn.clone(), turn, build_text_turn(GEMINI, "Done.", true)]).await;
    run_loop(mock.create_model(GEMINI), true).await.unwrap();
    let body = &mock.get_requests()[2].body;
    let get_id =
        |index: usize, key: &str| body["contents"][index]["parts"][0][key]["id"].as_str().unwrap();
    let call_ids = [1, 3].map(|index| get_id(index, "functionCall"));
    assert_eq!(call_ids, [2, 4].map(|index| get_id(index, "functionResponse")));
    assert!(call_ids[0] == "call_1" && call_ids[1] != "call_1", "{call_ids:?}");
}

#[tokio::test]
async fn gemini_prompt_is_blocked_only_by_a_specified_reason() {
    for (block_reason, expected) in
        [("BLOCK_REASON_UNSPECIFIED", FinishReason::Stop), ("SAFETY", FinishReason::ContentFilter)]
    {
        let stream = encode_events([
            json!({"promptFeedback": {"blockReason": block_reason}}),
            json!({"candidates": [{"content": {"parts": [{"text": "A"}]}, "finishReason": "STOP"}]}),
        ]);
        assert_eq!(decode_reply(GEMINI, stream, true).await.unwrap().finish_reason, expected);
    }
}

#[tokio::test]
async fn unsigned_thinking_is_replayed_only_to_models_other_than_claude() {
    let blocks = json!([{"type": "thinking", "thinking": "Plan.", "signature": ""}, {"type": "text", "text": "A"}]);
    for (name, expected) in [("anthropic::qwen3", blocks.clone()), (ANTHROPIC, json!([blocks[1]]))]
    {
        let response = decode_reply(name, build_turn(ANTHROPIC, &blocks, "end_turn", true), true)
            .await
            .unwrap();
        assert_eq!(capture_replay(name, response).await["messages"][1]["content"], expected);
    }
}

#[tokio::test]
async fn bedrock_server_tool_blocks_are_replayed_and_not_called() {
    let call = json!({"toolUseId": "s1", "name": "nova_grounding", "type": "server_tool_use"});
    let result = json!({"toolUseId": "s1", "status": "success"});
    let mut blocks = json!([{"toolUse": call}, {"toolResult": result}, {"text": "A"}]);
    blocks[0]["toolUse"]["input"] = json!({"query": "q"});
    blocks[1]["toolResult"]["content"] = json!([{"text": "Found."}]);
    let events = [
        ("contentBlockStart", json!({"contentBlockIndex": 0, "start": {"toolUse": call}})),
        (
            "contentBlockDelta",
            json!({"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{\"query\":"}}}),
        ),
        (
            "contentBlockDelta",
            json!({"contentBlockIndex": 0, "delta": {"toolUse": {"input": "\"q\"}"}}}),
        ),
        ("contentBlockStart", json!({"contentBlockIndex": 1, "start": {"toolResult": result}})),
        (
            "contentBlockDelta",
            json!({"contentBlockIndex": 1, "delta": {"toolResult": [{"text": "Found."}]}}),
        ),
        ("contentBlockDelta", json!({"contentBlockIndex": 2, "delta": {"text": "A"}})),
        ("messageStop", json!({"stopReason": "end_turn"})),
    ];
    let stream = events
        .iter()
        .flat_map(|(name, payload)| encode_aws_event("event", name, payload))
        .collect();
    for (reply, is_streaming) in
        [(stream, true), (build_turn(BEDROCK, &blocks, "end_turn", false), false)]
    {
        let response = decode_reply(BEDROCK, reply, is_streaming).await.unwrap();
        assert_eq!(response.finish_reason, FinishReason::Stop);
        assert_eq!(capture_replay(BEDROCK, response).await["messages"][1]["content"], blocks);
    }
    let tools = json!([{"systemTool": {"name": "nova_grounding"}}]);
    let request = ModelRequest::new(vec![ChatMessage::user("Go.")]);
    assert_eq!(
        capture_with_extra(BEDROCK, &request, json!({"tools": tools})).await["toolConfig"]["tools"],
        tools
    );
}

#[tokio::test]
async fn bedrock_cited_text_is_part_of_the_answer() {
    let blocks = json!([{"text": "A"}, {"citationsContent": {"content": [{"text": "B"}, {"text": "C"}], "citations": []}}]);
    let response = decode_reply(BEDROCK, build_turn(BEDROCK, &blocks, "end_turn", false), false)
        .await
        .unwrap();
    assert_eq!(response.text(), "ABC");
}

#[tokio::test]
async fn responses_item_keeps_fields_that_a_later_version_omits() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": []});
    let message = json!({"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "A"}]});
    let mut events = [(0, &reasoning), (1, &message)]
        .map(|(index, item)| json!({"type": "response.output_item.done", "output_index": index, "item": item}))
        .to_vec();
    events[0]["item"]["encrypted_content"] = "ENCRYPTED".into();
    events[1]["item"]["phase"] = "final_answer".into();
    events
        .push(json!({"type": "response.completed", "response": {"output": [reasoning, message]}}));
    let response = decode_reply(RESPONSES, encode_events(events), true).await.unwrap();
    let input = &capture_replay(RESPONSES, response).await["input"];
    assert_eq!(
        (&input[1]["encrypted_content"], &input[2]["phase"]),
        (&json!("ENCRYPTED"), &json!("final_answer"))
    );
}

#[tokio::test]
async fn responses_failure_is_retried_by_its_code() {
    for (code, is_retryable) in
        [("server_error", true), ("bio_policy", false), ("image_too_large", false)]
    {
        let event = json!({"type": "response.failed", "response": {"error": {"code": code, "message": "CAUSE"}}});
        let error = decode_reply(RESPONSES, encode_events([event]), true).await.unwrap_err();
        assert_eq!(
            (error.is_retryable(), error.to_string().contains("CAUSE")),
            (is_retryable, true),
            "{code}"
        );
    }
}

#[tokio::test]
async fn openrouter_message_keeps_images_and_parsed_files_but_not_unsigned_reasoning() {
    let name = "open_router::google/gemini-3.8-flash";
    let annotation = json!({"type": "file", "file": {"hash": "h", "name": "a.pdf"}});
    let message = json!({
        "content": "A",
        "refusal": false,
        "reasoning": "Plan.",
        "reasoning_details": [{"type": "reasoning.text", "text": "Plan.", "format": "google-gemini-v1"}],
        "images": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}],
        "annotations": [annotation, {"type": "url_citation"}],
    });
    for is_streaming in [false, true] {
        let response =
            decode_reply(name, build_turn(CHAT, &message, "stop", is_streaming), is_streaming)
                .await
                .unwrap();
        assert!(
            response
                .parts
                .iter()
                .any(|part| matches!(part, ChatPart::Image(image) if image.data == "UE5H"))
        );
        let expected = json!({"role": "assistant", "content": "A", "annotations": [annotation]});
        assert_eq!(capture_replay(name, response).await["messages"][1], expected);
    }
}

#[tokio::test]
async fn mistral_has_its_own_document_part_tool_choice_and_usage() {
    let name = "mistral::mistral-large-latest";
    let call = ToolCall::new("call_1", "probe", "{}");
    let document =
        Attachment { mime_type: "application/pdf".into(), data: "UERG".into(), name: None };
    let reply =
        ChatMessage::tool_replies([ToolReply::new(&call, "").with_attachments(vec![document])]);
    let mut request = build_request();
    request
        .messages
        .extend([ChatMessage::new(ChatRole::Assistant, vec![ChatPart::ToolCall(call)]), reply]);
    request.tool_choice = ToolChoice::Required;
    let body = capture_body(name, &request).await;
    assert!(Model::new(name).unwrap().supports_attachment("application/pdf"));
    assert_eq!(
        body["messages"][4]["content"][1]["document_url"],
        "data:application/pdf;base64,UERG"
    );
    assert_eq!(body["tool_choice"], "any");

    let document = json!({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "num_cached_tokens": 5}});
    assert_eq!(
        decode_reply(name, document.to_string(), false).await.unwrap().usage.cached_input_tokens,
        5
    );
}
