//! Errors, refusals and abnormal finish reasons.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use mcp_models::Model;
use mcp_tools::StopReason;
use mcp_tools::model::{FinishReason, ModelErrorKind};
use serde_json::json;

use crate::mock::*;
use crate::replay::run_loop;
use crate::turns::*;

#[tokio::test]
async fn abnormal_turn_is_not_an_answer_and_its_calls_do_not_run() {
    use FinishReason::*;
    let cases = [
        (CHAT, "error", Error),
        (CHAT, "content_filter", ContentFilter),
        (RESPONSES, "content_filter", ContentFilter),
        (ANTHROPIC, "refusal", Refusal),
        (ANTHROPIC, "schema_enforcement_failed", Error),
        (GEMINI, "UNEXPECTED_TOOL_CALL", Error),
        (GEMINI, "RECITATION", ContentFilter),
        (BEDROCK, "guardrail_intervened", ContentFilter),
        (BEDROCK, "malformed_tool_use", Error),
    ];
    for (name, reason, expected) in
        cases.into_iter().chain(MODELS.map(|name| (name, "unheard_of", Other)))
    {
        for is_streaming in [false, true] {
            let turn = build_turn(name, &build_rich_content(name), reason, is_streaming);
            let response = decode_reply(name, turn.clone(), is_streaming).await.unwrap();
            assert_eq!(
                (response.finish_reason, response.finish_detail.as_deref()),
                (expected, Some(reason)),
                "{name}"
            );

            let mock = Mock::start([turn]).await;
            let result = run_loop(mock.create_model(name), is_streaming).await;
            assert!(
                !result.as_ref().is_ok_and(|answer| answer.stop == StopReason::Answered),
                "{name}: {reason}"
            );
            assert!(!format!("{result:?}").contains("RESULT-"), "{name}: {reason}");
        }
    }
}

#[tokio::test]
async fn empty_turn_is_not_an_answer() {
    for (name, is_streaming) in list_modes() {
        let mock = Mock::start([build_text_turn(name, "", is_streaming)]).await;
        assert!(run_loop(mock.create_model(name), is_streaming).await.is_err(), "{name}");
    }
}

#[tokio::test]
async fn refusal_and_blocked_prompt_keep_their_text() {
    for is_streaming in [false, true] {
        let item = json!([{"type": "message", "id": "msg_1", "content": [{"type": "refusal", "refusal": "No."}]}]);
        for (name, content) in [(CHAT, json!({"refusal": "No."})), (RESPONSES, item)] {
            let turn = build_turn(name, &content, get_normal_reason(name), is_streaming);
            let response = decode_reply(name, turn, is_streaming).await.unwrap();
            assert_eq!(
                (response.finish_reason, response.finish_detail.as_deref()),
                (FinishReason::Refusal, Some("No."))
            );
        }
        let response =
            decode_reply(GEMINI, r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#, is_streaming)
                .await
                .unwrap();
        assert_eq!(response.finish_reason, FinishReason::ContentFilter);
        assert!(response.finish_detail.unwrap().contains("SAFETY"));
    }
}

#[tokio::test]
async fn error_in_a_stream_keeps_its_cause() {
    let cases = [
        (CHAT, encode_events([json!({"error": {"message": "CAUSE", "code": 502}})]), true),
        (
            CHAT,
            encode_events([
                json!({"choices": [{"finish_reason": "error", "error": {"message": "CAUSE", "code": 400}}]}),
            ]),
            false,
        ),
        (
            RESPONSES,
            encode_events([
                json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "CAUSE"}}}),
            ]),
            true,
        ),
        (
            RESPONSES,
            encode_events([
                json!({"type": "error", "code": "context_length_exceeded", "message": "CAUSE"}),
            ]),
            false,
        ),
        (
            ANTHROPIC,
            encode_events([
                json!({"type": "error", "error": {"type": "overloaded_error", "message": "CAUSE"}}),
            ]),
            true,
        ),
        (
            GEMINI,
            encode_events([
                json!({"error": {"code": 503, "status": "UNAVAILABLE", "message": "CAUSE"}}),
            ]),
            true,
        ),
        (
            GEMINI,
            encode_events([
                json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "CAUSE"}]}),
            ]),
            true,
        ),
        (
            BEDROCK,
            encode_aws_event("exception", "throttlingException", &json!({"message": "CAUSE"})),
            true,
        ),
        (
            BEDROCK,
            encode_aws_event("exception", "validationException", &json!({"message": "CAUSE"})),
            false,
        ),
    ];
    for (name, stream, is_retryable) in cases {
        let error = decode_reply(name, stream, true).await.unwrap_err();
        assert!(
            error.to_string().contains("CAUSE") && error.is_retryable() == is_retryable,
            "{error:?}"
        );
    }
    for (name, is_streaming) in [
        (OLLAMA, true),
        (OLLAMA, false),
        (CHAT, false),
        (RESPONSES, false),
        (ANTHROPIC, false),
        (GEMINI, false),
    ] {
        let error = decode_reply(name, r#"{"error":"CAUSE"}"#, is_streaming).await.unwrap_err();
        assert!(error.to_string().contains("CAUSE"), "{name}: {error}");
    }
}

#[tokio::test]
async fn http_error_has_kind_status_and_delay_but_no_secret() {
    for (name, is_streaming) in list_modes() {
        let headers = HeaderMap::from_iter([("retry-after".parse().unwrap(), 7.into())]);
        let body = json!({"error": {"message": "Limit of secret-key and secret-query and secret-header."}}).to_string().into();
        let mock =
            Mock::start([Reply { status: StatusCode::TOO_MANY_REQUESTS, headers, body }]).await;
        let model = Model::with_base_url(name, &format!("{}?key=secret-query", mock.url)).unwrap();
        let model = model.api_key("secret-key").header("x-token", "secret-header");
        let error = call_model(&model, &build_request(), is_streaming).await.unwrap_err();
        let expected = (
            ModelErrorKind::RateLimit,
            Some(StatusCode::TOO_MANY_REQUESTS),
            Some(Duration::from_secs(7)),
        );
        assert_eq!((error.kind(), error.status(), error.retry_after()), expected);
        assert!(!format!("{error:?} {model:?}").contains("secret"), "{error:?}");
    }
}

#[tokio::test]
async fn redirect_is_not_followed() {
    let headers = HeaderMap::from_iter([("location".parse().unwrap(), "/other".parse().unwrap())]);
    let mock =
        Mock::start([Reply { status: StatusCode::TEMPORARY_REDIRECT, headers, body: Vec::new() }])
            .await;
    let error = call_model(&mock.create_model(CHAT), &build_request(), false).await.unwrap_err();
    assert_eq!(
        (error.status(), mock.get_requests().len()),
        (Some(StatusCode::TEMPORARY_REDIRECT), 1)
    );
}

#[tokio::test]
async fn response_in_another_format_is_reported_with_an_excerpt() {
    for (name, is_streaming) in list_modes() {
        let error = decode_reply(name, "<h1>Sign in</h1>", is_streaming).await.unwrap_err();
        assert!(
            error.kind() == ModelErrorKind::InvalidResponse
                && error.to_string().contains("Sign in"),
            "{error:?}"
        );
    }
}
