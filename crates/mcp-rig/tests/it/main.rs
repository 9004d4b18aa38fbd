//! Tests both adapter directions with rig's agent and mock model.

mod wire;

use std::assert_matches;
use std::convert::Infallible;

use futures_util::StreamExt;
use mcp_core::Json;
use mcp_core::types::{CallToolResult, Content, ToolDefinition};
use mcp_rig::{RigModel, from_rig, from_rig_dynamic, to_rig};
use mcp_tools::model::{ChatMessage, ChatPart, LanguageModel, ModelError, ModelRequest};
use mcp_tools::{Context, Tool, ToolSet, generate_text, stream_text};
use rig_agent::AgentBuilder;
use rig_core::completion::{CompletionRequest, ToolAnnotations};
use rig_core::message::{
    AssistantContent, Message, ToolCall, ToolFunction, ToolName, ToolResult, ToolResultContent,
    UserContent,
};
use rig_core::providers::anthropic::AnthropicConfig;
use rig_core::providers::gemini::GeminiConfig;
use rig_core::test_utils::{MockCompletionModel, MockStreamEvent, MockTurn};
use rig_core::tool::{DynamicTool, ToolContext, ToolExecutionError};
use serde_json::{Value, json};

/// Creates a tool that returns its arguments and an image.
fn echo_tool() -> Tool {
    let schema = json!({"properties": {"sort[by]": {"type": "string"}}});
    let definition =
        ToolDefinition { input_schema: schema.into(), ..ToolDefinition::new("files.echo") };
    Tool::raw(definition, |arguments, _| async move {
        Ok(CallToolResult::new([
            Content::text(arguments.to_string()),
            Content::image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01", "image/png"),
        ])
        .into())
    })
}

fn failing_tool() -> Tool {
    Tool::raw(ToolDefinition::new("fail"), |_, _| async {
        Ok(CallToolResult::error("disk full").into())
    })
}

struct Double;

#[derive(serde::Deserialize)]
struct Number {
    n: i64,
}

impl rig_core::tool::Tool for Double {
    const NAME: &'static str = "double";
    type Args = Number;
    type Output = Value;
    type Error = Infallible;

    fn description(&self) -> String {
        "Doubles a number.".into()
    }

    fn parameters(&self) -> Value {
        json!({"properties": {"n": {"type": "integer"}}})
    }

    fn annotations(&self) -> ToolAnnotations {
        ToolAnnotations { read_only_hint: Some(true), ..ToolAnnotations::default() }
    }

    async fn call(&self, _: &mut ToolContext, Number { n }: Number) -> Result<Value, Infallible> {
        Ok(json!({"doubled": 2 * n}))
    }
}

fn build_tool_call(id: &str, name: &str, arguments: &str) -> AssistantContent {
    AssistantContent::ToolCall(ToolCall::from_wire(
        id,
        ToolFunction::parse(ToolName::new(name).unwrap(), arguments),
    ))
}

fn get_tool_results(request: &CompletionRequest) -> Vec<&ToolResult> {
    let Some(Message::User { content }) = request.chat_history.last().map(AsRef::as_ref) else {
        panic!("no results")
    };
    content
        .iter()
        .filter_map(
            |part| if let UserContent::ToolResult(result) = part { Some(result) } else { None },
        )
        .collect()
}

fn get_text(result: &ToolResult) -> &str {
    result.content[0].as_text().unwrap()
}

#[tokio::test]
async fn rig_agent_calls_mcp_tools() {
    let calls = [
        build_tool_call("1", "files_echo", r#"{"sort_by_":"age"}"#),
        build_tool_call("2", "fail", "{}"),
        build_tool_call("3", "guarded", "{}"),
    ];
    let model =
        MockCompletionModel::from_turns([MockTurn::from_contents(calls), MockTurn::text("Done.")]);
    let tools = ToolSet::from([
        echo_tool(),
        failing_tool(),
        echo_tool().rename("guarded").needs_approval(),
    ]);
    let agent =
        AgentBuilder::new(model.clone()).default_max_turns(3).dynamic_tools(to_rig(tools)).build();
    assert_eq!(agent.prompt("Go").await.unwrap().output(), "Done.");

    let requests = model.requests();
    assert!(requests[0].tools[0].parameters["properties"]["sort_by_"].is_object());
    let [echoed, failed, guarded] = get_tool_results(&requests[1])[..] else {
        panic!("expected three results")
    };
    assert_eq!((get_text(echoed), echoed.is_error), (r#"{"sort[by]":"age"}"#, false));
    assert_matches!(echoed.content[1], ToolResultContent::Image(_));
    assert_eq!((get_text(failed), failed.is_error), ("disk full", true));
    assert!(guarded.is_error && get_text(guarded).contains("approval"));
}

#[tokio::test]
async fn tool_loop_runs_with_rig_model_and_rig_tool() {
    let calls = [
        build_tool_call("1", "double", r#"{"n":21}"#),
        build_tool_call("2", "double", r#"{"n":1"#),
        build_tool_call("", "files_echo", "{}"),
    ];
    let model =
        MockCompletionModel::from_turns([MockTurn::from_contents(calls), MockTurn::text("42")]);
    let run = generate_text(RigModel::new(model.clone()))
        .system("Be brief.")
        .tools([from_rig(Double), echo_tool()]);
    assert_eq!(run.prompt("Go").await.unwrap().text, "42");

    let requests = model.requests();
    assert_eq!(requests[0].system_instructions(), Some("Be brief."));
    let [doubled, truncated, echoed] = get_tool_results(&requests[1])[..] else {
        panic!("expected three results")
    };
    assert_eq!(get_text(doubled), r#"{"doubled":42}"#);
    assert!(
        truncated.is_error
            && get_text(truncated).starts_with(r#"{"error":"The arguments are not valid JSON"#)
    );
    assert_matches!(echoed.content[1], ToolResultContent::Image(_));
}

#[test]
fn annotations_are_imported_from_rig_but_not_exported() {
    let tool = from_rig(Double);
    assert_eq!(tool.definition().annotations.as_ref().unwrap().read_only_hint, Some(true));
    assert!(to_rig(tool)[0].definition().annotations.is_empty());
}

#[tokio::test]
async fn rig_model_streams_text() {
    let end = MockStreamEvent::final_response_with_default_usage;
    let model = MockCompletionModel::from_stream_turns([
        vec![MockStreamEvent::tool_call("1", "double", json!({"n": 21})), end()],
        vec![MockStreamEvent::text("4"), MockStreamEvent::text("2"), end()],
    ]);
    let deltas =
        stream_text(RigModel::new(model.clone())).tools(from_rig(Double)).prompt("Go").text();
    assert_eq!(
        futures_util::TryStreamExt::try_collect::<Vec<_>>(deltas).await.unwrap(),
        ["4", "2"]
    );
    assert_eq!(get_text(get_tool_results(&model.requests()[1])[0]), r#"{"doubled":42}"#);
}

#[tokio::test]
async fn provider_state_is_replayed_unless_the_turn_was_edited() {
    let state = json!({"signature": "sig"});
    let turn = MockTurn::from_contents([
        AssistantContent::reasoning("Hm.").with_native(state.clone()),
        AssistantContent::text("Hi"),
    ]);
    let mock =
        MockCompletionModel::from_turns([turn, MockTurn::text("Again"), MockTurn::text("Again")]);
    let model = RigModel::new(mock.clone());
    let mut request = ModelRequest::new(vec![ChatMessage::user("Hello")]);
    let response = model.generate(&request).await.unwrap();
    request.messages.extend([response.into(), ChatMessage::user("And?")]);
    model.generate(&request).await.unwrap();
    request.messages[1].parts[1] = ChatPart::Text("Edited".into());
    model.generate(&request).await.unwrap();

    let replayed = |index: usize| match &*mock.requests()[index].chat_history[1] {
        Message::Assistant(turn) => turn.content.clone(),
        other => panic!("{other:?}"),
    };
    assert_eq!(replayed(1)[0].native_item(), Some(&state));
    assert_eq!(replayed(2), [AssistantContent::text("Edited")]);
}

#[tokio::test]
async fn rig_model_error_reports_retryability() {
    let error_turn = |status| {
        MockTurn::provider_response_error(http::StatusCode::from_u16(status).unwrap(), "No.", "id")
    };
    let model = RigModel::new(MockCompletionModel::from_turns([error_turn(429), error_turn(401)]));
    let request = ModelRequest::new(vec![ChatMessage::user("Hello")]);
    assert!(model.generate(&request).await.unwrap_err().is_retryable());
    assert!(!model.generate(&request).await.unwrap_err().is_retryable());
}

/// Returns the errors of a non-streaming and a streaming request to a provider that closes the
/// connection.
async fn get_disconnect_errors(
    model: impl FnOnce(String) -> RigModel,
    seed: Option<u64>,
) -> [ModelError; 2] {
    #[allow(deprecated, reason = "rig's HTTP client needs some TLS provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = model(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let mut request = ModelRequest::new(vec![ChatMessage::user("Hello")]);
    (request.settings.seed, request.settings.max_output_tokens) = (seed, Some(9));
    let streamed = model.stream(&request).next().await.unwrap();
    [model.generate(&request).await.unwrap_err(), streamed.unwrap_err()]
}

#[tokio::test]
async fn api_key_in_provider_url_is_redacted_from_errors() {
    let gemini = |url| {
        RigModel::new(GeminiConfig::new("hunter2").with_base_url(url).client().completion("m"))
    };
    for error in get_disconnect_errors(gemini, None).await.map(|error| format!("{error} {error:?}"))
    {
        assert!(error.contains("http://127.0.0.1") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn unsupported_seed_is_omitted() {
    let claude = |url: String| {
        RigModel::new(AnthropicConfig::new("key").with_base_url(url).client().completion("m"))
    };
    for error in get_disconnect_errors(claude, Some(7)).await {
        assert!(
            error.to_string().contains("http://127.0.0.1"),
            "the request was not sent: {error}"
        );
    }
}

#[tokio::test]
async fn rig_tool_error_exposes_only_model_output() {
    let tool = from_rig_dynamic(DynamicTool::new(
        ToolName::new("read").unwrap(),
        "Reads.",
        Value::Null,
        |_| {
            Box::pin(async {
                Err(ToolExecutionError::other("password is hunter2")
                    .with_model_feedback("Cannot read."))
            })
        },
    ));
    assert_eq!(tool.definition().input_schema.as_str(), r#"{"type":"object"}"#);
    let result =
        tool.call(Json::default(), Context::default()).await.unwrap().into_result().unwrap();
    assert_eq!((result.is_error(), result.text().as_str()), (true, "Cannot read."));
}
