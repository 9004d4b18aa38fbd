//! Model names, settings, caching, call IDs and attachments in a request.

use mcp_genai::GenaiModel;
use mcp_tools::model::{
    Attachment, ChatMessage, ChatPart, LanguageModel, ModelRequest, ModelResponse, ModelSettings,
    ToolCall, ToolReply,
};
use serde_json::json;

use crate::mock::{Api, Mock, RecordedRequest, hello_request, run_turn};
use crate::replies::build_response;

/// Sends `request` without and with streaming, and returns both HTTP requests.
async fn capture_requests(api: Api, name: &str, request: &ModelRequest) -> [RecordedRequest; 2] {
    let mock =
        Mock::start([false, true].map(|streamed| build_response(api, streamed, "Hi", &[]))).await;
    let model = GenaiModel::with_base_url(name, &mock.url).unwrap();
    for streamed in [false, true] {
        run_turn(&model, request, streamed).await.unwrap();
    }
    [0, 1].map(|index| mock.get_request(index))
}

fn build_history(call_id: &str, step_count: usize) -> ModelRequest {
    let call = ToolCall::new(call_id, "f", "{}");
    let pdf =
        Attachment { mime_type: "application/pdf".into(), data: "JVBERi0x".into(), name: None };
    let reply = ToolReply::new(&call, "result").with_attachments(vec![pdf]);
    let step = [
        ModelResponse::new(vec![ChatPart::ToolCall(call)]).into(),
        ChatMessage::tool_replies([reply]),
    ];
    let mut request = hello_request();
    request.messages.extend(step.iter().cycle().take(2 * step_count).cloned());
    request
}

#[tokio::test]
async fn model_name_keeps_its_suffix() {
    for (api, provider, name) in [
        (Api::Chat, "open_router", "qwen/qwen3-max"),
        (Api::Responses, "openai_resp", "gpt-5.1-codex-max"),
        (Api::Anthropic, "anthropic", "qwen3-max"),
        (Api::Gemini, "gemini", "gemini-3-pro-high"),
        (Api::Ollama, "ollama", "phi-3-medium"),
    ] {
        for request in capture_requests(api, &format!("{provider}::{name}"), &hello_request()).await
        {
            assert!(request.body["model"] == name || request.uri.path().contains(name), "{name}");
            let body = request.body.to_string();
            assert!(!body.contains("effort") && !body.contains("think"), "{body}");
        }
    }
}

#[tokio::test]
async fn prompt_caching_is_on_and_covers_the_messages() {
    let mut request = build_history("a", 3);
    request.system = Some("Be brief.".into());
    for RecordedRequest { body, .. } in
        capture_requests(Api::Anthropic, Api::Anthropic.model_name(), &request).await
    {
        let has_breakpoint =
            |index: &usize| body["messages"][*index].to_string().contains("cache_control");
        assert_eq!((0..7).filter(has_breakpoint).collect::<Vec<_>>(), [4, 6]);
        assert_eq!(body["system"][0]["cache_control"], json!({"type": "ephemeral"}));
    }
    for RecordedRequest { body, .. } in capture_requests(Api::Chat, "gpt-6-sol", &request).await {
        assert!(!body.to_string().contains("prompt_cache"), "{body}");
    }
    for RecordedRequest { body, .. } in
        capture_requests(Api::Chat, "open_router::anthropic/claude-opus-4.7", &request).await
    {
        assert_eq!(body["cache_control"], json!({"type": "ephemeral"}));
    }
}

#[tokio::test]
async fn setting_that_the_model_rejects_is_omitted_or_a_local_error() {
    let mut request = hello_request();
    request.settings = ModelSettings::new().temperature(0.5).top_p(0.5);
    for (api, name, expected) in [
        (Api::Anthropic, "anthropic::claude-opus-4-7", [false, false]),
        (Api::Anthropic, "anthropic::claude-sonnet-4-5", [true, false]),
        (Api::Responses, "openai_resp::gpt-5", [false, false]),
        (Api::Chat, "gpt-4.1", [true, true]),
    ] {
        for RecordedRequest { body, .. } in capture_requests(api, name, &request).await {
            assert_eq!(
                ["temperature", "top_p"].map(|key| body.get(key).is_some()),
                expected,
                "{name}"
            );
        }
    }
    request.settings = ModelSettings::new().stop_sequences(["x"]);
    let error = Mock::start([]).await.model(Api::Responses).generate(&request).await.unwrap_err();
    assert!(error.to_string().contains("does not support `stop_sequences`"), "{error}");
}

#[tokio::test]
async fn bound_thinking_blocks_are_dropped_by_the_api_when_the_prefix_changes() {
    for request in
        capture_requests(Api::Anthropic, "anthropic::claude-opus-5-5", &hello_request()).await
    {
        assert_eq!(
            request.body["thinking"]["block_binding"]["prefix_mismatch_behavior"],
            "drop_block"
        );
        assert!(request.headers.contains_key("anthropic-beta"));
    }
}

#[tokio::test]
async fn call_id_of_another_provider_is_replaced_consistently() {
    let request = build_history("functions.f:0", 1);
    for RecordedRequest { body, .. } in
        capture_requests(Api::Anthropic, Api::Anthropic.model_name(), &request).await
    {
        let id = body["messages"][1]["content"][0]["id"].as_str().unwrap();
        assert!(id.chars().all(|c| c.is_ascii_alphanumeric()), "{id}");
        assert_eq!(body["messages"][2]["content"][0]["tool_use_id"], id);
    }
    for RecordedRequest { body, .. } in
        capture_requests(Api::Chat, "mistral-large-latest", &request).await
    {
        let id = body["messages"][1]["tool_calls"][0]["id"].as_str().unwrap();
        assert!(id.len() == 9 && body["messages"][2]["tool_call_id"] == id, "{body}");
    }
}

#[tokio::test]
async fn pdf_is_sent_to_the_apis_that_accept_it() {
    let mock = Mock::start([]).await;
    assert!(!mock.model(Api::Ollama).supports_attachment("application/pdf"));
    for api in [Api::Chat, Api::Responses, Api::Anthropic, Api::Gemini] {
        assert!(mock.model(api).supports_attachment("application/pdf"));
        assert_eq!(mock.model(api).supports_attachment("audio/wav"), api == Api::Gemini);
        for request in capture_requests(api, api.model_name(), &build_history("a", 1)).await {
            assert!(request.body.to_string().contains("JVBERi0x"), "{api:?}");
        }
    }
}
