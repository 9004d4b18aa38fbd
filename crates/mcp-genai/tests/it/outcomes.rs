//! Abnormal responses, and content that genai drops.

use axum::response::{IntoResponse, Response};
use mcp_tools::model::ModelErrorKind::{self, *};
use mcp_tools::{Answer, RunError, RunErrorKind, StopReason, Tool, generate_text, stream_text};
use serde_json::{Value, json};

use crate::mock::{self, Api, Mock, chat_chunk};
use crate::replies::build_response;

/// Encodes a complete response `body`, or the equivalent stream.
pub fn encode_body(api: Api, streamed: bool, body: &Value) -> Response {
    if !streamed {
        return mock::json_response(body.clone());
    }
    let choice = &body["choices"][0];
    mock::sse_response(match api {
        Api::Ollama => return format!("{body}\n").into_response(),
        Api::Gemini => vec![body.clone()],
        Api::Chat if choice.is_null() => vec![body.clone()],
        Api::Chat => vec![
            chat_chunk(choice["message"].clone(), choice["finish_reason"].clone()),
            json!("[DONE]"),
        ],
        Api::Responses => {
            vec![
                json!({"type": format!("response.{}", body["status"].as_str().unwrap()), "response": body}),
            ]
        }
        Api::Anthropic => {
            let blocks = body["content"].as_array().unwrap().iter().flat_map(|block| {
                let text = block
                    .get("text")
                    .map(|text| json!({"type": "content_block_delta", "delta": {"text": text}}));
                let start = json!({"type": "content_block_start", "content_block": block});
                [start].into_iter().chain(text).chain([json!({"type": "content_block_stop"})])
            });
            blocks
                .chain([
                    json!({"type": "message_delta", "delta": body}),
                    json!({"type": "message_stop"}),
                ])
                .collect()
        }
    })
}

/// Runs the loop with the tool `f`, on `first_response` and then the text "Done."
pub async fn run_loop(
    api: Api,
    streamed: bool,
    first_response: Response,
) -> (Result<Answer, RunError>, Mock) {
    let mock = Mock::start([first_response, build_response(api, streamed, "Done.", &[])]).await;
    let (model, tool) = (mock.model(api), Tool::new("f", "", || async { Ok("result") }));
    let result = match streamed {
        true => stream_text(model).tools(tool).model_retries(0).prompt("Go").answer().await,
        false => generate_text(model).tools(tool).model_retries(0).prompt("Go").await,
    };
    (result, mock)
}

async fn assert_failure(
    api: Api,
    streamed: bool,
    response: Response,
    kind: ModelErrorKind,
    cause: &str,
) {
    let error = run_loop(api, streamed, response).await.0.expect_err(cause);
    let RunErrorKind::Model(model_error) = error.kind() else { panic!("{error}") };
    assert!(
        model_error.kind() == kind && error.to_string().contains(cause),
        "{api:?}, streamed {streamed}: expected {cause}, found {model_error:?}"
    );
    assert_eq!(error.partial().messages.len(), 1);
}

fn build_chat(message: Value, finish_reason: &str) -> Value {
    json!({"choices": [{"message": message, "finish_reason": finish_reason}]})
}

fn build_chat_call(fields: Value) -> Value {
    let mut call =
        json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    call.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    call
}

fn build_responses(status: &str, output: Value, error: Value) -> Value {
    json!({"id": "r", "model": "m", "status": status, "output": output, "error": error})
}

fn build_tool_use() -> Value {
    json!({"type": "tool_use", "id": "a", "name": "f", "input": {}})
}

fn build_thinking(signature: &str) -> Value {
    json!({"type": "thinking", "thinking": "Hm.", "signature": signature})
}

#[tokio::test]
async fn failed_turn_is_an_error_with_the_cause() {
    let quota = json!({"code": "insufficient_quota", "message": "CAUSE"});
    let refusal =
        json!([{"type": "message", "content": [{"type": "refusal", "refusal": "CAUSE"}]}]);
    let signed_call = build_chat_call(json!({"index": 0, "extra_content": {"google": {}}}));
    let code_part = json!({"content": {"parts": [{"executableCode": {}}]}, "finishReason": "STOP"});
    let cases = [
        (Api::Chat, build_chat(json!({"refusal": "CAUSE"}), "stop"), Refusal, "CAUSE"),
        (Api::Chat, build_chat(json!({"content": ""}), "stop"), InvalidResponse, "no text"),
        (Api::Chat, build_chat(json!({"content": "Hi"}), "error"), Unavailable, "error"),
        (
            Api::Chat,
            build_chat(json!({"content": "Hi"}), "tool_calls"),
            InvalidResponse,
            "has none",
        ),
        (
            Api::Chat,
            build_chat(json!({"tool_calls": [signed_call]}), "tool_calls"),
            InvalidResponse,
            "extra_content",
        ),
        (Api::Chat, json!({"error": quota}), Quota, "CAUSE"),
        (Api::Responses, build_responses("completed", refusal, Value::Null), Refusal, "CAUSE"),
        (Api::Responses, build_responses("failed", json!([]), quota), Quota, "CAUSE"),
        (
            Api::Anthropic,
            json!({"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "CAUSE"}}),
            Refusal,
            "CAUSE",
        ),
        (
            Api::Anthropic,
            json!({"content": [build_tool_use()], "stop_reason": "new_reason"}),
            InvalidResponse,
            "new_reason",
        ),
        (Api::Gemini, json!({"promptFeedback": {"blockReason": "SAFETY"}}), Refusal, "SAFETY"),
        (
            Api::Gemini,
            json!({"candidates": [{"finishReason": "UNEXPECTED_TOOL_CALL"}]}),
            Unavailable,
            "UNEXPECTED",
        ),
        (Api::Gemini, json!({"candidates": [code_part]}), InvalidResponse, "executableCode"),
        (Api::Ollama, json!({"error": "out of memory"}), Unavailable, "out of memory"),
        (
            Api::Ollama,
            json!({"message": {"content": "Hi"}, "done": false}),
            Unavailable,
            "ended before",
        ),
    ];
    for (api, body, kind, cause) in cases {
        for streamed in [false, true] {
            assert_failure(api, streamed, encode_body(api, streamed, &body), kind, cause).await;
        }
    }
}

#[tokio::test]
async fn content_that_genai_drops_from_a_stream_is_an_error() {
    let same_index = ["a", "b"].map(|id| build_chat_call(json!({"index": 0, "id": id})));
    let interleaved =
        [json!({"type": "text", "text": "Hi"}), build_thinking("1"), build_tool_use()];
    for (api, body, cause) in [
        (
            Api::Chat,
            build_chat(json!({"tool_calls": [build_chat_call(json!({}))]}), "stop"),
            "no `index`",
        ),
        (
            Api::Chat,
            build_chat(json!({"tool_calls": same_index}), "tool_calls"),
            "reuses the `index`",
        ),
        (
            Api::Anthropic,
            json!({"content": [{"type": "server_tool_use"}], "stop_reason": "end_turn"}),
            "server_tool_use",
        ),
        (Api::Anthropic, json!({"content": interleaved, "stop_reason": "tool_use"}), "order"),
    ] {
        assert_failure(api, true, encode_body(api, true, &body), InvalidResponse, cause).await;
    }
    let no_sentinel = mock::sse_response([chat_chunk(json!({"content": "Hi"}), "stop".into())]);
    assert_failure(Api::Chat, true, no_sentinel, InvalidResponse, "[DONE]").await;
}

#[tokio::test]
async fn paused_turn_continues_and_filtered_turn_stops() {
    let paused =
        json!({"content": [{"type": "text", "text": "Hi. "}], "stop_reason": "pause_turn"});
    let mut filtered = build_responses("incomplete", json!([]), Value::Null);
    filtered["incomplete_details"] = json!({"reason": "content_filter"});
    for streamed in [false, true] {
        let run = async |api, body| {
            run_loop(api, streamed, encode_body(api, streamed, body)).await.0.unwrap()
        };
        assert_eq!(run(Api::Anthropic, &paused).await.text, "Hi. Done.");
        assert_eq!(run(Api::Responses, &filtered).await.stop, StopReason::ContentFilter);
    }
}

#[tokio::test]
async fn responses_items_are_replayed_in_order() {
    let output = json!([
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}], "phase": "commentary"},
        {"type": "reasoning", "summary": [], "encrypted_content": "ENCRYPTED"},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
    ]);
    let body = build_responses("completed", output.clone(), Value::Null);
    for streamed in [false, true] {
        let (_, mock) =
            run_loop(Api::Responses, streamed, encode_body(Api::Responses, streamed, &body)).await;
        let request = mock.get_request(1).body;
        assert_eq!(Value::from(&request["input"].as_array().unwrap()[1..5]), output);
        assert_eq!(request["include"], json!(["reasoning.encrypted_content"]));
    }
}

#[tokio::test]
async fn anthropic_blocks_are_replayed_in_order() {
    let blocks = [
        build_thinking("1"),
        json!({"type": "server_tool_use", "id": "s"}),
        json!({"type": "redacted_thinking", "data": "2"}),
        build_thinking("3"),
        build_tool_use(),
    ];
    let body = json!({"content": blocks, "stop_reason": "tool_use"});
    let (_, mock) = run_loop(Api::Anthropic, false, mock::json_response(body)).await;
    let request = mock.get_request(1).body;
    let turn = request["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|message| message["role"] == "assistant");
    assert!(
        turn.flat_map(|message| message["content"].as_array().unwrap()).eq(&blocks),
        "{request}"
    );
}

#[tokio::test]
async fn reasoning_details_are_replayed() {
    let detail = |text, signature| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let call = build_chat_call(json!({"index": 0}));
    for (streamed, details) in
        [(false, vec![detail("Hm.", "sig")]), (true, vec![detail("H", ""), detail("m.", "sig")])]
    {
        let body =
            build_chat(json!({"reasoning_details": details, "tool_calls": [call]}), "tool_calls");
        let (_, mock) =
            run_loop(Api::Chat, streamed, encode_body(Api::Chat, streamed, &body)).await;
        assert_eq!(
            mock.get_request(1).body["messages"][1]["reasoning_details"],
            json!([detail("Hm.", "sig")])
        );
    }
}

#[tokio::test]
async fn ollama_receives_each_parallel_result() {
    for streamed in [false, true] {
        let response = build_response(Api::Ollama, streamed, "Hi", &[("f", "{}"), ("g", "{}")]);
        let messages =
            &run_loop(Api::Ollama, streamed, response).await.1.get_request(1).body["messages"];
        assert_eq!(messages[2], json!({"role": "tool", "content": "result"}));
        assert!(messages[3]["content"].as_str().unwrap().contains("no tool named `g`"));
    }
}
