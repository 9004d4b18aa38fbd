//! What a provider returns is sent back unchanged, and only to that provider.

use mcp_models::Model;
use mcp_tools::model::{ChatMessage, ChatPart, ChatRole, ModelRequest, ToolCall, ToolReply};
use mcp_tools::{Answer, RunError, Tool, generate_text, stream_text};
use serde_json::{Value, json};

use crate::mock::*;
use crate::turns::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Probe {
    n: u32,
}

pub async fn run_loop(model: Model, is_streaming: bool) -> Result<Answer, RunError> {
    let tool = Tool::new("probe", "Probes.", async |Probe { n }| Ok(format!("RESULT-{n}")));
    match is_streaming {
        true => stream_text(model).tools(tool).model_retries(0).prompt("Go.").answer().await,
        false => generate_text(model).tools(tool).model_retries(0).prompt("Go.").await,
    }
}

fn get_first_assistant_turn(name: &str, body: &Value) -> Value {
    match name {
        RESPONSES => body["input"].as_array().unwrap()[1..7].into(),
        ANTHROPIC | BEDROCK => body["messages"][1]["content"].clone(),
        GEMINI => body["contents"][1]["parts"].clone(),
        _ => body["messages"][1].clone(),
    }
}

/// Runs a loop of two steps, and returns a request with its messages after a storage round trip.
async fn record_history(name: &str, is_streaming: bool) -> (ModelRequest, Mock) {
    let mock = Mock::start([
        build_rich_turn(name, is_streaming),
        build_text_turn(name, "Done.", is_streaming),
    ])
    .await;
    let answer = run_loop(mock.create_model(name), is_streaming).await.unwrap();
    assert_eq!(answer.text, "Done.", "{name}");
    let mut request = build_request();
    request.messages =
        serde_json::from_str(&serde_json::to_string(&answer.messages).unwrap()).unwrap();
    request.messages.push(ChatMessage::user("Continue."));
    (request, mock)
}

#[tokio::test]
async fn turn_is_replayed_unchanged_in_the_loop_and_after_storage() {
    for (name, is_streaming) in list_modes() {
        let (request, mock) = record_history(name, is_streaming).await;
        let second_request = &mock.get_requests()[1];
        assert!(
            second_request.text.contains("RESULT-1") && second_request.text.contains("RESULT-2"),
            "{name}"
        );
        for body in [&second_request.body, &capture_body(name, &request).await] {
            assert_eq!(
                get_first_assistant_turn(name, body),
                build_rich_content(name),
                "{name}, streaming: {is_streaming}"
            );
        }
    }
}

#[tokio::test]
async fn another_provider_receives_the_calls_without_the_signatures() {
    for source in MODELS {
        let (request, _) = record_history(source, true).await;
        for target in MODELS.into_iter().filter(|target| *target != source) {
            let body = capture_body(target, &request).await.to_string();
            assert!(!body.contains("SIGNED"), "{source} to {target}: {body}");
            assert!(
                ["Checking.", "RESULT-1", "RESULT-2"].iter().all(|text| body.contains(text)),
                "{source} to {target}: {body}"
            );
            let placeholder_count = body.matches("skip_thought_signature_validator").count();
            assert_eq!(placeholder_count, usize::from(target == GEMINI), "{source} to {target}");
        }
    }
}

#[tokio::test]
async fn edited_text_replaces_the_stored_content() {
    let (mut request, _) = record_history(RESPONSES, true).await;
    *request.messages[1].parts.iter_mut().find(|part| part.as_text().is_some()).unwrap() =
        ChatPart::Text("Edited.".into());
    let body = capture_body(RESPONSES, &request).await;
    assert_eq!(
        body["input"][3]["content"],
        json!([{"type": "output_text", "text": "Edited.", "annotations": []}])
    );
}

#[tokio::test]
async fn gemini_receives_only_the_call_ids_that_it_issued() {
    let body = capture_body(GEMINI, &record_history(GEMINI, true).await.0).await;
    let ids = [0, 1]
        .map(|index| body["contents"][2]["parts"][index]["functionResponse"].get("id").cloned());
    assert_eq!(ids, [Some(json!("first")), None]);
}

#[tokio::test]
async fn call_ids_are_valid_unique_and_paired() {
    let mut request = build_request();
    for id in ["functions.probe:0", "functions.probe.0", "call_1", "call_1", "", &"x".repeat(100)] {
        let call = ToolCall::new(id, "probe", "{");
        let reply = ChatMessage::tool_replies([ToolReply::new(&call, "ok")]);
        request
            .messages
            .extend([ChatMessage::new(ChatRole::Assistant, vec![ChatPart::ToolCall(call)]), reply]);
    }
    let cases = [
        (ANTHROPIC, "/content/0/id", "/content/0/tool_use_id", 64, "_-"),
        (BEDROCK, "/content/0/toolUse/toolUseId", "/content/0/toolResult/toolUseId", 64, "_-"),
        ("openai::gpt-4o", "/tool_calls/0/id", "/tool_call_id", 40, "_.:"),
        ("mistral::mistral-large-latest", "/tool_calls/0/id", "/tool_call_id", 9, ""),
    ];
    for (name, call_pointer, reply_pointer, max_length, symbols) in cases {
        let body = capture_body(name, &request).await;
        let collect_ids = |pointer| -> Vec<_> {
            body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|message| message.pointer(pointer)?.as_str())
                .collect()
        };
        let ids = collect_ids(call_pointer);
        assert_eq!(ids, collect_ids(reply_pointer), "{name}");
        assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), 6, "{name}");
        let is_valid = |id: &&str| {
            (1..=max_length).contains(&id.len())
                && id.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
        };
        assert!(ids.iter().all(is_valid), "{name}: {ids:?}");
        assert!(body.to_string().contains("INVALID_JSON"), "{name}");
    }
}

#[tokio::test]
async fn stored_format_1_is_replayed() {
    let mut request = build_request();
    request.messages = serde_json::from_str(include_str!("../fixtures/messages-1.json")).unwrap();
    assert_eq!(
        get_first_assistant_turn(ANTHROPIC, &capture_body(ANTHROPIC, &request).await),
        build_rich_content(ANTHROPIC)
    );
}

#[tokio::test]
async fn signatures_stored_by_genai_model_are_replayed() {
    let mut request = build_request();
    request.messages.push(serde_json::from_value(json!({"role": "assistant", "parts": [
        {"reasoning": {"text": "Plan.", "signature": "genai/anthropic CLAUDE"}},
        {"opaque": {"format": "genai/gemini", "data": r#"{"ThoughtSignature":"TEXT"}"#}},
        {"text": "Checking."},
        {"toolCall": {"id": "local_1_2", "name": "probe", "arguments": "{}", "signature": "genai/gemini CALL"}},
    ]})).unwrap());
    let blocks = get_first_assistant_turn(ANTHROPIC, &capture_body(ANTHROPIC, &request).await);
    assert_eq!(blocks[0], json!({"type": "thinking", "thinking": "Plan.", "signature": "CLAUDE"}));
    let expected = json!([{"text": "Checking.", "thoughtSignature": "TEXT"}, {"functionCall": {"name": "probe", "args": {}}, "thoughtSignature": "CALL"}]);
    assert_eq!(get_first_assistant_turn(GEMINI, &capture_body(GEMINI, &request).await), expected);
}

#[tokio::test]
async fn paused_turn_is_continued() {
    for is_streaming in [false, true] {
        let blocks = json!([{"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rust"}}]);
        let mock = Mock::start([
            build_turn(ANTHROPIC, &blocks, "pause_turn", is_streaming),
            build_text_turn(ANTHROPIC, "Done.", is_streaming),
        ])
        .await;
        assert_eq!(
            run_loop(mock.create_model(ANTHROPIC), is_streaming).await.unwrap().text,
            "Done."
        );
        assert_eq!(
            mock.get_requests()[1].body["messages"][1],
            json!({"role": "assistant", "content": blocks})
        );
    }
}

#[tokio::test]
async fn reasoning_with_no_content_after_it_is_omitted() {
    for (name, reason) in
        [(ANTHROPIC, "max_tokens"), (BEDROCK, "max_tokens"), (RESPONSES, "max_output_tokens")]
    {
        let turn = build_turn(name, &json!([build_rich_content(name)[0]]), reason, true);
        let mut request = build_request();
        request.messages.extend([
            decode_reply(name, turn, true).await.unwrap().into(),
            ChatMessage::user("Continue."),
        ]);
        let body = capture_body(name, &request).await.to_string();
        assert!(!body.contains("SIGNED") && !body.contains("assistant"), "{body}");
    }
}

#[tokio::test]
async fn each_request_extends_the_previous_one_although_call_ids_repeat() {
    let runs = list_modes().map(async |(name, is_streaming)| {
        let turns = vec![build_rich_turn(name, is_streaming); 8];
        let mock =
            Mock::start(turns.into_iter().chain([build_text_turn(name, "Done.", is_streaming)]))
                .await;
        let answer = run_loop(mock.create_model(name).prompt_caching(false), is_streaming).await;
        assert_eq!(answer.unwrap().text, "Done.", "{name}");
        for pair in mock.get_requests().windows(2) {
            assert!(pair[1].text.starts_with(pair[0].text.strip_suffix("]}").unwrap()), "{name}");
        }
    });
    futures_util::future::join_all(runs).await;
}
