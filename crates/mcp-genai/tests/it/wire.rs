use std::sync::{Arc, Mutex};

use mcp_core::types::{CallToolResult, Content, ToolDefinition};
use mcp_genai::GenaiModel;
use mcp_tools::model::{
    ChatMessage, ChatPart, FinishReason, Image, ModelDelta, ModelRequest, ModelSettings,
    ResponseFormat, ToolCall, ToolChoice, ToolReply,
};
use mcp_tools::provider::{Provider, ProviderTools};
use mcp_tools::{Answer, Tool, ToolSet, generate_text, stream_text};
use serde_json::{Value, json};

use crate::mock::{self, Api, Mock, chat_chunk, hello_request, run_turn};
use crate::replies::{Call, build_response};

const IMAGE_BYTES: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01";
/// [`IMAGE_BYTES`] in Base64.
const IMAGE_DATA: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB";

fn create_definition(name: &str) -> ToolDefinition {
    let schema = json!({"properties": {"sort[by]": {"type": "string"}}});
    ToolDefinition { input_schema: schema.into(), ..ToolDefinition::new(name) }
}

struct RunRecord {
    answer: Answer,
    /// The arguments of every executed tool call.
    received: Vec<String>,
    mock: Mock,
}

/// Runs the tool loop with a model that makes `calls` and then returns "Done."
async fn run_tool_loop(api: Api, streamed: bool, calls: &[Call<'_>]) -> RunRecord {
    let received = Arc::<Mutex<Vec<String>>>::default();
    let tools = [
        ("files.list", CallToolResult::new([Content::text("a.txt")])),
        ("fail", CallToolResult::error("disk full")),
        (
            "draw",
            CallToolResult::new([
                Content::text("A chart."),
                Content::image(IMAGE_BYTES, "image/png"),
            ]),
        ),
        ("web_search", CallToolResult::new([Content::text("found")])),
    ];
    let tools = ToolSet::from(tools.map(|(name, result)| {
        let received = received.clone();
        Tool::raw(create_definition(name), move |arguments, _| {
            received.lock().unwrap().push(arguments.to_string());
            std::future::ready(Ok(result.clone().into()))
        })
    }));
    let mock = Mock::start([
        build_response(api, streamed, "Looking.", calls),
        build_response(api, streamed, "Done.", &[]),
    ])
    .await;
    let answer = if streamed {
        stream_text(mock.model(api)).tools(tools).prompt("Go").answer().await
    } else {
        generate_text(mock.model(api)).tools(tools).prompt("Go").await
    };
    let answer = answer.unwrap_or_else(|error| panic!("{api:?}, streamed {streamed}: {error}"));
    assert_eq!(answer.text, "Done.");
    RunRecord { answer, received: received.lock().unwrap().clone(), mock }
}

/// Returns the messages after the prompt in the second request.
fn get_history(api: Api, run: &RunRecord) -> Value {
    let field = match api {
        Api::Chat | Api::Anthropic | Api::Ollama => "messages",
        Api::Responses => "input",
        Api::Gemini => "contents",
    };
    run.mock.get_request(1).body[field].as_array().unwrap()[1..].into()
}

#[tokio::test]
async fn tools_are_converted_for_the_provider_and_calls_are_converted_back() {
    for (api, streamed) in Api::all() {
        let key = if api == Api::Anthropic { "sort_by_" } else { "sort[by]" };
        let run =
            run_tool_loop(api, streamed, &[("files_list", &json!({key: "age"}).to_string())]).await;
        assert_eq!(run.received, [r#"{"sort[by]":"age"}"#]);
        assert_eq!(
            (run.answer.usage.input_tokens, run.answer.usage.output_tokens),
            (20, 10),
            "{api:?} {streamed}"
        );

        let tools = &run.mock.get_request(0).body["tools"];
        let schema = json!({"type": "object", "properties": {"sort[by]": {"type": "string"}}});
        let function = json!({"name": "files_list", "description": "files_list", "parameters": schema, "strict": false});
        match api {
            Api::Chat => assert_eq!(tools[0], json!({"type": "function", "function": function})),
            Api::Responses => assert_eq!(
                tools[0],
                json!({"type": "function", "name": "files_list", "description": "files_list", "parameters": schema, "strict": false})
            ),
            Api::Anthropic => {
                let renamed = json!({"sort_by_": {"type": "string", "description": "(stands for: \"sort[by]\")"}});
                assert_eq!(
                    tools[0],
                    json!({"name": "files_list", "input_schema": {"type": "object", "properties": renamed}})
                );
            }
            Api::Ollama => unreachable!(),
            Api::Gemini => assert_eq!(
                tools[0]["functionDeclarations"][0],
                json!({"name": "files_list", "description": "files_list", "parametersJsonSchema": schema})
            ),
        }
    }
}

#[tokio::test]
async fn parallel_call_history_includes_signatures_errors_and_images() {
    let error = r#"{"error":"disk full"}"#;
    let data_url = format!("data:image/png;base64,{IMAGE_DATA}");
    for (api, streamed) in Api::all() {
        let run = run_tool_loop(api, streamed, &[("draw", "{}"), ("fail", "{}")]).await;
        let expected = match api {
            Api::Chat => json!([
                {"role": "assistant", "content": "Looking.", "tool_calls": [
                    {"type": "function", "id": "id0", "function": {"name": "draw", "arguments": "{}"}},
                    {"type": "function", "id": "id1", "function": {"name": "fail", "arguments": "{}"}},
                ]},
                {"role": "tool", "tool_call_id": "id0", "content": "A chart."},
                {"role": "tool", "tool_call_id": "id1", "content": error},
                {"role": "user", "content": [
                    {"type": "text", "text": "Files from tool call id0:"},
                    {"type": "image_url", "image_url": {"url": data_url}},
                ]},
            ]),
            Api::Responses => json!([
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
                {"type": "function_call", "call_id": "id0", "name": "draw", "arguments": "{}"},
                {"type": "function_call", "call_id": "id1", "name": "fail", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "id0", "output": [
                    {"type": "input_text", "text": "A chart."},
                    {"type": "input_image", "detail": "auto", "image_url": data_url},
                ]},
                {"type": "function_call_output", "call_id": "id1", "output": error},
            ]),
            Api::Anthropic => json!([
                {"role": "assistant", "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "id0", "name": "draw", "input": {}},
                    {"type": "tool_use", "id": "id1", "name": "fail", "input": {}},
                ]},
                {"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "id0", "is_error": false, "content": [
                        {"type": "text", "text": "A chart."},
                        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE_DATA}},
                    ]},
                    {"type": "tool_result", "tool_use_id": "id1", "is_error": true, "content": [{"type": "text", "text": "disk full"}], "cache_control": {"type": "ephemeral"}},
                ]},
            ]),
            Api::Ollama => unreachable!(),
            Api::Gemini => json!([
                {"role": "model", "parts": [
                    {"text": "Looking."},
                    {"functionCall": {"name": "draw", "args": {}}, "thoughtSignature": "sig"},
                    {"functionCall": {"name": "fail", "args": {}}},
                ]},
                {"role": "user", "parts": [
                    {"functionResponse": {"name": "draw", "response": {"output": "A chart."}}},
                    {"functionResponse": {"name": "fail", "response": {"error": "disk full"}}},
                    {"inlineData": {"mimeType": "image/png", "data": IMAGE_DATA}},
                ]},
            ]),
        };
        assert_eq!(get_history(api, &run), expected, "{api:?}, streamed {streamed}");
    }
}

#[tokio::test]
async fn malformed_calls_are_reported_to_the_model_and_valid_calls_run() {
    for (api, streamed) in Api::all() {
        let run = run_tool_loop(
            api,
            streamed,
            &[("files_list", r#"{"q":"#), ("files_list", "[1]"), ("files_list", "")],
        )
        .await;
        assert_eq!(run.received, ["{}"], "{api:?}, streamed {streamed}");
        assert_eq!(run.answer.usage.input_tokens, 20);

        let history = get_history(api, &run).to_string();
        assert!(
            history.contains("are not valid JSON") && history.contains("are a JSON array"),
            "{history}"
        );
        assert_eq!(history.matches("INVALID_JSON").count(), 2, "{history}");
    }
}

#[tokio::test]
async fn tool_with_reserved_name_is_not_replaced_by_built_in() {
    for (api, streamed) in Api::all() {
        let run = run_tool_loop(api, streamed, &[("web_search_", "{}")]).await;
        assert_eq!(run.received, ["{}"]);
        let tools = run.mock.get_request(0).body["tools"].to_string();
        assert!(
            tools.contains(r#""name":"web_search_""#) && !tools.contains(r#""type":"web_search"#),
            "{tools}"
        );
    }
}

#[tokio::test]
async fn text_and_tool_input_are_streamed_as_deltas() {
    for api in [Api::Chat, Api::Responses, Api::Anthropic] {
        let mock = Mock::start([build_response(api, true, "Hi", &[("f", r#"{"a":12}"#)])]).await;
        let mut deltas = run_turn(&mock.model(api), &hello_request(), true).await.unwrap();
        deltas.retain(|delta| !matches!(delta, ModelDelta::Reasoning(_)));
        let Some(ModelDelta::Finish(response)) = deltas.pop() else { panic!("no finish") };
        let input = |delta: &str| ModelDelta::ToolInput { id: "id0".into(), delta: delta.into() };
        let start = ModelDelta::ToolInputStart { id: "id0".into(), name: "f".into() };
        let text = |text: &str| ModelDelta::Text(text.into());
        assert_eq!(
            deltas,
            [text("H"), text("i"), start, input(r#"{"a""#), input(":12}")],
            "{api:?}"
        );
        assert_eq!(response.finish_reason, FinishReason::ToolCalls);
    }
}

#[tokio::test]
async fn one_based_call_index_produces_a_single_call() {
    let chunk = |call| chat_chunk(json!({"tool_calls": [call]}), Value::Null);
    let mock = Mock::start([mock::sse_response([
        chunk(json!({"index": 1, "id": "a", "function": {"name": "f", "arguments": ""}})),
        chunk(json!({"index": 1, "function": {"arguments": r#"{"n":1}"#}})),
        json!("[DONE]"),
    ])])
    .await;
    let Some(ModelDelta::Finish(response)) =
        run_turn(&mock.model(Api::Chat), &hello_request(), true).await.unwrap().pop()
    else {
        panic!()
    };
    assert_eq!(response.tool_calls().collect::<Vec<_>>(), [&ToolCall::new("a", "f", r#"{"n":1}"#)]);
}

/// Sends `request` and returns the HTTP body that the mock received.
async fn capture_request_body(api: Api, name: &str, request: &ModelRequest) -> Value {
    let mock = Mock::start([build_response(api, false, "{}", &[])]).await;
    run_turn(&GenaiModel::with_base_url(name, &mock.url).unwrap(), request, false).await.unwrap();
    mock.get_request(0).body
}

#[tokio::test]
async fn strict_tools_tool_choice_and_settings_are_sent() {
    let tools = ProviderTools::new(Provider::OpenAiStrict, [&create_definition("f")]);
    let mut request = hello_request();
    request.system = Some("Be brief.".into());
    request.tools = tools.iter().map(|tool| tool.spec().clone()).collect();
    request.tool_choice = ToolChoice::Tool("f".into());
    request.settings = ModelSettings::new().temperature(0.5).max_output_tokens(9);
    let body = capture_request_body(Api::Chat, "phi-3-medium", &request).await;
    let function = &body["tools"][0]["function"];
    assert_eq!(
        (&function["strict"], &function["parameters"]),
        (&json!(true), &json!(request.tools[0].schema))
    );
    assert_eq!(body["tool_choice"], json!({"type": "function", "function": {"name": "f"}}));
    assert_eq!(body["messages"][0], json!({"role": "system", "content": "Be brief."}));
    assert_eq!([&body["temperature"], &body["max_tokens"]], [&json!(0.5), &json!(9)]);
    assert_eq!((&body["model"], body.get("reasoning_effort")), (&json!("phi-3-medium"), None));
}

#[tokio::test]
async fn response_schema_is_sent_unchanged() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}});
    let response_format =
        ResponseFormat::Json { name: "answer".into(), schema: (&schema).into(), strict: false };
    let mut request = hello_request();
    request.response_format = response_format;
    let body = async |api: Api| capture_request_body(api, api.model_name(), &request).await;

    let format = json!({"name": "answer", "schema": schema, "strict": false});
    assert_eq!(body(Api::Chat).await["response_format"]["json_schema"], format);
    assert_eq!(body(Api::Responses).await["text"]["format"]["schema"], schema);
    assert_eq!(body(Api::Gemini).await["generationConfig"]["responseJsonSchema"], schema);
    assert!(
        body(Api::Anthropic).await["system"][0]["text"]
            .as_str()
            .unwrap()
            .ends_with(&schema.to_string())
    );
}

#[tokio::test]
async fn gemini_3_request_omits_signatures_of_other_providers() {
    let mock = Mock::start([build_response(Api::Anthropic, false, "Hi", &[("draw", "{}")])]).await;
    let Some(ModelDelta::Finish(response)) =
        run_turn(&mock.model(Api::Anthropic), &hello_request(), false).await.unwrap().pop()
    else {
        panic!()
    };
    assert!(
        matches!(&response.parts[0], ChatPart::Reasoning(reasoning) if reasoning.signature.is_some())
    );
    let images = vec![Image { mime_type: "image/png".into(), data: IMAGE_DATA.into() }];
    let result =
        ToolReply::new(response.tool_calls().next().unwrap(), "A chart.").with_images(images);
    let mut request = hello_request();
    request.messages.extend([response.into(), ChatMessage::tool_replies([result])]);

    let contents =
        &capture_request_body(Api::Gemini, "gemini::gemini-3-pro", &request).await["contents"];
    assert_eq!(contents[1]["parts"][1]["thoughtSignature"], "skip_thought_signature_validator");
    assert_eq!(
        contents[2]["parts"][0]["functionResponse"]["parts"][0]["inlineData"]["data"],
        IMAGE_DATA
    );
    assert!(!contents.to_string().contains(r#""sig""#));
}

#[tokio::test]
async fn user_image_is_sent_after_text() {
    let image = Image { mime_type: "image/png".into(), data: IMAGE_DATA.into() };
    let request = ModelRequest::new(vec![ChatMessage::user("What is it?").with_image(image)]);
    let body = capture_request_body(Api::Gemini, "gemini::gemini-3-pro", &request).await;
    let parts = &body["contents"][0]["parts"];
    assert_eq!(parts[0]["text"], "What is it?");
    assert!(parts[1].to_string().contains(IMAGE_DATA), "{parts}");
}

#[tokio::test]
async fn base_url_receives_only_an_explicit_api_key() {
    let mock =
        Mock::start([false, true].map(|streamed| build_response(Api::Chat, streamed, "Hi", &[])))
            .await;
    let model = GenaiModel::with_base_url("gpt-5", &format!("{}/?tenant=t", mock.url)).unwrap();
    run_turn(&model, &hello_request(), false).await.unwrap();
    run_turn(&model.api_key("k"), &hello_request(), true).await.unwrap();

    assert_eq!(mock.get_request(0).headers.get("authorization"), None);
    assert_eq!(mock.get_request(1).headers["authorization"], "Bearer k");
    assert_eq!(
        [mock.get_request(0).uri, mock.get_request(1).uri],
        ["/v1/chat/completions?tenant=t"; 2]
    );
}
