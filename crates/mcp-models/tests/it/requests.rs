//! Model names, settings, caching and media in requests.

use mcp_models::Model;
use mcp_tools::model::{
    Attachment, ChatMessage, ChatPart, ChatRole, Image, LanguageModel, ModelRequest, ModelSettings,
    ResponseFormat, ToolCall, ToolChoice, ToolReply,
};
use serde_json::{Value, json};

use crate::mock::*;
use crate::turns::*;

#[test]
fn name_selects_the_provider() {
    let cases = [
        ("gpt-5.1-codex-max", "`gpt-5.1-codex-max` at https://api.openai.com"),
        ("ft:gpt-4o:team::id", "`ft:gpt-4o:team::id` at https://api.openai.com"),
        ("claude-sonnet-4-5", "at https://api.anthropic.com"),
        ("gemini-2.5-pro", "at https://generativelanguage.googleapis.com"),
        ("groq::llama-3.3-70b-versatile", "`llama-3.3-70b-versatile` at https://api.groq.com"),
        ("fireworks::kimi", "`accounts/fireworks/models/kimi` at https://api.fireworks.ai"),
        ("gpt-oss:20b", "at http://localhost:11434"),
        ("qwen3", "at http://localhost:11434"),
    ];
    for (name, expected) in cases {
        let label = format!("{:?}", Model::new(name).unwrap());
        assert!(label.contains(expected), "{label}");
    }
    assert!(Model::new("openrouter::a/b").unwrap_err().to_string().contains("open_router"));
    assert!(Model::new("anthropic:: ").unwrap_err().to_string().contains("empty"));
    assert!(
        Model::with_base_url("m", "localhost:8080")
            .unwrap_err()
            .to_string()
            .contains("http or https")
    );
}

#[tokio::test]
async fn each_api_has_its_path_and_key_header() {
    let cases = [
        (CHAT, "/v1/chat/completions?a=b", "authorization", "Bearer key"),
        (RESPONSES, "/v1/responses?a=b", "authorization", "Bearer key"),
        (ANTHROPIC, "/v1/messages?a=b", "x-api-key", "key"),
        (
            GEMINI,
            "/v1/models/gemini-3.8-flash:streamGenerateContent?a=b&alt=sse",
            "x-goog-api-key",
            "key",
        ),
        (OLLAMA, "/v1/api/chat?a=b", "authorization", "Bearer key"),
        (
            "bedrock_api::arn:aws:bedrock:profile/p",
            "/v1/model/arn:aws:bedrock:profile%2Fp/converse-stream?a=b",
            "authorization",
            "Bearer key",
        ),
        (
            "vertex::claude-opus-4-6",
            "/v1/publishers/anthropic/models/claude-opus-4-6:streamRawPredict?a=b",
            "authorization",
            "Bearer key",
        ),
    ];
    for (name, uri, header, value) in cases {
        let mock = Mock::start(Vec::<Reply>::new()).await;
        let model = Model::with_base_url(name, &format!("{}/v1/?a=b", mock.url)).unwrap();
        for model in [model.clone(), model.api_key("key\n")] {
            call_model(&model, &build_request(), true).await.unwrap_err();
        }
        let [without_key, with_key] = &mock.get_requests()[..] else {
            panic!("expected two requests")
        };
        assert_eq!((&*with_key.uri, with_key.headers[header].to_str().unwrap()), (uri, value));
        assert!(!without_key.headers.contains_key(header), "{name}");
    }
}

#[test]
fn context_window_is_known_by_name() {
    let cases = [
        ("claude-sonnet-4-20250514", Some(200_000)),
        ("open_router::anthropic/claude-opus-4.7", Some(1_000_000)),
        ("gpt-5-mini", Some(272_000)),
        ("gpt-4o", Some(128_000)),
        ("gemini-flash-latest", Some(1_048_576)),
        ("qwen3", None),
    ];
    for (name, expected) in cases {
        assert_eq!(Model::new(name).unwrap().context_window(), expected, "{name}");
    }
    assert_eq!(
        Model::new("qwen3")
            .unwrap()
            .extra_body(json!({"options": {"num_ctx": 9}}))
            .context_window(),
        Some(9)
    );
}

fn append_step(request: &mut ModelRequest, build_reply: impl Fn(&ToolCall) -> ToolReply) {
    let call = ToolCall::new(format!("call_{}", request.messages.len()), "probe", "{}");
    let reply = ChatMessage::tool_replies([build_reply(&call)]);
    request
        .messages
        .extend([ChatMessage::new(ChatRole::Assistant, vec![ChatPart::ToolCall(call)]), reply]);
}

#[tokio::test]
async fn cache_breakpoints_cover_the_prefix_and_the_last_two_inputs() {
    let mut request = build_request();
    (0..3).for_each(|_| append_step(&mut request, |call| ToolReply::new(call, "ok")));
    assert!(capture_body(ANTHROPIC, &request).await["tools"][0]["cache_control"].is_object());
    request.system = Some("Be brief.".into());
    for (name, marker) in [(ANTHROPIC, "cache_control"), (BEDROCK, "cachePoint")] {
        let body = capture_body(name, &request).await;
        let has_marker = |value: &Value| value.to_string().contains(marker);
        let indexes: Vec<_> = (0..7).filter(|index| has_marker(&body["messages"][index])).collect();
        assert_eq!(
            (indexes, has_marker(&body["system"]), body.to_string().matches(marker).count()),
            (vec![4, 6], true, 3)
        );
        assert!(
            !capture_request_with(name, &request, |model| model.prompt_caching(false))
                .await
                .text
                .contains(marker)
        );
    }
    assert!(
        capture_body("open_router::anthropic/claude-sonnet-4.5", &request).await["cache_control"]
            .is_object()
    );
    for name in ["bedrock_api::meta.llama4", "openai::gpt-6-sol", RESPONSES] {
        assert!(!capture_body(name, &request).await.to_string().contains("cache"), "{name}");
    }
}

#[tokio::test]
async fn models_that_bind_thinking_drop_mismatched_blocks() {
    for (model_name, binds) in [
        ("sonnet-5-5", true),
        ("opus-5-6", true),
        ("fable-5-1", true),
        ("opus-4-8", false),
        ("haiku-4-5", false),
    ] {
        let request = capture_request_with(
            &format!("anthropic::claude-{model_name}"),
            &build_request(),
            |model| model.header("anthropic-beta", "other"),
        )
        .await;
        assert_eq!(
            request.body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block",
            binds,
            "{model_name}"
        );
        assert_eq!(
            request.headers["anthropic-beta"],
            if binds { "other,thinking-binding-controls-2026-08-01" } else { "other" }
        );
        let body = capture_body(
            &format!("bedrock_api::global.anthropic.claude-{model_name}"),
            &build_request(),
        )
        .await;
        assert_eq!(body.to_string().contains("drop_block"), binds, "{model_name}");
    }
}

#[tokio::test]
async fn rejected_sampling_settings_are_omitted() {
    let mut request = build_request();
    request.settings = ModelSettings::new().temperature(0.25).top_p(0.75).max_output_tokens(99);
    let cases = [
        (ANTHROPIC, false, false),
        ("open_router::anthropic/claude-opus-4.7", false, false),
        ("bedrock_api::us.anthropic.claude-opus-4-8", false, false),
        (BEDROCK, true, false),
        ("anthropic::claude-3-5-haiku-20241022", true, true),
        (RESPONSES, false, false),
        ("openai::o3", false, false),
        ("openai::gpt-4.1", true, true),
        (GEMINI, true, true),
        (OLLAMA, true, true),
    ];
    for (name, has_temperature, has_top_p) in cases {
        let body = capture_body(name, &request).await.to_string();
        assert_eq!(
            (body.contains("0.25"), body.contains("0.75"), body.contains(":99")),
            (has_temperature, has_top_p, true),
            "{name}"
        );
    }
    assert_eq!(capture_body("openai::o3", &request).await["max_completion_tokens"], 99);
}

#[tokio::test]
async fn unsupported_setting_is_a_local_error() {
    let build = |settings, tool_choice| {
        let mut request = build_request();
        (request.settings, request.tool_choice) = (settings, tool_choice);
        request
    };
    let cases = [
        (
            ANTHROPIC,
            build(ModelSettings::new(), ToolChoice::Required),
            Value::Null,
            "`tool_choice`",
        ),
        (
            RESPONSES,
            build(ModelSettings::new().stop_sequences(["END"]), ToolChoice::Auto),
            Value::Null,
            "`stop_sequences`",
        ),
        (
            BEDROCK,
            build(ModelSettings::new().temperature(1.5), ToolChoice::Auto),
            Value::Null,
            "`temperature` is 1.5",
        ),
        (
            CHAT,
            build(ModelSettings::new().top_p(f64::NAN), ToolChoice::Auto),
            Value::Null,
            "`top_p` is NaN",
        ),
        (CHAT, build_request(), json!({"messages": []}), "`messages`"),
        (CHAT, build_request(), json!([]), "JSON object"),
    ];
    for (name, request, extra_body, expected) in cases {
        assert_local_error(name, &request, extra_body, expected).await;
    }
}

#[tokio::test]
async fn extra_body_is_merged() {
    let extra = json!({"thinking": {"display": "summarized"}, "max_tokens": null, "tools": [{"type": "web_search_20250305"}]});
    let body = capture_request_with(ANTHROPIC, &build_request(), |model| model.extra_body(extra))
        .await
        .body;
    assert_eq!(
        (&body["thinking"]["type"], &body["thinking"]["display"]),
        (&json!("adaptive"), &json!("summarized"))
    );
    assert_eq!((body.get("max_tokens"), body["tools"].as_array().unwrap().len()), (None, 2));
}

#[tokio::test]
async fn response_schema_and_system_messages_reach_every_api() {
    let mut request = build_request();
    request.messages.insert(0, ChatMessage::system("SYSTEM"));
    let schema = json!({"type": "object", "description": "SCHEMA"}).into();
    request.response_format = ResponseFormat::Json { name: "output".into(), schema, strict: false };
    for name in MODELS {
        let body = capture_body(name, &request).await.to_string();
        assert_eq!(
            (body.matches("SCHEMA").count(), body.matches("SYSTEM").count()),
            (1, 1),
            "{name}"
        );
    }
}

#[tokio::test]
async fn result_media_and_error_flag_use_each_format() {
    let mut request = build_request();
    append_step(&mut request, |call| {
        let document =
            Attachment { mime_type: "application/pdf".into(), data: "UERG".into(), name: None };
        ToolReply::error(call, "Failed.")
            .with_images(vec![Image { mime_type: "image/png".into(), data: "UE5H".into() }])
            .with_attachments(vec![document])
    });
    let (image_url, document_url) =
        ("data:image/png;base64,UE5H", "data:application/pdf;base64,UERG");
    let cases = [
        ("openai::gpt-4o", "/messages/2/content", json!(r#"{"error":"Failed."}"#)),
        ("openai::gpt-4o", "/messages/3/content/1/image_url/url", json!(image_url)),
        ("openai::gpt-4o", "/messages/3/content/2/file/file_data", json!(document_url)),
        (RESPONSES, "/input/2/output/1/image_url", json!(image_url)),
        (RESPONSES, "/input/2/output/2/file_data", json!(document_url)),
        (ANTHROPIC, "/messages/2/content/0/is_error", json!(true)),
        (ANTHROPIC, "/messages/2/content/0/content/2/type", json!("document")),
        (GEMINI, "/contents/2/parts/0/functionResponse/response/error", json!("Failed.")),
        (GEMINI, "/contents/2/parts/0/functionResponse/parts/1/inlineData/data", json!("UERG")),
        ("gemini::gemini-2.5-pro", "/contents/2/parts/1/inlineData/data", json!("UE5H")),
        (OLLAMA, "/messages/3/images", json!(["UE5H"])),
        (BEDROCK, "/messages/2/content/0/toolResult/status", json!("error")),
        (BEDROCK, "/messages/2/content/0/toolResult/content/2/document/format", json!("pdf")),
        ("bedrock_api::meta.llama4", "/messages/2/content/1/image/format", json!("png")),
        ("mistral::mistral-large-latest", "/messages/3/role", json!("assistant")),
    ];
    for (name, pointer, expected) in cases {
        assert_eq!(
            capture_body(name, &request).await.pointer(pointer),
            Some(&expected),
            "{name}: {pointer}"
        );
    }
}

#[tokio::test]
async fn bedrock_history_has_no_tool_blocks_without_tools() {
    let mut request = build_request();
    append_step(&mut request, |call| ToolReply::new(call, "RESULT"));
    request.tool_choice = ToolChoice::None;
    let body = capture_body(BEDROCK, &request).await.to_string();
    assert!(
        body.contains("RESULT")
            && !["toolConfig", "toolUse", "toolResult"].iter().any(|key| body.contains(key)),
        "{body}"
    );
}
