//! `RigModel` on rig's real providers, against a loopback mock, with and without streaming.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use mcp_rig::RigModel;
use mcp_tools::model::{ChatMessage, LanguageModel, ModelErrorKind, ModelRequest, ModelSettings};
use mcp_tools::{Answer, RunError, StopReason, Tool, generate_text, stream_text};
use rig_core::providers::anthropic::AnthropicConfig;
use rig_core::providers::openai::OpenAIConfig;
use serde_json::{Value, json};

type Bodies = Arc<Mutex<Vec<Value>>>;

/// Starts a server that sends each of `replies` with `status`. Returns its URL and request bodies.
async fn start_mock(status: StatusCode, replies: Vec<String>) -> (String, Bodies) {
    #[allow(deprecated, reason = "rig's HTTP client needs some TLS provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let bodies = Bodies::default();
    let recorded = bodies.clone();
    let handle_request = async move |body: String| {
        let mut bodies = recorded.lock().unwrap();
        let reply = replies.get(bodies.len()).cloned().unwrap_or_default();
        bodies.push(serde_json::from_str(&body).unwrap());
        let content_type =
            if reply.starts_with('{') { "application/json" } else { "text/event-stream" };
        (status, [("content-type", content_type), ("retry-after-ms", "1500")], reply)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async {
        axum::serve(listener, axum::Router::new().fallback(handle_request)).await
    });
    (url, bodies)
}

fn create_claude(url: String) -> RigModel {
    RigModel::new(
        AnthropicConfig::new("key").with_base_url(url).client().completion("claude-sonnet-5-5"),
    )
}

fn build_claude_turn(blocks: &Value, stop_reason: &str, is_streaming: bool) -> String {
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "cache_creation_input_tokens": 30});
    let build_message = |content: &Value, stop_reason: Option<&str>| json!({"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": content, "stop_reason": stop_reason, "usage": usage});
    if !is_streaming {
        return build_message(blocks, Some(stop_reason)).to_string();
    }
    let mut events =
        vec![json!({"type": "message_start", "message": build_message(&json!([]), None)})];
    for (index, block) in blocks.as_array().unwrap().iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}

async fn run_loop(model: RigModel, is_streaming: bool) -> Result<Answer, RunError> {
    let tool = Tool::new("probe", "Probes.", || async { Ok("RESULT") });
    let settings = ModelSettings::new().temperature(0.2);
    match is_streaming {
        true => {
            stream_text(model)
                .tools(tool)
                .settings(settings)
                .model_retries(0)
                .prompt("Go.")
                .answer()
                .await
        }
        false => {
            generate_text(model).tools(tool).settings(settings).model_retries(0).prompt("Go.").await
        }
    }
}

fn build_signed_call(signature: &str) -> Value {
    json!([{"type": "thinking", "thinking": "Plan.", "signature": signature}, {"type": "tool_use", "id": "toolu_1", "name": "probe", "input": {}}])
}

#[tokio::test]
async fn run_caches_replays_signatures_with_a_reused_id_and_continues_a_pause() {
    for is_streaming in [false, true] {
        let turns = [
            (build_signed_call("FIRST"), "tool_use"),
            (build_signed_call("SECOND"), "tool_use"),
            (json!([{"type": "text", "text": "Partial."}]), "pause_turn"),
            (json!([{"type": "text", "text": "Done."}]), "end_turn"),
        ];
        let replies =
            turns.map(|(blocks, reason)| build_claude_turn(&blocks, reason, is_streaming));
        let (url, bodies) = start_mock(StatusCode::OK, replies.into()).await;
        let answer = run_loop(create_claude(url), is_streaming).await.unwrap();
        assert!(answer.text.ends_with("Done."), "{}", answer.text);
        assert_eq!(answer.usage.cache_write_tokens, 120);

        let body = bodies.lock().unwrap()[2].clone();
        assert!(body["cache_control"].is_object() && body.get("temperature").is_none(), "{body}");
        let messages = &body["messages"];
        assert_eq!(messages[3]["content"][0]["signature"], "SECOND");
        assert_ne!(messages[3]["content"][1]["id"], messages[1]["content"][1]["id"]);
        assert_eq!(messages[3]["content"][1]["id"], messages[4]["content"][0]["tool_use_id"]);
    }
}

#[tokio::test]
async fn abnormal_turn_is_not_an_answer_and_its_calls_do_not_run() {
    for is_streaming in [false, true] {
        for reason in ["refusal", "schema_enforcement_failed", "unheard_of"] {
            let reply = build_claude_turn(&build_signed_call("FIRST"), reason, is_streaming);
            let (url, bodies) = start_mock(StatusCode::OK, vec![reply]).await;
            let result = run_loop(create_claude(url), is_streaming).await;
            assert!(!result.is_ok_and(|answer| answer.stop == StopReason::Answered), "{reason}");
            assert_eq!(bodies.lock().unwrap().len(), 1, "{reason}");
        }
    }
}

#[tokio::test]
async fn chat_refusal_is_not_an_answer() {
    for (is_streaming, key) in [(false, "message"), (true, "delta")] {
        let choice = json!({"index": 0, key: {"role": "assistant", "refusal": "REFUSAL"}, "finish_reason": "stop"});
        let document = json!({"id": "1", "model": "m", "choices": [choice]});
        let reply = if is_streaming {
            format!("data: {document}\n\ndata: [DONE]\n\n")
        } else {
            document.to_string()
        };
        let (url, _) = start_mock(StatusCode::OK, vec![reply]).await;
        let model = RigModel::new(OpenAIConfig::new("key").with_base_url(url).client().chat("m"));
        let error = run_loop(model, is_streaming).await.unwrap_err();
        assert!(error.to_string().contains("REFUSAL"), "{error}");
    }
}

#[tokio::test]
async fn http_error_has_kind_status_and_delay() {
    let (url, _) =
        start_mock(StatusCode::TOO_MANY_REQUESTS, vec![r#"{"error":{"message":"CAUSE"}}"#.into()])
            .await;
    let model = create_claude(url);
    let error =
        model.generate(&ModelRequest::new(vec![ChatMessage::user("Go.")])).await.unwrap_err();
    let expected = (
        ModelErrorKind::RateLimit,
        Some(StatusCode::TOO_MANY_REQUESTS),
        Some(Duration::from_millis(1500)),
    );
    assert_eq!((error.kind(), error.status(), error.retry_after()), expected);
    assert_eq!(model.context_window(), Some(1_000_000));
}
