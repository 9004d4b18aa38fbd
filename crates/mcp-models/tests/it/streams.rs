//! Decoding of streams: framing, fragments and usage.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mcp_core::http_client::{HttpClient, HttpRequest, HttpResponse};
use mcp_core::{BoxFuture, TransportError};
use mcp_models::Model;
use mcp_tools::model::{ChatMessage, FinishReason, LanguageModel, ModelDelta};
use serde_json::{Value, json};

use crate::mock::*;
use crate::turns::*;

/// Responds with `body` in chunks of one byte, and then ends the body or stalls.
struct BytewiseClient {
    body: Vec<u8>,
    stalls: bool,
}

impl HttpClient for BytewiseClient {
    fn send(&self, _: HttpRequest) -> BoxFuture<'static, Result<HttpResponse, TransportError>> {
        let chunks = stream::iter(self.body.clone()).map(|byte| Ok(Bytes::from(vec![byte])));
        let body = chunks.chain(stream::pending().take(usize::from(self.stalls)));
        Box::pin(std::future::ready(Ok(HttpResponse::new(body.boxed()))))
    }
}

fn create_model(name: &str, body: &[u8], stalls: bool) -> Model {
    Model::with_base_url(name, "http://127.0.0.1:9")
        .unwrap()
        .http_client(BytewiseClient { body: body.into(), stalls })
}

#[tokio::test]
async fn calls_and_usage_are_decoded_at_any_chunk_boundary() {
    for (name, is_streaming) in list_modes() {
        let model = create_model(name, &build_rich_turn(name, is_streaming), false);
        let response = call_model(&model, &build_request(), is_streaming).await.unwrap();
        let arguments: Vec<_> = response.tool_calls().map(|call| &call.arguments).collect();
        assert_eq!(arguments, [r#"{"n":1}"#, r#"{"n":2}"#], "{name}");
        assert_eq!(response.finish_reason, FinishReason::ToolCalls, "{name}");
        let usage = response.usage;
        let expected = match name {
            OLLAMA => [100, 7, 0, 0],
            GEMINI => [100, 7, 60, 0],
            _ => [100, 7, 60, 30],
        };
        assert_eq!(
            [
                usage.input_tokens,
                usage.output_tokens,
                usage.cached_input_tokens,
                usage.cache_write_tokens
            ],
            expected,
            "{name}"
        );
    }
}

#[tokio::test]
async fn truncated_response_is_a_retryable_error_or_is_complete() {
    for (name, is_streaming) in list_modes() {
        let body = build_text_turn(name, "Complete text.", is_streaming);
        for length in (0..body.len()).step_by(7) {
            match call_model(
                &create_model(name, &body[..length], false),
                &build_request(),
                is_streaming,
            )
            .await
            {
                Ok(response) => {
                    assert_eq!(response.text(), "Complete text.");
                    assert!(
                        String::from_utf8_lossy(&body[..length]).contains(get_normal_reason(name)),
                        "{name} at {length}"
                    );
                }
                Err(error) => assert!(error.is_retryable(), "{name} at {length}: {error}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tool_input_arrives_before_the_end_and_a_stalled_stream_times_out() {
    let call =
        json!({"index": 0, "id": "a", "function": {"name": "probe", "arguments": r#"{"n":"#}});
    let model = create_model(
        CHAT,
        &encode_events([json!({"choices": [{"delta": {"tool_calls": [call]}}]})]),
        true,
    );
    let (model, request) = (model.idle_timeout(Duration::from_secs(5)), build_request());
    let deltas: Vec<_> = model.stream(&request).collect().await;
    assert_eq!(deltas[1], Ok(ModelDelta::ToolInput { id: "a".into(), delta: r#"{"n":"#.into() }));
    assert!(deltas[2].as_ref().is_err_and(
        |error| error.is_retryable() && error.to_string().contains("`idle_timeout` of 5s")
    ));
}

#[tokio::test(start_paused = true)]
async fn response_completes_although_the_server_leaves_the_body_open() {
    let model =
        create_model(CHAT, &build_text_turn(CHAT, "Done.", true), true).idle_timeout(Duration::MAX);
    assert_eq!(call_model(&model, &build_request(), true).await.unwrap().text(), "Done.");
}

#[tokio::test]
async fn response_in_the_other_framing_is_accepted() {
    for (name, is_streaming) in list_modes().filter(|mode| *mode != (OLLAMA, false)) {
        let response =
            decode_reply(name, build_text_turn(name, "Done.", !is_streaming), is_streaming).await;
        assert_eq!(response.unwrap().text(), "Done.", "{name}");
    }
}

fn encode_chat_deltas(deltas: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let chunks =
        deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta, "finish_reason": ""}]}));
    encode_events(chunks.chain([json!({"choices": [{"finish_reason": "stop"}]})]))
}

#[tokio::test]
async fn chat_call_fragments_are_assigned_to_their_calls() {
    type Fragment = (Option<u32>, &'static str, &'static str, &'static str);
    let (first, second) = (r#"{"n":1}"#, r#"{"n":2}"#);
    let cases: [(&str, &[Fragment]); 10] = [
        (
            "no index",
            &[(None, "a", "p", r#"{"n""#), (None, "", "", ":1}"), (None, "b", "p", second)],
        ),
        (
            "reused index",
            &[(Some(0), "a", "p", first), (Some(0), "b", "p", "{"), (Some(0), "", "", r#""n":2}"#)],
        ),
        ("no id", &[(Some(0), "", "p", first), (Some(1), "", "p", second)]),
        ("no id and no index", &[(None, "", "p", first), (None, "", "p", second)]),
        ("reused id", &[(Some(0), "a", "p", first), (Some(1), "a", "p", second)]),
        (
            "interleaved",
            &[
                (Some(1), "a", "p", "{"),
                (Some(2), "b", "p", "{"),
                (Some(1), "", "", r#""n":1}"#),
                (Some(2), "", "", r#""n":2}"#),
            ],
        ),
        (
            "interleaved by id",
            &[
                (None, "a", "p", "{"),
                (None, "b", "p", "{"),
                (None, "a", "", r#""n":1}"#),
                (None, "b", "", r#""n":2}"#),
            ],
        ),
        (
            "repeated name",
            &[
                (Some(0), "a", "p", "{"),
                (Some(0), "a", "p", r#""n":1}"#),
                (Some(1), "b", "p", second),
            ],
        ),
        (
            "new id in each fragment",
            &[
                (Some(0), "a", "p", "{"),
                (Some(0), "b", "", r#""n":1}"#),
                (Some(1), "c", "p", second),
            ],
        ),
        (
            "late name",
            &[
                (Some(0), "a", "", "{"),
                (Some(0), "", "p", r#""n":1}"#),
                (Some(1), "b", "p", second),
            ],
        ),
    ];
    for (label, fragments) in cases {
        let deltas = fragments.iter().map(|(index, id, name, arguments)| {
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
        });
        let response = decode_reply(CHAT, encode_chat_deltas(deltas), true).await.unwrap();
        let calls: Vec<_> =
            response.tool_calls().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(calls, [("p", first), ("p", second)], "{label}");
    }
}

#[tokio::test]
async fn reasoning_fragments_are_merged_for_replay() {
    let deltas = [("Pl", None), ("an.", None), ("", Some("SIGNATURE"))].map(|(text, signature)| {
        json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]})
    });
    let stream = encode_chat_deltas(deltas.into_iter().chain([json!({"content": "Done."})]));
    let mut request = build_request();
    request
        .messages
        .push(ChatMessage::from(decode_reply("open_router::a/b", stream, true).await.unwrap()));
    let details =
        json!([{"type": "reasoning.text", "index": 0, "text": "Plan.", "signature": "SIGNATURE"}]);
    let expected = json!({"role": "assistant", "content": "Done.", "reasoning": "Plan.", "reasoning_details": details});
    assert_eq!(capture_body("open_router::a/b", &request).await["messages"][1], expected);
}

#[tokio::test]
async fn arguments_keep_their_digits_and_key_order() {
    let arguments = r#"{"z":123456789012345678901234567890,"a":0.10}"#;
    for (name, is_streaming) in
        [(GEMINI, true), (OLLAMA, true), (ANTHROPIC, false), (BEDROCK, false)]
    {
        let turn = String::from_utf8(build_rich_turn(name, is_streaming))
            .unwrap()
            .replace(r#"{"n":1}"#, arguments);
        let mut request = build_request();
        request.messages.push(decode_reply(name, turn, is_streaming).await.unwrap().into());
        assert!(
            capture_request_with(name, &request, |model| model).await.text.contains(arguments),
            "{name}"
        );
    }
}

#[tokio::test]
async fn unsigned_reasoning_detail_is_not_replayed() {
    let detail =
        json!({"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Plan."});
    let stream = encode_chat_deltas([json!({"reasoning_details": [detail], "content": "Done."})]);
    assert_eq!(decode_reply("open_router::a/b", stream, true).await.unwrap().parts.len(), 1);
}

#[tokio::test]
async fn final_output_list_replaces_a_stream_that_omitted_items() {
    let items = build_rich_content(RESPONSES);
    let stream = encode_events([
        json!({"type": "response.output_item.done", "output_index": 5, "item": items[5]}),
        json!({"type": "response.completed", "response": {"status": "completed", "output": items}}),
    ]);
    let expected = decode_reply(RESPONSES, build_rich_turn(RESPONSES, false), false).await.unwrap();
    assert_eq!(decode_reply(RESPONSES, stream, false).await.unwrap().parts, expected.parts);
}
